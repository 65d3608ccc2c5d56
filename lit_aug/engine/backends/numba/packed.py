"""The kernel for bilinear passes of uint8 RGB pictures under a general matrix. See `records` for the conventions."""

import numpy as np
from numpy.typing import NDArray

from lit_aug.core.compiler import inlined, kernel, routine
from lit_aug.engine.backends.numba.arithmetic import Vector, aligned, padded, within
from lit_aug.engine.backends.numba.edges import fill_outside, span_of
from lit_aug.engine.backends.numba.lanes import LANES, counting, dot_halves, floats, ints, reinterpret
from lit_aug.engine.backends.numba.loads import (
    AHEAD,
    gather_fours,
    interleave,
    load,
    load_padded,
    prefetch,
    store,
    store_padded,
)
from lit_aug.engine.backends.numba.records import Place, Size, Spec, is_for, pass_of, read_terms, sample_of, size_of
from lit_aug.engine.table import Pass

_BITS = 15  # of a row's fraction, which is blended as a 16-bit integer
_ONE = 2**_BITS - 1
MAX_HEIGHT = 2 ** (31 - _BITS)
_LOW_BYTES = 0x00FF00FF


@kernel
def sample_rgb(
    table: NDArray, spec: Spec, source: NDArray, source_place: Place, out: NDArray, place: Place, first: int, last: int
) -> None:
    """The window is repacked so that one load brings all channels of all four taps."""
    width = count = 0
    for b in range(first, last):
        if is_for(table, spec, b):
            window, width = pass_of(table[b], spec).window, max(width, size_of(table, place, b)[0])
            count = max(count, 2 * padded(int(window[1, 0] - window[0, 0]) + 1) * int(window[1, 1] - window[0, 1]))
    words, terms = aligned(np.empty(count + 32, np.int32)), np.empty((3, 3), np.float32)
    corners, shares = np.empty(padded(width), np.int32), np.empty((2, padded(width)), np.float32)
    for b in range(first, last):
        if is_for(table, spec, b):
            own, (image, source_size) = pass_of(table[b], spec), sample_of(source, table, source_place, b)
            read_terms(table[b], spec[8], spec[9], terms)
            stride = _pack(image, source_size[0], own.window, words)
            _sample_packed(words, stride, *sample_of(out, table, place, b), own, terms, corners, shares)


@routine
def _pack(image: NDArray, width: int, window: NDArray, words: NDArray) -> int:
    """Each pixel as two words: red and green, and blue. Their upper halves hold the pixel below.

    Returns the pixels per row.
    """
    left, top, right, bottom = int(window[0, 0]), int(window[0, 1]), int(window[1, 0]), int(window[1, 1])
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
    words: NDArray, stride: int, out: NDArray, size: Size, own: Pass, terms: NDArray, corners: NDArray, shares: NDArray
) -> None:
    planes, window, bounds, reach = own.matrix, own.window, own.bounds, own.reach
    full = np.float32(255 * _ONE)
    scale, shift = (terms[0, 0] / full, terms[1, 0] / full, terms[2, 0] / full), (terms[0, 1], terms[1, 1], terms[2, 1])
    x_line, y_line = _line(planes[0], window, 0, 1), _line(planes[1], window, 1, 2**_BITS)
    for y in range(size[1]):
        span, at = span_of(bounds, reach, y, 0, size[0]), y * size[0]
        columns = floats(counting() + span.begin)
        for x in range(span.begin, span.end, LANES):
            position, row = _at(x_line, columns, y), ints(_at(y_line, columns, y))
            cell, lower = ints(position), row & _ONE
            store_padded(corners, x, ((row >> _BITS) * stride + cell) << 1)
            store_padded(shares[0], x, position - floats(cell))
            store_padded(shares[1], x, reinterpret(lower << 16 | _ONE - lower))
            columns += LANES
        for x in range(span.begin, span.end, LANES):
            across, down = load_padded(shares[0], x), reinterpret(load_padded(shares[1], x))
            left, left_blue, right, right_blue = gather_fours(words, 0, corners, x)
            red = _channel(left & _LOW_BYTES, right & _LOW_BYTES, down, across)
            green = _channel(left >> 8 & _LOW_BYTES, right >> 8 & _LOW_BYTES, down, across)
            blue = _channel(left_blue, right_blue, down, across)
            for c in range(3 if LANES == 16 else 0):  # with fewer, the arithmetic hides the wait for memory
                prefetch(out[c], at + x + AHEAD)
            store(out[0], at + x, red * scale[0] + shift[0])
            store(out[1], at + x, green * scale[1] + shift[1])
            store(out[2], at + x, blue * scale[2] + shift[2])
        fill_outside(out, at, size[0], terms, span, bounds, reach, y, 0)
