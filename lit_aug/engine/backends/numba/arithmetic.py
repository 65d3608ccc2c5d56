"""Small formulas on lanes that several kernels share."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lit_aug.core.compiler import allocating, inlined
from lit_aug.engine.backends.numba.lanes import LANES, absolute, floats, floor, ints, lane, reinterpret, where
from lit_aug.engine.backends.numba.loads import holds_bytes
from lit_aug.functional._pixelwise import ROUNDING

Vector = Any  # lanes

# 1/255 in two parts. A byte times the first is exact, so the sum rounds as the division would.
_COARSE = 257 / 65536
_FINE = 1 / 255 - _COARSE
_ROOT_OF_HALF = 0x3F3504F3  # as the bits of a float
_EXP_SERIES = tuple(1 / math.factorial(n) for n in range(7, -1, -1))


@inlined
def padded(length: int) -> int:
    """`length` rounded up to whole lanes."""
    return (length + LANES - 1) // LANES * LANES


@inlined
def on_working_scale(value: Vector, source: NDArray) -> Vector:
    """Floats made from the values of `source`, divided by 255 if those are bytes."""
    return value * _COARSE + value * _FINE if holds_bytes(source) else value


@inlined
def unit(value: Vector) -> Vector:
    """Clamped to 0..1. NaN stays, as in torch."""
    return smaller(1, larger(0, value))


@inlined
def smaller(first: Vector, second: Vector) -> Vector:
    """`second` if either is NaN."""
    return where(first < second, first, second)


@inlined
def larger(first: Vector, second: Vector) -> Vector:
    """`second` if either is NaN."""
    return where(first > second, first, second)


@inlined
def within(value: Vector, high: float) -> Vector:
    """Clamped to 0..`high`. NaN becomes 0, so the result is safe to index with."""
    return smaller(larger(value, 0), high)


@inlined
def blend(first: Vector, second: Vector, share: Vector) -> Vector:
    """Exact at both ends."""
    return first * (1 - share) + second * share


@inlined
def lerp(first: Vector, second: Vector, share: Vector) -> Vector:
    """Exact where both are equal."""
    return first + (second - first) * share


@inlined
def exact_white(filtered: Vector) -> Vector:
    """`functional._pixelwise.with_exact_white` is the reference."""
    return where(absolute(filtered - 1) < ROUNDING, 1, filtered)


@inlined
def log(value: Vector) -> Vector:
    """The exponent's bits, and a short series for what is left between the roots of a half and of two."""
    bits = reinterpret(value) - _ROOT_OF_HALF
    rest = reinterpret((bits & 0x7FFFFF) + _ROOT_OF_HALF)
    ratio = (rest - 1) / (rest + 1)
    square = ratio * ratio
    series = (((square * (2 / 7) + 2 / 5) * square + 2 / 3) * square + 2) * ratio
    return floats(bits & -0x800000) * (math.log(2) / 2**23) + series


@inlined
def exp(value: Vector) -> Vector:
    """Within float32's normal numbers: whole doublings go into the exponent's bits, and a series does the rest."""
    value = smaller(larger(value, -87), 87)
    doublings = floor(value * (1 / math.log(2)) + 0.5)
    rest, series = value - doublings * math.log(2), floats(0)
    for term in _EXP_SERIES:
        series = series * rest + term
    return series * reinterpret(ints(doublings) + 127 << 23)


@inlined
def total(value: Vector) -> float:
    result = 0.0
    for position in range(LANES):
        result += lane(value, position)
    return result


@allocating
def aligned(scratch: NDArray) -> NDArray:
    """A 1-D array of words without the up to 15 that come before a cache line begins."""
    return scratch[-np.intp(scratch.ctypes.data) % 64 // 4 :]
