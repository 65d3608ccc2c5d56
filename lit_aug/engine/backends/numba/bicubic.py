"""The kernel for bicubic passes under a general matrix, from a first pass's floats. See `records`."""

import numpy as np
from numpy.typing import NDArray

from lit_aug.core.compiler import inlined, kernel, routine
from lit_aug.engine.backends.numba.arithmetic import larger, smaller, within
from lit_aug.engine.backends.numba.edges import fill_outside, row_start, span_of
from lit_aug.engine.backends.numba.lanes import LANES, counting, floats, ints
from lit_aug.engine.backends.numba.loads import gather, load_padded, store, store_padded
from lit_aug.engine.backends.numba.records import How, Place, Size, is_for, pass_of, read_terms, sample_of
from lit_aug.engine.table import Pass

_A = -0.75  # grid_sample's, and OpenCV's


@kernel
def sample_bicubic(
    table: NDArray, how: How, source: NDArray, source_place: Place, out: NDArray, place: Place, first: int, last: int
) -> None:
    terms = np.empty((place[1], 3), np.float32)
    scratch = np.empty((6, 4 * LANES), np.int32), np.empty((2, 4 * LANES), np.float32)
    for b in range(first, last):
        if is_for(table, how, b):
            read_terms(table[b], how[8], how[9], terms)
            image, source_size = sample_of(source, table, source_place, b)
            _sample(image, source_size, *sample_of(out, table, place, b), pass_of(table[b], how), terms, *scratch)


@inlined
def _taps(plane: NDArray, side: int, x: int, y: int, places: NDArray, weights: NDArray) -> None:
    """Along one axis: the four source pixels of each lane, and their weights."""
    position = within(floats(counting() + x) * plane[0] + (row_start(plane, y, 0) - 0.5), side - 1.0)
    cell = ints(position)
    fraction = position - floats(cell)
    for tap in range(4):
        distance = fraction + (1 - tap) if tap < 2 else (tap - 1) - fraction
        near = ((_A + 2) * distance - (_A + 3)) * distance * distance + 1
        far = (((distance - 5) * distance + 8) * distance - 4) * _A
        store_padded(weights, tap * LANES, near if tap in (1, 2) else far)
        store_padded(places, tap * LANES, smaller(larger(cell + (tap - 1), 0), side - 1))


@routine
def _sample(
    image: NDArray,
    source_size: Size,
    out: NDArray,
    size: Size,
    own: Pass,
    terms: NDArray,
    places: NDArray,
    weights: NDArray,
) -> None:
    columns, rows = places[4], places[5]
    for y in range(size[1]):
        span, at = span_of(own.bounds, own.reach, y, 0, size[0]), y * size[0]
        for x in range(span.begin, span.end, LANES):
            _taps(own.matrix[0], source_size[0], x, y, columns, weights[0])
            _taps(own.matrix[1], source_size[1], x, y, rows, weights[1])
            for down in range(4):
                start = load_padded(rows, down * LANES) * source_size[0]
                for tap in range(0, 4 * LANES, LANES):
                    store_padded(places[down], tap, start + load_padded(columns, tap))
            for c in range(len(out)):
                value = floats(0)
                for down in range(4):
                    line = floats(0)
                    for tap in range(0, 4 * LANES, LANES):
                        line += gather(image[c], 0, places[down], tap) * load_padded(weights[0], tap)
                    value += line * load_padded(weights[1], down * LANES)
                store(out[c], at + x, value * terms[c, 0] + terms[c, 1])
        fill_outside(out, at, size[0], terms, span, own.bounds, own.reach, y, 0)
