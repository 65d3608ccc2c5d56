"""Kernels for perspective changes and elastic fields. See `records` for the conventions."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lit_aug.core.compiler import allocating, inlined, kernel, routine
from lit_aug.engine.backends.numba.arithmetic import (
    Vector,
    blend,
    exact_white,
    on_working_scale,
    padded,
    smaller,
    unit,
    within,
)
from lit_aug.engine.backends.numba.bicubic import cubic_weights
from lit_aug.engine.backends.numba.lanes import LANES, absolute, counting, floats, ints, lane, where
from lit_aug.engine.backends.numba.loads import gather, gather_fours, load_padded, store, store_padded
from lit_aug.engine.backends.numba.nearest import pick_row
from lit_aug.engine.backends.numba.records import Place, Size, sample_of
from lit_aug.engine.backends.numba.sampling import interpolated

# The column of the record; the axes; the filter's radius; whether it is a field, and clamps; the column of the fill.
Spec = tuple[int, int, int, int, int, int]


class Scratch(NamedTuple):
    """For one row of the result."""

    points: Any  # (3, width): each pixel's source, in pixels
    cells: Any  # (width,): of a field, each column's first knot
    weights: Any  # (4, width): of those knots
    line: Any  # the field's knots along x, blended for this row
    corners: Any  # (width,): each pixel's first tap
    shares: Any  # (4, width): its fraction along each axis, and how much of it is not fill


@kernel
def deform(
    table: NDArray,
    spec: Spec,
    knots: NDArray,
    source: NDArray,
    source_place: Place,
    out: NDArray,
    place: Place,
    first: int,
    last: int,
) -> None:
    at, dims, _, _, clamps, fill_at = spec
    for b in range(first, last):
        (image, canvas), (result, size) = sample_of(source, table, source_place, b), sample_of(out, table, place, b)
        radius, own = spec[2] if table[b, at] else 0, _scratch(table[b], spec, size)
        strides = 1, canvas[0], canvas[0] * canvas[1]
        steps = int(size[0] > 1), strides[1] * (size[1] > 1), strides[2] * (size[2] > 1)
        for line in range(size[1] * size[2]):
            _find_sources(table[b], spec, knots[b], size, line, own)
            _find_taps(dims, radius, size, strides, own)
            for c in range(len(result)):
                plane, fill = image[c], table[b, fill_at + c]
                for x in range(0, size[0], LANES):
                    if radius == 0:
                        value = floats(gather(plane, 0, own.corners, x))
                    elif radius == 1:
                        value = interpolated(plane, 0, steps, own.corners, own.shares, x)
                    else:
                        value = _bicubic(plane, size, strides[1], own, x)
                    value, cover = on_working_scale(value, plane), load_padded(own.shares[3], x)
                    if radius:
                        value = blend(floats(fill), exact_white(value), cover)
                    value = where(cover > 0, unit(value) if clamps and radius else value, fill)
                    store(result[c], line * size[0] + x, value)


@kernel
def deform_labels(
    table: NDArray,
    spec: Spec,
    knots: NDArray,
    source: NDArray,
    source_place: Place,
    out: NDArray,
    place: Place,
    fill: NDArray,
    first: int,
    last: int,
) -> None:
    """`fill` is one value of the arrays' own type."""
    for b in range(first, last):
        (mask, canvas), (result, size) = sample_of(source, table, source_place, b), sample_of(out, table, place, b)
        own = _scratch(table[b], spec, size)
        for line in range(size[1] * size[2]):
            _find_sources(table[b], spec, knots[b], size, line, own)
            _find_taps(spec[1], 0, size, (1, canvas[0], canvas[0] * canvas[1]), own)
            pick_row(mask, own.corners, own.shares[3], fill[0], result, line * size[0], size[0])


@allocating
def _scratch(row: NDArray, spec: Spec, size: Size) -> Scratch:
    (at, dims, _, is_field), width = spec[:4], padded(size[0])
    cells, weights = np.empty(width, np.int32), np.empty((4, width), np.float32)
    for x in range(0, width if is_field else 0, LANES):
        cell, own = _spline(row, at, dims, 0, floats(counting() + x), size[0])
        store_padded(cells, x, cell)
        for tap in range(4):
            store_padded(weights[tap], x, own[tap])
    line = np.empty(int(row[at + 2 + dims]) if is_field else 0, np.float32)
    points, shares = np.empty((3, width), np.float32), np.empty((4, width), np.float32)
    return Scratch(points, cells, weights, line, np.empty(width, np.int32), shares)


@routine
def _spline(row: NDArray, at: int, dims: int, axis: int, pixels: Vector, side: int) -> tuple[Vector, tuple]:
    """Along one axis: the first of four knots, and their weights."""
    scale, spacing, count = row[at + 1], row[at + 2 + axis], row[at + 2 + dims + axis]
    position = within((pixels + 0.5) / scale - 0.5, side / scale - 1) / spacing
    cell = ints(smaller(position, count - 4))
    past = position - floats(cell)
    ahead = 1 - past
    inner = (past * 0.5 - 1) * past * past + 2 / 3, (ahead * 0.5 - 1) * ahead * ahead + 2 / 3
    return cell, (ahead * ahead * ahead * (1 / 6), inner[0], inner[1], past * past * past * (1 / 6))


@routine
def _find_sources(row: NDArray, spec: Spec, knots: NDArray, size: Size, line: int, own: Scratch) -> None:
    (at, dims, _, is_field), y, z = spec[:4], line % size[1], line // size[1]
    for x in range(0, size[0], LANES):
        across, down = floats(counting() + x) + 0.5, floats(y + 0.5)
        if row[at] and not is_field:
            depth = _projected(row, at + 7, across, down)
            across, down = _projected(row, at + 1, across, down) / depth, _projected(row, at + 4, across, down) / depth
        store_padded(own.points[0], x, across)
        store_padded(own.points[1], x, down)
        store_padded(own.points[2], x, floats(z + 0.5))
    if row[at] and is_field:
        _displace(row, at, dims, knots, size, y, z, own)


@inlined
def _projected(row: NDArray, at: int, across: Vector, down: Vector) -> Vector:
    return down * row[at + 1] + (across * row[at] + row[at + 2])


@routine
def _displace(row: NDArray, at: int, dims: int, knots: NDArray, size: Size, y: int, z: int, own: Scratch) -> None:
    line, columns, rows = own.line, len(own.line), int(row[at + 3 + dims])
    top, down = _spline(row, at, dims, 1, floats(y), size[1])
    front, behind = _spline(row, at, dims, 2, floats(z), size[2]) if dims == 3 else (ints(0), down)
    for axis in range(dims):
        line[:] = 0
        for k in range(4 if dims == 3 else 1):
            for j in range(4):
                weight = lane(down[j] * behind[k] if dims == 3 else down[j], 0)
                place = (lane(front, 0) + k) * rows + lane(top, 0) + j
                blended = knots[axis * (len(knots) // dims) + place * columns :]
                for n in range(np.uintp(columns)):
                    line[n] += blended[n] * weight
        for x in range(0, size[0], LANES):
            taps, move = gather_fours(line, 0, own.cells, x), floats(0)
            for tap in range(4):
                move += taps[tap] * load_padded(own.weights[tap], x)
            store_padded(own.points[axis], x, load_padded(own.points[axis], x) + move)


@routine
def _find_taps(dims: int, radius: int, size: Size, strides: Size, own: Scratch) -> None:
    """The picture fades into the fill over one pixel, or for the nearest pixel ends at once."""
    for x in range(0, size[0], LANES):
        corner, cover = ints(0), floats(1)
        for axis in range(dims):
            point, side = load_padded(own.points[axis], x), size[axis]
            depth = side / 2 + 0.5 - absolute(point - side / 2)
            cover *= within(depth, 1) if radius else where(depth >= 0.5, 1, 0)
            position = within(point - 0.5, side - 1) if radius else within(point, side - 1)
            cell = ints(smaller(position, max(side - 2, 0)) if radius else position)
            corner += cell * strides[axis]
            store_padded(own.shares[axis], x, position if radius == 2 else position - floats(cell))
        store_padded(own.corners, x, corner)
        store_padded(own.shares[3], x, cover)


@routine
def _bicubic(plane: NDArray, size: Size, stride: int, own: Scratch, x: int) -> Vector:
    """Here `shares` holds the whole positions."""
    across, down, value = load_padded(own.shares[0], x), load_padded(own.shares[1], x), floats(0)
    left, top = floats(ints(across)), floats(ints(down))
    x_weights, y_weights = cubic_weights(across - left), cubic_weights(down - top)
    for j in range(4):
        start = ints(within(top + (j - 1), size[1] - 1)) * stride
        for i in range(4):
            store_padded(own.corners, x, start + ints(within(left + (i - 1), size[0] - 1)))
            value += floats(gather(plane, 0, own.corners, x)) * x_weights[i] * y_weights[j]
    return value
