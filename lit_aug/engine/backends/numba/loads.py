"""Moves lanes between registers and contiguous 1-D arrays."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from lit_aug.compat.numba import array_fields
from lit_aug.engine.backends.numba.lanes import FEATURES, INT32, INTS, LANES, Lanes, as_lanes, call, constant

AHEAD = 512  # pixels that the kernels prefetch in advance
WINDOW = 16  # bytes that four lanes can pick from
PLACE = 0x80808000 - 2**32  # a byte shuffle writes zero where the top bit is set
_SHUFFLES = (
    ("+avx512bw", 64, "llvm.x86.avx512.pshuf.b.512"),
    ("+avx2", 32, "llvm.x86.avx2.pshuf.b"),
    ("+ssse3", 16, "llvm.x86.ssse3.pshuf.b.128"),
)
_SUFFIXES = {types.uint8: "i8", types.int16: "i16", types.int32: "i32", types.int64: "i64", types.float32: "f32"}


def _address(context: Any, builder: Any, kind: Any, array: Any, at: Any, pointee: Any = None) -> Any:
    address = builder.gep(array_fields(context, builder, kind, array).data, [at])
    return address if pointee is None else builder.bitcast(address, pointee.as_pointer())


def _room(context: Any, builder: Any, kind: Any, array: Any, at: Any) -> Any:
    return builder.sub(array_fields(context, builder, kind, array).nitems, at)


def _lanes_below(context: Any, builder: Any, count: Any) -> Any:
    return builder.icmp_signed("<", constant(range(LANES)), as_lanes(context, builder, count, types.intp, INTS))


@intrinsic
def load(typing: Any, array: Any, at: Any) -> Any:
    """`array[at : at + LANES]`, with zeros past the array's end."""
    kind = Lanes(array.dtype)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = context.get_value_type(kind)
        address = _address(context, builder, array, arguments[0], arguments[1], vector)
        room = _room(context, builder, array, *arguments)
        with builder.if_else(builder.icmp_signed(">=", room, room.type(LANES)), likely=True) as (whole, part):
            with whole:
                first = builder.load(address, align=1), builder.block
            with part:
                name = f"llvm.masked.load.v{LANES}{_SUFFIXES[array.dtype]}.p0"
                mask = _lanes_below(context, builder, room)
                second = call(builder, name, vector, address, INT32(1), mask, vector(None)), builder.block
        result = builder.phi(vector)
        result.add_incoming(*first)
        result.add_incoming(*second)
        return result

    return kind(array, types.intp), emit


@intrinsic
def store(typing: Any, array: Any, at: Any, value: Any) -> Any:
    """Set `array[at : at + LANES]`, as far as the array goes."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        *place, vector = arguments
        address = _address(context, builder, array, place[0], place[1], vector.type)
        room = _room(context, builder, array, *place)
        with builder.if_else(builder.icmp_signed(">=", room, room.type(LANES)), likely=True) as (whole, part):
            with whole:
                builder.store(vector, address, align=1)
            with part:
                name = f"llvm.masked.store.v{LANES}{_SUFFIXES[array.dtype]}.p0"
                call(builder, name, ir.VoidType(), vector, address, INT32(1), _lanes_below(context, builder, room))

    return types.void(array, types.intp, Lanes(array.dtype)), emit


@intrinsic
def load_padded(typing: Any, array: Any, at: Any) -> Any:
    """`load` without the check, where all lanes are known to lie in the array."""
    kind = Lanes(array.dtype)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = context.get_value_type(kind)
        return builder.load(_address(context, builder, array, arguments[0], arguments[1], vector), align=1)

    return kind(array, types.intp), emit


@intrinsic
def store_past_cache(typing: Any, array: Any, at: Any, value: Any) -> Any:
    """`store_padded` to an aligned place, without reading its cache line first or keeping it."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data, place, vector = arguments
        stored = builder.store(vector, _address(context, builder, array, data, place, vector.type), align=4 * LANES)
        stored.set_metadata("nontemporal", builder.module.add_metadata([INT32(1)]))

    return types.void(array, types.intp, Lanes(array.dtype)), emit


@intrinsic
def prefetch(typing: Any, array: Any, at: Any) -> Any:
    """Start bringing a cache line into the second level. Any `at` is harmless."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, array, arguments[0], arguments[1], ir.IntType(8))
        call(builder, "llvm.prefetch.p0", ir.VoidType(), address, INT32(0), INT32(2), INT32(1))

    return types.void(array, types.intp), emit


@intrinsic
def fence(typing: Any) -> Any:
    """Finish the stores that went past the cache, before another thread may look."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.fence("seq_cst")

    return types.void(), emit


@intrinsic
def store_padded(typing: Any, array: Any, at: Any, value: Any) -> Any:
    """`store` without the check."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data, place, vector = arguments
        builder.store(vector, _address(context, builder, array, data, place, vector.type), align=1)

    return types.void(array, types.intp, Lanes(array.dtype)), emit


def _indices(context: Any, builder: Any, kind: Any, table: Any, at: Any) -> list[Any]:
    first = _address(context, builder, kind, table, at)
    return [builder.zext(builder.load(builder.gep(first, [INT32(n)])), at.type) for n in range(LANES)]


def _joined(builder: Any, parts: list[Any]) -> Any:
    while len(parts) > 1:
        everything = constant(range(2 * parts[0].type.count))
        parts = [builder.shuffle_vector(*parts[n : n + 2], everything) for n in range(0, len(parts), 2)]
    return parts[0]


@intrinsic
def gather(typing: Any, array: Any, offset: Any, table: Any, at: Any) -> Any:
    """`array[offset + table[at : at + LANES]]`, unchecked. Plain loads: gather instructions are often slower."""
    kind = Lanes(array.dtype)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        result = ir.Constant(context.get_value_type(kind), ir.Undefined)
        first = _address(context, builder, array, *arguments[:2])
        for n, index in enumerate(_indices(context, builder, table, *arguments[2:])):
            value = builder.load(builder.gep(first, [index]))
            result = builder.insert_element(result, value, INT32(n))
        return result

    return kind(array, types.intp, table, types.intp), emit


@intrinsic
def gather_pairs(typing: Any, array: Any, offset: Any, table: Any, at: Any) -> Any:
    """`gather` at each index and at the next one, with one load for both."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pair = ir.IntType(2 * array.dtype.bitwidth)
        pairs = ir.Constant(ir.VectorType(pair, LANES), ir.Undefined)
        first = _address(context, builder, array, *arguments[:2])
        for n, index in enumerate(_indices(context, builder, table, *arguments[2:])):
            value = builder.load(builder.bitcast(builder.gep(first, [index]), pair.as_pointer()), align=1)
            pairs = builder.insert_element(pairs, value, INT32(n))
        values = builder.bitcast(pairs, ir.VectorType(context.get_value_type(array.dtype), 2 * LANES))
        halves = [builder.shuffle_vector(values, values, constant(range(n, 2 * LANES, 2))) for n in range(2)]
        return context.make_tuple(builder, signature.return_type, halves)

    return types.UniTuple(Lanes(array.dtype), 2)(array, types.intp, table, types.intp), emit


@intrinsic
def gather_fours(typing: Any, array: Any, offset: Any, table: Any, at: Any) -> Any:
    """`gather` of 32-bit numbers at each index and at the next three, with one load for all four."""
    kind = Lanes(array.dtype)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def mixed(first: Any, second: Any, pattern: tuple[int, ...]) -> Any:
            places = [k if k < 4 else k - 4 + LANES for k in pattern]
            return builder.shuffle_vector(first, second, constant(n + k for n in range(0, LANES, 4) for k in places))

        four = ir.VectorType(context.get_value_type(array.dtype), 4).as_pointer()
        start = _address(context, builder, array, *arguments[:2])
        indices = _indices(context, builder, table, *arguments[2:])
        loads = [builder.load(builder.bitcast(builder.gep(start, [index]), four), align=4) for index in indices]
        # 4 by 4 transposes, side by side.
        a, b, c, d = (_joined(builder, loads[n::4]) for n in range(4))
        halves = [(mixed(a, b, each), mixed(c, d, each)) for each in ((0, 4, 1, 5), (2, 6, 3, 7))]
        results = [mixed(*half, each) for half in halves for each in ((0, 1, 4, 5), (2, 3, 6, 7))]
        return context.make_tuple(builder, signature.return_type, results)

    return types.UniTuple(kind, 4)(array, types.intp, table, types.intp), emit


@intrinsic
def interleave(typing: Any, even: Any, odd: Any) -> Any:
    """The values of two lanes taken in turns, as two lanes."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        turns = [n + k for n in range(LANES) for k in (0, LANES)]
        halves = [builder.shuffle_vector(*arguments, constant(each)) for each in (turns[:LANES], turns[LANES:])]
        return context.make_tuple(builder, signature.return_type, halves)

    return types.UniTuple(even, 2)(even, odd), emit


@intrinsic
def load_windows(typing: Any, array: Any, table: Any, at: Any) -> Any:
    """For every four lanes, the `WINDOW` bytes from where `table` points for the first of them. Unchecked."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        starts = _indices(context, builder, table, *arguments[1:])[::4]
        addresses = (_address(context, builder, array, arguments[0], each, ir.VectorType(INT32, 4)) for each in starts)
        return _joined(builder, [builder.load(address, align=1) for address in addresses])

    return INTS(array, table, types.intp), emit


@intrinsic
def pick(typing: Any, windows: Any, places: Any) -> Any:
    """Each lane's byte from its window. A place is that byte's position plus `PLACE`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        usable = [each for each in _SHUFFLES if each[0] in FEATURES and each[1] <= 4 * LANES]
        _, width, name = usable[0] if usable else (None, WINDOW, None)
        source, picks = (builder.bitcast(each, ir.VectorType(ir.IntType(8), 4 * LANES)) for each in arguments)
        parts = []
        for start in range(0, 4 * LANES, width):
            span = constant(range(start, start + width))
            values, order = (builder.shuffle_vector(each, each, span) for each in (source, picks))
            parts.append(call(builder, name, values.type, values, order) if name else _picked(builder, values, order))
        return builder.bitcast(_joined(builder, parts), arguments[0].type)

    return INTS(INTS, INTS), emit


@intrinsic
def add_picked(typing: Any, source: Any, start: Any, order: Any, line: Any, at: Any) -> Any:
    """For the `WINDOW` bytes from `at` on: `line |= source[start + order]`, where `order` is below 128. Unchecked."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector, (values, first, places, out, place) = ir.VectorType(ir.IntType(8), WINDOW), arguments
        arrays = (source, values, first), (order, places, place), (line, out, place)
        addresses = [_address(context, builder, *each, vector) for each in arrays]
        window, picks, before = (builder.load(address, align=1) for address in addresses)
        feature, _, name = _SHUFFLES[-1]
        picked = call(builder, name, vector, window, picks) if feature in FEATURES else _picked(builder, window, picks)
        builder.store(builder.or_(before, picked), addresses[2], align=1)

    return types.void(source, types.intp, order, line, types.intp), emit


def _picked(builder: Any, values: Any, order: Any) -> Any:
    """x86's byte shuffle, for other processors."""
    zeros, places = values.type(None), builder.and_(order, order.type([WINDOW - 1] * WINDOW))
    result = zeros
    for n in map(INT32, range(WINDOW)):
        result = builder.insert_element(result, builder.extract_element(values, builder.extract_element(places, n)), n)
    return builder.select(builder.icmp_signed("<", order, zeros), zeros, result)


@intrinsic
def holds_bytes(typing: Any, array: Any) -> Any:
    """Known when a kernel is compiled, so a branch on it costs nothing."""
    return types.boolean(array), lambda context, *_: context.get_constant(types.boolean, array.dtype == types.uint8)
