"""Blur, low resolution and noise."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lit_aug.core import checks
from lit_aug.core.errors import InputError
from lit_aug.engine import Draw, Frame, Stretch, ops
from lit_aug.engine.steps.values import Slot
from lit_aug.functional import _filters
from lit_aug.transforms._arguments import Range, Size, checked_axes, positive_range, spatial_axis
from lit_aug.transforms._base import Transform
from lit_aug.transforms._context import Context


class GaussianBlur(Transform):
    """Blur each sample with a Gaussian of random width, reflecting at the border.

    Args:
        kernel_size: Odd, in pixels: one length, or (x, y) or (x, y, z).
        sigma: `(min, max)` or one number, in pixels. With a voxel spacing, in the shortest side of a voxel.
        per_axis: Each axis draws its own width.
        p: The probability of applying it, for each sample.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> T.GaussianBlur(3, sigma=1)(torch.tensor([[[[0.0, 0, 1, 0, 0]]]]))
        tensor([[[[0.0000, 0.2741, 0.4519, 0.2741, 0.0000]]]])
    """

    per_axis = False  # also of one that was pickled without it

    def __init__(self, kernel_size: Size, sigma: Range = (0.1, 2.0), *, per_axis: bool = False, p: float = 1.0) -> None:
        super().__init__(p)
        self.per_axis = bool(per_axis)
        self.kernel_size = _filters.kernel_lengths(kernel_size)
        self.sigma = positive_range("sigma", sigma)

    def describe(self, draw: Draw, frame: Frame) -> Slot:
        lengths = _filters.for_each_axis("kernel_size", self.kernel_size, frame.spatial_dims)
        sigma = draw.uniform(*self.sigma, shape=(frame.spatial_dims if self.per_axis else 1,))
        return Slot((ops.blur,), (sigma / frame.aspect, lengths))


class RandomLowResolution(Transform):
    """Simulate a coarser scan, as nnU-Net does: pick every so many pixels, and enlarge them linearly again.

    It takes images and volumes of any range. Masks and other targets stay sharp.

    Args:
        scale: `(min, max)` or one number, up to 1: the share of the pixels that is kept along an axis.
        axes: The spatial axes that lose resolution, as for `RandomFlip`. By default all do.
        p: The probability of applying it, for each sample.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> T.RandomLowResolution(0.5)(torch.tensor([[[[9.0, 0, 9, 4]]]]))
        tensor([[[[0., 1., 3., 4.]]]])
    """

    is_preprocessing = False

    def __init__(self, scale: Range = (0.5, 1.0), *, axes: Sequence[int] | None = None, p: float = 1.0) -> None:
        super().__init__(p)
        self.scale = checks.positive_interval("scale", checks.number_or_interval("scale", scale), 1)
        self.axes = None if axes is None else checked_axes("axes", axes)

    def extend(self, context: Context) -> None:
        super().extend(inner := context.nested(by_channel=False))
        context.end_nested(inner, self.name)

    def describe(self, draw: Draw, frame: Frame) -> list[Stretch]:
        scale, sizes = draw.uniform(*self.scale, shape=(1,)), frame.sizes.copy()
        axes: Any = slice(None) if self.axes is None else [spatial_axis(axis, frame) for axis in self.axes]
        sizes[:, axes] = np.rint(sizes[:, axes] * scale).clip(1)
        self.note(draw, scale=scale)
        return [Stretch(sizes, "nearest"), Stretch(frame.sizes, "bilinear", antialias=False)]


class GaussianNoise(Transform):
    """Add Gaussian noise. It follows from the seed alone, on every device.

    Args:
        mean: On a 0..1 scale for unsigned images, as in torchvision.
        sigma: The standard deviation, on the scale of `mean`: one number, or `(min, max)` for each sample to draw from.
        clip: Clamp the result to 0..1. Pass False for normalised images and scans.
        p: The probability of applying it, for each sample.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> T.GaussianNoise(sigma=0.1)(torch.full((1, 3, 64, 64), 0.5), seed=0).std().round(decimals=2)
        tensor(0.1000)
    """

    def __init__(self, mean: float = 0.0, sigma: Range = 0.1, clip: bool = True, *, p: float = 1.0) -> None:
        super().__init__(p)
        self.mean = checks.number("mean", mean)
        self.sigma = checks.number_or_interval("sigma", sigma, 0)
        self.clip = bool(clip)

    @property
    def name(self) -> str:
        return "GaussianNoise(clip=True)" if self.clip else super().name

    def describe(self, draw: Draw, frame: Frame) -> Slot:
        if self.clip and frame.is_complex:
            raise InputError(f"{self.name} needs real images, got complex ones; use ComplexNoise")
        op = ops.add_clipped_noise if self.clip else ops.add_noise
        return Slot((op,), (draw.uniform(*self.sigma), draw.noise_keys(), self.mean))
