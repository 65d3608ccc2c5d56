"""One sample's table for one axis, made where it is used. `functional._taps` is the reference."""

import math

from numpy.typing import NDArray

from lit_aug.core.compiler import inlined, routine
from lit_aug.engine.backends.numba.arithmetic import Vector, larger, smaller, within
from lit_aug.engine.backends.numba.lanes import LANES, absolute, counting, doubles, floats, floor, ints, where
from lit_aug.engine.backends.numba.loads import load_padded, store_padded
from lit_aug.engine.table import CONSTANT, REFLECT, SYMMETRIC, Pass

Rules = tuple[int, int, int]  # the filter's radius, whether it antialiases, and the padding


@inlined
def tap_count(radius: int, stretch: float) -> int:
    return max(1, math.ceil(2 * radius * stretch))


@inlined
def line_of(own: Pass, axis: int) -> tuple:
    """What an aligned pass says of one axis."""
    slope, shift = own.matrix[axis, axis], own.matrix[axis, len(own.matrix)]
    return (
        slope,
        shift,
        own.stretch[axis],
        own.extent[0, axis],
        own.extent[1, axis],
        own.window[0, axis],
        own.window[1, axis],
    )


@routine
def make_table(line: tuple, rules: Rules, length: int, index: NDArray, weight: NDArray, cover: NDArray) -> int:
    """Fill the first `length` columns from `line_of`, and return the number of taps.

    On the way in, `cover` holds what the bounds leave of each pixel.
    """
    slope, shift, stretch, first, end, low, high = line
    radius, antialias, padding = rules
    taps, per_pixel = tap_count(radius, stretch), 1 / stretch
    for x in range(0, length, LANES):
        centre = _centres(x, length) * slope + shift
        start = floor(centre - 0.5 - radius * stretch) + 1 if radius else floor(centre)
        whole = kept = first_shown = doubles(0)
        for tap in range(taps):
            position = smaller(larger(start + tap, first), end - 1)
            source = _folded(position, low, high, padding)
            shown = where(source == position, doubles(1), 0) if padding == CONSTANT else doubles(1)
            share = _filter_at(absolute(start + (tap + 0.5) - centre) * per_pixel, rules)
            share = where(position == start + tap, share, 0) if radius and antialias else share
            whole, kept, first_shown = whole + share, kept + share * shown, first_shown if tap else shown
            store_padded(index[tap], x, ints(source))
            store_padded(weight[tap], x, floats(share * shown))
        if radius:  # past the picture's end no tap is left, and the edge pixel is repeated
            left, scale = whole > 0, load_padded(cover, x) / floats(whole)
            kept = where(left, kept / whole, first_shown)
            for tap in range(taps):
                repeated = floats(0) if tap else load_padded(cover, x) * floats(first_shown)
                store_padded(weight[tap], x, where(left, load_padded(weight[tap], x) * scale, repeated))
        store_padded(cover, x, load_padded(cover, x) * floats(kept))
    return taps


@routine
def cover_of_bounds(bounds: NDArray, reach: NDArray, axis: int, length: int, hard: bool, cover: NDArray) -> None:
    """How much of each pixel along `axis` one sample's axis-aligned bounds leave."""
    for x in range(0, length, LANES):
        share = doubles(1)
        for k in range(axis, len(reach), bounds.shape[1] - 1):
            inside = reach[k] - absolute(_centres(x, length) * bounds[k, axis] + bounds[k, bounds.shape[1] - 1])
            share = where(inside >= 0.5, share, 0) if hard else where(inside < 1e-9, 0, share * within(inside, 1))
        store_padded(cover, x, floats(share))


@inlined
def _centres(x: int, length: int) -> Vector:
    """Spare lanes repeat the last pixel."""
    return smaller(doubles(counting() + x), length - 1) + 0.5


@inlined
def _folded(position: Vector, low: float, high: float, padding: int) -> Vector:
    if padding >= REFLECT:
        repeats_edge = int(padding == SYMMETRIC)
        period = max(1, 2 * (high - low - 1 + repeats_edge))
        phase = position - low - floor((position - low) / period) * period
        position = low + smaller(phase, period - repeats_edge - phase)
    return smaller(larger(position, low), high - 1)


@inlined
def _filter_at(distance: Vector, rules: Rules) -> Vector:
    if rules[0] < 2:
        return larger(1 - distance, 0) if rules[0] else doubles(1)
    a = -0.5 if rules[1] else -0.75
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * a
    return where(distance < 1, near, where(distance < 2, far, 0))
