"""Kernels for pixel steps. Each changes the samples `rows` of `out` in place, if they are active.

`out` is `(B, C, pixels)` with the (x, y, z) size `canvas`. Parameters have one row for every sample of the batch.
"""

import numpy as np
from numpy.typing import NDArray

from lit_aug.engine.colour_tables import MEAN, OFFSET
from lit_aug.engine.numba_backend.arithmetic import Vector, total, unit
from lit_aug.engine.numba_backend.compiler import LANES, inlined, kernel, routine
from lit_aug.engine.numba_backend.lanes import counting, floats, where
from lit_aug.engine.numba_backend.layout import Size
from lit_aug.engine.numba_backend.memory import load, load_padded, store, store_padded

Pixel = tuple[Vector, Vector, Vector]

_SLACK = 1e-6  # rounding. The last step is clamped in any case.


@kernel
def recolor(
    out: NDArray,
    canvas: Size,
    sizes: NDArray,
    active: NDArray,
    steps: NDArray,
    rescaling: NDArray,
    bounded: bool,
    rows: NDArray,
) -> None:
    """A run of `(K, B, 3, 7)` recolourings, then a `(B, 3, 2)` scale and shift: one sweep, and one more per mean.

    A step that cannot leave 0..1 needs no clamp, so it is multiplied into the next. `bounded` says that the values
    come in within 0..1.
    """
    entries, unchanged = np.empty(12 * (len(steps) + 1), np.float32), np.empty((3, 2), np.float32)
    pending = entries.reshape(-1, 3, 4)
    for c in range(3):
        unchanged[c, 0], unchanged[c, 1] = 1, 0
    for b in rows:
        count, known = 0, bounded
        _set_identity(pending[0])  # `pending[count]` gathers the steps since the last clamp
        is_open = False
        for k in range(len(steps)):
            if not active[k, b]:
                continue
            step, mean = steps[k, b], (0.0, 0.0, 0.0)
            if _uses_mean(step):
                mean = _sweep(out[b], canvas, sizes[b], entries[: 12 * count], unchanged, count > 0)
                for place in range(12):
                    entries[place] = entries[12 * count + place]
                count = 0
            _follow(pending[count], step, mean)
            is_open = known and _stays_inside(pending[count])
            if not is_open:
                count, known = count + 1, True
                _set_identity(pending[count])
        if count or is_open or _rescales(rescaling[b]):
            _sweep(out[b], canvas, sizes[b], entries[: 12 * (count + is_open)], rescaling[b], True)


@inlined
def _set_identity(matrix: NDArray) -> None:
    for c in range(3):
        for column in range(4):
            matrix[c, column] = c == column


@inlined
def _times(row: NDArray, first: int, values: tuple) -> float:
    return row[first] * values[0] + row[first + 1] * values[1] + row[first + 2] * values[2]


@routine
def _follow(matrix: NDArray, step: NDArray, mean: tuple) -> None:
    """Make the `(3, 4)` `matrix` do `step` as well. `mean` is that of the matrix's input."""
    own = _times(matrix[0], 0, mean), _times(matrix[1], 0, mean), _times(matrix[2], 0, mean)
    own = own[0] + matrix[0, OFFSET], own[1] + matrix[1, OFFSET], own[2] + matrix[2, OFFSET]
    for column in range(4):
        before = np.float64(matrix[0, column]), np.float64(matrix[1, column]), np.float64(matrix[2, column])
        for c in range(3):
            offset = step[c, OFFSET] + _times(step[c], MEAN, own) if column == OFFSET else 0
            matrix[c, column] = _times(step[c], 0, before) + offset


@inlined
def _stays_inside(matrix: NDArray) -> bool:
    inside = True
    for c in range(3):
        low = high = matrix[c, OFFSET]
        for column in range(3):
            low, high = low + min(matrix[c, column], 0), high + max(matrix[c, column], 0)
        inside &= low >= -_SLACK and high <= 1 + _SLACK
    return inside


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
    red, green, blue = steps[np.uintp(at)], steps[np.uintp(at + 1)], steps[np.uintp(at + 2)]
    return unit(red * pixel[0] + steps[np.uintp(at + OFFSET)] + green * pixel[1] + blue * pixel[2])


@inlined
def _recolored(steps: NDArray, at: int, pixel: Pixel) -> Pixel:
    return _channel(steps, at, pixel), _channel(steps, at + 4, pixel), _channel(steps, at + 8, pixel)


@inlined
def _plus(first: Pixel, second: Pixel) -> Pixel:
    return first[0] + second[0], first[1] + second[1], first[2] + second[2]


@routine
def _sweep(image: NDArray, canvas: Size, size: NDArray, steps: NDArray, rescaling: NDArray, writes: bool) -> tuple:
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
                if writes:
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
def rescale(out: NDArray, rescaling: NDArray, rows: NDArray) -> None:
    for b in rows:
        for c in range(out.shape[1]):
            plane, scale, shift = out[b, c], rescaling[b, c, 0], rescaling[b, c, 1]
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
) -> None:
    for b in rows:
        for c in range(out.shape[1] if active[b] else 0):
            plane = out[b, c]
            for z in range(corner[b, 2], opposite[b, 2]):
                for y in range(corner[b, 1], opposite[b, 1]):
                    at = (z * canvas[1] + y) * canvas[0]
                    for x in range(at + corner[b, 0], at + opposite[b, 0]):
                        plane[np.uintp(x)] = value[b, c]
