"""Kernels for pixel steps. Each changes `out[rows[n]]` in place for `n` in `start..stop`, if it is active.

`out` is `(B, C, pixels)` with the (x, y, z) size `canvas`. Parameters have one row for every sample of the batch.
"""

import numpy as np
from numpy.typing import NDArray

from lit_aug.engine.colour_tables import MEAN, OFFSET
from lit_aug.engine.numba_backend.arithmetic import Vector, total, unit
from lit_aug.engine.numba_backend.compiler import inlined, kernel, routine
from lit_aug.engine.numba_backend.lanes import LANES, counting, floats, where
from lit_aug.engine.numba_backend.memory import load, load_padded, store, store_padded
from lit_aug.engine.numba_backend.separable import Size

Pixel = tuple[Vector, Vector, Vector]


@kernel
def recolor(
    out: NDArray,
    canvas: Size,
    sizes: NDArray,
    active: NDArray,
    steps: NDArray,
    rescaling: NDArray,
    rows: NDArray,
    start: int,
    stop: int,
) -> None:
    """A run of `(K, B, 3, 7)` recolourings, then a `(B, 3, 2)` scale and shift: one sweep, and one more per mean."""
    pending, unchanged = np.empty(12 * len(steps), np.float32), np.empty((3, 2), np.float32)
    for c in range(3):
        unchanged[c, 0], unchanged[c, 1] = 1, 0
    for n in range(start, stop):
        b, count = rows[n], 0
        for k in range(len(steps)):
            if not active[k, b]:
                continue
            step, mean = steps[k, b], (0.0, 0.0, 0.0)
            if _uses_mean(step):
                mean, count = _sweep(out[b], canvas, sizes[b], pending[: 12 * count], unchanged), 0
            for c in range(3):
                for column in range(MEAN):
                    pending[12 * count + 4 * c + column] = step[c, column]
                for other in range(3):
                    pending[12 * count + 4 * c + OFFSET] += step[c, MEAN + other] * mean[other]
            count += 1
        if count or _rescales(rescaling[b]):
            _sweep(out[b], canvas, sizes[b], pending[: 12 * count], rescaling[b])


@inlined
def _uses_mean(step: NDArray) -> bool:
    uses = False
    for c in range(3):
        uses |= (step[c, MEAN] != 0) | (step[c, MEAN + 1] != 0) | (step[c, MEAN + 2] != 0)
    return uses


@inlined
def _rescales(rescaling: NDArray) -> bool:
    changes = False
    for c in range(3):
        changes |= (rescaling[c, 0] != 1) | (rescaling[c, 1] != 0)
    return changes


@inlined
def _channel(steps: NDArray, at: int, pixel: Pixel) -> Vector:
    red, green, blue, offset = (
        steps[np.uintp(at)],
        steps[np.uintp(at + 1)],
        steps[np.uintp(at + 2)],
        steps[np.uintp(at + 3)],
    )
    return unit(red * pixel[0] + offset + green * pixel[1] + blue * pixel[2])


@inlined
def _recolored(steps: NDArray, at: int, pixel: Pixel) -> Pixel:
    return _channel(steps, at, pixel), _channel(steps, at + 4, pixel), _channel(steps, at + 8, pixel)


@inlined
def _plus(first: Pixel, second: Pixel) -> Pixel:
    return first[0] + second[0], first[1] + second[1], first[2] + second[2]


@routine
def _sweep(image: NDArray, canvas: Size, size: NDArray, steps: NDArray, rescaling: NDArray) -> tuple:
    """Apply `steps` and `rescaling` to the pixels that are not filler, and return their new mean."""
    red, green, blue = image[0], image[1], image[2]
    scale, shift = (
        (rescaling[0, 0], rescaling[1, 0], rescaling[2, 0]),
        (rescaling[0, 1], rescaling[1, 1], rescaling[2, 1]),
    )
    sums = zeros = floats(0), floats(0), floats(0)
    for z in range(size[2]):
        for y in range(size[1]):
            start, row_sums = (z * canvas[1] + y) * canvas[0], zeros
            rest, end = start + size[0] // (2 * LANES) * 2 * LANES, start + size[0]
            for x in range(start, rest, 2 * LANES):  # two at a time share the loads of each matrix
                first = load_padded(red, x), load_padded(green, x), load_padded(blue, x)
                second = load_padded(red, x + LANES), load_padded(green, x + LANES), load_padded(blue, x + LANES)
                for at in range(0, len(steps), 12):
                    first, second = _recolored(steps, at, first), _recolored(steps, at, second)
                for c in range(3):
                    store_padded(image[c], x, first[c] * scale[c] + shift[c])
                    store_padded(image[c], x + LANES, second[c] * scale[c] + shift[c])
                row_sums = _plus(row_sums, _plus(first, second))
            for x in range(rest, end, LANES):
                pixel, real = (load(red, x), load(green, x), load(blue, x)), counting() < end - x
                for at in range(0, len(steps), 12):
                    pixel = _recolored(steps, at, pixel)
                for c in range(3):
                    store(image[c][:end], x, pixel[c] * scale[c] + shift[c])
                row_sums = _plus(
                    row_sums, (where(real, pixel[0], 0), where(real, pixel[1], 0), where(real, pixel[2], 0))
                )
            sums = _plus(sums, row_sums)
    count = size[0] * size[1] * size[2]
    return total(sums[0]) / count, total(sums[1]) / count, total(sums[2]) / count


@kernel
def rescale(out: NDArray, rescaling: NDArray, rows: NDArray, start: int, stop: int) -> None:
    for n in range(start, stop):
        for c in range(out.shape[1]):
            plane, scale, shift = out[rows[n], c], rescaling[rows[n], c, 0], rescaling[rows[n], c, 1]
            if scale != 1 or shift != 0:
                for x in range(0, len(plane), LANES):
                    store(plane, x, load(plane, x) * scale + shift)


@kernel
def erase(
    out: NDArray,
    canvas: Size,
    active: NDArray,
    corner: NDArray,
    opposite: NDArray,
    value: NDArray,
    rows: NDArray,
    start: int,
    stop: int,
) -> None:
    for n in range(start, stop):
        b = rows[n]
        for c in range(out.shape[1] if active[b] else 0):
            plane = out[b, c]
            for z in range(corner[b, 2], opposite[b, 2]):
                for y in range(corner[b, 1], opposite[b, 1]):
                    at = (z * canvas[1] + y) * canvas[0]
                    for x in range(at + corner[b, 0], at + opposite[b, 0]):
                        plane[np.uintp(x)] = value[b, c]
