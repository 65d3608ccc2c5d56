"""Kernels for the tone changes of policies. See `values` for the conventions, and `functional._tones` for each."""

import numpy as np
from numpy.typing import NDArray

from lit_aug.engine.numba_backend.arithmetic import Vector, padded, unit, within
from lit_aug.engine.numba_backend.compiler import LANES, inlined, kernel, routine
from lit_aug.engine.numba_backend.lanes import counting, floats, ints, lane, where
from lit_aug.engine.numba_backend.layout import Size
from lit_aug.engine.numba_backend.memory import gather, load, store
from lit_aug.functional import _tones
from lit_aug.functional._pixelwise import HALF_LEVEL
from lit_aug.functional._tones import THRESHOLD_SLACK

FUNCTIONS = (_tones.posterize, _tones.solarize, _tones.autocontrast, _tones.equalize, _tones.sharpen)
_POSTERIZE, _SOLARIZE, _AUTOCONTRAST, _EQUALIZE, _SHARPEN = range(len(FUNCTIONS))


@kernel
def change_tones(
    out: NDArray,
    canvas: Size,
    sizes: NDArray,
    kinds: NDArray,
    active: NDArray,
    amounts: NDArray,
    rows: NDArray,
) -> None:
    """K steps, each of one kind, with `(K, B)` amounts."""
    levels, counts = np.empty(padded(out.shape[2]), np.int32), np.empty((4, 256), np.int32)
    table, lines = np.empty(256, np.float32), np.empty((2, padded(canvas[0]) + LANES), np.float32)
    for b in rows:
        for k in range(len(kinds)):
            for c in range(out.shape[1] if active[k, b] else 0):
                if kinds[k] == _POSTERIZE:
                    _posterize(out[b, c], round(amounts[k, b]))
                elif kinds[k] == _SOLARIZE:
                    _solarize(out[b, c], amounts[k, b] - THRESHOLD_SLACK)
                elif kinds[k] == _AUTOCONTRAST:
                    _autocontrast(out[b, c], canvas, sizes[b])
                elif kinds[k] == _EQUALIZE:
                    _equalize(out[b, c], canvas, sizes[b], levels, counts, table)
                else:
                    _sharpen(out[b, c], canvas[0], sizes[b], amounts[k, b] - 1, lines[0], lines[1])


@inlined
def _levels(value: Vector) -> Vector:
    return ints(within(value * 255 + HALF_LEVEL, 255))


@inlined
def _row_start(canvas: Size, size: NDArray, row: int) -> int:
    """Where one of the `size[1] * size[2]` rows that are not filler begins."""
    return (row // size[1] * canvas[1] + row % size[1]) * canvas[0]


@routine
def _posterize(plane: NDArray, bits: int) -> None:
    for at in range(0, len(plane) if bits < 8 else 0, LANES):
        store(plane, at, floats(_levels(load(plane, at)) & (256 - (256 >> bits))) / 255)


@routine
def _solarize(plane: NDArray, threshold: float) -> None:
    for at in range(0, len(plane), LANES):
        value = load(plane, at)
        store(plane, at, where(value < threshold, value, 1 - value))


@routine
def _autocontrast(plane: NDArray, canvas: Size, size: NDArray) -> None:
    lows = highs = floats(plane[0])
    for row in range(size[1] * size[2]):
        at = _row_start(canvas, size, row)
        for x in range(0, size[0], LANES):
            value = where(counting() < size[0] - x, load(plane, at + x), plane[0])
            lows, highs = where(value < lows, value, lows), where(value > highs, value, highs)
    low = high = plane[0]
    for position in range(LANES):
        low, high = min(low, lane(lows, position)), max(high, lane(highs, position))
    shift, scale = (low, np.float32(1) / (high - low)) if high - low > 0.5 / 255 else (np.float32(0), np.float32(1))
    for at in range(0, len(plane), LANES):
        store(plane, at, unit((load(plane, at) - shift) * scale))


@routine
def _equalize(plane: NDArray, canvas: Size, size: NDArray, levels: NDArray, counts: NDArray, table: NDArray) -> None:
    for at in range(0, len(plane), LANES):
        store(levels, at, _levels(load(plane, at)))
    counts[:] = 0
    for row in range(size[1] * size[2]):
        line = levels[_row_start(canvas, size, row) :]
        for x in range(size[0]):
            counts[np.uintp(x & 3), np.uint8(line[np.uintp(x)])] += 1  # equal neighbours do not wait for each other
    below = below_brightest = 0
    for level in range(256):
        count = counts[0, level] + counts[1, level] + counts[2, level] + counts[3, level]
        counts[0, level], below_brightest = below, below if count else below_brightest
        below += count
    step = below_brightest // 255
    if step:
        for level in range(256):
            table[level] = np.float32(min(255, (counts[0, level] + step // 2) // step)) / np.float32(255)
        for at in range(0, len(plane), LANES):
            store(plane, at, gather(table, 0, levels, at))


@routine
def _sharpen(plane: NDArray, stride: int, size: NDArray, gain: float, above: NDArray, sums: NDArray) -> None:
    """In place, so `above` keeps the row before as it was."""
    width = size[0]
    for x in range(0, width, LANES):
        store(above, x, load(plane, x))
    for y in range(size[1]):
        row, inner = plane[y * stride : y * stride + width], 0 < y < size[1] - 1
        for x in range(0, width if inner else 0, LANES):
            store(sums, x + 1, load(above, x) + load(row, x) + load(plane, (y + 1) * stride + x))
        for x in range(0, width, LANES):
            value = load(row, x)
            store(above, x, value)
            if inner:
                detail = (value * 9 - load(sums, x) - load(sums, x + 1) - load(sums, x + 2)) * (gain / 13)
                value += where((counting() > -x) & (counting() < width - 1 - x), detail, 0)
            store(row, x, unit(value))
