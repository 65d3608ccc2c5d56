"""The kernel for bilinear passes of uint8 RGB pictures under a general matrix. See `separable` for the conventions."""

import numpy as np
from numpy.typing import NDArray

from lit_aug.engine.numba_backend.arithmetic import Vector, aligned, padded, within
from lit_aug.engine.numba_backend.compiler import LANES, inlined, kernel, routine
from lit_aug.engine.numba_backend.edges import fill_outside, rescale_fill, span_of
from lit_aug.engine.numba_backend.lanes import counting, dot_halves, floats, ints, reinterpret
from lit_aug.engine.numba_backend.layout import Size
from lit_aug.engine.numba_backend.memory import (
    AHEAD,
    gather_fours,
    interleave,
    load,
    load_padded,
    prefetch,
    store,
    store_padded,
)

_BITS = 15  # of a row's fraction, which is blended as a 16-bit integer
_ONE = 2**_BITS - 1
MAX_HEIGHT = 2 ** (31 - _BITS)
_LOW_BYTES = 0x00FF00FF


@kernel
def sample_rgb(
    out: NDArray,
    size: Size,
    fill: NDArray,
    rescaling: NDArray,
    planes: NDArray,
    window: NDArray,
    bounds: NDArray,
    reach: NDArray,
    source: NDArray,
    source_size: Size,
    source_rows: NDArray,
    out_rows: NDArray,
    rows: NDArray,
) -> None:
    """The window is repacked so that one load brings all channels of all four taps."""
    words = aligned(np.empty(2 * padded(source_size[0] + 1) * source_size[1] + 16, np.int32))
    corners, shares = np.empty(padded(size[0]), np.int32), np.empty((2, padded(size[0])), np.float32)
    scratch = corners, shares, np.empty(3, np.float32)
    for n in range(len(rows)):
        b, place = rows[n], out_rows[n]
        stride = _pack(source[source_rows[n]], source_size[0], window[b], words)
        geometry = planes[b], window[b], bounds[b], reach[b]
        _sample_packed(words, stride, out[place], size, fill, rescaling[place], geometry, scratch)


@routine
def _pack(image: NDArray, width: int, window: NDArray, words: NDArray) -> int:
    """Each pixel as two words: red and green, and blue. Their upper halves hold the pixel below.

    Returns the pixels per row.
    """
    left, top, right, bottom = window[0, 0], window[0, 1], window[1, 0], window[1, 1]
    stride = 2 * padded(max(right - left, 2))
    for y in range(top - 1, bottom):
        below, at = min(y + 1, bottom - 1) * width + left, max(y - top, 0) * stride
        above = at - stride if y > top else at
        for x in range(0, right - left + 64, 64):
            for c in range(3):
                prefetch(image[c], below + 4 * width + x)
        for x in range(0, right - left, LANES):
            red, green = ints(load(image[0], below + x)), ints(load(image[1], below + x))
            first, second = interleave(red << 16 | green << 24, ints(load(image[2], below + x)) << 16)
            store_padded(words, at + 2 * x, first | load_padded(words, above + 2 * x) >> 16)
            store_padded(words, at + 2 * x + LANES, second | load_padded(words, above + 2 * x + LANES) >> 16)
    return stride // 2


@inlined
def _channel(left: Vector, right: Vector, down: Vector, across: Vector) -> Vector:
    first = dot_halves(left, down)
    return floats(first) + floats(dot_halves(right, down) - first) * across


@inlined
def _line(plane: NDArray, window: NDArray, axis: int, unit: int) -> tuple[float, float, float, float]:
    """A coordinate within the window, times `unit`: its first value, its steps along x and y, and its limit."""
    first = (plane[0] + plane[1]) / 2 + plane[2] - window[0, axis] - 0.5
    return first * unit, plane[0] * unit, plane[1] * unit, (window[1, axis] - window[0, axis] - 1.0) * unit


@inlined
def _at(line: tuple, columns: Vector, y: int) -> Vector:
    return within(columns * line[1] + (line[0] + line[2] * y), line[3])


@routine
def _sample_packed(
    words: NDArray,
    stride: int,
    out: NDArray,
    size: Size,
    fill: NDArray,
    terms: NDArray,
    geometry: tuple,
    scratch: tuple,
) -> None:
    (planes, window, bounds, reach), (corners, shares, empty) = geometry, scratch
    rescale_fill(fill, terms, empty)
    full = np.float32(255 * _ONE)
    scale, shift = (terms[0, 0] / full, terms[1, 0] / full, terms[2, 0] / full), (terms[0, 1], terms[1, 1], terms[2, 1])
    x_line, y_line = _line(planes[0], window, 0, 1), _line(planes[1], window, 1, 2**_BITS)
    for y in range(size[1]):
        span, at = span_of(bounds, reach, y, 0, size[0]), y * size[0]
        columns = floats(counting() + span.begin)
        for x in range(span.begin, span.end, LANES):
            position, row = _at(x_line, columns, y), ints(_at(y_line, columns, y))
            cell, lower = ints(position), row & _ONE
            store_padded(corners, x, (row >> _BITS) * stride + cell)
            store_padded(shares[0], x, position - floats(cell))
            store_padded(shares[1], x, reinterpret(lower << 16 | _ONE - lower))
            columns += LANES
        for x in range(span.begin, span.end, LANES):
            across, down = load_padded(shares[0], x), reinterpret(load_padded(shares[1], x))
            left, left_blue, right, right_blue = gather_fours(words, corners, x)
            red = _channel(left & _LOW_BYTES, right & _LOW_BYTES, down, across)
            green = _channel(left >> 8 & _LOW_BYTES, right >> 8 & _LOW_BYTES, down, across)
            blue = _channel(left_blue, right_blue, down, across)
            for c in range(3 if LANES == 16 else 0):  # with fewer, the arithmetic hides the wait for memory
                prefetch(out[c], at + x + AHEAD)
            store(out[0], at + x, red * scale[0] + shift[0])
            store(out[1], at + x, green * scale[1] + shift[1])
            store(out[2], at + x, blue * scale[2] + shift[2])
        fill_outside(out, at, size[0], empty, span, bounds, reach, y, 0)
