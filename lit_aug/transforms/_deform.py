"""Transforms that deform the image. Each is a resampling of its own."""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from lit_aug.core import checks
from lit_aug.core.errors import InputError
from lit_aug.engine import Border, Draw, Frame
from lit_aug.engine.steps.deformations import Displace, Project
from lit_aug.functional import _options
from lit_aug.functional._call import require_flat
from lit_aug.functional._filters import for_each_axis
from lit_aug.transforms._arguments import Fill, MaskFill, Range, fills
from lit_aug.transforms._base import Transform

_CORNERS = np.array([(0, 0), (1, 0), (1, 1), (0, 1)])
_SPLINE_VARIANCE = 151 / 315  # of a cubic B-spline through independent knots of variance 1, per axis


class RandomPerspective(Transform):
    """Move the four corners of each 2-D image inward by random amounts. It does not antialias.

    Args:
        distortion_scale: The largest move, as a fraction of half the side.
        p: The probability of applying it, for each sample.
        interpolation: `"bilinear"`, `"nearest"` or `"bicubic"`.
        fill: The value outside the image: one, or one per channel, on the scale of the pipeline's input.
        mask_fill: The value outside the image, for masks: one, or a dict with one for each by its key.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> batch = {"image": torch.ones(1, 3, 40, 40), "keypoints": torch.tensor([[[0.0, 0], [40, 40]]])}
        >>> T.RandomPerspective(0.5, p=1)(batch, seed=0)["keypoints"].round()
        tensor([[[ 7.,  1.],
                 [32., 33.]]])
    """

    def __init__(
        self,
        distortion_scale: float = 0.5,
        p: float = 0.5,
        interpolation: Any = "bilinear",
        fill: Fill = 0,
        *,
        mask_fill: MaskFill = 0,
    ) -> None:
        super().__init__(p)
        self.distortion_scale = checks.number("distortion_scale", distortion_scale, 0, 1)
        self.interpolation = _options.interpolation_name(interpolation)
        self.fill, self.mask_fill = fills(fill, mask_fill)

    def describe(self, draw: Draw, frame: Frame) -> Project:
        require_flat(self.name, frame.spatial_dims)
        moves = draw.uniform(0, self.distortion_scale / 2, shape=(4, 2)) * (1 - 2 * _CORNERS)
        moves[_is_degenerate(_CORNERS + moves)] /= 2  # which is enough: no scale up to 0.5 is degenerate
        start, end = (_from_basis(each * frame.sizes[:, None]) for each in (_CORNERS, _CORNERS + moves))
        matrix = start @ np.linalg.inv(end)
        border = Border(self.fill, mask_fill=self.mask_fill)
        return Project(torch.from_numpy(matrix / matrix[:, 2:, 2:]), interpolation=self.interpolation, padding=border)


def _from_basis(corners: NDArray) -> NDArray:
    """The homographies that take the three unit vectors and their sum to `(B, 4, 2)` points."""
    points = np.concatenate([corners, np.ones_like(corners[..., :1])], axis=2).swapaxes(1, 2)
    return points[..., :3] * np.linalg.solve(points[..., :3], points[..., 3:]).swapaxes(1, 2)


def _is_degenerate(corners: NDArray) -> NDArray:
    """`(B,)`: whether a quadrilateral is concave, which tears the image, or nearly so, which smears it."""
    edges = np.roll(corners, -1, axis=1) - corners
    areas = np.linalg.det(np.stack([edges, np.roll(edges, -1, axis=1)], axis=2))  # spanned at each corner
    return areas.min(axis=1) < areas.max(axis=1) / 6


class ElasticTransform(Transform):
    """Deform each sample by a smooth random displacement field, as strong and as smooth as torchvision's.

    The samples must have one size. With a voxel spacing, lengths are in the shortest side of a voxel.

    Args:
        alpha: The strength: one number, or (x, y) or (x, y, z). The typical move is `alpha / sigma / 12` pixels.
        sigma: The smoothness in pixels: one number, or (x, y) or (x, y, z).
        interpolation: `"bilinear"`, `"nearest"` or `"bicubic"`.
        fill: The value outside the image: one, or one per channel, on the scale of the pipeline's input.
        mask_fill: The value outside the image, for masks: one, or a dict with one for each by its key.
        per_axis: With several `sigma`, divide each axis' move by its own. torchvision takes their geometric mean.
        p: The probability of applying it, for each sample.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> ramp = torch.arange(64.0).expand(8, 1, 64, 64)
        >>> moved = T.ElasticTransform(alpha=120, sigma=5)(ramp, seed=0) - ramp
        >>> moved[..., 8:-8, 8:-8].std().round()  # pixels
        tensor(2.)
    """

    per_axis = True  # of one that was pickled without it

    def __init__(
        self,
        alpha: Range = 50.0,
        sigma: Range = 5.0,
        interpolation: Any = "bilinear",
        fill: Fill = 0,
        *,
        mask_fill: MaskFill = 0,
        per_axis: bool = False,
        p: float = 1.0,
    ) -> None:
        super().__init__(p)
        self.per_axis = bool(per_axis)
        self.alpha = checks.numbers("alpha", alpha, 0)
        self.sigma = checks.numbers("sigma", sigma, 0)
        self.interpolation = _options.interpolation_name(interpolation)
        self.fill, self.mask_fill = fills(fill, mask_fill)

    def describe(self, draw: Draw, frame: Frame) -> Displace:
        if frame.is_mixed:
            raise InputError(f"{self.name} needs images of one size, got mixed sizes; put it after a crop or resize")
        dims, size = frame.spatial_dims, frame.sizes[0]
        alpha, sigma = (np.array(for_each_axis(name, getattr(self, name), dims)) for name in ("alpha", "sigma"))
        # torchvision blurs uniform noise, which gives this spread. A spline as wide as that blur needs few draws.
        widths = (2 * math.sqrt(math.pi) * sigma).clip(1)
        deviation = alpha / 2 / math.sqrt(3) / (widths if self.per_axis else widths.prod() ** (1 / dims)) / frame.aspect
        spacing = (math.sqrt(3) * sigma / frame.aspect).clip(1)
        reach = (deviation * math.sqrt(3 / _SPLINE_VARIANCE**dims)).reshape(-1, dims, *[1] * dims)
        knots = _knots(draw, ((size - 1) / spacing).astype(int) + 4) * reach
        border = Border(self.fill, mask_fill=self.mask_fill)
        return Displace(knots, spacing, tuple(size), interpolation=self.interpolation, padding=border)


def _knots(draw: Draw, counts: NDArray) -> NDArray:
    """`(B, n, ...)` in -1..1. Each sample fills its own `(B, n)` counts, whatever its neighbours' voxels are."""
    most, dims = counts.max(axis=0), counts.shape[1]
    knots = draw.uniform(-1, 1, shape=(dims, *most[::-1]))
    if (counts == most).all():
        return knots
    places, *grid = np.indices(knots.shape[1:])
    for along, own in zip(grid, counts.T[::-1].reshape(dims, -1, *[1] * (dims + 1)), strict=True):
        places = places * own + np.minimum(along, own - 1)
    return np.take_along_axis(knots.reshape(len(knots), -1), places.reshape(len(knots), -1), 1).reshape(knots.shape)
