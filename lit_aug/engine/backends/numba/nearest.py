"""Kernels that pick the nearest pixel: for any pass of a mask, and for an image's under a general matrix."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lit_aug.core.compiler import inlined, kernel, routine
from lit_aug.engine.backends.numba.arithmetic import Vector, larger, on_working_scale, padded, smaller
from lit_aug.engine.backends.numba.edges import span_of
from lit_aug.engine.backends.numba.label_rows import pick_aligned
from lit_aug.engine.backends.numba.lanes import LANES, counting, doubles, floats, ints, where
from lit_aug.engine.backends.numba.loads import gather, load_padded, store, store_padded
from lit_aug.engine.backends.numba.records import Place, Size, Spec, is_for, pass_of, read_terms, sample_of
from lit_aug.engine.backends.numba.taps import cover_of_bounds, line_of, make_table
from lit_aug.engine.table import ALIGNED, UNBOUNDED, Pass


@kernel
def pick_labels(
    table: NDArray,
    spec: Spec,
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
        if not is_for(table, spec, b):
            continue
        (mask, source_size), (result, size) = sample_of(source, table, source_place, b), sample_of(out, table, place, b)
        own, length = pass_of(table[b], spec), padded(max(size))
        if own.route & ALIGNED:
            index, cover = np.empty((3, 1, length), np.int32), np.empty((4, length), np.float32)
            index[2, 0, 0], cover[2, 0] = 0, 1
            for axis in range(len(own.matrix)):
                cover_of_bounds(own.bounds, own.reach, axis, size[axis], True, cover[axis])
                make_table(line_of(own, axis), (0, 0, spec[7]), size[axis], index[axis], cover[3:], cover[axis])
            pick_aligned(mask, source_size, result, size, index, cover, fill[0])
            continue
        places, shown = np.empty(length, np.int32), np.empty(length, np.float32)
        along = np.empty((len(own.matrix) + len(own.reach), length), np.float32)
        _terms_of_x(own, size[0], along)
        for z in range(size[2]):
            for y in range(size[1]):
                _locate(own, source_size, size[0], y, z, along, places, shown)
                pick_row(mask, places, shown, fill[0], result, (z * size[1] + y) * size[0], size[0])


@inlined
def pick_row(mask: NDArray, places: NDArray, shown: NDArray, fill: Any, out: NDArray, at: int, width: int) -> None:
    """Every place is read, also where it is not shown."""
    for c in range(len(out)):
        plane, result = mask[c], out[c]
        for x in range(0, width, LANES):
            store(result, at + x, where(load_padded(shown, x) > 0, gather(plane, 0, places, x), fill))


@kernel
def sample_nearest(
    table: NDArray, spec: Spec, source: NDArray, source_place: Place, out: NDArray, place: Place, first: int, last: int
) -> None:
    terms = np.empty((place[1], 3), np.float32)
    for b in range(first, last):
        if not is_for(table, spec, b):
            continue
        image, source_size = sample_of(source, table, source_place, b)
        result, size = sample_of(out, table, place, b)
        own, length = pass_of(table[b], spec), padded(size[0])
        places, shown = np.empty(length, np.int32), np.empty(length, np.float32)
        along = np.empty((len(own.matrix) + len(own.reach), length), np.float32)
        read_terms(table[b], spec[8], spec[9], terms)
        _terms_of_x(own, size[0], along)
        for z in range(size[2]):
            for y in range(size[1]):
                _locate(own, source_size, size[0], y, z, along, places, shown)
                for c in range(len(result)):
                    plane, at, (scale, shift, fill) = image[c], (z * size[1] + y) * size[0], terms[c]
                    for x in range(0, size[0], LANES):
                        value = on_working_scale(floats(gather(plane, 0, places, x)), plane)
                        store(result[c], at + x, where(load_padded(shown, x) > 0, value, fill) * scale + shift)


@routine
def _terms_of_x(own: Pass, width: int, along: NDArray) -> None:
    """Of each coordinate and bound. Terms are rounded one by one, as in torch, so that both pick the same pixel."""
    dims = len(own.matrix)
    for k in range(len(along)):
        slope = own.matrix[k, 0] if k < dims else own.bounds[k - dims, 0]
        for x in range(0, width, LANES):
            store_padded(along[k], x, floats((doubles(counting() + x) + 0.5) * slope))


@inlined
def _terms_of_row(plane: NDArray, sign: float, reach: float, y: int, z: int) -> tuple[float, float]:
    down, shift = sign * plane[1] * (y + 0.5), sign * plane[len(plane) - 1] + reach
    return (down + shift, 0.0) if len(plane) == 3 else (down, sign * plane[2] * (z + 0.5) + shift)


@inlined
def _line(own: Pass, axis: int, y: int, z: int) -> tuple[Vector, ...]:
    low = own.window[0, axis]
    down, behind = _terms_of_row(own.matrix[axis], 1.0, -low, y, z)
    return floats(down), floats(behind), floats(own.window[1, axis] - 1 - low), ints(floats(low))


@inlined
def _pixel(line: tuple, terms: NDArray, x: int) -> Vector:
    return ints(smaller(larger(load_padded(terms, x) + line[0] + line[1], 0), line[2])) + line[3]


@routine
def _locate(
    own: Pass, source_size: Size, width: int, y: int, z: int, along: NDArray, places: NDArray, shown: NDArray
) -> None:
    """Each pixel of a row: its place in a source plane, and 1 if it shows that and not fill."""
    dims, area = len(own.matrix), source_size[0] * source_size[1]
    across, down, behind = _line(own, 0, y, z), _line(own, 1, y, z), _line(own, dims - 1, y, z)
    for x in range(0, width, LANES):
        found = _pixel(across, along[0], x) + _pixel(down, along[1], x) * source_size[0]
        store_padded(places, x, found + _pixel(behind, along[2], x) * area if dims == 3 else found)
        store_padded(shown, x, floats(1))
    span = span_of(own.bounds, own.reach, y, z, width)
    for k in range(len(own.reach)):
        bound, reach, terms = own.bounds[k], own.reach[k], along[dims + k]
        if reach == UNBOUNDED:
            continue
        ahead, back = _terms_of_row(bound, 1.0, reach, y, z), _terms_of_row(bound, -1.0, reach, y, z)
        for start, stop in ((0, span.solid_begin), (span.solid_end, width)):
            for x in range(start, stop, LANES):
                term = load_padded(terms, x)
                inside = (term + ahead[0] + ahead[1] >= 0.5) & (back[0] - term + back[1] >= 0.5)
                store_padded(shown, x, where(inside, load_padded(shown, x), 0))
