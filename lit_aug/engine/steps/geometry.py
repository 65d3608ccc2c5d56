"""Steps that move pixels. Each gives a matrix per sample, so that neighbours multiply into one."""

import functools
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lit_aug.core import checks
from lit_aug.core.errors import InputError
from lit_aug.engine.steps.base import Step
from lit_aug.functional import _options, matrices

# Kinds of move, for the planner. From STRETCH on they filter; the last two are matrices to the output, and from it.
FLIP, CROP, CROP_OR_PAD, STRETCH, FORWARD, BACKWARD = range(6)

_SINGULAR = 1e-100
_UNITS = {dims: np.eye(dims + 1)[None] for dims in (2, 3)}


class Filter(NamedTuple):
    """How a step reads between pixels."""

    interpolation: str
    antialias: bool

    @classmethod
    @functools.lru_cache(32)
    def of(cls, interpolation: str, antialias: bool) -> "Filter":
        name = _options.interpolation_name(interpolation)
        return cls(name, antialias and name != "nearest")


@dataclass(init=False)
class Border:
    """What a `Crop` finds outside the image.

    Args:
        fill: For `"constant"`: one value or one per channel, on the scale of the pipeline's input (0..255 for uint8).
        mode: `"constant"`, `"edge"`, `"reflect"` or `"symmetric"`, as in `numpy.pad`.
        mask_fill: The value that masks get in place of `fill`, or a dict with one for each by its key.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> from lit_aug.engine import Border, Crop
        >>> class PadSides(T.Transform):
        ...     def describe(self, draw, frame):
        ...         return Crop((-2, 0), frame.sizes + (4, 0), Border(mode="reflect"))
        >>> PadSides()(torch.tensor([[[[1.0, 2.0, 3.0]]]])).flatten().tolist()
        [3.0, 2.0, 1.0, 2.0, 3.0, 2.0, 1.0]
    """

    fill: tuple[float, ...]
    mode: str
    mask_fill: _options.MaskFill

    def __init__(self, fill: _options.Fill = 0, *, mode: str = "constant", mask_fill: _options.MaskFill = 0) -> None:
        self.fill, self.mode = _options.fill_values(fill), _options.padding_mode_name(mode)
        self.mask_fill = _options.mask_fills(mask_fill)


def identity(sizes: NDArray) -> NDArray:
    """One identity matrix for each row of `sizes`."""
    return _UNITS[sizes.shape[1]].repeat(len(sizes), axis=0)


def axis_aligned(scale: NDArray, shift: NDArray) -> NDArray:
    """Matrices that scale each axis by `scale`, `(B, n)`, then add `shift`."""
    matrix, axes = identity(scale), np.arange(scale.shape[1])
    matrix[:, axes, axes] = scale
    matrix[:, :-1, -1] = shift
    return matrix


def invert(matrix: NDArray) -> NDArray:
    return matrices.inverse(matrix) if matrix.shape[1] == 3 else np.linalg.inv(matrix)


class Geometric(Step):
    """A step that moves pixels."""

    kind: ClassVar[int] = BACKWARD

    @property
    def keeps_size(self) -> bool:
        """Whatever the batch."""
        return False

    @property
    def filter(self) -> Filter | None:
        """None if the step only ever moves whole pixels."""
        return None

    @property
    def border(self) -> Border | None:
        """None if the step never looks outside the picture."""
        return None

    def sizes_after(self, sizes: NDArray) -> NDArray:
        """Check the step against inputs of `sizes`, and return the outputs': the same array if nothing changes."""
        return sizes

    def locate(self, sizes: NDArray) -> NDArray:
        """For inputs of `sizes`: the matrices from output to input coordinates."""
        raise NotImplementedError

    def write_terms(self, terms: NDArray, sizes: NDArray) -> None:
        """Give the planner what it needs of this kind of move, in `(B, n, n + 1)` terms."""
        if self.kind == BACKWARD:
            terms[...] = self.locate(sizes)[:, :-1]


class Move(NamedTuple):
    """A geometric step placed in its frame."""

    step: Geometric
    input_sizes: NDArray
    sizes: NDArray  # of the output

    @classmethod
    def of(cls, step: Geometric, sizes: NDArray) -> "Move":
        new_sizes = step.sizes_after(sizes)
        if step.rows is not None and new_sizes is not sizes:
            new_sizes = np.where(step.rows[:, None], new_sizes, sizes)
        return cls(step, sizes, new_sizes)

    @property
    def matrix(self) -> NDArray:
        """From output to input coordinates."""
        matrix, rows = self.step.locate(self.input_sizes), self.step.rows
        return matrix if rows is None else np.where(rows[:, None, None], matrix, identity(self.sizes))


@dataclass(eq=False)
class Flip(Geometric):
    """Mirror along one axis. Targets follow.

    Args:
        axis: 0 for x (left and right), 1 for y (top and bottom), or 2 for z.
        rows: A `(B,)` bool mask of the samples that take the step. `None` is all.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> from lit_aug.engine import Flip
        >>> class UpsideDown(T.Transform):
        ...     def describe(self, draw, frame):
        ...         return Flip(1)
        >>> UpsideDown()(torch.tensor([[[[1.0, 2.0], [3.0, 4.0]]]]))[0, 0].tolist()
        [[3.0, 4.0], [1.0, 2.0]]
    """

    axis: int
    kind = FLIP

    @property
    def keeps_size(self) -> bool:
        return True

    def sizes_after(self, sizes: NDArray) -> NDArray:
        checks.integer("Flip's axis, in (x, y, z) order,", self.axis, 0, sizes.shape[1] - 1)
        return sizes

    def locate(self, sizes: NDArray) -> NDArray:
        matrix = identity(sizes)
        matrix[:, self.axis, self.axis] = -1
        matrix[:, self.axis, -1] = sizes[:, self.axis]
        return matrix


@dataclass(eq=False)
class Rot90(Geometric):
    """Rotate by `(B,)` `quarters` of 90 degrees, counter-clockwise if `axes` is (x, y). Pixels land on pixels."""

    quarters: NDArray
    axes: tuple[int, int] = (0, 1)
    interpolation: str = "bilinear"  # of the neighbours that it fuses with

    @property
    def filter(self) -> Filter:
        return Filter.of(self.interpolation, antialias=True)

    def sizes_after(self, sizes: NDArray) -> NDArray:
        swapped = sizes.copy()
        swapped[:, self.axes] = sizes[:, self.axes[::-1]]
        return np.where(self.quarters[:, None] % 2, swapped, sizes)

    def locate(self, sizes: NDArray) -> NDArray:
        matrix, (x, y) = identity(sizes), self.axes
        cos, sin = np.array([[1, 0, -1, 0], [0, 1, 0, -1]])[:, self.quarters % 4]
        matrix[:, x, x], matrix[:, x, y], matrix[:, y, x], matrix[:, y, y] = cos, -sin, sin, cos
        linear = matrix[:, :-1, :-1]
        matrix[:, :-1, -1] = sizes * (linear.sum(axis=2) < 0)
        return matrix


@dataclass(eq=False)
class Crop(Geometric):
    """Cut out a box of whole pixels, or pad. Targets follow.

    Args:
        corner: The box's top left, in (x, y) or (x, y, z) pixels: `(B, n)`, `(n,)` or one number. It may be negative.
        size: The box's width, height and depth in pixels, in the same forms.
        padding: What lies outside the image. Without it, a box that reaches outside is an error.
        rows: A `(B,)` bool mask of the samples that take the step. `None` is all.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> from lit_aug.engine import Crop
        >>> class RightHalf(T.Transform):
        ...     def describe(self, draw, frame):
        ...         return Crop(frame.sizes // 2 * (1, 0), frame.sizes // (2, 1))
        >>> RightHalf()(torch.arange(8.0).view(1, 1, 2, 4))[0, 0].tolist()
        [[2.0, 3.0], [6.0, 7.0]]
    """

    corner: ArrayLike
    size: ArrayLike
    padding: Border | None = None
    kind = CROP

    @property
    def border(self) -> Border | None:
        return self.padding

    def sizes_after(self, sizes: NDArray) -> NDArray:
        size = _for_each(self.size, sizes)
        if self.padding is None:
            corner = _for_each(self.corner, sizes)
            if np.count_nonzero(((corner < 0) | (corner + size > sizes))[... if self.rows is None else self.rows]):
                raise InputError("a Crop that reaches outside the image needs padding=Border(...)")
        return size

    def locate(self, sizes: NDArray) -> NDArray:
        matrix = identity(sizes)
        matrix[:, :-1, -1] = _for_each(self.corner, sizes)
        return matrix

    def write_terms(self, terms: NDArray, sizes: NDArray) -> None:
        terms[..., -1] = self.corner


class CropOrPad(Crop):
    """A `Crop` whose padding means nothing to the samples that are large enough, as if they were by themselves."""

    kind = CROP_OR_PAD


class CropObjects(Crop):
    """A `Crop` that also empties each box whose centre it cuts off. It must have `rows`."""


class PadToCanvas(Crop):
    """A `Crop` from the corner that only pads, to the batch's one size. Nothing may move after it."""


@dataclass(eq=False)
class Stretch(Geometric):
    """Resize the whole image, whatever its aspect ratio. Targets follow.

    Args:
        size: The new width, height and depth in pixels: `(B, n)`, `(n,)` or one number.
        interpolation: `"nearest"`, `"bilinear"` or `"bicubic"`. Masks always take the nearest pixel.
        antialias: Whether to low-pass filter when shrinking. `"nearest"` never does.
        rows: A `(B,)` bool mask of the samples that take the step. `None` is all.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> from lit_aug.engine import Stretch
        >>> class Widen(T.Transform):
        ...     def describe(self, draw, frame):
        ...         return Stretch(frame.sizes * (2, 1), "nearest")
        >>> Widen()(torch.tensor([[[[1.0, 2.0]]]])).flatten().tolist()
        [1.0, 1.0, 2.0, 2.0]
    """

    size: ArrayLike
    interpolation: str = "bilinear"
    antialias: bool = True
    kind = STRETCH

    @property
    def filter(self) -> Filter:
        return Filter.of(self.interpolation, self.antialias)

    def sizes_after(self, sizes: NDArray) -> NDArray:
        return _for_each(self.size, sizes)

    def locate(self, sizes: NDArray) -> NDArray:
        return axis_aligned(sizes / self.sizes_after(sizes), np.zeros(sizes.shape))


@dataclass(eq=False)
class Warp(Geometric):
    """Move the image by an affine matrix, and fill what is uncovered. Targets follow.

    Coordinates are in pixels from the top left corner, so the first pixel's centre is (0.5, 0.5).
    `lit_aug.functional.matrices` makes the usual matrices.

    Args:
        matrix: `(B, 3, 3)` or `(3, 3)`, invertible: from a point (x, y, 1) of the input to its place in the output.
            For volumes it is 4 by 4.
        interpolation: `"nearest"`, `"bilinear"` or `"bicubic"`. Masks always take the nearest pixel.
            Volumes cannot be bicubic.
        fill: One value or one per channel, on the scale of the pipeline's input (0..255 for uint8).
        mask_fill: The value that masks get in place of `fill`, or a dict with one for each by its key.
        size: The output's width, height and depth in pixels: `(B, n)`, `(n,)` or one number. By default the input's.
        rows: A `(B,)` bool mask of the samples that take the step. `None` is all.

    Examples:
        >>> import numpy as np
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> from lit_aug.engine import Warp
        >>> class ShiftRight(T.Transform):
        ...     def describe(self, draw, frame):
        ...         return Warp(np.array([[1, 0, 1], [0, 1, 0], [0, 0, 1]]), fill=9)
        >>> ShiftRight()(torch.tensor([[[[1.0, 2.0, 3.0]]]])).flatten().tolist()
        [9.0, 1.0, 2.0]
    """

    matrix: NDArray
    interpolation: str = "bilinear"
    fill: float | Sequence[float] = 0
    _: KW_ONLY
    mask_fill: _options.MaskFill = 0
    size: ArrayLike | None = None
    kind = FORWARD

    @property
    def keeps_size(self) -> bool:
        return self.size is None

    @property
    def filter(self) -> Filter:
        return Filter.of(self.interpolation, antialias=True)

    @functools.cached_property
    def border(self) -> Border:
        return Border(self.fill, mask_fill=self.mask_fill)

    def sizes_after(self, sizes: NDArray) -> NDArray:
        matrix, unit = np.asarray(self.matrix, np.float64), _UNITS[sizes.shape[1]][0]
        if matrix.shape not in (shape := (len(sizes), *unit.shape), unit.shape):
            raise InputError(f"Warp's matrix must have shape {shape}, got {matrix.shape}")
        if np.count_nonzero(matrix[..., -1, :] != unit[-1]):
            raise InputError(f"Warp's matrix must be affine, with the last row {unit[-1]}")
        if not (np.isfinite(matrix).all() and (abs(_determinant(matrix)) > _SINGULAR).all()):
            raise InputError("Warp's matrix must be finite and invertible, got one that is not")
        return sizes if self.size is None else _for_each(self.size, sizes)

    def locate(self, sizes: NDArray) -> NDArray:
        matrix = identity(sizes)
        matrix[:] = self.matrix
        return invert(matrix)

    def write_terms(self, terms: NDArray, sizes: NDArray) -> None:
        terms[...] = np.asarray(self.matrix)[..., :-1, :]


def _determinant(matrix: NDArray) -> NDArray:
    if matrix.shape[-1] > 3:
        return np.linalg.det(matrix)
    return matrix[..., 0, 0] * matrix[..., 1, 1] - matrix[..., 0, 1] * matrix[..., 1, 0]


def _for_each(point: ArrayLike, sizes: NDArray) -> NDArray:
    """`(B, n)` whole numbers, from one point for all samples or one for each."""
    points = np.empty(sizes.shape, np.int64)
    try:
        points[...] = point
    except ValueError:
        raise InputError(f"a step's corner or size must fit the shape {sizes.shape}, got {np.shape(point)}") from None
    return points
