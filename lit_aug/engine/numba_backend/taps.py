"""One sample's table for one axis, made where it is used. `engine.tables` is the reference."""

import math

from numpy.typing import NDArray

from lit_aug.engine.numba_backend.compiler import inlined, routine

INTERPOLATIONS = ("nearest", "bilinear", "bicubic")  # the position is the filter's radius
PADDINGS = (None, "constant", "edge", "reflect", "symmetric")
_CONSTANT, _REFLECT, _SYMMETRIC = map(PADDINGS.index, ("constant", "reflect", "symmetric"))


@inlined
def tap_count(radius: int, spacing: float) -> int:
    return max(1, math.ceil(2 * radius * spacing))


@routine
def make_table(
    line: NDArray, rules: tuple[int, int, int], length: int, index: NDArray, weight: NDArray, cover: NDArray
) -> int:
    """Fill the first `length` columns from a row of `Separable.lines`, and return the number of taps.

    On the way in, `cover` holds what the bounds leave of each pixel.
    """
    slope, shift, spacing, size, first, end, low, high = line
    radius, antialias, padding = rules
    taps, per_pixel = tap_count(radius, spacing), 1 / spacing
    for x in range(length):
        centre = slope * (min(x, size - 1) + 0.5) + shift
        if radius == 0:
            position = math.floor(min(max(centre, first), end - 1))
            index[0, x] = _fold(position, int(low), int(high), padding)
            if padding == _CONSTANT and index[0, x] != position:
                cover[x] = 0
            continue
        centre -= 0.5
        start, whole, kept = math.floor(centre - radius * spacing) + 1, 0.0, 0.0
        for tap in range(taps):
            distance = abs(start + tap - centre) * per_pixel
            share = max(0.0, 1 - distance) if radius == 1 else _cubic(distance, -0.5 if antialias else -0.75)
            position = min(max(start + tap, int(first)), int(end) - 1)
            share = 0.0 if antialias and position != start + tap else share
            index[tap, x] = _fold(position, int(low), int(high), padding)
            weight[tap, x] = 0.0 if padding == _CONSTANT and index[tap, x] != position else share
            whole, kept = whole + share, kept + weight[tap, x]
        if whole <= 0:  # past the picture's end no tap is left, and the edge pixel is repeated
            position = min(max(start, int(first)), int(end) - 1)
            whole, kept = 1.0, 0.0 if padding == _CONSTANT and index[0, x] != position else 1.0
            weight[:taps, x] = 0
            weight[0, x] = kept
        scale = cover[x] / whole
        for tap in range(taps):
            weight[tap, x] *= scale
        cover[x] = kept * scale if abs(kept - whole) > 1e-6 else cover[x]
    return taps


@routine
def cover_of_bounds(
    bounds: NDArray, reach: NDArray, axis: int, size: float, hard: bool, length: int, cover: NDArray
) -> None:
    """How much of each pixel along `axis` one sample's axis-aligned bounds leave."""
    cover[:length] = 1
    for k in range(axis, len(reach), bounds.shape[1] - 1):
        for x in range(length):
            inside = reach[k] - abs(bounds[k, axis] * (min(x, size - 1) + 0.5) + bounds[k, -1])
            cover[x] *= (inside >= 0.5) if hard else 0.0 if inside < 1e-9 else min(inside, 1.0)


@inlined
def _fold(position: int, low: int, high: int, padding: int) -> int:
    if low <= position < high:
        return position
    if padding != _REFLECT and padding != _SYMMETRIC:
        return low if position < low else high - 1
    repeats_edge = int(padding == _SYMMETRIC)
    period = max(1, 2 * (high - low - 1 + repeats_edge))
    phase = (position - low) % period
    return low + min(phase, period - repeats_edge - phase)


@inlined
def _cubic(distance: float, a: float) -> float:
    if distance < 1:
        return ((a + 2) * distance - (a + 3)) * distance * distance + 1
    return (((distance - 5) * distance + 8) * distance - 4) * a if distance < 2 else 0.0
