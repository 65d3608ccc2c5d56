"""Small formulas on lanes that several kernels share."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lit_aug.core.compiler import allocating, inlined
from lit_aug.engine.backends.numba.lanes import LANES, lane, where
from lit_aug.engine.backends.numba.loads import holds_bytes

Vector = Any  # lanes

# 1/255 in two parts. A byte times the first is exact, so the sum rounds as the division would.
_COARSE = 257 / 65536
_FINE = 1 / 255 - _COARSE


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
def total(value: Vector) -> float:
    result = 0.0
    for position in range(LANES):
        result += lane(value, position)
    return result


@allocating
def aligned(scratch: NDArray) -> NDArray:
    """A 1-D array of words without the up to 15 that come before a cache line begins."""
    return scratch[-np.intp(scratch.ctypes.data) % 64 // 4 :]
