"""Kernels for pixel steps. Each changes `out[rows[n]]` in place for `n` in `start..stop`, if it is active.

`out` is `(B, C, pixels)`; parameters have one row for every sample of the batch.
"""

import numpy as np
from numpy.typing import NDArray

from lit_aug.engine.numba_backend.compiler import kernel, reduction

f32, index = np.float32, np.uintp


@reduction
def _mean(plane: NDArray, stride: int, width: int, height: int) -> float:
    """Row by row, so that the result does not depend on how much filler the batch has."""
    total = 0.0
    for y in range(height):
        row, row_total = plane[y * stride :], f32(0)
        for x in range(width):
            row_total += row[index(x)]
        total += row_total
    return total / (width * height)


@kernel
def _unit(value: f32) -> f32:
    value = f32(0) if value < 0 else value
    return f32(1) if value > 1 else value


@kernel
def recolor(
    out: NDArray,
    active: NDArray,
    change: NDArray,
    offset: NDArray,
    mean_matrix: NDArray,
    sizes: NDArray,
    stride: int,
    rows: NDArray,
    start: int,
    stop: int,
) -> None:
    for n in range(start, stop):
        b = rows[n]
        if not active[b]:
            continue
        red, green, blue = out[b, 0], out[b, 1], out[b, 2]
        to_red, to_green, to_blue = offset[b, 0], offset[b, 1], offset[b, 2]
        for c in range(3):
            if mean_matrix[b, 0, c] != 0 or mean_matrix[b, 1, c] != 0 or mean_matrix[b, 2, c] != 0:
                mean = f32(_mean(out[b, c], stride, sizes[b, 0], sizes[b, 1]))
                to_red += mean_matrix[b, 0, c] * mean
                to_green += mean_matrix[b, 1, c] * mean
                to_blue += mean_matrix[b, 2, c] * mean
        rr, rg, rb = change[b, 0, 0] + f32(1), change[b, 0, 1], change[b, 0, 2]
        gr, gg, gb = change[b, 1, 0], change[b, 1, 1] + f32(1), change[b, 1, 2]
        br, bg, bb = change[b, 2, 0], change[b, 2, 1], change[b, 2, 2] + f32(1)
        for x in range(len(red)):
            r, g, u = red[index(x)], green[index(x)], blue[index(x)]
            red[index(x)] = _unit(to_red + rr * r + rg * g + rb * u)
            green[index(x)] = _unit(to_green + gr * r + gg * g + gb * u)
            blue[index(x)] = _unit(to_blue + br * r + bg * g + bb * u)


@kernel
def rescale(
    out: NDArray, active: NDArray, scale: NDArray, shift: NDArray, rows: NDArray, start: int, stop: int
) -> None:
    for n in range(start, stop):
        b = rows[n]
        if active[b]:
            for c in range(out.shape[1]):
                plane, factor, term = out[b, c], scale[b, c], shift[b, c]
                for x in range(len(plane)):
                    plane[index(x)] = plane[index(x)] * factor + term


@kernel
def erase(
    out: NDArray,
    active: NDArray,
    corner: NDArray,
    opposite: NDArray,
    value: NDArray,
    stride: int,
    rows: NDArray,
    start: int,
    stop: int,
) -> None:
    for n in range(start, stop):
        b = rows[n]
        if active[b]:
            for c in range(out.shape[1]):
                for y in range(corner[b, 1], opposite[b, 1]):
                    row = out[b, c, y * stride :]
                    for x in range(corner[b, 0], opposite[b, 0]):
                        row[index(x)] = value[b, c]
