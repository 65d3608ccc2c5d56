"""Kernels for pixel steps. Each changes `out[rows[n]]` in place for `n` in `start..stop`, if it is active.

`out` is `(B, C, pixels)` with the (x, y, z) size `canvas`. Parameters have one row for every sample of the batch.
"""

import numpy as np
from numpy.typing import NDArray

from lit_aug.engine.colour_tables import MEAN, OFFSET
from lit_aug.engine.numba_backend.arithmetic import total, unit
from lit_aug.engine.numba_backend.compiler import inlined, kernel, routine
from lit_aug.engine.numba_backend.lanes import LANES, counting, floats, where
from lit_aug.engine.numba_backend.memory import load, store
from lit_aug.engine.numba_backend.separable import Size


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
    pending, unchanged = np.empty((len(steps), 3, 4), np.float32), np.empty((3, 2), np.float32)
    for c in range(3):
        unchanged[c, 0], unchanged[c, 1] = 1, 0
    for n in range(start, stop):
        b, count = rows[n], 0
        for k in range(len(steps)):
            if not active[k, b]:
                continue
            step, mean = steps[k, b], (0.0, 0.0, 0.0)
            if _uses_mean(step):
                mean, count = _sweep(out[b], canvas, sizes[b], pending[:count], unchanged), 0
            for c in range(3):
                for column in range(MEAN):
                    pending[count, c, column] = step[c, column]
                for other in range(3):
                    pending[count, c, OFFSET] += step[c, MEAN + other] * mean[other]
            count += 1
        if count or _rescales(rescaling[b]):
            _sweep(out[b], canvas, sizes[b], pending[:count], rescaling[b])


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


@routine
def _sweep(image: NDArray, canvas: Size, size: NDArray, steps: NDArray, rescaling: NDArray) -> tuple:
    """Apply `steps` and `rescaling` to the pixels that are not filler, and return their new mean."""
    red_scale, green_scale, blue_scale = rescaling[0, 0], rescaling[1, 0], rescaling[2, 0]
    red_shift, green_shift, blue_shift = rescaling[0, 1], rescaling[1, 1], rescaling[2, 1]
    red_sum = green_sum = blue_sum = floats(0)
    width = size[0]
    for z in range(size[2]):
        for y in range(size[1]):
            at = (z * canvas[1] + y) * canvas[0]
            red, green, blue = image[0][: at + width], image[1][: at + width], image[2][: at + width]
            red_row = green_row = blue_row = floats(0)
            for x in range(at, at + width, LANES):
                r, g, b = load(red, x), load(green, x), load(blue, x)
                for k in range(len(steps)):
                    m = steps[np.uintp(k)]
                    r, g, b = (
                        unit(m[0, 0] * r + m[0, 3] + m[0, 1] * g + m[0, 2] * b),
                        unit(m[1, 0] * r + m[1, 3] + m[1, 1] * g + m[1, 2] * b),
                        unit(m[2, 0] * r + m[2, 3] + m[2, 1] * g + m[2, 2] * b),
                    )
                store(red, x, r * red_scale + red_shift)
                store(green, x, g * green_scale + green_shift)
                store(blue, x, b * blue_scale + blue_shift)
                if x + LANES > at + width:
                    real = counting() < at + width - x
                    r, g, b = where(real, r, 0), where(real, g, 0), where(real, b, 0)
                red_row, green_row, blue_row = red_row + r, green_row + g, blue_row + b
            red_sum, green_sum, blue_sum = red_sum + red_row, green_sum + green_row, blue_sum + blue_row
    count = width * size[1] * size[2]
    return total(red_sum) / count, total(green_sum) / count, total(blue_sum) / count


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
