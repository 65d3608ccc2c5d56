"""Reads a sample's records from its row of the table. See `engine.table`.

Every kernel makes the samples from `first` up to `last`. It gets pictures as a flat array with a `Place`, and sees
one sample as `(C, pixels)` planes with an (x, y, z) size.
"""

from typing import Any

from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from lit_aug.compat.numba import array_fields, borrowed_array
from lit_aug.core.compiler import inlined, routine
from lit_aug.engine.ops import SKIP
from lit_aug.engine.table import DIGIT, SLOT_HEADER, Pass

Size = tuple[int, int, int]
# The column of the layout; the channels; the pixels that come before the array; the canvas, or zeros if none; and if
# samples take turns in a few slots, the number of those and the pixels of each.
Place = tuple[int, int, int, int, int, int, int, int]
# What a resampling kernel is to do.
# One bit for each route that the call is for, and the column of the route; the pass's column, axes and bounds;
# the filter's radius, whether it antialiases, and the padding; the columns of the fill and of a rescaling, or -1.
# `FINISHED` in the place of the last says that there is none, and that no other kernel follows.
FINISHED = -2
Spec = tuple[int, int, int, int, int, int, int, int, int, int]


@intrinsic
def matrix_at(typing: Any, numbers: Any, at: Any, rows: Any, columns: Any) -> Any:
    """A view of a 1-D array from `at` on, without the checks of `reshape`.

    It holds no reference to the array, so unlike a slice it may be returned from a routine.
    """
    kind = types.Array(numbers.dtype, 2, "C")

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        source = array_fields(context, builder, numbers, arguments[0])
        shape, strides = list(arguments[2:]), [builder.mul(arguments[3], source.itemsize), source.itemsize]
        data = builder.gep(source.data, [arguments[1]])
        return borrowed_array(context, builder, kind, data=data, shape=shape, strides=strides, itemsize=source.itemsize)

    return kind(numbers, types.intp, types.intp, types.intp), emit


@inlined
def size_of(table: NDArray, place: Place, b: int) -> Size:
    at = place[0]
    return place[3:6] if place[3] else (int(table[b, at]), int(table[b, at + 1]), int(table[b, at + 2]))


@inlined
def sample_of(pixels: NDArray, table: NDArray, place: Place, b: int) -> tuple[NDArray, Size]:
    (at, channels, origin), size = place[:3], size_of(table, place, b)
    count = size[0] * size[1] * size[2]
    start = b * count if place[3] else int(table[b, at + 3]) * DIGIT + int(table[b, at + 4]) - origin
    if place[6]:
        start = b % place[6] * place[7]
    return matrix_at(pixels, start * channels, channels, count), size


@inlined
def is_for(table: NDArray, spec: Spec, b: int) -> bool:
    return spec[0] >> int(table[b, spec[1]]) & 1 != 0


@inlined
def pass_of(row: NDArray, spec: Spec) -> Pass:
    at, dims, count = spec[2:5]
    stretch = at + 1 + dims * (dims + 1)
    bounds = stretch + 5 * dims
    reach = bounds + count * (dims + 1)
    return Pass(
        int(row[at]),
        matrix_at(row, at + 1, dims, dims + 1),
        matrix_at(row, stretch, 1, dims)[0],
        matrix_at(row, stretch + dims, 2, dims),
        matrix_at(row, stretch + 3 * dims, 2, dims),
        matrix_at(row, bounds, count, dims + 1),
        matrix_at(row, reach, 1, count)[0],
    )


@routine
def read_terms(row: NDArray, fill_at: int, rescale_at: int, terms: NDArray) -> None:
    """Each channel's scale, shift and fill, into `(C, 3)` terms."""
    rescales, at = rescale_at >= 0 and row[rescale_at] != SKIP, rescale_at + SLOT_HEADER
    for c in range(len(terms)):
        terms[c, 0], terms[c, 1] = (row[at + c], row[at + len(terms) + c]) if rescales else (1.0, 0.0)
        terms[c, 2] = row[fill_at + c] if fill_at >= 0 else 0


@inlined
def box_at(row: NDArray, at: int, dims: int) -> tuple[Size, Size]:
    """Two points as the corners of a box with three axes."""
    start = int(row[at]), int(row[at + 1]), int(row[at + 2]) if dims == 3 else 0
    return start, (int(row[at + dims]), int(row[at + dims + 1]), int(row[at + 5]) if dims == 3 else 1)
