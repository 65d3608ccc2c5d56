"""Kernels for axis-aligned passes.

The kernels here and in `sampling` take samples `start..stop` of their parameters, read `source[source_rows[n]]`
and write `out[out_rows[n]]`. Both are `(B, C, pixels)`, with their (x, y, z) sizes beside them. A row's last
lanes may spill into the next row, which is written afterwards.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lit_aug.engine.numba_backend.arithmetic import Vector, aligned, on_working_scale, padded
from lit_aug.engine.numba_backend.compiler import inlined, kernel, routine
from lit_aug.engine.numba_backend.lanes import LANES, floats, where
from lit_aug.engine.numba_backend.memory import (
    gather,
    holds_bytes,
    load,
    load_padded,
    prefetch,
    shuffle,
    store,
    store_padded,
)
from lit_aug.engine.numba_backend.taps import cover_of_bounds, make_table, tap_count

Size = tuple[int, int, int]

_SCATTERED, _STRAIGHT = 0, -1  # ways to read a row; a positive number is that many loads, each shuffled
_AHEAD = 1024  # pixels that a copy fetches in advance
_MAX_LOADS = 8  # beyond this, loading the bytes one by one is faster


class Tables(NamedTuple):
    """One sample's taps along x, y and z."""

    taps: Any  # (3,)
    source: Any  # (3, taps, length)
    weight: Any  # (3, taps, length)
    cover: Any  # (3, length)
    start: Any  # (taps, length / 16): along x, the leftmost source of each 16 outputs
    offset: Any  # (taps, length): their sources, counted from there


@kernel
def separable(
    source: NDArray,
    source_size: Size,
    source_rows: NDArray,
    out: NDArray,
    size: Size,
    out_rows: NDArray,
    fill: NDArray,
    lines: NDArray,
    bounds: NDArray,
    reach: NDArray,
    blank: NDArray,
    rules: tuple[int, int, int],
    start: int,
    stop: int,
) -> None:
    radius, length, most = rules[0], padded(max(size)), 1
    for n in range(start, stop):
        for axis in range(lines.shape[1]):
            most = max(most, tap_count(radius, lines[n, axis, 2]))
    tables = Tables(
        np.empty(3, np.int64),
        np.empty((3, most, length), np.int32),
        np.empty((3, most, length), np.float32),
        np.empty((3, length), np.float32),
        np.empty((most, length // LANES), np.int32),
        np.empty((most, length), np.uint8),
    )
    narrowed = aligned(np.empty(source_size[1] * padded(size[0]) * (radius > 0) + LANES, np.float32))
    for n in range(start, stop):
        way = _prepare(tables, lines[n], bounds[n], reach[n], rules, size)
        way = way if holds_bytes(source) or way == _STRAIGHT else _SCATTERED
        for c in range(out.shape[1]):
            plane, result = source[source_rows[n], c], out[out_rows[n], c]
            if blank[n]:
                for at in range(0, len(result), LANES):
                    store(result, at, floats(fill[c]))
            elif radius:
                _filter(plane, source_size, result, size, fill[c], tables, way, narrowed)
            else:
                _copy(plane, source_size, result, size, fill[c], tables, way)


@routine
def _prepare(tables: Tables, lines: NDArray, bounds: NDArray, reach: NDArray, rules: Any, size: Size) -> int:
    """Make one sample's tables, and return the way to read its rows."""
    tables.taps[2], tables.source[2, 0, 0], tables.weight[2, 0, 0], tables.cover[2, 0] = 1, 0, 1, 1
    for axis in range(len(lines)):
        length, cover = padded(size[0]) if axis == 0 else size[axis], tables.cover[axis]
        cover_of_bounds(bounds, reach, axis, lines[axis, 3], rules[0] == 0, length, cover)
        tables.taps[axis] = make_table(lines[axis], rules, length, tables.source[axis], tables.weight[axis], cover)
    widest, straight = 0, True
    for tap in range(tables.taps[0]):
        columns = tables.source[0, tap]
        for block in range(0, size[0], LANES):
            leftmost = columns[block]
            for x in range(block, block + LANES):
                leftmost = min(leftmost, columns[x])
            tables.start[tap, block // LANES] = leftmost
            for x in range(block, block + LANES):
                tables.offset[tap, x] = columns[x] - leftmost
                widest = max(widest, columns[x] - leftmost)
                straight &= (columns[x] - leftmost == x - block) | (x >= size[0])
    loads = widest // LANES + 1
    return _STRAIGHT if straight else loads if loads <= _MAX_LOADS else _SCATTERED


@inlined
def _read(plane: NDArray, row: int, tables: Tables, way: int, tap: int, x: int) -> Vector:
    """One tap of the 16 outputs from `x` on, in the source row that begins at `row`."""
    tap_at = np.uintp(tap)
    start = row + tables.start[tap_at, np.uintp(x) >> np.uintp(4)]
    if way > 0 and holds_bytes(plane):
        offsets = load_padded(tables.offset[tap_at], x)
        picked = shuffle(load(plane, start), offsets)
        for skipped in range(LANES, way * LANES, LANES):
            picked += shuffle(load(plane, start + skipped), offsets - skipped)
        return floats(picked)
    return floats(load(plane, start) if way == _STRAIGHT else gather(plane[row:], tables.source[0, tap_at], x))


@routine
def _copy(plane: NDArray, source_size: Size, out: NDArray, size: Size, fill: float, tables: Tables, way: int) -> None:
    """Each output pixel is one source pixel, or fill."""
    at, across = 0, tables.cover[0]
    for z in range(size[2]):
        for y in range(size[1]):
            row = (tables.source[2, 0, z] * source_size[1] + tables.source[1, 0, y]) * source_size[0]
            needed = np.float32(0 if tables.cover[2, z] * tables.cover[1, y] > 0 else 2)
            for x in range(0, size[0], LANES):
                prefetch(out, at + x + _AHEAD)
                prefetch(plane, row + x + _AHEAD)
                pixels = on_working_scale(_read(plane, row, tables, way, 0, x), plane)
                store(out, at + x, where(load_padded(across, x) > needed, pixels, fill))
            at += size[0]


@routine
def _filter(
    plane: NDArray, source_size: Size, out: NDArray, size: Size, fill: float, tables: Tables, way: int, narrowed: Any
) -> None:
    """Filter the source rows that are needed along x, blend whole rows along y, and add up slices along z."""
    x_taps, y_taps, z_taps = tables.taps
    rows, top, bottom = tables.source[1], source_size[1], 0
    for tap in range(y_taps):
        for y in range(size[1]):
            top, bottom = min(top, rows[tap, y]), max(bottom, rows[tap, y] + 1)
    # The usual numbers of taps and loads are spelt out, so that the compiler unrolls their loops.
    for z in range(size[2]):
        for z_tap in range(z_taps):
            source = plane[tables.source[2, z_tap, z] * source_size[1] * source_size[0] :]
            span = source_size[0], top, bottom, padded(size[0])
            if x_taps == 2 and way == 1:
                _narrow(source, span, tables, 2, 1, narrowed, out)
            elif x_taps == 3 and way == 2:
                _narrow(source, span, tables, 3, 2, narrowed, out)
            else:
                _narrow(source, span, tables, x_taps, way, narrowed, out)
            if z_taps == 1 and y_taps == 2:
                _blend_rows(plane, narrowed, out, size, fill, tables, 2, z, 0, 1)
            elif z_taps == 1 and y_taps == 3:
                _blend_rows(plane, narrowed, out, size, fill, tables, 3, z, 0, 1)
            else:
                _blend_rows(plane, narrowed, out, size, fill, tables, y_taps, z, z_tap, z_taps)


@inlined
def _narrow(source: NDArray, span: tuple, tables: Tables, taps: int, way: int, narrowed: NDArray, out: NDArray) -> None:
    source_width, top, bottom, width = span
    weights = tables.weight[0]
    for y in range(top, bottom):
        for x in range(0, width, LANES):
            prefetch(out, (y - top) * width + x)  # this loop only computes, and the next would only wait for memory
            prefetch(source, (y + 4) * source_width + 4 * x)
            value = load_padded(weights[0], x) * _read(source, y * source_width, tables, way, 0, x)
            for tap in range(1, taps):
                value += load_padded(weights[np.uintp(tap)], x) * _read(source, y * source_width, tables, way, tap, x)
            store_padded(narrowed, y * width + x, value)


@inlined
def _blend_rows(
    plane: NDArray,
    narrowed: NDArray,
    out: NDArray,
    size: Size,
    fill: float,
    tables: Tables,
    taps: int,
    z: int,
    z_tap: int,
    z_taps: int,
) -> None:
    width, stride, z_weight = size[0], padded(size[0]), tables.weight[2, z_tap, z]
    rows, weights, across = tables.source[1], tables.weight[1], tables.cover[0]
    for y in range(size[1]):
        at, share, row = (z * size[1] + y) * width, tables.cover[2, z] * tables.cover[1, y], np.uintp(y)
        line = out[: at + width] if z_taps > 1 else out  # a sum must not spill
        first, first_weight = rows[0, row] * stride, weights[0, row]
        second, second_weight = rows[1, row] * stride, weights[1, row]
        for x in range(0, width, LANES):
            value = first_weight * load_padded(narrowed, first + x) + second_weight * load_padded(narrowed, second + x)
            for tap in range(2, taps):
                value += weights[np.uintp(tap), row] * load_padded(narrowed, rows[np.uintp(tap), row] * stride + x)
            earlier = load(line, at + x) if z_tap else fill * (1 - share * load_padded(across, x))
            store(line, at + x, on_working_scale(value, plane) * z_weight + earlier)
