"""One sample's affine matrices, without their last row. A plane is one row of such a matrix."""

import math

import numpy as np
from numpy.typing import NDArray

from lit_aug.core.compiler import inlined, routine

_TOLERANCE = 1e-10  # a number this close to a whole one is taken as that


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
def invert(matrix: NDArray, inverse: NDArray) -> None:
    dims, determinant = len(matrix), 0.0
    for column in range(dims):
        determinant += matrix[0, column] * _cofactor(matrix, 0, column)
    for row in range(dims):
        for column in range(dims):
            inverse[row, column] = _cofactor(matrix, column, row) / determinant
            inverse[row, dims] -= inverse[row, column] * matrix[column, dims]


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
    """Round what is nearly whole, so that a rotation by 90 degrees is recognised as a whole-pixel move."""
    for row in range(len(planes)):
        for column in range(planes.shape[1]):
            if abs(planes[row, column] - np.rint(planes[row, column])) < _TOLERANCE:
                planes[row, column] = np.rint(planes[row, column])


@routine
def is_aligned(planes: NDArray) -> bool:
    """Whether each row follows its own axis alone, in x, y, z order and around again."""
    dims, aligned = planes.shape[1] - 1, True
    for row in range(len(planes)):
        for axis in range(dims):
            aligned &= row % dims == axis or planes[row, axis] == 0
    return aligned


@routine
def is_whole_pixel(planes: NDArray) -> bool:
    """Whether pixels land one to one on pixels, as in flips, shifts and quarter turns."""
    whole, steps = True, 0.0
    for row in range(len(planes)):
        for column in range(len(planes) + 1):
            whole &= planes[row, column] == np.rint(planes[row, column])
            steps += abs(planes[row, column]) if column < len(planes) else 0
    return whole and steps == len(planes)


@routine
def only_axis(plane: NDArray) -> int:
    """The one axis that a plane depends on, or -1."""
    found, count = -1, 0
    for axis in range(len(plane) - 1):
        if plane[axis] != 0:
            found, count = axis, count + 1
    return found if count == 1 else -1
