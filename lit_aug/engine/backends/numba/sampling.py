"""The kernel for any bilinear pass under a general matrix. See `records` for the conventions."""

import numpy as np
from numpy.typing import NDArray

from lit_aug.core.compiler import inlined, kernel, routine
from lit_aug.engine.backends.numba.arithmetic import Vector, lerp, on_working_scale, padded, smaller, within
from lit_aug.engine.backends.numba.edges import Span, fill_outside, row_start, span_of
from lit_aug.engine.backends.numba.lanes import LANES, counting, floats, ints
from lit_aug.engine.backends.numba.loads import AHEAD, gather, gather_pairs, load_padded, prefetch, store, store_padded
from lit_aug.engine.backends.numba.records import Place, Size, Spec, is_for, pass_of, read_terms, sample_of, size_of
from lit_aug.engine.table import EXACT, Pass


@kernel
def sample_planes(
    table: NDArray, spec: Spec, source: NDArray, source_place: Place, out: NDArray, place: Place, first: int, last: int
) -> None:
    """Pictures or volumes with any number of channels, uint8 or float32. Whole-pixel moves are exact."""
    width = 0
    for b in range(first, last):
        width = max(width, padded(size_of(table, place, b)[0]))
    corners = np.empty(width, np.int32)
    shares = np.empty((3, width), np.float32)
    terms = np.empty((place[1], 3), np.float32)
    for b in range(first, last):
        if is_for(table, spec, b):
            read_terms(table[b], spec[8], spec[9], terms)
            image, source_size = sample_of(source, table, source_place, b)
            _sample(
                image, source_size, *sample_of(out, table, place, b), pass_of(table[b], spec), terms, corners, shares
            )


@inlined
def _line(planes: NDArray, window: NDArray, axis: int, y: int, z: int, exact: bool) -> tuple[Vector, ...]:
    last = window[1, axis] - window[0, axis] - 1
    start = row_start(planes[axis], y, z) - window[0, axis] - 0.5
    return floats(planes[axis, 0]), floats(start), floats(last), floats(last if exact else max(last - 1, 0))


@inlined
def _cell(line: tuple, columns: Vector, fractions: NDArray, x: int) -> Vector:
    slope, start, last, last_cell = line
    position = within(columns * slope + start, last)
    cell = ints(smaller(position, last_cell))
    store_padded(fractions, x, position - floats(cell))
    return cell


@inlined
def _locate(
    planes: NDArray,
    window: NDArray,
    strides: Size,
    y: int,
    z: int,
    span: Span,
    exact: bool,
    corners: NDArray,
    shares: NDArray,
) -> None:
    """Within `span`: each pixel's first tap, counted from the window's corner, and its fraction along each axis."""
    across, down = _line(planes, window, 0, y, z, exact), _line(planes, window, 1, y, z, exact)
    behind = _line(planes, window, 2, y, z, exact) if strides[2] else down
    columns = floats(counting() + span.begin)
    for x in range(span.begin, span.end, LANES):
        corner = _cell(across, columns, shares[0], x) + _cell(down, columns, shares[1], x) * strides[1]
        if strides[2]:
            corner += _cell(behind, columns, shares[2], x) * strides[2]
        store_padded(corners, x, corner)
        columns += LANES


@inlined
def _step(window: NDArray, strides: Size, axis: int) -> int:
    """To the next pixel along `axis`. A window one pixel thick has none."""
    return strides[axis] if strides[axis] and window[1, axis] - window[0, axis] > 1 else 0


@inlined
def _along_x(plane: NDArray, offset: int, right: int, corners: NDArray, shares: NDArray, x: int) -> Vector:
    if not right:
        return floats(gather(plane, offset, corners, x))
    first, second = gather_pairs(plane, offset, corners, x)
    return lerp(floats(first), floats(second), load_padded(shares[0], x))


@inlined
def _bilinear(plane: NDArray, offset: int, steps: Size, corners: NDArray, shares: NDArray, x: int) -> Vector:
    upper = _along_x(plane, offset, steps[0], corners, shares, x)
    return lerp(upper, _along_x(plane, offset + steps[1], steps[0], corners, shares, x), load_padded(shares[1], x))


@inlined
def interpolated(plane: NDArray, offset: int, steps: Size, corners: NDArray, shares: NDArray, x: int) -> Vector:
    """Between the taps at `corners` and those `steps` further along each axis."""
    value = _bilinear(plane, offset, steps, corners, shares, x)
    if steps[2]:
        return lerp(value, _bilinear(plane, offset + steps[2], steps, corners, shares, x), load_padded(shares[2], x))
    return value


@routine
def _sample(
    image: NDArray,
    source_size: Size,
    out: NDArray,
    size: Size,
    own: Pass,
    terms: NDArray,
    corners: NDArray,
    shares: NDArray,
) -> None:
    planes, window, bounds, reach = own.matrix, own.window, own.bounds, own.reach
    strides, origin = (1, source_size[0], source_size[0] * source_size[1] if len(planes) == 3 else 0), 0
    for axis in range(len(planes)):
        origin += int(window[0, axis]) * strides[axis]
    exact = own.route & EXACT != 0  # then nothing is blended, which would spread NaN
    steps = _step(window, strides, 0), _step(window, strides, 1), _step(window, strides, 2)
    for z in range(size[2]):
        for y in range(size[1]):
            span, at = span_of(bounds, reach, y, z, size[0]), (z * size[1] + y) * size[0]
            _locate(planes, window, strides, y, z, span, exact, corners, shares)
            for c in range(len(out)):
                plane, result, scale, shift = image[c], out[c], terms[c, 0], terms[c, 1]
                for x in range(span.begin, span.end, LANES):
                    if exact:
                        value = floats(gather(plane, origin, corners, x))
                    else:
                        value = interpolated(plane, origin, steps, corners, shares, x)
                    prefetch(result, at + x + AHEAD)
                    store(result, at + x, on_working_scale(value, plane) * scale + shift)
            fill_outside(out, at, size[0], terms, span, bounds, reach, y, z)
