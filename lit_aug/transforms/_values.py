"""Transforms that take values of any range."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lit_aug.core import checks
from lit_aug.engine import Draw, Erase, Frame, Rescale, Step, ops
from lit_aug.engine.steps.values import NormalizeUnit, Remap, RepeatFirstChannel, Slot, Window
from lit_aug.functional import _intensity, _options
from lit_aug.transforms._arguments import Range, random_box, unwrapped
from lit_aug.transforms._base import Transform

IMAGENET_MEAN = (0.485, 0.456, 0.406)
"""The mean of ImageNet's R, G and B, on a 0..1 scale."""
IMAGENET_STD = (0.229, 0.224, 0.225)
"""The standard deviation of ImageNet's R, G and B, on a 0..1 scale."""


class Normalize(Transform):
    """Compute `(image - mean) / std` for each channel. Unsigned images are scaled to 0..1 first.

    Args:
        mean: One value, or one per channel.
        std: One value, or one per channel.
        inplace: Accepted for torchvision's sake; the input is never modified.
        any_range: Take values far outside 0..1 also with statistics that fit 0..1: every mean between 0 and 1, and no
            std above 0.5. By default such a batch is refused, since it may be normalized already.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> T.Normalize(mean=0.5, std=0.25)(torch.tensor([[[[0, 255]]]], dtype=torch.uint8))
        tensor([[[[-2.,  2.]]]])
    """

    rescales = True
    any_range = False

    def __init__(self, mean: Range, std: Range, inplace: bool = False, *, any_range: bool = False) -> None:
        super().__init__()
        self.mean, self.std = _options.normalization(mean, std)
        self.inplace = bool(inplace)
        self.any_range = bool(any_range)

    def inverse(self) -> "Denormalize":
        """Make the transform that undoes this one.

        Returns:
            A `Denormalize` with the same statistics.

        Examples:
            >>> import lit_aug.transforms as T
            >>> T.Normalize(0.5, 0.25).inverse()
            Denormalize(mean=(0.5,), std=(0.25,))
        """
        return Denormalize(self.mean, self.std)

    def example_hints(self) -> dict[str, Any]:
        count = max(len(self.mean), len(self.std))
        return ({"channels": count} if count > 1 else {}) | (
            {"dtype": torch.float32} if min(self.mean) > _options.BYTE_SCALE_MEAN else {}
        )

    def describe(self, draw: Draw, frame: Frame) -> Rescale:
        self.note(draw)  # its arguments say more than a scale and a shift
        fits_unit_range = 0 < min(self.mean) <= max(self.mean) < 1 and max(self.std) <= 0.5
        kind = NormalizeUnit if fits_unit_range and not self.any_range else Rescale
        return kind(*_scale_and_shift(tuple(self.mean), tuple(self.std), frame.channels, frame.value_scale))

    def undone(self, image: Tensor) -> Tensor:
        return _rescaled(image, np.array(self.std), np.array(self.mean))


def _rescaled(image: Tensor, scale: NDArray, shift: NDArray) -> Tensor:
    if not {len(scale), len(shift)} <= {1, image.shape[1]}:
        return image
    shape = -1, *[1] * (image.ndim - 2)
    return image * image.new_tensor(scale).view(shape) + image.new_tensor(shift).view(shape)


@functools.lru_cache(64)
def _scale_and_shift(means: tuple, stds: tuple, channels: int, value_scale: float) -> tuple[NDArray, NDArray]:
    mean, std = _options.per_channel("mean", means, channels), _options.per_channel("std", stds, channels)
    _options.check_statistics_scale(means, value_scale)
    return 1 / std, -mean / std


class Denormalize(Transform):
    """Compute `image * std + mean` for each channel, which undoes `Normalize`.

    Args:
        mean: One value, or one per channel.
        std: One value, or one per channel.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> T.Denormalize(mean=0.5, std=0.25)(torch.tensor([[[[-2.0, 2]]]]))
        tensor([[[[0., 1.]]]])
    """

    rescales = True

    def __init__(self, mean: Range, std: Range) -> None:
        super().__init__()
        self.mean, self.std = _options.normalization(mean, std)

    def describe(self, draw: Draw, frame: Frame) -> Rescale:
        self.note(draw)
        std, mean = (_options.per_channel(name, getattr(self, name), frame.channels) for name in ("std", "mean"))
        return Rescale(std, mean, restores=True)

    def undone(self, image: Tensor) -> Tensor:
        return _rescaled(image, 1 / np.array(self.std), -np.array(self.mean) / self.std)


class Standardize(Transform):
    """Give each channel of each sample the mean 0 and the standard deviation 1. A constant one becomes 0.

    Args:
        nonzero: Take the statistics from the pixels that are not zero, and leave zeros as they are.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> T.Standardize()(torch.tensor([[[[10.0, 30]]]])).round()
        tensor([[[[-1.,  1.]]]])
    """

    rescales = True

    def __init__(self, nonzero: bool = False) -> None:
        super().__init__()
        self.nonzero = bool(nonzero)

    def describe(self, draw: Draw, frame: Frame) -> Step:
        return Remap((ops.standardize_nonzero if self.nonzero else ops.standardize,))


class IntensityWindow(Transform):
    """Map a window of values, such as Hounsfield units, to 0..1, and clamp. Later fills are on that new scale.

    Args:
        center: The value that becomes 0.5, on the scale of the pipeline's input; 40 for soft tissue.
        width: The distance between the values that become 0 and 1; 400 for soft tissue.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> T.IntensityWindow(center=40, width=400)(torch.tensor([[[[-1000, 40, 140]]]], dtype=torch.int16))
        tensor([[[[0.0000, 0.5000, 0.7500]]]])
    """

    rescales = True

    def __init__(self, center: float, width: float) -> None:
        super().__init__()
        self.center = checks.number("center", center)
        self.width = checks.positive("width", width)

    def example_hints(self) -> dict[str, Any]:
        return {"dtype": torch.float32}

    def describe(self, draw: Draw, frame: Frame) -> Window:
        return Window(self.center / frame.value_scale, self.width / frame.value_scale)


class RepeatChannels(Transform):
    """Repeat the only channel, as for a network that expects RGB.

    Args:
        channels: The number of copies.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> T.RepeatChannels(3)(torch.full((1, 1, 1, 1), 0.5)).flatten()
        tensor([0.5000, 0.5000, 0.5000])
    """

    is_preprocessing = True

    def __init__(self, channels: int = 3) -> None:
        super().__init__()
        self.channels = checks.count("channels", channels, 1, _options.MAX_CHANNELS)

    def example_hints(self) -> dict[str, Any]:
        return {"channels": 1}

    def describe(self, draw: Draw, frame: Frame) -> Step:
        _intensity.require_one_channel(self.name, frame.channels, frame.spatial_dims)
        return RepeatFirstChannel(self.channels)


class RandomErasing(Transform):
    """Overwrite a random rectangle in each chosen sample (Zhong et al., 2020). Masks are left as they are.

    Args:
        p: The probability of applying it, for each sample.
        scale: The range of the rectangle's fraction of the image's area.
        ratio: The range of its height over its width.
        value: One value or one per channel, on the scale of the pipeline's input (after `Normalize`, on the normalised
            scale), or `"random"` for standard normal noise.
        inplace: Accepted for torchvision's sake; the input is never modified.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> erased = T.RandomErasing(p=1, scale=(0.25, 0.25), ratio=(1, 1))(torch.ones(2, 1, 8, 8))
        >>> (erased == 0).sum((1, 2, 3))
        tensor([16, 16])
    """

    def __init__(
        self,
        p: float = 0.5,
        scale: Sequence[float] = (0.02, 0.33),
        ratio: Sequence[float] = (0.3, 3.3),
        value: float | Sequence[float] | str = 0,
        inplace: bool = False,
    ) -> None:
        super().__init__(p)
        self.scale = checks.interval("scale", scale, 0, 1)
        self.ratio = checks.positive_interval("ratio", ratio)
        if isinstance(value, str):
            self.value: float | tuple[float, ...] | str = checks.one_of("value", value, ["random"])
        else:
            self.value = unwrapped(checks.numbers("value", value))
        self.inplace = bool(inplace)

    def describe(self, draw: Draw, frame: Frame) -> Step:
        start, size, _ = random_box(draw, frame, self.scale, (1 / self.ratio[1], 1 / self.ratio[0]), 0, 1)
        if self.value == "random":
            return Slot((ops.erase_with_noise,), (start, start + size, draw.noise_keys()))
        return Erase(start, start + size, checks.numbers("value", self.value))
