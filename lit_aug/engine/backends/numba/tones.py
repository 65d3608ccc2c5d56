"""Kernels for the tone changes of policies. See `records` for the conventions, and `functional._tones` for each."""

import numpy as np
from numpy.typing import NDArray

from lit_aug.core.compiler import inlined, kernel, routine
from lit_aug.engine import ops
from lit_aug.engine.backends.numba.arithmetic import Vector, padded, smaller, total, unit, within
from lit_aug.engine.backends.numba.lanes import LANES, counting, floats, ints, lane, where
from lit_aug.engine.backends.numba.loads import gather, load, store
from lit_aug.engine.backends.numba.records import Place, Size, sample_of
from lit_aug.engine.backends.numba.values import scale_plane
from lit_aug.engine.table import SLOT_HEADER
from lit_aug.functional._pixelwise import HALF_LEVEL
from lit_aug.functional._tones import FLAT_SPAN, THRESHOLD_SLACK, UPPER_HALF
from lit_aug.functional.matrices import LUMA

OPS = ops.posterize, ops.solarize, ops.autocontrast, ops.equalize, ops.sharpen, ops.rounded_contrast, ops.solarize_add
_CODES = tuple(op.code for op in OPS)
_POSTERIZE, _SOLARIZE, _AUTOCONTRAST, _EQUALIZE, _SHARPEN, _ROUNDED_CONTRAST, _SOLARIZE_ADD = _CODES


@kernel
def change_tones(table: NDArray, at: int, dims: int, out: NDArray, place: Place, first: int, last: int) -> None:
    counts, curve = np.empty((4, 256), np.int32), np.empty(256, np.float32)
    for b in range(first, last):
        code, amount = int(table[b, at]), np.float32(table[b, at + SLOT_HEADER])
        if code not in _CODES:
            continue
        image, size = sample_of(out, table, place, b)
        levels = np.empty(padded(image.shape[1]) if code == _EQUALIZE else 0, np.int32)
        lines = np.empty((2, padded(size[0]) + LANES if code == _SHARPEN else 0), np.float32)
        mean = _rounded_mean(image) if code == _ROUNDED_CONTRAST else 0.0
        for c in range(len(image)):
            if code == _POSTERIZE:
                _posterize(image[c], round(amount))
            elif code == _SOLARIZE:
                _solarize(image[c], amount - THRESHOLD_SLACK)
            elif code == _SOLARIZE_ADD:
                _solarize_add(image[c], amount)
            elif code == _AUTOCONTRAST:
                _autocontrast(image[c])
            elif code == _EQUALIZE:
                _equalize(image[c], levels, counts, curve)
            elif code == _SHARPEN:
                _sharpen(image[c], size, amount - 1, lines[0], lines[1])
            else:
                scale_plane(image[c], np.float64(amount), (1 - amount) * mean, True)


@inlined
def _levels(value: Vector) -> Vector:
    return ints(within(value * 255 + HALF_LEVEL, 255))


@routine
def _rounded_mean(image: NDArray) -> float:
    """The whole level nearest to the mean of the pixels' whole grey levels."""
    levels = 0.0
    for at in range(0, image.shape[1], LANES):
        grey = floats(0)
        for c in range(len(image)):
            grey += load(image[c], at) * (LUMA[c] if len(image) == 3 else 1 / len(image))
        levels += total(floats(_levels(grey)))
    return int(levels / image.shape[1] + HALF_LEVEL) / 255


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
def _solarize_add(plane: NDArray, amount: float) -> None:
    for at in range(0, len(plane), LANES):
        value = load(plane, at)
        store(plane, at, where(value < UPPER_HALF, smaller(1, value + amount), value))


@routine
def _autocontrast(plane: NDArray) -> None:
    lows = highs = floats(plane[0])
    for at in range(0, len(plane), LANES):
        value = where(counting() < len(plane) - at, load(plane, at), plane[0])
        lows, highs = where(value < lows, value, lows), where(value > highs, value, highs)
    low = high = plane[0]
    for position in range(LANES):
        low, high = min(low, lane(lows, position)), max(high, lane(highs, position))
    if not high - low > FLAT_SPAN:
        low, high = np.float32(0), np.float32(1)
    scale = np.float32(1) / (high - low)  # which may leave the brightest value just short of 1
    for at in range(0, len(plane), LANES):
        value = load(plane, at)
        store(plane, at, where(value == high, 1, unit((value - low) * scale)))


@routine
def _equalize(plane: NDArray, levels: NDArray, counts: NDArray, table: NDArray) -> None:
    for at in range(0, len(plane), LANES):
        store(levels, at, _levels(load(plane, at)))
    counts[:] = 0
    for x in range(np.uintp(len(plane))):
        counts[x & np.uintp(3), np.uint8(levels[x])] += 1  # equal neighbours do not wait for each other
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
def _sharpen(plane: NDArray, size: Size, gain: float, above: NDArray, sums: NDArray) -> None:
    """In place, so `above` keeps the row before as it was."""
    width = size[0]
    for x in range(0, width, LANES):
        store(above, x, load(plane, x))
    for y in range(size[1]):
        row, inner = plane[y * width : y * width + width], 0 < y < size[1] - 1
        for x in range(0, width if inner else 0, LANES):
            store(sums, x + 1, load(above, x) + load(row, x) + load(plane, (y + 1) * width + x))
        for x in range(0, width, LANES):
            value = load(row, x)
            store(above, x, value)
            if inner:
                detail = (value * 9 - load(sums, x) - load(sums, x + 1) - load(sums, x + 2)) * (gain / 13)
                value += where((counting() > -x) & (counting() < width - 1 - x), detail, 0)
            store(row, x, unit(value))
