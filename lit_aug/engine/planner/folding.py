"""Folds one sample's moves into one mapping from output pixels to source pixels. `engine.table` has the terms."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lit_aug.core.compiler import inlined, routine
from lit_aug.engine.planner.matrices import invert, is_whole_pixel, length, multiply, set_identity, snap
from lit_aug.engine.steps.geometry import BACKWARD, CROP, CROP_OR_PAD, FLIP, FORWARD, STRETCH
from lit_aug.engine.table import UNBOUNDED

ANTIALIAS_FROM = 2 - 1e-9  # the shrink factor from which a rotated or sheared picture is filtered first
TIE_BREAK = 1e-6  # a nearest-neighbour sample on the line between two pixels takes the later one


class Moves(NamedTuple):
    """K moves of B samples with n axes."""

    kinds: Any  # (K, 3): the kind, a flip's axis, and whether the move has a border
    active: Any  # (K, B)
    terms: Any  # (K, B, n, n + 1): a matrix without its last row; of a crop, only the last column
    sizes: Any  # (K + 1, B, n): before each move, and after the last


class Mapping(NamedTuple):
    """One sample's pass in the making."""

    matrix: Any
    stretch: Any
    extent: Any
    window: Any
    bounds: Any
    reach: Any
    coarsest: Any  # (n,): source pixels per pixel of the coarsest frame on the way


@inlined
def begin(to: Mapping, size: NDArray, dims: int) -> None:
    """Make `to` the mapping that leaves a picture of `size` as it is."""
    set_identity(to.matrix, dims)
    for axis in range(dims):
        to.window[0, axis] = to.extent[0, axis] = 0
        to.window[1, axis] = to.extent[1, axis] = size[axis]
        to.coarsest[axis] = to.stretch[axis] = 1
    for k in range(len(to.reach)):
        to.reach[k] = UNBOUNDED
        for column in range(dims + 1):
            to.bounds[k, column] = 0


@inlined
def fold(
    moves: Moves, b: int, dims: int, nearest: bool, antialias: bool, mirrors: bool, to: Mapping, move: Any
) -> tuple:
    """Follow `to` with sample `b`'s moves. Returns the number of bounds, and whether a move resizes.

    `move` is scratch for a matrix.
    """
    whole, filtered, resized, count = True, False, False, 0
    for k in range(len(moves.kinds)):
        kind, filters = moves.kinds[k, 0], moves.kinds[k, 0] >= STRETCH
        _locate(moves, k, b, dims, move)
        if filters:
            snap(move)
            whole, filtered = whole and is_whole_pixel(move), True
            for axis in range(dims if nearest and kind != BACKWARD else 0):  # a quarter turn has no ties
                move[axis, dims] += TIE_BREAK
        if count:
            _carry_bounds(to, count, move)
        has_border = moves.kinds[k, 2] and moves.active[k, b]
        if has_border and not whole and not (kind == CROP_OR_PAD and _fits(moves, k, b, dims)):
            _add_bounds(to, count, move, moves.sizes[k, b], antialias)
            count += dims
        for axis in range(dims):
            multiply(to.matrix[axis], move, dims)
            if filters:
                to.coarsest[axis] = max(to.coarsest[axis], length(to.matrix[axis]))
        resized |= kind == STRETCH and moves.active[k, b]
        if whole and kind != FLIP:
            _narrow(to, moves.sizes[k + 1, b], dims, mirrors and _has_border(moves, k))
    if filtered:
        snap(to.matrix)
        snap(to.bounds)
    return count, resized


@inlined
def _fits(moves: Moves, k: int, b: int, dims: int) -> bool:
    fits = True
    for axis in range(dims):
        fits &= moves.sizes[k + 1, b, axis] <= moves.sizes[k, b, axis]
    return fits


@inlined
def _has_border(moves: Moves, last: int) -> bool:
    found = False
    for k in range(last + 1):
        found |= moves.kinds[k, 2] != 0
    return found


@inlined
def _locate(moves: Moves, k: int, b: int, dims: int, move: NDArray) -> None:
    set_identity(move, dims)
    kind, terms = moves.kinds[k, 0], moves.terms[k, b]
    if not moves.active[k, b]:
        return
    if kind == FLIP:
        axis = moves.kinds[k, 1]
        move[axis, axis], move[axis, dims] = -1, moves.sizes[k, b, axis]
    elif kind == FORWARD:
        invert(terms, move)
    for axis in range(dims):
        if kind in (CROP, CROP_OR_PAD):
            move[axis, dims] = int(terms[axis, dims])
        elif kind == STRETCH:
            move[axis, axis] = moves.sizes[k, b, axis] / moves.sizes[k + 1, b, axis]
        for column in range(dims + 1 if kind == BACKWARD else 0):
            move[axis, column] = terms[axis, column]


@inlined
def _narrow(to: Mapping, size: NDArray, dims: int, mirrors: bool) -> None:
    """The current frame is a box of source pixels: nothing outside it may be read again, except in a mirror."""
    for axis in range(dims):
        corner, span = np.rint(to.matrix[axis, dims]), 0.0
        for column in range(dims):
            span += to.matrix[axis, column] * size[column]
        first, end = min(corner, corner + span), max(corner, corner + span)
        to.extent[0, axis], to.extent[1, axis] = first, end
        if not mirrors:
            low, high = to.window[0, axis], to.window[1, axis]
            to.window[0, axis], to.window[1, axis] = min(max(first, low), high), min(max(end, low), high)


@routine
def _add_bounds(to: Mapping, count: int, move: NDArray, size: NDArray, antialias: bool) -> None:
    """Test that the point lies inside the frame which `move` reads from."""
    for axis in range(len(move)):
        step = length(move[axis])
        fade = step if antialias and step >= ANTIALIAS_FROM else 1.0
        to.reach[count + axis] = set_bound(to.bounds[count + axis], move[axis], 0.0, float(size[axis]), fade)


@routine
def _carry_bounds(to: Mapping, count: int, move: NDArray) -> None:
    """Express the bounds in the next frame. Their fade keeps its width in pixels, whatever the zoom."""
    for k in range(count):
        before = length(to.bounds[k])
        multiply(to.bounds[k], move, len(move))
        zoom = length(to.bounds[k]) / before
        for column in range(len(move) + 1):
            to.bounds[k, column] /= zoom
        to.reach[k] = (to.reach[k] - 0.5) / zoom + 0.5


@routine
def set_bound(bound: NDArray, plane: NDArray, low: float, high: float, fade: float) -> float:
    """Make `bound` test the coordinate `plane` against `low..high`, and return its reach."""
    for column in range(len(plane)):
        bound[column] = (plane[column] - (low + high) / 2 * (column == len(plane) - 1)) / fade
    return (high - low) / 2 / fade + 0.5
