"""The kernel for axis-aligned passes. See `records` for the conventions.

Here and under a general matrix, a row's last lanes may spill into the next row, which is written afterwards.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lit_aug.core.compiler import inlined, kernel, routine
from lit_aug.engine.backends.numba.arithmetic import Vector, aligned, exact_white, on_working_scale, padded, smaller
from lit_aug.engine.backends.numba.lanes import LANES, any_of, counting, floats, lane, permuted, swapped, where
from lit_aug.engine.backends.numba.loads import (
    AHEAD,
    PLACE,
    WINDOW,
    fence,
    gather,
    holds_bytes,
    load,
    load_padded,
    load_windows,
    pick,
    prefetch,
    store,
    store_padded,
    store_past_cache,
)
from lit_aug.engine.backends.numba.records import Place, Size, Spec, is_for, pass_of, read_terms, sample_of, size_of
from lit_aug.engine.backends.numba.taps import Rules, cover_of_bounds, line_of, make_table, tap_count
from lit_aug.engine.table import EXACT, Pass

Terms = tuple[float, float, float]  # one channel's fill, scale and shift

_CACHED_VALUES = 2**22  # of a result that a processor's cache may hold
_RING = 16  # narrowed rows that are kept: a power of two, and the most taps along y that they serve


class Taps(NamedTuple):
    """One sample's taps along x, y and z."""

    taps: Any  # (3,)
    source: Any  # (3, taps, length)
    weight: Any  # (3, taps, length)
    cover: Any  # (3, length)
    window: Any  # (length,): along x, where the bytes begin that hold every tap of four outputs
    place: Any  # (taps, length): each tap's place among those bytes
    near: Any  # (taps, length / LANES): without such windows, where `LANES` values hold the lanes' sources, or -1


@kernel
def separable(
    table: NDArray, spec: Spec, source: NDArray, source_place: Place, out: NDArray, place: Place, first: int, last: int
) -> None:
    length = source_width = most = 0
    for b in range(first, last):
        if is_for(table, spec, b):
            length = max(length, padded(max(size_of(table, place, b))))
            source_width = max(source_width, size_of(table, source_place, b)[0])
            for stretch in pass_of(table[b], spec).stretch:
                most = max(most, tap_count(spec[5], stretch))
    tables = Taps(
        np.empty(3, np.int64),
        np.empty((3, most, length), np.int32),
        np.empty((3, most, length), np.float32),
        np.empty((3, length), np.float32),
        np.empty(length, np.int32),
        np.empty((most, length), np.int32),
        np.empty((most, length // LANES), np.int32),
    )
    scratch = aligned(np.empty(max(_RING * length, source_width) + 32, np.float32))
    held, all_terms = np.empty(_RING, np.int32), np.empty((place[1], 3), np.float32)
    for b in range(first, last):
        if not is_for(table, spec, b):
            continue
        image, source_size = sample_of(source, table, source_place, b)
        results, size = sample_of(out, table, place, b)
        own = pass_of(table[b], spec)
        radius = 0 if own.route & EXACT else spec[5]
        read_terms(table[b], spec[8], spec[9], all_terms)
        _prepare(tables, own, (radius, spec[6], spec[7]), size)
        flat = size[2] == 1 and tables.taps[2] == 1 and tables.taps[1] <= _RING
        picks = holds_bytes(source) and (flat or not radius) and _find_windows(tables, source_size[0], size[0])
        if not picks:
            _find_near(tables, size[0])
        # A rescaled batch is nearly always finished, and a large one that is would only push all else out of the cache.
        is_aligned = size[0] % LANES == 0 and results.ctypes.data % (4 * LANES) == 0
        streams = spec[9] != -1 and len(out) > _CACHED_VALUES and is_aligned
        for c in range(len(results)):
            plane, result, terms = image[c], results[c], (all_terms[c, 2], all_terms[c, 0], all_terms[c, 1])
            if not radius:
                _copy(plane, source_size, result, size, terms, tables, picks, streams)
            elif holds_bytes(source) and picks:
                _filter_x_first(plane, source_size, result, size, terms, tables, scratch, held, streams)
            else:
                _filter_x_last(plane, source_size, result, size, terms, tables, scratch, streams)
    fence()


@routine
def _prepare(tables: Taps, own: Pass, rules: Rules, size: Size) -> None:
    tables.taps[2], tables.source[2, 0, 0], tables.weight[2, 0, 0], tables.cover[2, 0] = 1, 0, 1, 1
    for axis in range(len(own.matrix)):
        line, cover = line_of(own, axis), tables.cover[axis]
        cover_of_bounds(own.bounds, own.reach, axis, size[axis], rules[0] == 0, cover)
        tables.taps[axis] = make_table(line, rules, size[axis], tables.source[axis], tables.weight[axis], cover)


@inlined
def _find_windows(tables: Taps, source_width: int, width: int) -> bool:
    """False if the taps lie too far apart, as they do from a shrinking by about 3."""
    fits, columns = source_width >= WINDOW, tables.source[0]
    for x in range(0, width, LANES):
        first = smaller(load_padded(columns[0], x), source_width - WINDOW)
        for tap in range(1, tables.taps[0]):
            first = smaller(first, load_padded(columns[tap], x))
        first = smaller(first, swapped(first, 1))
        first = smaller(first, swapped(first, 2))
        store_padded(tables.window, x, first)
        for tap in range(tables.taps[0]):
            position = load_padded(columns[tap], x) - first
            store_padded(tables.place[tap], x, position + PLACE)
            fits &= not any_of(position >= WINDOW)
    return fits


@inlined
def _find_near(tables: Taps, width: int) -> None:
    for tap in range(tables.taps[0]):
        for x in range(0, width, LANES):
            columns = load_padded(tables.source[0, tap], x)
            first = min(lane(columns, 0), lane(columns, LANES - 1))
            tables.near[tap, x // LANES] = -1 if any_of((columns < first) | (columns >= first + LANES)) else first


@inlined
def _read(row: NDArray, tables: Taps, tap: int, x: int) -> Vector:
    """One tap of the outputs from `x` on."""
    columns, first = tables.source[0, np.uintp(tap)], tables.near[np.uintp(tap), np.uintp(x) // np.uintp(LANES)]
    if first >= 0:
        return permuted(floats(load(row, first)), load_padded(columns, x) - first)
    return floats(gather(row, 0, columns, x))


@inlined
def _straight_part(tables: Taps, width: int) -> int:
    """How many of a row's first outputs, in whole lanes, show source pixels that lie side by side."""
    columns = tables.source[0, 0]
    for x in range(0, width - LANES + 1, LANES):
        if any_of((load_padded(columns, x) != counting() + (columns[0] + x)) | (load_padded(tables.cover[0], x) <= 0)):
            return x
    return width // LANES * LANES


@inlined
def _write(out: NDArray, at: int, value: Vector, streams: bool) -> None:
    if streams:
        store_past_cache(out, at, value)
    else:
        prefetch(out, at + AHEAD)
        store(out, at, value)


@inlined
def _fill_row(out: NDArray, at: int, width: int, terms: Terms, streams: bool) -> None:
    for x in range(at, at + width, LANES):
        _write(out, x, floats(terms[0]) * terms[1] + terms[2], streams)


@routine
def _copy(
    plane: NDArray, source_size: Size, out: NDArray, size: Size, terms: Terms, tables: Taps, picks: bool, streams: bool
) -> None:
    """Each output pixel is one source pixel, or fill."""
    (fill, scale, shift), across, places = terms, tables.cover[0], tables.place[0]
    straight, left = _straight_part(tables, size[0]), tables.source[0, 0, 0]
    for z in range(size[2]):
        for y in range(size[1]):
            at = (z * size[1] + y) * size[0]
            if not tables.cover[2, z] * tables.cover[1, y] > 0:
                _fill_row(out, at, size[0], terms, streams)
                continue
            row = plane[np.uintp((tables.source[2, 0, z] * source_size[1] + tables.source[1, 0, y]) * source_size[0]) :]
            for x in range(0, straight, LANES):
                _write(
                    out, at + x, on_working_scale(floats(load_padded(row, left + x)), plane) * scale + shift, streams
                )
            for x in range(straight, size[0], LANES):
                prefetch(row, x + 2 * AHEAD)
                if holds_bytes(plane) and picks:
                    pixels = floats(pick(load_windows(row, tables.window, x), load_padded(places, x)))
                else:
                    pixels = _read(row, tables, 0, x)
                pixels = where(load_padded(across, x) > 0, on_working_scale(pixels, plane), fill)
                _write(out, at + x, pixels * scale + shift, streams)


@routine
def _filter_x_first(
    plane: NDArray,
    source_size: Size,
    out: NDArray,
    size: Size,
    terms: Terms,
    tables: Taps,
    ring: NDArray,
    held: Any,
    streams: bool,
) -> None:
    """For bytes in windows: each source row is narrowed once, into a `ring` that stays in the nearest cache."""
    x_taps, y_taps, _ = tables.taps
    width, stride = size[0], padded(size[0])
    plane, rows = plane[tables.source[2, 0, 0] * source_size[1] * source_size[0] :], tables.source[1]
    held[:] = -1
    # The usual numbers of taps are spelt out, so that the compiler unrolls their loops.
    for y in range(size[1]):
        if tables.cover[1, y] == 0:
            _fill_row(out, y * width, width, terms, streams)
            continue
        for tap in range(y_taps):
            row = rows[np.uintp(tap), np.uintp(y)]
            slot = np.uintp(row & (_RING - 1))
            if held[slot] != row:
                held[slot] = row
                source, narrowed = plane[np.uintp(row * source_size[0]) :], ring[slot * np.uintp(stride) :]
                if x_taps == 2:
                    _narrow(source, source_size[0], tables, 2, narrowed, width)
                elif x_taps == 3:
                    _narrow(source, source_size[0], tables, 3, narrowed, width)
                elif x_taps == 4:
                    _narrow(source, source_size[0], tables, 4, narrowed, width)
                else:
                    _narrow(source, source_size[0], tables, x_taps, narrowed, width)
        if y_taps == 2:
            _blend_rows(ring, tables, 2, np.uintp(y), out[np.uintp(y * width) :], width, terms, streams)
        elif y_taps == 3:
            _blend_rows(ring, tables, 3, np.uintp(y), out[np.uintp(y * width) :], width, terms, streams)
        elif y_taps == 4:
            _blend_rows(ring, tables, 4, np.uintp(y), out[np.uintp(y * width) :], width, terms, streams)
        else:
            _blend_rows(ring, tables, y_taps, np.uintp(y), out[np.uintp(y * width) :], width, terms, streams)


@inlined
def _narrow(row: NDArray, source_width: int, tables: Taps, taps: int, narrowed: NDArray, width: int) -> None:
    weights, places = tables.weight[0], tables.place
    for x in range(tables.window[0], tables.window[width - 1] + 64, 64):
        prefetch(row, 4 * source_width + x)
    for x in range(tables.window[width - 1], tables.window[0] + 64, 64):  # mirrored
        prefetch(row, 4 * source_width + x)
    for x in range(0, width, LANES):
        windows = load_windows(row, tables.window, x)
        value = load_padded(weights[0], x) * floats(pick(windows, load_padded(places[0], x)))
        for tap in range(np.uintp(1), np.uintp(taps)):
            value += load_padded(weights[tap], x) * floats(pick(windows, load_padded(places[tap], x)))
        store_padded(narrowed, x, value)


@inlined
def _blend_rows(
    ring: NDArray, tables: Taps, taps: int, y: int, out: NDArray, width: int, terms: Terms, streams: bool
) -> None:
    (fill, scale, shift), stride, across = terms, padded(width), tables.cover[0]
    rows, weights = tables.source[1], tables.weight[1]
    unit, share = tables.weight[2, 0, 0] * np.float32(1 / 255) * scale, tables.cover[2, 0] * tables.cover[1, y]
    is_unit = scale == 1 and shift == 0
    first, first_weight = (rows[0, y] & (_RING - 1)) * stride, weights[0, y] * unit
    second, second_weight = (rows[1, y] & (_RING - 1)) * stride, weights[1, y] * unit
    third, third_weight = (rows[min(2, taps - 1), y] & (_RING - 1)) * stride, weights[min(2, taps - 1), y] * unit
    last, last_weight = (rows[taps - 1, y] & (_RING - 1)) * stride, weights[taps - 1, y] * unit
    for x in range(0, width, LANES):
        value = shift + first_weight * load_padded(ring, first + x) + second_weight * load_padded(ring, second + x)
        if taps > 3:
            value += third_weight * load_padded(ring, third + x)
        for tap in range(np.uintp(3), np.uintp(taps - 1)):
            value += weights[tap, y] * unit * load_padded(ring, (rows[tap, y] & (_RING - 1)) * stride + x)
        if taps > 2:
            value += last_weight * load_padded(ring, last + x)
        if fill:
            value += fill * scale * (1 - share * load_padded(across, x))
        _write(out, x, exact_white(value) if is_unit else value, streams)


@routine
def _filter_x_last(
    plane: NDArray,
    source_size: Size,
    out: NDArray,
    size: Size,
    terms: Terms,
    tables: Taps,
    line: NDArray,
    streams: bool,
) -> None:
    """Add whole source rows up into one `line`, so that the slow reading along x happens once per output row."""
    (fill, scale, shift), (x_taps, y_taps, z_taps) = terms, tables.taps
    left, right = source_size[0], 0
    for tap in range(x_taps):
        for x in range(size[0]):
            left, right = min(left, tables.source[0, tap, x]), max(right, tables.source[0, tap, x] + 1)
    for z in range(size[2]):
        for y in range(size[1]):
            at, share = (z * size[1] + y) * size[0], tables.cover[2, z] * tables.cover[1, y]
            if share == 0:
                _fill_row(out, at, size[0], terms, streams)
                continue
            for z_tap in range(z_taps):
                for y_tap in range(y_taps):
                    row = (tables.source[2, z_tap, z] * source_size[1] + tables.source[1, y_tap, y]) * source_size[0]
                    weight = tables.weight[2, z_tap, z] * tables.weight[1, y_tap, y]
                    for x in range(left, right, LANES):
                        earlier = load_padded(line, x) if z_tap or y_tap else floats(0)
                        store_padded(line, x, floats(load(plane, row + x)) * weight + earlier)
            for x in range(0, size[0], LANES):
                value, across = floats(0), load_padded(tables.cover[0], x)
                for tap in range(x_taps if any_of(across != 0) else 0):
                    value += load_padded(tables.weight[0, np.uintp(tap)], x) * _read(line, tables, tap, x)
                value = on_working_scale(value, plane) + fill * (1 - share * across)
                _write(out, at + x, exact_white(value) * scale + shift, streams)
