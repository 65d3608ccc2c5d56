"""Folds one sample's moves into one mapping. `engine.mapping` is the reference, and explains the terms."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lit_aug.engine.mapping import ANTIALIAS_FROM, DUST, TIE_BREAK, UNBOUNDED
from lit_aug.engine.numba_backend.compiler import inlined, routine

FLIP, CROP, STRETCH, FORWARD, BACKWARD = range(5)  # the last two are matrices to the output, and from it


class Moves(NamedTuple):
    """K moves of B samples with n axes."""

    kinds: Any  # (K, 3): the kind, a flip's axis, and whether the move has a border
    active: Any  # (K, B)
    terms: Any  # (K, B, n, n + 1): a matrix without its last row; of a crop, only the last column
    sizes: Any  # (K + 1, B, n): before each move, and after the last


class Folded(NamedTuple):
    """One sample's `Mapping`."""

    planes: Any  # (n, n + 1): `Mapping.matrix` without its last row
    window: Any  # (2, n)
    bounds: Any  # (K, n + 1), with n to spare at the end
    reach: Any  # (K,)
    extent: Any  # (2, n)
    coarsest: Any  # (n,)


@inlined
def fold(moves: Moves, b: int, dims: int, nearest: bool, antialias: bool, mirrors: bool, to: Folded, move: Any) -> bool:
    """Fill `to` for sample `b`, and return whether a resize is among its moves. `move` is scratch for a matrix."""
    set_identity(to.planes, dims)
    for axis in range(dims):
        to.window[0, axis] = to.extent[0, axis] = 0
        to.window[1, axis] = to.extent[1, axis] = moves.sizes[0, b, axis]
        to.coarsest[axis] = 1
    to.bounds[:], to.reach[:] = 0, UNBOUNDED
    whole, filtered, resized, count = True, False, False, 0
    for k in range(len(moves.kinds)):
        kind, filters = moves.kinds[k, 0], moves.kinds[k, 0] >= STRETCH
        _locate(moves, k, b, dims, move)
        if filters:
            snap(move)
            whole, filtered = whole and is_whole_pixel(move) and is_aligned(move), True
            for axis in range(dims if nearest else 0):
                move[axis, dims] += TIE_BREAK
        if filtered:
            _carry_bounds(to, count, move)
            if moves.kinds[k, 2]:
                _add_bounds(to, count, move, moves.sizes[k, b], antialias, whole)
                count += dims
        for axis in range(dims):
            multiply(to.planes[axis], move, dims)
            if filters:
                to.coarsest[axis] = max(to.coarsest[axis], length(to.planes[axis]))
        resized |= kind == STRETCH and moves.active[k, b]
        if whole and kind != FLIP:
            _narrow(to, moves.sizes[k + 1, b], dims, mirrors and _has_border(moves, k))
    if filtered:
        snap(to.planes)
        snap(to.bounds)
    return resized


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
        _invert(terms, move)
    for axis in range(dims):
        if kind == CROP:
            move[axis, dims] = math.trunc(terms[axis, dims])
        elif kind == STRETCH:
            move[axis, axis] = moves.sizes[k, b, axis] / moves.sizes[k + 1, b, axis]
        for column in range(dims + 1 if kind == BACKWARD else 0):
            move[axis, column] = terms[axis, column]


@inlined
def _entry(matrix: NDArray, row: int, column: int) -> float:
    """Of the linear part as 3 by 3, counting around."""
    row, column = row % 3, column % 3
    return matrix[row, column] if max(row, column) < len(matrix) else 1.0 * (row == column)


@inlined
def _cofactor(matrix: NDArray, row: int, column: int) -> float:
    falling = _entry(matrix, row + 1, column + 1) * _entry(matrix, row + 2, column + 2)
    return falling - _entry(matrix, row + 1, column + 2) * _entry(matrix, row + 2, column + 1)


@routine
def _invert(matrix: NDArray, inverse: NDArray) -> None:
    dims, determinant = len(matrix), 0.0
    for column in range(dims):
        determinant += matrix[0, column] * _cofactor(matrix, 0, column)
    for row in range(dims):
        for column in range(dims):
            inverse[row, column] = _cofactor(matrix, column, row) / determinant
            inverse[row, dims] -= inverse[row, column] * matrix[column, dims]


@inlined
def _narrow(to: Folded, size: NDArray, dims: int, mirrors: bool) -> None:
    for axis in range(dims):
        corner = np.int64(np.rint(to.planes[axis, dims]))
        first = corner - size[axis] if to.planes[axis, axis] < 0 else corner
        to.extent[0, axis], to.extent[1, axis] = first, first + size[axis]
        if not mirrors:
            low, high = to.window[0, axis], to.window[1, axis]
            to.window[0, axis], to.window[1, axis] = min(max(first, low), high), min(max(first + size[axis], low), high)


@routine
def _add_bounds(to: Folded, count: int, move: NDArray, size: NDArray, antialias: bool, whole: bool) -> None:
    for axis in range(len(move)):
        spacing = length(move[axis])
        fade = spacing if antialias and spacing >= ANTIALIAS_FROM else 1.0
        reach = set_bound(to.bounds[count + axis], move[axis], 0, size[axis], fade)
        to.reach[count + axis] = UNBOUNDED if whole else reach


@routine
def _carry_bounds(to: Folded, count: int, move: NDArray) -> None:
    for k in range(count):
        before = length(to.bounds[k])
        multiply(to.bounds[k], move, len(move))
        zoom = length(to.bounds[k]) / before
        for column in range(len(move) + 1):
            to.bounds[k, column] /= zoom
        to.reach[k] = (to.reach[k] - 0.5) / zoom + 0.5


@routine
def set_bound(bound: NDArray, plane: NDArray, low: int, high: int, fade: float) -> float:
    """Make `bound` test the coordinate `plane` against `low..high`, and return its reach."""
    for column in range(len(plane)):
        bound[column] = (plane[column] - (low + high) / 2 * (column == len(plane) - 1)) / fade
    return (high - low) / 2 / fade + 0.5


@inlined
def set_identity(matrix: NDArray, dims: int) -> None:
    for row in range(dims):
        for column in range(dims + 1):
            matrix[row, column] = row == column


@inlined
def multiply(plane: NDArray, matrix: NDArray, dims: int) -> None:
    """`plane @= matrix`."""
    x, y, z, offset = plane[0], plane[1], plane[2], plane[dims]
    for column in range(dims + 1):
        plane[column] = x * matrix[0, column] + y * matrix[1, column] + (z * matrix[2, column] if dims == 3 else 0)
    plane[dims] += offset


@routine
def length(plane: NDArray) -> float:
    return math.sqrt(plane[0] ** 2 + plane[1] ** 2 + (plane[2] ** 2 if len(plane) == 4 else 0))


@routine
def snap(planes: NDArray) -> None:
    for row in range(len(planes)):
        for column in range(planes.shape[1]):
            if abs(planes[row, column] - np.rint(planes[row, column])) < DUST:
                planes[row, column] = np.rint(planes[row, column])


@routine
def is_aligned(planes: NDArray) -> bool:
    dims, aligned = planes.shape[1] - 1, True
    for row in range(len(planes)):
        for axis in range(dims):
            aligned &= row % dims == axis or planes[row, axis] == 0
    return aligned


@routine
def is_whole_pixel(planes: NDArray) -> bool:
    whole, steps = True, 0.0
    for row in range(len(planes)):
        for column in range(len(planes) + 1):
            whole &= planes[row, column] == np.rint(planes[row, column])
            steps += abs(planes[row, column]) if column < len(planes) else 0
    return whole and steps == len(planes)
