"""Kernels for bilinear passes under a general matrix. See `separable` for the conventions."""

import numpy as np
from numpy.typing import NDArray

from lit_aug.engine.numba_backend.arithmetic import Vector, aligned, blend, on_working_scale, padded, within
from lit_aug.engine.numba_backend.compiler import inlined, kernel, routine
from lit_aug.engine.numba_backend.lanes import LANES, any_of, counting, floats, ints, where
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
from lit_aug.engine.numba_backend.separable import Size

_COVER = 3  # the row of `shares` after the fractions along x, y and z


@inlined
def _row_start(plane: NDArray, y: int, z: int) -> float:
    """A linear function's value at the centre of a row's first pixel."""
    start = plane[0] * 0.5 + plane[1] * (y + 0.5) + plane[-1]
    return start + plane[2] * (z + 0.5) if len(plane) == 4 else start


@routine
def _locate(planes: NDArray, window: NDArray, strides: Size, y: int, z: int, corners: NDArray, shares: NDArray) -> None:
    """For one output row: each pixel's first tap, counted from the window's corner, and its fractions."""
    for axis in range(len(planes)):
        last, fractions = window[1, axis] - window[0, axis] - 1, shares[axis]
        slope, start = planes[axis, 0], _row_start(planes[axis], y, z) - window[0, axis] - 0.5
        columns, stride = floats(counting()), strides[axis]
        for x in range(0, len(corners), LANES):
            position = within(columns * slope + start, last)
            cell = ints(where(position < last - 1, position, max(last - 1, 0)))
            store_padded(fractions, x, position - floats(cell))
            store_padded(corners, x, cell * stride + load_padded(corners, x) if axis else cell * stride)
            columns += LANES


@routine
def _cover(bounds: NDArray, reach: NDArray, y: int, z: int, cover: NDArray) -> bool:
    """For one output row: how much of each pixel the bounds leave. False, and nothing written, if all of all."""
    fades = False
    for k in range(len(reach)):
        slope, start, limit = bounds[k, 0], _row_start(bounds[k], y, z), reach[k]
        if max(abs(start), abs(start + slope * len(cover))) + 1 < limit:
            continue
        columns = floats(counting())
        for x in range(0, len(cover), LANES):
            offset = columns * slope + start
            share = within(limit - where(offset > 0 - offset, offset, 0 - offset), 1)
            store_padded(cover, x, share * load_padded(cover, x) if fades else share)
            columns += LANES
        fades = True
    return fades


@kernel
def sample_rgb(
    source: NDArray,
    source_size: Size,
    source_rows: NDArray,
    out: NDArray,
    size: Size,
    out_rows: NDArray,
    fill: NDArray,
    planes: NDArray,
    window: NDArray,
    bounds: NDArray,
    reach: NDArray,
    start: int,
    stop: int,
) -> None:
    """Flat uint8 RGB. The window is repacked so that one load brings all channels of all four taps."""
    words = aligned(np.empty(2 * padded(source_size[0] + 1) * source_size[1] + LANES, np.int32))
    corners, shares = np.empty(padded(size[0]), np.int32), np.empty((4, padded(size[0])), np.float32)
    for n in range(start, stop):
        stride = _pack(source[source_rows[n]], source_size[0], window[n], words)
        geometry = planes[n], window[n], bounds[n], reach[n]
        _sample_packed(words, stride, out[out_rows[n]], size, fill, geometry, corners, shares)


@inlined
def _rgb_words(image: NDArray, at: int) -> Vector:
    return ints(load(image[0], at)) | ints(load(image[1], at)) << 8 | ints(load(image[2], at)) << 16


@routine
def _pack(image: NDArray, width: int, window: NDArray, words: NDArray) -> int:
    """Each pixel as one word, followed by the pixel below it. Returns the words per row."""
    left, top, right, bottom = window[0, 0], window[0, 1], window[1, 0], window[1, 1]
    stride = 2 * padded(max(right - left, 2))
    for y in range(top, max(bottom - 1, top + 1)):
        upper, lower = y * width + left, min(y + 1, bottom - 1) * width + left
        for x in range(0, right - left, LANES):
            for c in range(3):
                prefetch(image[c], lower + 3 * width + x)
            first, second = interleave(_rgb_words(image, upper + x), _rgb_words(image, lower + x))
            store_padded(words, (y - top) * stride + 2 * x, first)
            store_padded(words, (y - top) * stride + 2 * x + LANES, second)
    return stride


@inlined
def _channel(taps: tuple, weights: tuple, mask: int) -> Vector:
    upper = floats(taps[0] & mask) * weights[0] + floats(taps[2] & mask) * weights[2]
    return upper + floats(taps[1] & mask) * weights[1] + floats(taps[3] & mask) * weights[3]


@routine
def _sample_packed(
    words: NDArray,
    stride: int,
    out: NDArray,
    size: Size,
    fill: NDArray,
    geometry: tuple,
    corners: NDArray,
    shares: NDArray,
) -> None:
    planes, window, bounds, reach = geometry
    red, green, blue, red_fill, green_fill, blue_fill = out[0], out[1], out[2], fill[0], fill[1], fill[2]
    for y in range(size[1]):
        _locate(planes, window, (2, stride, 0), y, 0, corners, shares)
        fades = _cover(bounds, reach, y, 0, shares[_COVER])
        for x in range(0, size[0], LANES):
            for c in range(3):
                prefetch(out[c], (y + 2) * size[0] + x)
            cover = load_padded(shares[_COVER], x) if fades else floats(1)
            r, g, b = (1 - cover) * red_fill, (1 - cover) * green_fill, (1 - cover) * blue_fill
            if any_of(cover > 0):
                across, lower = load_padded(shares[0], x), load_padded(shares[1], x) * cover
                upper = cover - lower
                weights = upper - upper * across, lower - lower * across, upper * across, lower * across
                taps = gather_fours(words, corners, x)
                r += _channel(taps, weights, 0xFF) * (1 / 0xFF)
                g += _channel(taps, weights, 0xFF00) * (1 / 0xFF00)
                b += _channel(taps, weights, 0xFF0000) * (1 / 0xFF0000)
            store(red, y * size[0] + x, r)
            store(green, y * size[0] + x, g)
            store(blue, y * size[0] + x, b)


@kernel
def sample_planes(
    source: NDArray,
    source_size: Size,
    source_rows: NDArray,
    out: NDArray,
    size: Size,
    out_rows: NDArray,
    fill: NDArray,
    planes: NDArray,
    window: NDArray,
    bounds: NDArray,
    reach: NDArray,
    start: int,
    stop: int,
) -> None:
    """Pictures or volumes with any number of channels, uint8 or float32. Whole-pixel moves are exact."""
    corners, shares = np.empty(padded(size[0]), np.int32), np.empty((4, padded(size[0])), np.float32)
    for n in range(start, stop):
        geometry = planes[n], window[n], bounds[n], reach[n]
        _sample(source[source_rows[n]], source_size, out[out_rows[n]], size, fill, geometry, corners, shares)


@inlined
def _along_x(plane: NDArray, right: int, corners: NDArray, shares: NDArray, x: int) -> Vector:
    if not right:
        return floats(gather(plane, corners, x))
    first, second = gather_pairs(plane, corners, x)
    return blend(floats(first), floats(second), load_padded(shares[0], x))


@inlined
def _bilinear(plane: NDArray, right: int, down: int, corners: NDArray, shares: NDArray, x: int) -> Vector:
    upper = _along_x(plane, right, corners, shares, x)
    return blend(upper, _along_x(plane[np.uintp(down) :], right, corners, shares, x), load_padded(shares[1], x))


@routine
def _sample(
    image: NDArray,
    source_size: Size,
    out: NDArray,
    size: Size,
    fill: NDArray,
    geometry: tuple,
    corners: NDArray,
    shares: NDArray,
) -> None:
    planes, window, bounds, reach = geometry
    strides = 1, source_size[0], source_size[0] * source_size[1]
    origin = 0
    for axis in range(len(planes)):
        origin += window[0, axis] * strides[axis]
    # A window one pixel thick has no neighbour to step to.
    right, down = int(window[1, 0] - window[0, 0] > 1), strides[1] * (window[1, 1] - window[0, 1] > 1)
    behind = strides[2] if len(planes) == 3 and window[1, 2] - window[0, 2] > 1 else 0
    for z in range(size[2]):
        for y in range(size[1]):
            _locate(planes, window, strides, y, z, corners, shares)
            fades, at = _cover(bounds, reach, y, z, shares[_COVER]), (z * size[1] + y) * size[0]
            for c in range(len(out)):
                plane, result = image[c][origin:], out[c]
                for x in range(0, size[0], LANES):
                    value, cover = floats(fill[c]), load_padded(shares[_COVER], x) if fades else floats(1)
                    if any_of(cover > 0):
                        pixels = _bilinear(plane, right, down, corners, shares, x)
                        if behind:
                            further = _bilinear(plane[behind:], right, down, corners, shares, x)
                            pixels = blend(pixels, further, load_padded(shares[2], x))
                        value = blend(value, on_working_scale(pixels, plane), cover)
                    store(result, at + x, value)
