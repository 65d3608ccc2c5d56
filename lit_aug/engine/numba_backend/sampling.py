"""The kernel for any bilinear pass under a general matrix. See `separable` for the conventions."""

import numpy as np
from numpy.typing import NDArray

from lit_aug.engine.numba_backend.arithmetic import Vector, blend, on_working_scale, padded, smaller, within
from lit_aug.engine.numba_backend.compiler import LANES, inlined, kernel, routine
from lit_aug.engine.numba_backend.edges import Span, fill_outside, rescale_fill, row_start, span_of
from lit_aug.engine.numba_backend.folding import is_whole_pixel
from lit_aug.engine.numba_backend.lanes import counting, floats, ints
from lit_aug.engine.numba_backend.layout import Size
from lit_aug.engine.numba_backend.memory import AHEAD, gather, gather_pairs, load_padded, prefetch, store, store_padded


@kernel
def sample_planes(
    out: NDArray,
    size: Size,
    fill: NDArray,
    rescaling: NDArray,
    planes: NDArray,
    window: NDArray,
    bounds: NDArray,
    reach: NDArray,
    source: NDArray,
    source_size: Size,
    source_rows: NDArray,
    out_rows: NDArray,
    rows: NDArray,
) -> None:
    """Pictures or volumes with any number of channels, uint8 or float32. Whole-pixel moves are exact."""
    corners, shares = np.empty(padded(size[0]), np.int32), np.empty((3, padded(size[0])), np.float32)
    scratch = corners, shares, np.empty(len(fill), np.float32)
    for n in range(len(rows)):
        b, place = rows[n], out_rows[n]
        geometry = planes[b], window[b], bounds[b], reach[b]
        _sample(source[source_rows[n]], source_size, out[place], size, fill, rescaling[place], geometry, scratch)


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
    return blend(floats(first), floats(second), load_padded(shares[0], x))


@inlined
def _bilinear(plane: NDArray, offset: int, steps: Size, corners: NDArray, shares: NDArray, x: int) -> Vector:
    upper = _along_x(plane, offset, steps[0], corners, shares, x)
    return blend(upper, _along_x(plane, offset + steps[1], steps[0], corners, shares, x), load_padded(shares[1], x))


@routine
def _sample(
    image: NDArray,
    source_size: Size,
    out: NDArray,
    size: Size,
    fill: NDArray,
    terms: NDArray,
    geometry: tuple,
    scratch: tuple,
) -> None:
    (planes, window, bounds, reach), (corners, shares, empty) = geometry, scratch
    rescale_fill(fill, terms, empty)
    strides, origin = (1, source_size[0], source_size[0] * source_size[1] if len(planes) == 3 else 0), 0
    for axis in range(len(planes)):
        origin += window[0, axis] * strides[axis]
    exact = is_whole_pixel(planes)  # then nothing is blended, which would spread NaN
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
                        value = _bilinear(plane, origin, steps, corners, shares, x)
                    if steps[2] and not exact:
                        further = _bilinear(plane, origin + steps[2], steps, corners, shares, x)
                        value = blend(value, further, load_padded(shares[2], x))
                    prefetch(result, at + x + AHEAD)
                    store(result, at + x, on_working_scale(value, plane) * scale + shift)
            fill_outside(out, at, size[0], empty, span, bounds, reach, y, z)
