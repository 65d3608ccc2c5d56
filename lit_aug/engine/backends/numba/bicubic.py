"""The kernel for bicubic passes under a general matrix, from a first pass's floats. See `records`."""

import numpy as np
from numpy.typing import NDArray

from lit_aug.core.compiler import inlined, kernel, routine
from lit_aug.engine.backends.numba.arithmetic import Vector, exact_white, padded, within
from lit_aug.engine.backends.numba.edges import fill_outside, row_start, span_of
from lit_aug.engine.backends.numba.lanes import LANES, counting, floats, ints
from lit_aug.engine.backends.numba.loads import gather_fours, load, load_padded, store, store_padded
from lit_aug.engine.backends.numba.records import Place, Size, Spec, is_for, pass_of, read_terms, sample_of
from lit_aug.engine.table import Pass

_A = -0.75  # grid_sample's, and OpenCV's
_BORDER = 3


@kernel
def sample_bicubic(
    table: NDArray, spec: Spec, source: NDArray, source_place: Place, out: NDArray, place: Place, first: int, last: int
) -> None:
    terms = np.empty((place[1], 3), np.float32)
    for b in range(first, last):
        if is_for(table, spec, b):
            read_terms(table[b], spec[8], spec[9], terms)
            image, (width, height, _) = sample_of(source, table, source_place, b)
            result, size = sample_of(out, table, place, b)
            bordered = np.empty((len(image), (width + _BORDER) * (height + _BORDER) + LANES), np.float32)
            corners, weights = np.empty(padded(size[0]), np.int32), np.empty(8 * padded(size[0]), np.float32)
            for c in range(len(image)):
                _add_border(image[c], width, height, bordered[c])
            _sample(bordered, width, height, result, size, pass_of(table[b], spec), terms, corners, weights)


@routine
def _add_border(plane: NDArray, width: int, height: int, out: NDArray) -> None:
    """Repeat the edge, once before and twice after, so that the four taps of a row always lie side by side."""
    for y in range(height + _BORDER):
        start, at = min(max(y - 1, 0), height - 1) * width, y * (width + _BORDER)
        for x in range(0, width, LANES):
            store_padded(out, at + 1 + x, load(plane, start + x))
        out[at] = plane[start]
        out[at + width + 1] = out[at + width + 2] = plane[start + width - 1]


@inlined
def cubic_weights(past: Vector) -> tuple[Vector, Vector, Vector, Vector]:
    """For a position that is `past` the second of four taps."""
    ahead = 1 - past
    outer = _A * past * ahead
    second, third = ((_A + 2) * past - (_A + 3)) * past * past + 1, ((_A + 2) * ahead - (_A + 3)) * ahead * ahead + 1
    return outer * ahead, second, third, outer * past


@inlined
def _taps(plane: NDArray, side: int, x: int, y: int, weights: NDArray, at: int) -> Vector:
    """Along one axis: each lane's first tap. The weights of all four are stored from `at` on."""
    position = within(floats(counting() + x) * plane[0] + (row_start(plane, y, 0) - 0.5), side - 1.0)
    cell = ints(position)
    own = cubic_weights(position - floats(cell))
    for tap in range(4):
        store_padded(weights, at + tap * LANES, own[tap])
    return cell


@routine
def _sample(
    image: NDArray,
    width: int,
    height: int,
    out: NDArray,
    size: Size,
    own: Pass,
    terms: NDArray,
    corners: NDArray,
    weights: NDArray,
) -> None:
    stride = width + _BORDER
    for y in range(size[1]):
        span, at = span_of(own.bounds, own.reach, y, 0, size[0]), y * size[0]
        for x in range(span.begin, span.end, LANES):
            column = _taps(own.matrix[0], width, x, y, weights, 8 * x)
            store_padded(corners, x, _taps(own.matrix[1], height, x, y, weights, 8 * x + 4 * LANES) * stride + column)
        for x in range(span.begin, span.end, LANES):
            for c in range(len(out)):
                value = floats(0)
                for down in range(4):
                    taps = gather_fours(image[c], down * stride, corners, x)
                    line = taps[0] * load_padded(weights, 8 * x) + taps[1] * load_padded(weights, 8 * x + LANES)
                    line += taps[2] * load_padded(weights, 8 * x + 2 * LANES)
                    line += taps[3] * load_padded(weights, 8 * x + 3 * LANES)
                    value += line * load_padded(weights, 8 * x + (4 + down) * LANES)
                store(out[c], at + x, exact_white(value) * terms[c, 0] + terms[c, 1])
        fill_outside(out, at, size[0], terms, span, own.bounds, own.reach, y, 0)
