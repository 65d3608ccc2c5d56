"""Kernels for bilinear passes under a general matrix. See `separable` for the conventions."""

import numpy as np
from numpy.typing import NDArray

from lit_aug.engine.numba_backend.arithmetic import Vector, aligned, blend, on_working_scale, padded
from lit_aug.engine.numba_backend.compiler import LANES, inlined, kernel, routine
from lit_aug.engine.numba_backend.lanes import floats, ints
from lit_aug.engine.numba_backend.layout import Size
from lit_aug.engine.numba_backend.locating import cover_at, locate, spans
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
    words = aligned(np.empty(2 * padded(source_size[0] + 1) * (source_size[1] + 1) + 16, np.int32))
    corners, shares = np.empty(padded(size[0]), np.int32), np.empty((3, padded(size[0])), np.float32)
    for n in range(len(rows)):
        b, place = rows[n], out_rows[n]
        stride = _pack(source[source_rows[n]], source_size[0], window[b], words)
        geometry = planes[b], window[b], bounds[b], reach[b]
        _sample_packed(words, stride, out[place], size, fill, rescaling[place], geometry, corners, shares)


@inlined
def _rgb_words(image: NDArray, at: int) -> Vector:
    return ints(load(image[0], at)) | ints(load(image[1], at)) << 8 | ints(load(image[2], at)) << 16


@routine
def _pack(image: NDArray, width: int, window: NDArray, words: NDArray) -> int:
    """Each pixel as one word, followed by the pixel below it. Returns the words per row."""
    left, top, right, bottom = window[0, 0], window[0, 1], window[1, 0], window[1, 1]
    stride = 2 * padded(max(right - left, 2))
    above = words[len(words) - stride // 2 :]
    for x in range(0, right - left, LANES):
        store_padded(above, x, _rgb_words(image, top * width + left + x))
    for y in range(top, max(bottom - 1, top + 1)):
        below = min(y + 1, bottom - 1) * width + left
        for x in range(0, right - left + 64, 64):
            for c in range(3):
                prefetch(image[c], below + 4 * width + x)
        for x in range(0, right - left, LANES):
            lower = _rgb_words(image, below + x)
            first, second = interleave(load_padded(above, x), lower)
            store_padded(above, x, lower)
            store_padded(words, (y - top) * stride + 2 * x, first)
            store_padded(words, (y - top) * stride + 2 * x + LANES, second)
    return stride


@inlined
def _channel(taps: tuple, across: Vector, down: Vector, mask: int) -> Vector:
    upper, lower, upper_right, lower_right = taps[0] & mask, taps[1] & mask, taps[2] & mask, taps[3] & mask
    top, bottom = (
        floats(upper) + floats(upper_right - upper) * across,
        floats(lower) + floats(lower_right - lower) * across,
    )
    return top + (bottom - top) * down


@routine
def _sample_packed(
    words: NDArray,
    stride: int,
    out: NDArray,
    size: Size,
    fill: NDArray,
    rescaling: NDArray,
    geometry: tuple,
    corners: NDArray,
    shares: NDArray,
) -> None:
    planes, window, bounds, reach = geometry
    scale = (
        rescaling[0, 0] / np.float32(0xFF),
        rescaling[1, 0] / np.float32(0xFF00),
        rescaling[2, 0] / np.float32(0xFF0000),
    )
    shift = rescaling[0, 1], rescaling[1, 1], rescaling[2, 1]
    empty = (
        fill[0] * rescaling[0, 0] + shift[0],
        fill[1] * rescaling[1, 0] + shift[1],
        fill[2] * rescaling[2, 0] + shift[2],
    )
    for y in range(size[1]):
        span, row = spans(bounds, reach, y, 0, size[0]), y * size[0]
        locate(planes, window, (2, stride, 0), y, 0, span, corners, shares)
        for x in range(0, size[0], LANES):
            r, g, b = floats(empty[0]), floats(empty[1]), floats(empty[2])
            if span[0] <= x < span[3]:
                taps, across, down = (
                    gather_fours(words, corners, x),
                    load_padded(shares[0], x),
                    load_padded(shares[1], x),
                )
                r = _channel(taps, across, down, 0xFF) * scale[0] + shift[0]
                g = _channel(taps, across, down, 0xFF00) * scale[1] + shift[1]
                b = _channel(taps, across, down, 0xFF0000) * scale[2] + shift[2]
                if not span[1] <= x < span[2]:
                    cover = cover_at(bounds, reach, x, y, 0)
                    r, g, b = blend(empty[0], r, cover), blend(empty[1], g, cover), blend(empty[2], b, cover)
            for c in range(3):
                prefetch(out[c], row + x + _AHEAD)
            store(out[0], row + x, r)
            store(out[1], row + x, g)
            store(out[2], row + x, b)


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
    for n in range(len(rows)):
        b, place = rows[n], out_rows[n]
        geometry = planes[b], window[b], bounds[b], reach[b]
        _sample(
            source[source_rows[n]], source_size, out[place], size, fill, rescaling[place], geometry, corners, shares
        )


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
    rescaling: NDArray,
    geometry: tuple,
    corners: NDArray,
    shares: NDArray,
) -> None:
    planes, window, bounds, reach = geometry
    strides = 1, source_size[0], source_size[0] * source_size[1] if len(planes) == 3 else 0
    origin = 0
    for axis in range(len(planes)):
        origin += window[0, axis] * strides[axis]
    # A window one pixel thick has no neighbour to step to.
    right, down = int(window[1, 0] - window[0, 0] > 1), strides[1] * (window[1, 1] - window[0, 1] > 1)
    behind = strides[2] if len(planes) == 3 and window[1, 2] - window[0, 2] > 1 else 0
    for z in range(size[2]):
        for y in range(size[1]):
            span, at = spans(bounds, reach, y, z, size[0]), (z * size[1] + y) * size[0]
            locate(planes, window, strides, y, z, span, corners, shares)
            for c in range(len(out)):
                plane, result, scale, shift = image[c][origin:], out[c], rescaling[c, 0], rescaling[c, 1]
                for x in range(0, size[0], LANES):
                    value = floats(fill[c])
                    if span[0] <= x < span[3]:
                        value = _bilinear(plane, right, down, corners, shares, x)
                        if behind:
                            further = _bilinear(plane[np.uintp(behind) :], right, down, corners, shares, x)
                            value = blend(value, further, load_padded(shares[2], x))
                        value = on_working_scale(value, plane)
                        if not span[1] <= x < span[2]:
                            value = blend(fill[c], value, cover_at(bounds, reach, x, y, z))
                    prefetch(result, at + x + _AHEAD)
                    store(result, at + x, value * scale + shift)
