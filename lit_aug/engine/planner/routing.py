"""Gives each sample, by itself, the cheapest passes that carry out its moves, and writes them into its row."""

import math

import numpy as np
from numpy.typing import NDArray

from lit_aug.core.compiler import allocating, inlined, kernel, routine
from lit_aug.engine.planner.folding import ANTIALIAS_FROM, Mapping, Moves, begin, fold, set_bound
from lit_aug.engine.planner.matrices import is_aligned, is_whole_pixel, length, only_axis
from lit_aug.engine.steps.geometry import STRETCH
from lit_aug.engine.table import ALIGNED, CONSTANT, DIGIT, EXACT, LAYOUT_LENGTH, STAGED, UNBOUNDED, UNMOVED

_SLACK = 1e-6  # more than rounding can add up to
_HALF = 0.5 + _SLACK  # added before rounding down, so that rounding does not settle a tie
_SHRINKS_FROM = 2**0.5  # below this factor, a first pass only copies the picture out


@kernel
def lay_out(table: NDArray, at: int, sizes: NDArray, canvas: NDArray) -> tuple[int, bool]:
    """Write the layout of a buffer with samples of `(B, n)` sizes, and widen `canvas` to hold each.

    Returns the buffer's pixels, and whether the sizes differ.
    """
    pixels, mixed = 0, False
    for b in range(len(table)):
        pixels = _write_layout(table[b], at, sizes[b], pixels)
        for axis in range(sizes.shape[1]):
            mixed |= sizes[b, axis] != sizes[0, axis]
            canvas[axis] = max(canvas[axis], sizes[b, axis])
    return pixels, mixed


@kernel
def plan_passes(
    table: NDArray,
    columns: tuple[int, int, int],
    rules: tuple[int, int, int],
    axes: tuple[int, ...],
    kinds: NDArray,
    active: NDArray,
    terms: NDArray,
    sizes: NDArray,
) -> tuple[int, int]:
    """Returns one bit for each route that is taken, and the pixels that the first passes make.

    Args:
        table: Is written to.
        columns: Where the last pass begins; its number of bounds; and where the layout of the first pass's result
            begins, which that pass follows. That is -1 if no sample can need one.
        rules: The filter's radius, whether it antialiases, and the padding.
        axes: Only its length counts. That is known when compiling, so the loops over it are unrolled.
        kinds: This and the rest are the fields of `Moves`.
    """
    moves = Moves(kinds, active, terms, sizes)
    dims = len(axes)
    at, bounds, first_at = columns
    radius, antialias, padding = rules
    to, first = _new_mapping(dims, bounds), _new_mapping(dims, 0)
    move, first_size = np.empty((dims, dims + 1)), np.empty(dims, np.int64)
    routes, pixels, filters = 0, 0, False
    for k in range(len(kinds)):
        filters |= kinds[k, 0] >= STRETCH
    for b in range(len(table)):
        begin(to, sizes[0, b], dims)
        route, moved = ALIGNED | EXACT | UNMOVED, False
        for k in range(len(kinds)):
            moved |= active[k, b]
        for axis in range(dims):
            first_size[axis] = 0
        if moved:
            count, resized = fold(moves, b, dims, radius == 0, antialias != 0, padding > CONSTANT, to, move)
            route = _route(to, radius, antialias) if filters else ALIGNED | EXACT
            if first_at >= 0 and resized and _is_rotated_resize(to, route, radius):
                _resize_first(to, first, sizes[len(kinds), b], antialias, first_size)
                route = _route(to, 0, 0) | STAGED
            elif route & STAGED:
                _shrink_first(to, first, antialias, first_size)
            if route & ALIGNED:
                _stretch(to, antialias, resized)
            else:
                _bound_padding(to, count, resized)
                if radius == 0:
                    _begin_where_read(to, sizes[len(kinds), b], dims)
        if route & STAGED:
            _write_pass(table[b], first_at + LAYOUT_LENGTH, _route(first, 0, 0), first)
        if first_at >= 0:
            pixels = _write_layout(table[b], first_at, first_size, pixels)
        _write_pass(table[b], at, route, to)
        routes |= 1 << route
    return routes, pixels


@allocating
def _new_mapping(dims: int, bounds: int) -> Mapping:
    boxes, planes = np.empty((2, 2, dims)), np.empty((dims + bounds, dims + 1))
    return Mapping(planes[:dims], np.empty(dims), boxes[0], boxes[1], planes[dims:], np.empty(bounds), np.empty(dims))


@routine
def _route(to: Mapping, radius: int, antialias: int) -> int:
    aligned = is_aligned(to.matrix) and is_aligned(to.bounds)
    unbounded = len(to.reach) == 0 or to.reach[0] == UNBOUNDED
    exact = is_whole_pixel(to.matrix) and (unbounded or (not aligned and _cut_between_pixels(to.bounds, to.reach)))
    # The outer taps of a bicubic filter would reach past the window, so that is copied out.
    staged = radius > 0 and (_loses_detail(to) or (radius == 2 and not aligned and not exact))
    for axis in range(len(to.matrix) if antialias and not aligned else 0):
        step = 0.0
        for row in range(len(to.matrix)):
            step += to.matrix[row, axis] ** 2
        staged |= max(math.sqrt(step), length(to.matrix[axis])) >= ANTIALIAS_FROM
    return ALIGNED * aligned + EXACT * (exact and not staged) + STAGED * staged


@inlined
def _loses_detail(to: Mapping) -> bool:
    """Whether the picture is shrunk and then enlarged. One pass would bring the detail back."""
    loses = False
    for axis in range(len(to.matrix)):
        loses |= to.coarsest[axis] >= ANTIALIAS_FROM * max(length(to.matrix[axis]), 1)
    return loses


@inlined
def _cut_between_pixels(bounds: NDArray, reach: NDArray) -> bool:
    """Whether no bound leaves part of a pixel, as that of two rotations which add up to a quarter would."""
    dims, between = bounds.shape[1] - 1, True
    for k in range(len(reach)):
        for term in (bounds[k, 0], bounds[k, 1], bounds[k, dims - 1], reach[k] + bounds[k, dims] + 0.5, 2 * reach[k]):
            between &= abs(term - np.rint(term)) < _SLACK or reach[k] == UNBOUNDED
    return between


@routine
def _is_rotated_resize(to: Mapping, route: int, radius: int) -> bool:
    """Whether the mapping is a resize and a rotation by a multiple of 90 degrees."""
    rotated = not route & EXACT and not is_aligned(to.matrix) and (radius == 0 or not _loses_detail(to))
    for axis in range(len(to.matrix)):
        rotated &= only_axis(to.matrix[axis]) >= 0
    return rotated


@routine
def _resize_first(to: Mapping, first: Mapping, size: NDArray, antialias: int, first_size: NDArray) -> None:
    """Let `first` do the resize along the source's own axes, and leave the rotation to `to`."""
    dims = len(to.matrix)
    _take_source(first, to)
    for axis in range(dims):
        along = only_axis(to.matrix[axis])
        first.matrix[axis, axis], first.matrix[axis, dims] = to.matrix[axis, along], to.matrix[axis, dims]
        to.matrix[axis, along], to.matrix[axis, dims], first_size[axis] = 1, 0, size[along]
    _stretch(first, antialias, True)
    _start_from(to, first_size)


@routine
def _shrink_first(to: Mapping, first: Mapping, antialias: int, first_size: NDArray) -> None:
    """Let `first` downsample to the coarsest frame's resolution, so that `to` does not alias."""
    dims, shrinks = len(to.matrix), False
    _take_source(first, to)
    for axis in range(dims):
        shrinks |= to.coarsest[axis] >= _SHRINKS_FROM
    for axis in range(dims):
        corner, span = to.extent[0, axis], to.extent[1, axis] - to.extent[0, axis]
        size = first_size[axis] = max(1, math.floor(span / to.coarsest[axis] + _HALF)) if shrinks else int(span)
        first.matrix[axis, axis], first.matrix[axis, dims] = span / size, corner
        for column in range(dims + 1):
            to.matrix[axis, column] *= size / span
        to.matrix[axis, dims] -= corner * size / span
    _stretch(first, antialias, True)
    _start_from(to, first_size)


@inlined
def _take_source(first: Mapping, to: Mapping) -> None:
    for axis in range(len(to.matrix)):
        for column in range(len(to.matrix) + 1):
            first.matrix[axis, column] = 0
        for end in range(2):
            first.extent[end, axis], first.window[end, axis] = to.extent[end, axis], to.window[end, axis]


@inlined
def _start_from(to: Mapping, size: NDArray) -> None:
    for axis in range(len(size)):
        to.window[0, axis] = to.extent[0, axis] = 0
        to.window[1, axis] = to.extent[1, axis] = size[axis]


@inlined
def _stretch(to: Mapping, antialias: int, resized: bool) -> None:
    """Finish an aligned pass. A resize antialiases at any factor."""
    for axis in range(len(to.matrix)):
        step = abs(to.matrix[axis, axis])
        to.stretch[axis] = max(step, 1) if antialias and (resized or step >= ANTIALIAS_FROM) else 1
    if _make_readable(to):
        to.extent[0, 0], to.extent[1, 0] = -1, 0  # beside the window, so every tap is fill


@routine
def _bound_padding(to: Mapping, k: int, resized: bool) -> None:
    """Finish a general pass: its padding becomes the bounds from `k` on, for which the move that padded used none."""
    dims, padded = len(to.matrix), False
    for axis in range(dims):
        low, high, first, end = to.window[0, axis], to.window[1, axis], to.extent[0, axis], to.extent[1, axis]
        if low != first or high != end:
            # A side without padding is pushed out of the way: a later bound already fades that edge.
            margin, fade, padded = end - first + 2, length(to.matrix[axis]) if resized else 1.0, True
            low, high = low - margin * (low == first), high + margin * (high == end)
            to.reach[k + axis] = set_bound(to.bounds[k + axis], to.matrix[axis], low, high, fade)
    if _make_readable(to) and padded:
        to.reach[k] = -1
    for axis in range(dims):
        to.extent[0, axis], to.extent[1, axis] = to.window[0, axis], to.window[1, axis]


@inlined
def _begin_where_read(to: Mapping, size: NDArray, dims: int) -> None:
    """The nearest pixel is rounded from the window's corner, so a source that was cut out there gives the same one."""
    for axis in range(dims):
        lowest = to.matrix[axis, dims] - 1
        for column in range(dims):
            lowest += min(0.0, to.matrix[axis, column] * size[column])
        to.window[0, axis] = to.extent[0, axis] = min(max(np.floor(lowest), to.window[0, axis]), to.window[1, axis] - 1)


@inlined
def _make_readable(to: Mapping) -> bool:
    """Give an empty window one pixel to point at. Returns whether it was empty."""
    dims, empty = len(to.matrix), False
    for axis in range(dims):
        empty |= to.window[0, axis] >= to.window[1, axis]
    for axis in range(dims if empty else 0):
        to.window[0, axis], to.window[1, axis] = 0, 1
    return empty


@inlined
def _write_layout(row: NDArray, at: int, size: NDArray, before: int) -> int:
    """Returns the pixels up to the sample's end."""
    depth = size[2] if len(size) == 3 else 1
    row[at], row[at + 1], row[at + 2], row[at + 3], row[at + 4] = (
        size[0],
        size[1],
        depth,
        before // DIGIT,
        before % DIGIT,
    )
    return before + size[0] * size[1] * depth


@inlined
def _write_pass(row: NDArray, at: int, route: int, to: Mapping) -> None:
    row[at] = route
    at = _write_numbers(row, _write_rows(row, at + 1, to.matrix), to.stretch)
    at = _write_rows(row, _write_rows(row, _write_rows(row, at, to.extent), to.window), to.bounds)
    _write_numbers(row, at, to.reach)


@inlined
def _write_rows(row: NDArray, at: int, values: NDArray) -> int:
    for n in range(len(values)):
        at = _write_numbers(row, at, values[n])
    return at


@inlined
def _write_numbers(row: NDArray, at: int, values: NDArray) -> int:
    for n in range(len(values)):
        row[at + n] = values[n]
    return at + len(values)
