"""Sixteen numbers that a kernel computes with at once. LLVM maps them to the vector registers of any processor.

Lanes take the usual operators, with each other or with a number. Spelling the vectors out, rather than hoping
that a loop is vectorised, keeps short rows fast and gives a pixel the same value wherever in a row it lies.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 16
INT32 = ir.IntType(32)


class Lanes(types.Type):
    def __init__(self, element: Any) -> None:
        self.element = element
        super().__init__(f"Lanes({element})")


@register_model(Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Lanes) -> None:
        super().__init__(manager, kind, ir.VectorType(manager.lookup(kind.element).get_value_type(), LANES))


FLOATS, INTS, BYTES, FLAGS = map(Lanes, (types.float32, types.int32, types.uint8, types.boolean))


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
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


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
        emit = getattr(builder, str(on_floats if kind == FLOATS else on_whole))
        if compares:
            return emit(compares, *operands)
        return emit(*operands, flags=("contract",)) if kind == FLOATS else emit(*operands)

    for pair in ((Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes)):
        lower_builtin(function, *pair)(lowered)


for _name, _instructions in {
    "add": ("fadd", "add"),
    "sub": ("fsub", "sub"),
    "mul": ("fmul", "mul"),
    "truediv": ("fdiv", None),
    "and_": (None, "and_"),
    "or_": (None, "or_"),
    "lshift": (None, "shl"),
    "rshift": (None, "lshr"),
}.items():
    _operator(getattr(operator, _name), *_instructions)
    _operator(getattr(operator, "i" + _name.rstrip("_")), *_instructions)
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">="}.items():
    _operator(getattr(operator, _name), "fcmp_ordered", "icmp_signed", _symbol)


@intrinsic
def where(typing: Any, condition: Any, chosen: Any, otherwise: Any) -> Any:
    kind = _shared(chosen, otherwise) or FLOATS

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pairs = zip(arguments[1:], signature.args[1:], strict=True)
        return builder.select(arguments[0], *(as_lanes(context, builder, *each, kind) for each in pairs))

    return kind(condition, chosen, otherwise), emit


@intrinsic
def floats(typing: Any, value: Any) -> Any:
    """Lanes of any kind, or a number, as float32 lanes."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if value in (INTS, BYTES):
            convert = builder.sitofp if value == INTS else builder.uitofp
            return convert(arguments[0], context.get_value_type(FLOATS))
        return as_lanes(context, builder, arguments[0], value, FLOATS)

    return FLOATS(value), emit


@intrinsic
def ints(typing: Any, value: Any) -> Any:
    """Bytes, or floats rounded toward zero, as int32 lanes. The floats must fit."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return (builder.zext if value == BYTES else builder.fptosi)(arguments[0], context.get_value_type(INTS))

    return INTS(value), emit


@intrinsic
def reinterpret(typing: Any, value: Any) -> Any:
    """The bits of floats as integers, or the reverse."""
    kind = INTS if value == FLOATS else FLOATS

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(kind))

    return kind(value), emit


@intrinsic
def sqrt(typing: Any, value: Any) -> Any:
    return FLOATS(FLOATS), lambda _, builder, __, values: call(builder, "llvm.sqrt.v16f32", values[0].type, *values)


@intrinsic
def counting(typing: Any) -> Any:
    """0, 1, ... 15 as int32 lanes."""
    return INTS(), lambda *_: constant(range(LANES))


@intrinsic
def lane(typing: Any, value: Any, position: Any) -> Any:
    return value.element(value, position), lambda _, builder, __, arguments: builder.extract_element(*arguments)


@intrinsic
def any_of(typing: Any, flags: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.icmp_unsigned("!=", builder.bitcast(arguments[0], ir.IntType(LANES)), ir.IntType(LANES)(0))

    return types.boolean(flags), emit
