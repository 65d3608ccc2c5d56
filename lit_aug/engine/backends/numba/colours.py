"""The kernel for runs of colour matrices. See `records` for the conventions."""

import math

import numpy as np
from numpy.typing import NDArray

from lit_aug.core.compiler import inlined, kernel, routine
from lit_aug.engine import ops
from lit_aug.engine.backends.numba.arithmetic import Vector, larger, smaller, total, unit
from lit_aug.engine.backends.numba.lanes import LANES, absolute, counting, floats, where
from lit_aug.engine.backends.numba.loads import load, load_padded, store, store_padded
from lit_aug.engine.backends.numba.records import Place, read_terms, sample_of
from lit_aug.engine.table import SLOT_HEADER
from lit_aug.functional.matrices import LUMA

Pixel = tuple[Vector, Vector, Vector]

OPS = (
    *(ops.brightness, ops.contrast, ops.saturation, ops.hue, ops.invert),
    *(ops.recolor, ops.recolor_by_mean, ops.hsv_hue, ops.clamp),
)
_CODES = tuple(op.code for op in OPS)
_BRIGHTNESS, _CONTRAST, _SATURATION, _HUE, _INVERT, _RECOLOR, _RECOLOR_BY_MEAN, _HSV_HUE, _CLAMP = _CODES
_OFFSET, _MEAN = 3, 4  # in a row of a step: three factors on the pixel, the offset, three on the mean pixel
_PAIR = 2 * LANES
_BLOCK = 2048  # pixels whose sum is taken first, to keep the rounding small
_MIXES, _ENTRY = 12, 13  # an entry is three rows of three factors and an offset, then whether it mixes channels
_IS_SHIFT = 2  # in the place of that flag: the entry is a shift in HSV, by its first number
_SLACK = 1e-6  # rounding. The last step is clamped in any case.


@kernel
def recolor(
    table: NDArray, slots: NDArray, rescale_at: int, bounded: bool, out: NDArray, place: Place, first: int, last: int
) -> None:
    """The colour ops in the columns `slots`, then a rescaling, on RGB: one sweep, and one more per mean.

    A step that cannot leave 0..1 needs no clamp, so it is multiplied into the next. `bounded` says that the values
    come in within 0..1.
    """
    entries = np.empty(_ENTRY * (len(slots) + 2), np.float32)
    step, rescaling = np.empty((3, 7), np.float32), np.empty((3, 3), np.float32)
    for b in range(first, last):
        read_terms(table[b], -1, rescale_at, rescaling)
        _recolor(sample_of(out, table, place, b)[0], table[b], slots, step, rescaling, bounded, entries)


@routine
def _read_step(code: int, terms: NDArray, step: NDArray) -> None:
    """An op as `(3, 7)` terms."""
    own = -1.0 if code == _INVERT else 1.0 if code == _CLAMP else terms[0]
    ahead, behind, grey = 0.0, 0.0, 1 - own
    if code == _HUE:
        cos, sin = math.cos(2 * math.pi * terms[0]), math.sin(2 * math.pi * terms[0]) / math.sqrt(3)
        own, ahead, behind = (1 - cos) / 3 + cos, (1 - cos) / 3 + sin, (1 - cos) / 3 - sin
    is_given = code in (_RECOLOR, _RECOLOR_BY_MEAN)
    for c in range(3):
        step[c, _OFFSET] = terms[9 + c] if is_given else code == _INVERT
        for k in range(3):
            if is_given:
                step[c, k], step[c, _MEAN + k] = (
                    terms[3 * c + k],
                    terms[12 + 3 * c + k] if code == _RECOLOR_BY_MEAN else 0,
                )
            else:
                step[c, k] = (own, behind, ahead)[(k - c) % 3] + grey * LUMA[k] * (code == _SATURATION)
                step[c, _MEAN + k] = grey * LUMA[k] * (code == _CONTRAST)


@routine
def _recolor(
    image: NDArray, row: NDArray, slots: NDArray, step: NDArray, rescaling: NDArray, bounded: bool, entries: NDArray
) -> None:
    """The entries before `end` wait for a sweep. The one at `end` gathers the steps since the last clamp."""
    end, gathering, changes = 0, False, False
    _reset(entries)
    for at in slots:
        code, mean = int(row[at]), (0.0, 0.0, 0.0)
        if code not in _CODES:
            continue
        if code == _HSV_HUE:
            end += _ENTRY * (gathering or not bounded)  # what is gathered, or a plain clamp, comes first
            entries[end], entries[end + _MIXES] = 6 * row[at + SLOT_HEADER], _IS_SHIFT
            end, gathering, bounded = end + _ENTRY, False, True
            _reset(entries[end:])
            continue
        bounded &= code != _CLAMP  # a cubic filter has come, whatever the source was
        _read_step(code, row[at + SLOT_HEADER :], step)
        if _uses_mean(step):
            mean = _change_and_measure(image, entries[:end], rescaling)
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
        _change_and_rescale(image, entries[: end + _ENTRY * gathering], rescaling)


@inlined
def _reset(entry: NDArray) -> None:
    for place in range(_ENTRY):
        entry[place] = place % 5 == 0


@inlined
def _uses_mean(step: NDArray) -> bool:
    uses = False
    for c in range(3):
        uses |= (step[c, _MEAN] != 0) | (step[c, _MEAN + 1] != 0) | (step[c, _MEAN + 2] != 0)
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
            if column == _OFFSET:
                value += step[c, _OFFSET] + _times(step[c], _MEAN, own)
            elif column != c and value != 0:
                entry[_MIXES] = 1
            entry[4 * c + column] = value


@inlined
def _stays_inside(entry: NDArray) -> bool:
    inside = True
    for row in range(0, _MIXES, 4):
        low = high = entry[row + _OFFSET]
        for at in range(row, row + _OFFSET):
            low, high = low + min(entry[at], 0), high + max(entry[at], 0)
        inside &= low >= -_SLACK and high <= 1 + _SLACK
    return inside


@inlined
def _channel(entries: NDArray, row: int, c: int, pixel: Pixel, mixes: bool) -> Vector:
    value = entries[np.uintp(row + c)] * pixel[c] + entries[np.uintp(row + _OFFSET)]
    if mixes:
        value += entries[np.uintp(row + (c + 1) % 3)] * pixel[(c + 1) % 3]
        value += entries[np.uintp(row + (c + 2) % 3)] * pixel[(c + 2) % 3]
    return unit(value)


@inlined
def _recolored(entries: NDArray, at: int, pixel: Pixel, mixes: bool) -> Pixel:
    red, green = _channel(entries, at, 0, pixel, mixes), _channel(entries, at + 4, 1, pixel, mixes)
    return red, green, _channel(entries, at + 8, 2, pixel, mixes)


@inlined
def _shifted(pixel: Pixel, sixths: float) -> Pixel:
    """`functional._tones.hsv_hue` is the reference."""
    red, green, blue = pixel
    high = larger(larger(red, green), blue)
    chroma = high - smaller(smaller(red, green), blue)
    hue = where(red == high, green - blue, where(green == high, blue - red + 2 * chroma, red - green + 4 * chroma))
    hue += chroma * sixths
    return _at_hue(hue, high, chroma), _at_hue(hue - 2 * chroma, high, chroma), _at_hue(hue - 4 * chroma, high, chroma)


@inlined
def _at_hue(hue: Vector, high: Vector, chroma: Vector) -> Vector:
    away = smaller(absolute(hue), absolute(6 * chroma - absolute(hue)))
    return high - smaller(larger(away - chroma, 0), chroma)


@inlined
def _plus(first: Pixel, second: Pixel) -> Pixel:
    return first[0] + second[0], first[1] + second[1], first[2] + second[2]


@inlined
def _pixel_at(image: NDArray, x: int) -> Pixel:
    return load_padded(image[0], x), load_padded(image[1], x), load_padded(image[2], x)


@inlined
def _changed_pair(entries: NDArray, first: Pixel, second: Pixel) -> tuple[Pixel, Pixel]:
    """Two at a time share the loads of each matrix."""
    for at in range(0, len(entries), _ENTRY):
        kind = entries[np.uintp(at + _MIXES)]
        if not kind:
            first, second = _recolored(entries, at, first, False), _recolored(entries, at, second, False)
        elif kind == _IS_SHIFT:
            first, second = _shifted(first, entries[np.uintp(at)]), _shifted(second, entries[np.uintp(at)])
        else:
            first, second = _recolored(entries, at, first, True), _recolored(entries, at, second, True)
    return first, second


@inlined
def _put(image: NDArray, x: int, pixel: Pixel) -> None:
    store_padded(image[0], x, pixel[0])
    store_padded(image[1], x, pixel[1])
    store_padded(image[2], x, pixel[2])


@inlined
def _rescaled(pixel: Pixel, terms: NDArray) -> Pixel:
    red, green = pixel[0] * terms[0, 0] + terms[0, 1], pixel[1] * terms[1, 0] + terms[1, 1]
    return red, green, pixel[2] * terms[2, 0] + terms[2, 1]


@routine
def _change_rest(image: NDArray, entries: NDArray, rescaling: NDArray, rescales: bool) -> Pixel:
    """The pixels that make no whole pair of lanes. Returns their sum."""
    count, sums = image.shape[1], (floats(0), floats(0), floats(0))
    for x in range(count // _PAIR * _PAIR, count, LANES):
        pixel, real = (load(image[0], x), load(image[1], x), load(image[2], x)), counting() < count - x
        pixel = _changed_pair(entries, pixel, pixel)[0]
        result = _rescaled(pixel, rescaling) if rescales else pixel
        for c in range(3):
            store(image[c], x, result[c])
        sums = _plus(sums, (where(real, pixel[0], 0), where(real, pixel[1], 0), where(real, pixel[2], 0)))
    return sums


@routine
def _change_and_measure(image: NDArray, entries: NDArray, rescaling: NDArray) -> tuple:
    """Returns the mean. It goes backward, so that each sweep begins with what the last one left in the cache."""
    count, sums = image.shape[1], _change_rest(image, entries, rescaling, False)
    for end in range(count // _PAIR * _PAIR, 0, -_BLOCK):
        block_sums = floats(0), floats(0), floats(0)
        for x in range(max(end - _BLOCK, 0), end, _PAIR):
            first, second = _changed_pair(entries, _pixel_at(image, x), _pixel_at(image, x + LANES))
            if len(entries):
                _put(image, x, first)
                _put(image, x + LANES, second)
            block_sums = _plus(block_sums, _plus(first, second))
        sums = _plus(sums, block_sums)
    return total(sums[0]) / count, total(sums[1]) / count, total(sums[2]) / count


@routine
def _change_and_rescale(image: NDArray, entries: NDArray, rescaling: NDArray) -> None:
    for x in range(0, image.shape[1] // _PAIR * _PAIR, _PAIR):
        first, second = _changed_pair(entries, _pixel_at(image, x), _pixel_at(image, x + LANES))
        first, second = _rescaled(first, rescaling), _rescaled(second, rescaling)
        _put(image, x, first)
        _put(image, x + LANES, second)
    _change_rest(image, entries, rescaling, True)
