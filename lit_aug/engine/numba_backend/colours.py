"""The kernel for runs of colour matrices. See `values` for the conventions."""

import numpy as np
from numpy.typing import NDArray

from lit_aug.engine.colour_tables import MEAN, OFFSET
from lit_aug.engine.numba_backend.arithmetic import Vector, total, unit
from lit_aug.engine.numba_backend.compiler import LANES, inlined, kernel, routine
from lit_aug.engine.numba_backend.lanes import counting, floats, where
from lit_aug.engine.numba_backend.layout import Size
from lit_aug.engine.numba_backend.memory import load, load_padded, store, store_padded

Pixel = tuple[Vector, Vector, Vector]

_MIXES, _ENTRY = 12, 13  # an entry is three rows of three factors and an offset, then whether it mixes channels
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
    entries = np.empty(_ENTRY * (len(steps) + 1), np.float32)
    for b in rows:
        _recolor(out[b], canvas, sizes[b], active[:, b], steps, b, rescaling[b], bounded, entries)


@routine
def _recolor(
    image: NDArray,
    canvas: Size,
    size: NDArray,
    active: NDArray,
    steps: NDArray,
    b: int,
    rescaling: NDArray,
    bounded: bool,
    entries: NDArray,
) -> None:
    """The entries before `end` wait for a sweep. The one at `end` gathers the steps since the last clamp."""
    end, gathering, changes = 0, False, False
    _reset(entries)
    for k in range(len(steps)):
        if not active[k]:
            continue
        step, mean = steps[k, b], (0.0, 0.0, 0.0)
        if _uses_mean(step):
            mean = _sweep(image, canvas, size, entries[:end], rescaling, True)
            for place in range(_ENTRY):
                entries[place] = entries[end + place]
            end = 0
        _follow(entries[end:], step, mean)
        gathering = bounded and _stays_inside(entries[end:])
        if not gathering:
            end, bounded = end + _ENTRY, True
            _reset(entries[end:])
    for c in range(3):
        changes |= (rescaling[c, 0] != 1) | (rescaling[c, 1] != 0)
    if end or gathering or changes:
        _sweep(image, canvas, size, entries[: end + _ENTRY * gathering], rescaling, False)


@inlined
def _reset(entry: NDArray) -> None:
    for place in range(_ENTRY):
        entry[place] = place % 5 == 0


@inlined
def _uses_mean(step: NDArray) -> bool:
    uses = False
    for c in range(3):
        uses |= (step[c, MEAN] != 0) | (step[c, MEAN + 1] != 0) | (step[c, MEAN + 2] != 0)
    return uses


@inlined
def _times(row: NDArray, first: int, values: tuple) -> float:
    return row[first] * values[0] + row[first + 1] * values[1] + row[first + 2] * values[2]


@routine
def _follow(entry: NDArray, step: NDArray, mean: tuple) -> None:
    """Make `entry` do `step` as well. `mean` is that of the entry's input."""
    own = _times(entry, 0, mean) + entry[3], _times(entry, 4, mean) + entry[7], _times(entry, 8, mean) + entry[11]
    entry[_MIXES] = 0
    for column in range(4):
        before = np.float64(entry[column]), np.float64(entry[4 + column]), np.float64(entry[8 + column])
        for c in range(3):
            value = _times(step[c], 0, before)
            if column == OFFSET:
                value += step[c, OFFSET] + _times(step[c], MEAN, own)
            elif column != c and value != 0:
                entry[_MIXES] = 1
            entry[4 * c + column] = value


@inlined
def _stays_inside(entry: NDArray) -> bool:
    inside = True
    for row in range(0, _MIXES, 4):
        low = high = entry[row + OFFSET]
        for at in range(row, row + OFFSET):
            low, high = low + min(entry[at], 0), high + max(entry[at], 0)
        inside &= low >= -_SLACK and high <= 1 + _SLACK
    return inside


@inlined
def _channel(entries: NDArray, row: int, c: int, pixel: Pixel, mixes: bool) -> Vector:
    value = entries[np.uintp(row + c)] * pixel[c] + entries[np.uintp(row + OFFSET)]
    if mixes:
        value += entries[np.uintp(row + (c + 1) % 3)] * pixel[(c + 1) % 3]
        value += entries[np.uintp(row + (c + 2) % 3)] * pixel[(c + 2) % 3]
    return unit(value)


@inlined
def _recolored(entries: NDArray, at: int, pixel: Pixel, mixes: bool) -> Pixel:
    red, green = _channel(entries, at, 0, pixel, mixes), _channel(entries, at + 4, 1, pixel, mixes)
    return red, green, _channel(entries, at + 8, 2, pixel, mixes)


@inlined
def _plus(first: Pixel, second: Pixel) -> Pixel:
    return first[0] + second[0], first[1] + second[1], first[2] + second[2]


@inlined
def _sweep(image: NDArray, canvas: Size, size: NDArray, entries: NDArray, rescaling: NDArray, measures: bool) -> tuple:
    """Apply `entries` to the pixels that are not filler. Then return their mean if it `measures`, else rescale."""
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
                for at in range(0, len(entries), _ENTRY):
                    if entries[np.uintp(at + _MIXES)]:
                        first, second = _recolored(entries, at, first, True), _recolored(entries, at, second, True)
                    else:
                        first, second = _recolored(entries, at, first, False), _recolored(entries, at, second, False)
                if len(entries) or not measures:
                    for c in range(3):
                        store_padded(image[c], x, first[c] if measures else first[c] * scale[c] + shift[c])
                        store_padded(image[c], x + LANES, second[c] if measures else second[c] * scale[c] + shift[c])
                row_sums = _plus(row_sums, _plus(first, second))
            for x in range(rest, end, LANES):
                pixel, real = (load(red, x), load(green, x), load(blue, x)), counting() < end - x
                for at in range(0, len(entries), _ENTRY):
                    pixel = _recolored(entries, at, pixel, entries[at + _MIXES] != 0)
                for c in range(3):
                    store(image[c][:end], x, pixel[c] if measures else pixel[c] * scale[c] + shift[c])
                pixel = where(real, pixel[0], 0), where(real, pixel[1], 0), where(real, pixel[2], 0)
                row_sums = _plus(row_sums, pixel)
            sums = _plus(sums, row_sums)
    count = size[0] * size[1] * size[2]
    return total(sums[0]) / count, total(sums[1]) / count, total(sums[2]) / count
