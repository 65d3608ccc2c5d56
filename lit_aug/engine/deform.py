"""Steps that move pixels in ways that no affine matrix describes. Each is a resampling of its own."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lit_aug.core.images import to_working
from lit_aug.engine.frame import Frame
from lit_aug.engine.geometry import Border
from lit_aug.engine.steps import Step
from lit_aug.engine.transfer import send
from lit_aug.functional import _sampling
from lit_aug.functional._arrays import beside, real_dtype
from lit_aug.functional._call import join_complex, split_complex, split_fill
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

    def inverse(self) -> Self:
        return dataclasses.replace(self, inverted=not self.inverted)

    def mover(self, rows: NDArray, like: Tensor, forward: bool) -> Callable[[Tensor], Tensor]:
        """What takes `(B, n, ...)` points to the output, or back to their source."""
        point_map = self.point_map(rows, like)
        return point_map.to_source if forward == self.inverted else point_map.to_output

    def resample(self, image: Tensor, frame: Frame, fill: NDArray, labels: bool = False) -> Tensor:
        """With `labels`, values are only copied, and keep their dtype."""
        rows = np.arange(len(image)) if self.rows is None else np.flatnonzero(self.rows)
        whole = image if labels else to_working(split_complex(image))
        if len(rows):
            fill = fill if labels else split_fill(fill, image)
            index, sizes, values = send((rows, frame.sizes[rows] * 1.0, fill), image.device, real_dtype(image))
            part = whole if self.rows is None else whole.index_select(0, index)
            coordinates = self.mover(rows, sizes, forward=False)(_sampling.pixel_centres(part))
            mode = "nearest" if labels else self.interpolation
            part = _sampling.sample_at(part, coordinates, sizes, mode, values.to(part.dtype))
            part = part.clamp(0, 1) if mode == "bicubic" and frame.value_scale > 1 else part
            whole = part if self.rows is None else whole.index_copy(0, index, part)
        return whole if labels else join_complex(whole, image)


@dataclass(eq=False)
class Project(Deform):
    """A perspective change by `(B, 3, 3)` matrices from output to input points. They may need a gradient."""

    matrix: Tensor  # on the host

    def point_map(self, rows: NDArray, like: Tensor) -> Homography:
        return Homography(beside(like, self.matrix[torch.from_numpy(rows)]))


@dataclass(eq=False)
class Displace(Deform):
    """Read each pixel a smooth way off: a cubic B-spline through `(B, n, ...)` knots, in pixels."""

    knots: NDArray
    knot_spacing: NDArray  # (B, n): in pixels, along x, y and z
    size: Sequence[int]

    @staticmethod
    def knot_count(side: int, spacing: float) -> int:
        return math.floor((side - 1) / spacing) + 4

    def point_map(self, rows: NDArray, like: Tensor) -> Displacement:
        axes = [_spline(side, self.knot_spacing[rows, axis]) for axis, side in enumerate(self.size)]
        knots, tables = send((self.knots[rows], axes), like.device, like.dtype)
        return Displacement(resample_axes(knots, tables, None))


def _spline(side: int, spacing: NDArray) -> Taps:
    position = (np.arange(side) / spacing[:, None])[:, None] + 1
    index = np.floor(position).astype(np.int64) + np.arange(-1, 3)[:, None]
    distance = np.abs(position - index)
    return Taps(index, ((2 - distance) ** 3 - 4 * (1 - distance).clip(0) ** 3) / 6, None)
