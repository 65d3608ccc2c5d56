"""Kernels for axis-aligned passes.

All kernels here and in `sampling` take samples `start..stop` of their tables, read `source[source_rows[n]]`
and write `out[out_rows[n]]`. Inner loops run over 1-D arrays with unsigned indices, which LLVM vectorises.
"""

import numpy as np
from numpy.typing import NDArray

from lit_aug.engine.numba_backend.compiler import kernel

f32, index = np.float32, np.uintp


@kernel
def copy(
    source: NDArray,
    source_rows: NDArray,
    out: NDArray,
    out_rows: NDArray,
    divisor: f32,
    fill: NDArray,
    x_index: NDArray,
    y_index: NDArray,
    x_cover: NDArray,
    y_cover: NDArray,
    start: int,
    stop: int,
) -> None:
    """Whole-pixel moves: each output pixel is one source pixel, or fill."""
    channels, height, width = out.shape[1:]
    picked = np.empty(width, source.dtype)
    for n in range(start, stop):
        image, result, columns, covered = source[source_rows[n]], out[out_rows[n]], x_index[n, 0], x_cover[n]
        for c in range(channels):
            value = fill[c]
            for y in range(height):
                line, row, row_covered = image[c, y_index[n, 0, y]], result[c, y], y_cover[n, y] > 0
                for x in range(width):
                    picked[index(x)] = line[columns[index(x)]]
                for x in range(width):
                    inside = row_covered & (covered[index(x)] > 0)
                    pixel = f32(picked[index(x)]) / divisor
                    row[index(x)] = pixel if inside else value


@kernel
def resample(
    source: NDArray,
    source_rows: NDArray,
    out: NDArray,
    out_rows: NDArray,
    divisor: f32,
    fill: NDArray,
    x_index: NDArray,
    y_index: NDArray,
    x_cover: NDArray,
    y_cover: NDArray,
    x_weight: NDArray,
    y_weight: NDArray,
    start: int,
    stop: int,
) -> None:
    """Filter the source rows that are needed along x, then blend whole rows along y."""
    channels, height, width = out.shape[1:]
    line = np.empty(source.shape[3], f32)
    narrowed = np.empty((source.shape[2], width), f32)
    for n in range(start, stop):
        image, result, covered = source[source_rows[n]], out[out_rows[n]], x_cover[n]
        left, right, x_taps = _reach(x_index[n], x_weight[n])
        top, bottom, y_taps = _reach(y_index[n], y_weight[n])
        for c in range(channels):
            for y in range(top, bottom):
                pixels, row = image[c, y], narrowed[y]
                for x in range(left, right):
                    line[index(x)] = f32(pixels[index(x)]) / divisor
                columns, weights = x_index[n, 0], x_weight[n, 0]
                for x in range(width):
                    row[index(x)] = weights[index(x)] * line[columns[index(x)]]
                for tap in range(1, x_taps):
                    columns, weights = x_index[n, tap], x_weight[n, tap]
                    for x in range(width):
                        row[index(x)] += weights[index(x)] * line[columns[index(x)]]
            value = fill[c]
            for y in range(height):
                row, share = result[c, y], y_cover[n, y]
                pixels_below, weight = narrowed[y_index[n, 0, y]], y_weight[n, 0, y]
                for x in range(width):
                    uncovered = f32(1) - share * covered[index(x)]
                    row[index(x)] = weight * pixels_below[index(x)] + value * uncovered
                for tap in range(1, y_taps):
                    pixels_below, weight = narrowed[y_index[n, tap, y]], y_weight[n, tap, y]
                    for x in range(width):
                        row[index(x)] += weight * pixels_below[index(x)]


@kernel
def _reach(indices: NDArray, weights: NDArray) -> tuple[int, int, int]:
    """The source pixels that one sample's table touches, and how many of the batch's taps it uses."""
    low, high, taps = indices[0, 0], indices[0, 0], 1
    for tap in range(indices.shape[0]):
        used = False
        for x in range(indices.shape[1]):
            low, high = min(low, indices[tap, index(x)]), max(high, indices[tap, index(x)])
            used |= weights[tap, index(x)] != 0
        if used:
            taps = tap + 1
    return int(low), int(high) + 1, taps
