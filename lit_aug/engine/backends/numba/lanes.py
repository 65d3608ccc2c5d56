"""8 or 16 numbers that a kernel computes with at once. LLVM maps them to the vector registers of any processor.

Lanes take the usual operators, with each other or with a number. Spelling the vectors out, rather than hoping
that a loop is vectorised, keeps short rows fast and gives a pixel the same value wherever in a row it lies.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from lit_aug.compat.numba import cpu_features, declared_function
from lit_aug.core.compiler import FORCED_LANES

FEATURES = cpu_features()
# Lanes wider than a register spill to memory.
LANES = {"8": 8, "16": 16}.get(FORCED_LANES, 16 if "+avx512bw" in FEATURES else 8)

INT32 = ir.IntType(32)


class Lanes(types.Type):
    def __init__(self, element: Any) -> None:
        self.element = element
        super().__init__(f"Lanes({element})")


@register_model(Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Lanes) -> None:
        super().__init__(manager, kind, ir.VectorType(manager.lookup(kind.element).get_value_type(), LANES))


DOUBLES, FLOATS = Lanes(types.float64), Lanes(types.float32)
INTS, BYTES, FLAGS = Lanes(types.int32), Lanes(types.uint8), Lanes(types.boolean)


def constant(values: Any) -> ir.Constant:
    numbers = [INT32(value) for value in values]
    return ir.Constant(ir.VectorType(INT32, len(numbers)), numbers)


def as_lanes(context: Any, builder: Any, value: Any, kind: Any, wanted: Lanes) -> Any:
    """`value` itself if it is lanes, else the number in every lane."""
    if isinstance(kind, Lanes):
        return value
    empty = ir.Constant(context.get_value_type(wanted), ir.Undefined)
    first = builder.insert_element(empty, context.cast(builder, value, kind, wanted.element), INT32(0))
    return builder.shuffle_vector(first, empty, constant([0] * LANES))


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    """Call one of LLVM's intrinsic functions."""
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(declared_function(builder, signature, name), arguments)


def _shared(*kinds: Any) -> Lanes | None:
    """The one kind of lanes among operands whose others are numbers."""
    found = {kind for kind in kinds if not isinstance(kind, types.Number)}
    return found.pop() if len(found) == 1 and isinstance(next(iter(found)), Lanes) else None


def _operator(function: Callable[..., Any], on_floats: str | None, on_whole: str | None, compares: str = "") -> None:
    @type_callable(function)
    def typed(context: Any) -> Any:
        return lambda left, right: (kind := _shared(left, right)) and (FLAGS if compares else kind)

    def lowered(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind: Any = _shared(*signature.args)
        operands = [as_lanes(context, builder, *each, kind) for each in zip(arguments, signature.args, strict=True)]
        emit = getattr(builder, str(on_floats if kind in (DOUBLES, FLOATS) else on_whole))
        if compares:
            return emit(compares, *operands)
        return emit(*operands, flags=("contract",)) if kind in (DOUBLES, FLOATS) else emit(*operands)

    for pair in ((Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes)):
        lower_builtin(function, *pair)(lowered)


for _name, _instructions in {
    "add": ("fadd", "add"),
    "sub": ("fsub", "sub"),
    "mul": ("fmul", "mul"),
    "truediv": ("fdiv", None),
    "and_": (None, "and_"),
    "or_": (None, "or_"),
    "xor": (None, "xor"),
    "lshift": (None, "shl"),
    "rshift": (None, "lshr"),
}.items():
    _operator(getattr(operator, _name), *_instructions)
    _operator(getattr(operator, "i" + _name.rstrip("_")), *_instructions)
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
    _operator(getattr(operator, _name), "fcmp_ordered", "icmp_signed", _symbol)


@intrinsic
def where(typing: Any, condition: Any, chosen: Any, otherwise: Any) -> Any:
    kind = _shared(chosen, otherwise) or FLOATS

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pairs = zip(arguments[1:], signature.args[1:], strict=True)
        return builder.select(arguments[0], *(as_lanes(context, builder, *each, kind) for each in pairs))

    return kind(condition, chosen, otherwise), emit


def _conversion(wanted: Lanes, instructions: dict[Lanes, str]) -> Any:
    def convert(typing: Any, value: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            if value in instructions:
                return getattr(builder, instructions[value])(arguments[0], context.get_value_type(wanted))
            return as_lanes(context, builder, arguments[0], value, wanted)

        return wanted(value), emit

    return intrinsic(convert)


# Each takes other lanes, or a number for all lanes. `ints` rounds toward zero, and the values must fit.
doubles = _conversion(DOUBLES, {INTS: "sitofp"})
floats = _conversion(FLOATS, {DOUBLES: "fptrunc", INTS: "sitofp", BYTES: "uitofp"})
ints = _conversion(INTS, {DOUBLES: "fptosi", FLOATS: "fptosi", BYTES: "zext"})


def _function(name: str) -> Any:
    def apply(typing: Any, value: Any) -> Any:
        symbol = f"llvm.{name}.v{LANES}f{value.element.bitwidth}"
        return value(value), lambda _, builder, __, values: call(builder, symbol, values[0].type, *values)

    return intrinsic(apply)


absolute, floor, sqrt = map(_function, ("fabs", "floor", "sqrt"))


@intrinsic
def reinterpret(typing: Any, value: Any) -> Any:
    """The bits of floats as integers, or the reverse."""
    kind = INTS if value == FLOATS else FLOATS

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(kind))

    return kind(value), emit


@intrinsic
def swapped(typing: Any, value: Any, distance: Any) -> Any:
    """Each lane changes places with the one a constant 1 or 2 away, within its four."""
    if not isinstance(distance, types.IntegerLiteral):
        return None
    order = constant(n ^ distance.literal_value for n in range(LANES))
    return value(value, distance), lambda _, builder, __, values: builder.shuffle_vector(values[0], values[0], order)


@intrinsic
def permuted(typing: Any, value: Any, order: Any) -> Any:
    """Each lane takes the one that `order` names, which x86 has one instruction for."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        result, (values, places) = arguments[0], arguments
        for n in map(INT32, range(LANES)):
            picked = builder.extract_element(values, builder.extract_element(places, n))
            result = builder.insert_element(result, picked, n)
        return result

    return value(value, INTS), emit


@intrinsic
def dot_halves(typing: Any, first: Any, second: Any) -> Any:
    """Each lane is two signed 16-bit numbers: the sum of their products, which x86 has one instruction for."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        halves = [builder.bitcast(each, ir.VectorType(ir.IntType(16), 2 * LANES)) for each in arguments]
        products = builder.mul(*(builder.sext(each, ir.VectorType(INT32, 2 * LANES)) for each in halves))
        low, high = (builder.shuffle_vector(products, products, constant(range(n, 2 * LANES, 2))) for n in range(2))
        return builder.add(low, high)

    return INTS(INTS, INTS), emit


@intrinsic
def counting(typing: Any) -> Any:
    """0, 1, 2, ... as int32 lanes."""
    return INTS(), lambda *_: constant(range(LANES))


@intrinsic
def lane(typing: Any, value: Any, position: Any) -> Any:
    return value.element(value, position), lambda _, builder, __, arguments: builder.extract_element(*arguments)


@intrinsic
def any_of(typing: Any, flags: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.icmp_unsigned("!=", builder.bitcast(arguments[0], ir.IntType(LANES)), ir.IntType(LANES)(0))

    return types.boolean(flags), emit
