"""The table that a back end gets: one row of numbers for each sample, made of three kinds of record.

Whole numbers in it stay below 2**24, so that a device may hold it in float32. Axes are in (x, y, z) order.

A layout says where a sample lies in a flat buffer: its width, height and depth, and the pixels before it in two digits.

A slot holds a sample's op: its code, the slot's own length, and then the op's parameters.

A deformation begins with whether the sample takes it. A homography's matrix follows, from output to source points. A
field has instead the picture's scale against the one that it was drawn for, its knots' spacing, and their counts.

A pass is one resampling, with n axes and K bounds:

    route    1            the bits below
    matrix   n × (n + 1)  from output to source coordinates
    stretch  n            how many source pixels the filter's unit covers
    extent   2 × n        the corners of the picture that is resampled, with its padding
    window   2 × n        the corners of the part of it that is source pixels
    bounds   K × (n + 1)  an output point's offsets from the middles of the frames on the way
    reach    K            the offset at which the picture has faded into fill
"""  # noqa: RUF002

from typing import Any, NamedTuple

from numpy.typing import NDArray

LAYOUT_LENGTH, DIGIT = 5, 2**20
SLOT_HEADER = 2
DEFORMATION_LENGTH = 10

ALIGNED = 1  # each source axis follows the same output axis, so the filter is separable
EXACT = 2  # each output pixel is one source pixel, or fill
STAGED = 4  # the source is the result of a first pass
UNMOVED = 8  # the sample takes none of the moves
ROUTES = 16

UNBOUNDED = 1e9  # the reach of a bound that a sample does not use

INTERPOLATIONS = ("nearest", "bilinear", "bicubic")  # the position is the filter's radius
PADDINGS = (None, "constant", "edge", "reflect", "symmetric")
CONSTANT, EDGE, REFLECT, SYMMETRIC = range(1, len(PADDINGS))


class Pass(NamedTuple):
    """The fields of a pass, of one sample or of many."""

    route: Any
    matrix: Any
    stretch: Any
    extent: Any
    window: Any
    bounds: Any
    reach: Any


def pass_length(dims: int, bounds: int) -> int:
    return 1 + dims * (dims + 6) + bounds * (dims + 2)


def read_passes(table: NDArray, at: int, dims: int, bounds: int) -> Pass:
    """Views of the pass that begins in column `at`, with one row for each sample."""
    fields = []
    for shape in ((1, 1), (dims, dims + 1), (1, dims), (2, dims), (2, dims), (bounds, dims + 1), (1, bounds)):
        fields.append(table[:, at : at + shape[0] * shape[1]].reshape(len(table), *shape))
        at += shape[0] * shape[1]
    route, matrix, stretch, extent, window, planes, reach = fields
    return Pass(route[:, 0, 0].astype(int), matrix, stretch[:, 0], extent, window, planes, reach[:, 0])
