"""Steps that move pixels. Each gives a matrix per sample, so that neighbours multiply into one."""

import contextlib
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lit_aug.core.errors import InputError
from lit_aug.engine.steps import Step
from lit_aug.functional import _options, matrices

_UNITS = {dims: np.eye(dims + 1)[None] for dims in (2, 3)}


class Filter(NamedTuple):
    """How a step reads between pixels."""

    interpolation: str
    antialias: bool

    @classmethod
    def of(cls, interpolation: str, antialias: bool) -> "Filter":
        name = _options.interpolation_name(interpolation)
        return cls(name, antialias and name != "nearest")


class Border(NamedTuple):
    """What a step finds outside the picture. `fill` is on the scale of the pipeline's input."""

    mode: str = "constant"
    fill: tuple[float, ...] = (0,)
    mask_fill: float = 0

    @classmethod
    def of(cls, fill: float | Sequence[float] | None, mask_fill: float = 0, mode: str = "constant") -> "Border":
        return cls(mode, _options.fill_values(fill), mask_fill)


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

    @property
    def filter(self) -> Filter | None:
        """None if the step only ever moves whole pixels."""
        return None

    @property
    def border(self) -> Border | None:
        """None if the step never looks outside the picture."""
        return None

    def locate(self, sizes: NDArray) -> tuple[NDArray, NDArray]:
        """For inputs of `sizes`: the matrices from output to input coordinates, and the output sizes."""
        raise NotImplementedError


@dataclass(eq=False)
class Flip(Geometric):
    """Mirror along one axis: 0 is x, 1 is y and 2 is z."""

    axis: int

    def locate(self, sizes: NDArray) -> tuple[NDArray, NDArray]:
        matrix = identity(sizes)
        matrix[:, self.axis, self.axis] = -1
        matrix[:, self.axis, -1] = sizes[:, self.axis]
        return matrix, sizes


@dataclass(eq=False)
class Turn(Geometric):
    """Turn by `(B,)` `quarters`, counter-clockwise if `axes` is (x, y). Pixels land on pixels."""

    quarters: NDArray
    axes: tuple[int, int] = (0, 1)
    interpolation: str = "bilinear"  # of the neighbours that it fuses with

    @functools.cached_property
    def filter(self) -> Filter:
        return Filter.of(self.interpolation, antialias=True)

    def locate(self, sizes: NDArray) -> tuple[NDArray, NDArray]:
        matrix, (x, y) = identity(sizes), self.axes
        cos, sin = np.array([[1, 0, -1, 0], [0, 1, 0, -1]])[:, self.quarters % 4]
        matrix[:, x, x], matrix[:, x, y], matrix[:, y, x], matrix[:, y, y] = cos, -sin, sin, cos
        linear = matrix[:, :-1, :-1]
        matrix[:, :-1, -1] = sizes * (linear.sum(axis=2) < 0)
        return matrix, np.einsum("bi,bij->bj", sizes, np.abs(linear)).astype(np.int64)


@dataclass(eq=False)
class Crop(Geometric):
    """Keep `size` whole pixels from `corner`, both (x, y). It needs `padding` to reach outside."""

    corner: ArrayLike
    size: ArrayLike
    padding: Border | None = None

    @property
    def border(self) -> Border | None:
        return self.padding

    def locate(self, sizes: NDArray) -> tuple[NDArray, NDArray]:
        corner, size = np.full_like(sizes, self.corner), np.full_like(sizes, self.size)
        if (
            self.padding is None
            and ((corner < 0) | (corner + size > sizes))[... if self.rows is None else self.rows].any()
        ):
            raise InputError("a Crop that reaches outside the image needs padding=Border(...)")
        matrix = identity(sizes)
        matrix[:, :-1, -1] = corner
        return matrix, size


@dataclass(eq=False)
class Stretch(Geometric):
    """Resize the whole picture to `size`, (x, y)."""

    size: ArrayLike
    interpolation: str = "bilinear"
    antialias: bool = True

    @functools.cached_property
    def filter(self) -> Filter:
        return Filter.of(self.interpolation, self.antialias)

    def locate(self, sizes: NDArray) -> tuple[NDArray, NDArray]:
        size = np.full_like(sizes, self.size)
        return axis_aligned(sizes / size, np.zeros(sizes.shape)), size


@dataclass(eq=False)
class Warp(Geometric):
    """Move each point (x, y, 1) of the picture by an affine `matrix`, `(B, 3, 3)`; fill what is uncovered."""

    matrix: NDArray
    interpolation: str = "bilinear"
    fill: float | Sequence[float] = 0
    mask_fill: float = 0
    size: ArrayLike | None = None  # of the output, (x, y); by default the input's

    @functools.cached_property
    def filter(self) -> Filter:
        return Filter.of(self.interpolation, antialias=True)

    @functools.cached_property
    def border(self) -> Border:
        return Border.of(self.fill, self.mask_fill)

    def locate(self, sizes: NDArray) -> tuple[NDArray, NDArray]:
        matrix, unit = np.asarray(self.matrix, np.float64), identity(sizes)
        if matrix.shape not in (unit.shape, unit.shape[1:]):
            raise InputError(f"Warp's matrix must have shape {unit.shape}, got {matrix.shape}")
        matrix = np.broadcast_to(matrix, unit.shape)
        if (matrix[:, -1] != unit[:, -1]).any():
            raise InputError(f"Warp's matrix must be affine, with the last row {unit[0, -1]}")
        with np.errstate(all="ignore"), contextlib.suppress(np.linalg.LinAlgError):
            if np.isfinite(inverse := invert(matrix)).all():
                return inverse, sizes if self.size is None else np.full_like(sizes, self.size)
        raise InputError("Warp's matrix must be finite and invertible, got one that is not")
