"""Kernels that pick the nearest pixel: for any pass of a mask, and for an image's under a general matrix."""

import numpy as np
from numpy.typing import NDArray

from lit_aug.core.compiler import inlined, kernel, routine
from lit_aug.engine.backends.numba.arithmetic import larger, padded, smaller
from lit_aug.engine.backends.numba.lanes import LANES, counting, doubles, floats, ints, where
from lit_aug.engine.backends.numba.loads import holds_bytes, load_padded, store_padded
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
        places = np.empty(length, np.int32)
        index = np.empty((3, 1, length), np.int32)
        cover = np.empty((4, length), np.float32)
        index[2, 0, 0], cover[2, 0] = 0, 1
        along = np.empty((len(own.matrix) + len(own.reach), length), np.float32)
        _terms_of_x(own, size[0], along)
        for axis in range(len(own.matrix) if own.route & ALIGNED else 0):
            cover_of_bounds(own.bounds, own.reach, axis, size[axis], True, cover[axis])
            make_table(line_of(own, axis), (0, 0, spec[7]), size[axis], index[axis], cover[3:], cover[axis])
        for z in range(size[2]):
            for y in range(size[1]):
                if own.route & ALIGNED:
                    start = (index[2, 0, z] * source_size[1] + index[1, 0, y]) * source_size[0]
                    _along(index[0, 0], cover[0], start, cover[2, z] * cover[1, y], size[0], places)
                else:
                    _locate(own, source_size, size[0], y, z, along, places)
                for c in range(len(result)):
                    plane, line, empty = mask[c], result[c, (z * size[1] + y) * size[0] :], fill[0]
                    for x in range(np.uintp(size[0])):
                        label = plane[np.uintp(max(places[x], 0))]  # read in any case, which needs no branch
                        line[x] = label if places[x] >= 0 else empty


@kernel
def sample_nearest(
    table: NDArray, spec: Spec, source: NDArray, source_place: Place, out: NDArray, place: Place, first: int, last: int
) -> None:
    terms, top = np.empty((place[1], 3), np.float32), np.float32(255 if holds_bytes(source) else 1)
    for b in range(first, last):
        if not is_for(table, spec, b):
            continue
        image, source_size = sample_of(source, table, source_place, b)
        result, size = sample_of(out, table, place, b)
        own, places = pass_of(table[b], spec), np.empty(padded(size[0]), np.int32)
        along = np.empty((len(own.matrix) + len(own.reach), len(places)), np.float32)
        read_terms(table[b], spec[8], spec[9], terms)
        _terms_of_x(own, size[0], along)
        for z in range(size[2]):
            for y in range(size[1]):
                _locate(own, source_size, size[0], y, z, along, places)
                for c in range(len(result)):
                    plane, line, (scale, shift, fill) = image[c], result[c, (z * size[1] + y) * size[0] :], terms[c]
                    for x in range(np.uintp(size[0])):
                        line[x] = (
                            np.float32(plane[np.uintp(places[x])]) / top if places[x] >= 0 else fill
                        ) * scale + shift


@inlined
def _along(columns: NDArray, cover: NDArray, start: int, shown: float, width: int, places: NDArray) -> None:
    for x in range(0, width, LANES):
        store_padded(places, x, where(load_padded(cover, x) * shown > 0, load_padded(columns, x) + start, -1))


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


@routine
def _locate(own: Pass, source_size: Size, width: int, y: int, z: int, along: NDArray, places: NDArray) -> None:
    """Each pixel of a row: its place in a source plane, or -1 for fill."""
    dims, stride = len(own.matrix), 1
    for axis in range(dims):
        (down, behind), terms = _terms_of_row(own.matrix[axis], 1.0, 0.0, y, z), along[axis]
        low, high = floats(own.window[0, axis]), floats(own.window[1, axis] - 1)
        for x in range(0, width, LANES):
            found = ints(smaller(larger(load_padded(terms, x) + down + behind, low), high)) * stride
            store_padded(places, x, found + load_padded(places, x) if axis else found)
        stride *= source_size[axis]
    for k in range(len(own.reach)):
        bound, reach, terms = own.bounds[k], own.reach[k], along[dims + k]
        ahead, back = _terms_of_row(bound, 1.0, reach, y, z), _terms_of_row(bound, -1.0, reach, y, z)
        for x in range(0, width if reach != UNBOUNDED else 0, LANES):
            term = load_padded(terms, x)
            inside = (term + ahead[0] + ahead[1] >= 0.5) & (back[0] - term + back[1] >= 0.5)
            store_padded(places, x, where(inside, load_padded(places, x), -1))
