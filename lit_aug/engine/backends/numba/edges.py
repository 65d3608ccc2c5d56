"""Which pixels of an output row show the picture under a general matrix, and the fill around them."""

from typing import NamedTuple

from numpy.typing import NDArray

from lit_aug.core.compiler import inlined
from lit_aug.engine.backends.numba.arithmetic import blend, padded, within
from lit_aug.engine.backends.numba.lanes import LANES, absolute, counting, floats, where
from lit_aug.engine.backends.numba.loads import load, store
from lit_aug.engine.table import UNBOUNDED


class Span(NamedTuple):
    """The part of a row that shows the picture, and within it the part without any fill. All in whole lanes."""

    begin: int
    solid_begin: int
    solid_end: int
    end: int


@inlined
def row_start(plane: NDArray, y: int, z: int) -> float:
    """A linear function's value at the centre of a row's first pixel."""
    start = plane[0] * 0.5 + plane[1] * (y + 0.5) + plane[len(plane) - 1]
    return start + plane[2] * (z + 0.5) if len(plane) == 4 else start


@inlined
def span_of(bounds: NDArray, reach: NDArray, y: int, z: int, width: int) -> Span:
    begin, solid_begin, solid_end, end = 0.0, 0.0, float(padded(width)), float(padded(width))
    for k in range(len(reach)):
        if reach[k] == UNBOUNDED:
            continue
        per_step = 1 / bounds[k, 0] if abs(bounds[k, 0]) > 1e-12 else 1e12
        middle = -row_start(bounds[k], y, z) * per_step
        outer, inner = reach[k] * abs(per_step), (reach[k] - 1) * abs(per_step)
        begin, end = max(begin, middle - outer), min(end, middle + outer + 1)
        solid_begin, solid_end = max(solid_begin, middle - inner + 1), min(solid_end, middle + inner)
    if not begin < end:
        return Span(0, 0, 0, 0)
    first, last = int(begin) // LANES * LANES, min(padded(int(end)), padded(width))
    solid = min(padded(int(min(solid_begin, end))), last)
    return Span(first, solid, max(solid, int(max(solid_end, 0)) // LANES * LANES), last)


@inlined
def fill_outside(
    out: NDArray, at: int, width: int, terms: NDArray, span: Span, bounds: NDArray, reach: NDArray, y: int, z: int
) -> None:
    """In each channel of the row that begins `at`, fade the picture's edges into its rescaled fill."""
    for start, stop in ((span.begin, span.solid_begin), (span.solid_end, span.end)):
        for x in range(start, stop, LANES):
            cover, columns = floats(1), floats(counting() + x)
            for k in range(len(reach)):
                if reach[k] != UNBOUNDED:
                    cover *= within(reach[k] - absolute(columns * bounds[k, 0] + row_start(bounds[k], y, z)), 1)
            for c in range(len(out)):
                empty = terms[c, 2] * terms[c, 0] + terms[c, 1]
                store(out[c], at + x, where(cover > 0, blend(empty, load(out[c], at + x), cover), empty))
    for c in range(len(out)):
        for start, stop in ((0, span.begin), (span.end, width)):
            for x in range(at + start, at + stop, LANES):
                store(out[c], x, floats(terms[c, 2] * terms[c, 0] + terms[c, 1]))
