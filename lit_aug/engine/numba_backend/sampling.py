"""Kernels for bilinear passes under a general matrix. See `separable` for the conventions."""

import numpy as np
from numpy.typing import NDArray

from lit_aug.engine.numba_backend.compiler import kernel

f32, i32, u32, index = np.float32, np.int32, np.uint32, np.uintp


@kernel
def _locate(
    planes: NDArray,
    bounds: NDArray,
    reach: NDArray,
    window: NDArray,
    y: int,
    offsets: NDArray,
    shares: NDArray,
) -> None:
    """For one output row: the upper left tap in a window one pixel wider, its fractions, and the cover."""
    across, down, cover = shares[0], shares[1], shares[2]
    left, top = window[0, 0], window[0, 1]
    last_x, last_y = f32(window[1, 0] - left - 1), f32(window[1, 1] - top - 1)
    stride = i32(window[1, 0] - left + 1)
    x_slope, y_slope = f32(planes[0, 0]), f32(planes[1, 0])
    x_start = f32(planes[0, 0] * 0.5 + planes[0, 1] * (y + 0.5) + planes[0, 2] - left - 0.5)
    y_start = f32(planes[1, 0] * 0.5 + planes[1, 1] * (y + 0.5) + planes[1, 2] - top - 0.5)
    for x in range(len(offsets)):
        u, v = x_start + x_slope * f32(i32(x)), y_start + y_slope * f32(i32(x))
        # Written so that NaN also ends up inside the window.
        u, v = (u if u > 0 else f32(0)), (v if v > 0 else f32(0))
        u, v = (u if u < last_x else last_x), (v if v < last_y else last_y)
        column, row = i32(u), i32(v)
        offsets[index(x)] = u32(row * stride + column)
        across[index(x)], down[index(x)], cover[index(x)] = u - f32(column), v - f32(row), f32(1)
    for k in range(len(reach)):
        slope, limit = f32(bounds[k, 0]), f32(reach[k])
        first = f32(bounds[k, 0] * 0.5 + bounds[k, 1] * (y + 0.5) + bounds[k, 2])
        if max(abs(first), abs(first + slope * f32(len(offsets)))) + 1 < limit:
            continue
        for x in range(len(offsets)):
            share = limit - abs(first + slope * f32(i32(x)))
            share = share if share > 0 else f32(0)
            cover[index(x)] *= share if share < 1 else f32(1)


@kernel
def sample_rgb(
    source: NDArray,
    source_rows: NDArray,
    out: NDArray,
    out_rows: NDArray,
    divisor: f32,
    fill: NDArray,
    planes: NDArray,
    window: NDArray,
    bounds: NDArray,
    reach: NDArray,
    start: int,
    stop: int,
) -> None:
    """uint8 RGB: the window is packed into one word per pixel, so that a tap is one load for all channels."""
    height, width = out.shape[2:]
    packed = np.empty((source.shape[2] + 1) * (source.shape[3] + 1), u32)
    offsets, shares, taps = np.empty(width, u32), np.empty((3, width), f32), np.empty((4, width), u32)
    across, down, cover = shares[0], shares[1], shares[2]
    upper_left, upper_right, lower_left, lower_right = taps[0], taps[1], taps[2], taps[3]
    unit = f32(1) / divisor
    for n in range(start, stop):
        image, result = source[source_rows[n]], out[out_rows[n]]
        left, top, columns = window[n, 0, 0], window[n, 0, 1], window[n, 1, 0] - window[n, 0, 0]
        for y in range(window[n, 1, 1] - top):
            words = packed[y * (columns + 1) :]
            red, green, blue = image[0, top + y, left:], image[1, top + y, left:], image[2, top + y, left:]
            for x in range(columns):
                words[index(x)] = u32(red[index(x)]) | u32(green[index(x)]) << 8 | u32(blue[index(x)]) << 16
        # The spare column and row stay unset: they are read only with a weight of zero.
        beside, below, diagonal = packed[1:], packed[columns + 1 :], packed[columns + 2 :]
        for y in range(height):
            _locate(planes[n], bounds[n], reach[n], window[n], y, offsets, shares)
            for x in range(width):
                at = offsets[index(x)]
                upper_left[index(x)], upper_right[index(x)] = packed[at], beside[at]
                lower_left[index(x)], lower_right[index(x)] = below[at], diagonal[at]
            for c in range(3):
                row, shift, value = result[c, y], u32(8 * c), fill[c]
                for x in range(width):
                    a = f32(i32(u32(upper_left[index(x)] >> shift) & u32(255)))
                    b = f32(i32(u32(upper_right[index(x)] >> shift) & u32(255)))
                    d = f32(i32(u32(lower_left[index(x)] >> shift) & u32(255)))
                    e = f32(i32(u32(lower_right[index(x)] >> shift) & u32(255)))
                    upper, lower = a + across[index(x)] * (b - a), d + across[index(x)] * (e - d)
                    pixel, share = (upper + down[index(x)] * (lower - upper)) * unit, cover[index(x)]
                    row[index(x)] = pixel * share + value * (f32(1) - share)


@kernel
def sample_planes(
    source: NDArray,
    source_rows: NDArray,
    out: NDArray,
    out_rows: NDArray,
    divisor: f32,
    fill: NDArray,
    planes: NDArray,
    window: NDArray,
    bounds: NDArray,
    reach: NDArray,
    start: int,
    stop: int,
) -> None:
    """Any number of channels, uint8 or float32."""
    channels, height, width = out.shape[1:]
    copies = np.empty((channels, (source.shape[2] + 1) * (source.shape[3] + 1)), f32)
    offsets, shares = np.empty(width, u32), np.empty((3, width), f32)
    across, down, cover = shares[0], shares[1], shares[2]
    for n in range(start, stop):
        image, result = source[source_rows[n]], out[out_rows[n]]
        left, top = window[n, 0, 0], window[n, 0, 1]
        columns, rows = window[n, 1, 0] - left, window[n, 1, 1] - top
        for c in range(channels):
            for y in range(rows + 1):
                line, pixels = copies[c, y * (columns + 1) :], image[c, top + min(y, rows - 1), left:]
                for x in range(columns):
                    line[index(x)] = f32(pixels[index(x)]) / divisor
                line[columns] = line[columns - 1]
        for y in range(height):
            _locate(planes[n], bounds[n], reach[n], window[n], y, offsets, shares)
            for c in range(channels):
                row, value, plane = result[c, y], fill[c], copies[c]
                beside, below, diagonal = plane[1:], plane[columns + 1 :], plane[columns + 2 :]
                for x in range(width):
                    at, share = offsets[index(x)], cover[index(x)]
                    upper = plane[at] + across[index(x)] * (beside[at] - plane[at])
                    lower = below[at] + across[index(x)] * (diagonal[at] - below[at])
                    pixel = upper + down[index(x)] * (lower - upper)
                    row[index(x)] = pixel * share + value * (f32(1) - share)
