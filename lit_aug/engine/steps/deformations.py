"""Steps that move pixels in ways that no affine matrix describes. Each is a resampling of its own."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lit_aug.compat.tensors import needs_derivative
from lit_aug.engine.steps.base import Step
from lit_aug.engine.steps.geometry import Border
from lit_aug.engine.transfer import send, tap_dtype
from lit_aug.functional._arrays import arange, tensor_like
from lit_aug.functional._deform import Displacement, Homography
from lit_aug.functional._taps import Taps, resample_axes


@dataclass(eq=False, kw_only=True)
class Deform(Step):
    """Keeps the size, and fills what is uncovered."""

    interpolation: str = "bilinear"
    padding: Border = field(default_factory=Border)
    inverted: bool = False

    def point_map(self, rows: NDArray, like: Tensor) -> Homography | Displacement:
        """The map of the samples numbered `rows`, on the device and in the precision of `like`."""
        raise NotImplementedError

    @property
    def has_kernel(self) -> bool:
        raise NotImplementedError

    def write_terms(self, terms: NDArray) -> None:
        """For kernels: what follows the first number of each sample's record. See `engine.table`."""
        raise NotImplementedError

    def inverse(self) -> Self:
        return dataclasses.replace(self, inverted=not self.inverted)

    def mover(self, rows: NDArray, like: Tensor, forward: bool) -> Callable[[Tensor], Tensor]:
        """What takes `(B, n, ...)` points to the output, or back to their source."""
        point_map = self.point_map(rows, like)
        return point_map.to_source if forward == self.inverted else point_map.to_output


@dataclass(eq=False)
class Project(Deform):
    """A perspective change by `(B, 3, 3)` matrices from output to input points. They may need a gradient."""

    matrix: Tensor  # on the host

    def point_map(self, rows: NDArray, like: Tensor) -> Homography:
        return Homography(tensor_like(like, self.matrix[torch.from_numpy(rows)]))

    @property
    def has_kernel(self) -> bool:
        return not needs_derivative(self.matrix)

    def write_terms(self, terms: NDArray) -> None:
        matrix = self.matrix.detach().numpy()
        terms[...] = (np.linalg.inv(matrix) if self.inverted else matrix).reshape(terms.shape)


@dataclass(eq=False)
class Displace(Deform):
    """Read each pixel a smooth way off: a cubic B-spline through `(B, n, ...)` knots, in pixels."""

    knots: NDArray
    knot_spacing: NDArray  # (B, n): in pixels, along x, y and z
    size: Sequence[int]
    scale: int = 1  # of the picture, where that is a target larger than `size`

    def point_map(self, rows: NDArray, like: Tensor) -> Displacement:
        spacing = send(self.knot_spacing[rows], like.device, tap_dtype(like.device))
        axes = [_spline(side, self.scale, spacing[:, axis], like.dtype) for axis, side in enumerate(self.size)]
        return Displacement(resample_axes(send(self.knots[rows], like.device, like.dtype), axes, None))

    @property
    def has_kernel(self) -> bool:
        return not self.inverted  # which takes an iteration

    def write_terms(self, terms: NDArray) -> None:
        dims = len(self.size)
        terms[:, 0], terms[:, 1 : 1 + dims] = self.scale, self.knot_spacing
        terms[:, 1 + dims : 1 + 2 * dims] = self.knots.shape[:1:-1]


def _spline(side: int, scale: int, spacing: Tensor, dtype: torch.dtype) -> Taps:
    pixels = arange(side * scale, spacing)
    pixels = pixels if scale == 1 else ((pixels + 0.5) / scale - 0.5).clamp(0, side - 1)
    position = (pixels / spacing[:, None])[:, None] + 1
    index = position.floor() + (arange(4, spacing) - 1)[:, None]
    distance = (position - index).abs()
    return Taps(index.long(), (((2 - distance) ** 3 - 4 * (1 - distance).clamp(min=0) ** 3) / 6).to(dtype), None)
