"""Kernels for bilinear passes under a general matrix. See `separable` for the conventions."""

import numpy as np
from numpy.typing import NDArray

from lit_aug.engine.numba_backend.arithmetic import Vector, aligned, blend, on_working_scale, padded
from lit_aug.engine.numba_backend.compiler import LANES, inlined, kernel, routine
from lit_aug.engine.numba_backend.lanes import dot_halves, floats, ints
from lit_aug.engine.numba_backend.layout import Size
from lit_aug.engine.numba_backend.locating import fill_outside, locate, span_of
from lit_aug.engine.numba_backend.memory import (
    gather,
    gather_fours,
    gather_pairs,
    interleave,
    load,
    load_padded,
    prefetch,
    store,
    store_padded,
)

_AHEAD = 512  # pixels of the output that are fetched in advance
_ONE = 2**15 - 1  # the sum of two 16-bit weights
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
    """Flat uint8 RGB. The window is repacked so that one load brings all channels of all four taps."""
    words = aligned(np.empty(2 * padded(source_size[0] + 1) * source_size[1] + 16, np.int32))
    corners, shares = np.empty(padded(size[0]), np.int32), np.empty((3, padded(size[0])), np.float32)
    scratch = corners, shares, np.empty(3, np.float32)
    for n in range(len(rows)):
        b, place = rows[n], out_rows[n]
        stride = _pack(source[source_rows[n]], source_size[0], window[b], words)
        geometry = planes[b], window[b], bounds[b], reach[b]
        _sample_packed(words, stride, out[place], size, fill, rescaling[place], geometry, scratch)


@inlined
def _rescale_fill(fill: NDArray, terms: NDArray, empty: NDArray) -> None:
    for c in range(len(fill)):
        empty[c] = fill[c] * terms[c, 0] + terms[c, 1]


@routine
def _pack(image: NDArray, width: int, window: NDArray, words: NDArray) -> int:
    """Each pixel as two words: red and green, and blue. Their upper halves hold the pixel below.

    Returns the words per row.
    """
    left, top, right, bottom = window[0, 0], window[0, 1], window[1, 0], window[1, 1]
    stride = 2 * padded(max(right - left, 2))
    for y in range(top - 1, max(bottom - 1, top + 1)):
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
    return stride


@inlined
def _channel(left: Vector, right: Vector, down: Vector, across: Vector) -> Vector:
    first = dot_halves(left, down)
    return floats(first) + floats(dot_halves(right, down) - first) * across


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
    _rescale_fill(fill, terms, empty)
    full = np.float32(255 * _ONE)
    scale, shift = (terms[0, 0] / full, terms[1, 0] / full, terms[2, 0] / full), (terms[0, 1], terms[1, 1], terms[2, 1])
    for y in range(size[1]):
        span, at = span_of(bounds, reach, y, 0, size[0]), y * size[0]
        locate(planes, window, (2, stride, 0), y, 0, span, corners, shares)
        for x in range(span.begin, span.end, LANES):
            across, lower = load_padded(shares[0], x), ints(load_padded(shares[1], x) * _ONE + 0.5)
            down = (lower << 16) - lower + _ONE
            left, left_blue, right, right_blue = gather_fours(words, corners, x)
            red = _channel(left & _LOW_BYTES, right & _LOW_BYTES, down, across)
            green = _channel(left >> 8 & _LOW_BYTES, right >> 8 & _LOW_BYTES, down, across)
            blue = _channel(left_blue, right_blue, down, across)
            for c in range(3):
                prefetch(out[c], at + x + _AHEAD)
            store(out[0], at + x, red * scale[0] + shift[0])
            store(out[1], at + x, green * scale[1] + shift[1])
            store(out[2], at + x, blue * scale[2] + shift[2])
        fill_outside(out, at, size[0], empty, span, bounds, reach, y, 0)


@kernel
def sample_planes(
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
    """Pictures or volumes with any number of channels, uint8 or float32. Whole-pixel moves are exact."""
    corners, shares = np.empty(padded(size[0]), np.int32), np.empty((3, padded(size[0])), np.float32)
    scratch = corners, shares, np.empty(len(fill), np.float32)
    for n in range(len(rows)):
        b, place = rows[n], out_rows[n]
        geometry = planes[b], window[b], bounds[b], reach[b]
        _sample(source[source_rows[n]], source_size, out[place], size, fill, rescaling[place], geometry, scratch)


@inlined
def _step(window: NDArray, strides: Size, axis: int) -> int:
    """To the next pixel along `axis`. A window one pixel thick has none."""
    return strides[axis] if strides[axis] and window[1, axis] - window[0, axis] > 1 else 0


@inlined
def _along_x(plane: NDArray, offset: int, right: int, corners: NDArray, shares: NDArray, x: int) -> Vector:
    if not right:
        return floats(gather(plane, offset, corners, x))
    first, second = gather_pairs(plane, offset, corners, x)
    return blend(floats(first), floats(second), load_padded(shares[0], x))


@inlined
def _bilinear(plane: NDArray, offset: int, steps: Size, corners: NDArray, shares: NDArray, x: int) -> Vector:
    upper = _along_x(plane, offset, steps[0], corners, shares, x)
    return blend(upper, _along_x(plane, offset + steps[1], steps[0], corners, shares, x), load_padded(shares[1], x))


@routine
def _sample(
    image: NDArray,
    source_size: Size,
    out: NDArray,
    size: Size,
    fill: NDArray,
    terms: NDArray,
    geometry: tuple,
    scratch: tuple,
) -> None:
    (planes, window, bounds, reach), (corners, shares, empty) = geometry, scratch
    _rescale_fill(fill, terms, empty)
    strides, origin = (1, source_size[0], source_size[0] * source_size[1] if len(planes) == 3 else 0), 0
    for axis in range(len(planes)):
        origin += window[0, axis] * strides[axis]
    steps = _step(window, strides, 0), _step(window, strides, 1), _step(window, strides, 2)
    for z in range(size[2]):
        for y in range(size[1]):
            span, at = span_of(bounds, reach, y, z, size[0]), (z * size[1] + y) * size[0]
            locate(planes, window, strides, y, z, span, corners, shares)
            for c in range(len(out)):
                plane, result, scale, shift = image[c], out[c], terms[c, 0], terms[c, 1]
                for x in range(span.begin, span.end, LANES):
                    value = _bilinear(plane, origin, steps, corners, shares, x)
                    if steps[2]:
                        further = _bilinear(plane, origin + steps[2], steps, corners, shares, x)
                        value = blend(value, further, load_padded(shares[2], x))
                    prefetch(result, at + x + _AHEAD)
                    store(result, at + x, on_working_scale(value, plane) * scale + shift)
            fill_outside(out, at, size[0], empty, span, bounds, reach, y, z)
