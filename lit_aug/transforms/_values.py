"""Transforms that take values of any range."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from numpy.typing import NDArray

from lit_aug.core import checks
from lit_aug.engine import Apply, Draw, Erase, Frame, Rescale, Step, ops
from lit_aug.engine.steps.values import ApplyByRows, Repeat, Slot, Window
from lit_aug.functional import _intensity, _options
from lit_aug.transforms._arguments import Range, random_box
from lit_aug.transforms._base import Transform

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


class Normalize(Transform):
    """`(image - mean) / std` for each channel. uint8 images are on a 0..1 scale by then.

    Args:
        mean: One value, or one per channel.
        std: Likewise.
        inplace: Accepted for torchvision's sake; the input is never modified.
    """

    def __init__(self, mean: Range, std: Range, inplace: bool = False) -> None:
        super().__init__()
        self.mean, self.std = _options.normalization(mean, std)
        self.inplace = bool(inplace)

    def inverse(self) -> "Denormalize":
        """The transform that undoes this one."""
        return Denormalize(self.mean, self.std)

    def example_hints(self) -> dict[str, Any]:
        count = max(len(self.mean), len(self.std))
        return ({"channels": count} if count > 1 else {}) | (
            {"dtype": torch.float32} if min(self.mean) > _options.BYTE_SCALE_MEAN else {}
        )

    def describe(self, draw: Draw, frame: Frame) -> Rescale:
        return Rescale(*_scale_and_shift(tuple(self.mean), tuple(self.std), frame.channels, frame.value_scale))


@functools.lru_cache(64)
def _scale_and_shift(means: tuple, stds: tuple, channels: int, value_scale: float) -> tuple[NDArray, NDArray]:
    mean, std = _options.per_channel("mean", means, channels), _options.per_channel("std", stds, channels)
    _options.check_statistics_scale(means, value_scale)
    return 1 / std, -mean / std


class Denormalize(Transform):
    """`image * std + mean` for each channel, which undoes `Normalize`.

    Args:
        mean: One value, or one per channel.
        std: Likewise.
    """

    def __init__(self, mean: Range, std: Range) -> None:
        super().__init__()
        self.mean, self.std = _options.normalization(mean, std)

    def describe(self, draw: Draw, frame: Frame) -> Rescale:
        std, mean = (_options.per_channel(name, getattr(self, name), frame.channels) for name in ("std", "mean"))
        return Rescale(std, mean, restores=True)


class Standardize(Transform):
    """Give each channel of each sample the mean 0 and the standard deviation 1. A constant one becomes 0.

    Args:
        nonzero: Take the statistics from the pixels that are not zero, and leave zeros as they are.
    """

    def __init__(self, nonzero: bool = False) -> None:
        super().__init__()
        self.nonzero = bool(nonzero)

    def describe(self, draw: Draw, frame: Frame) -> Apply:
        return ApplyByRows(_intensity.z_score, (self.nonzero,), takes_sizes=True, result_range="other")


class IntensityWindow(Transform):
    """Map a window of values, such as Hounsfield units, to 0..1, and clamp. Later fills are on that new scale.

    Args:
        center: The value that becomes 0.5, on the scale of the pipeline's input; 40 for soft tissue.
        width: The distance between the values that become 0 and 1; 400 for soft tissue.
    """

    def __init__(self, center: float, width: float) -> None:
        super().__init__()
        self.center = checks.number("center", center)
        self.width = checks.positive("width", width)

    def example_hints(self) -> dict[str, Any]:
        return {"dtype": torch.float32}

    def describe(self, draw: Draw, frame: Frame) -> Window:
        return Window(self.center / frame.value_scale, self.width / frame.value_scale)


class RepeatChannels(Transform):
    """Copy an image's one channel, keeping the gradient. Before `Normalize` it costs no memory of its own.

    Args:
        channels: The number of copies.
    """

    def __init__(self, channels: int = 3) -> None:
        super().__init__()
        self.channels = checks.integer("channels", channels, 1)

    def example_hints(self) -> dict[str, Any]:
        return {"channels": 1}

    def describe(self, draw: Draw, frame: Frame) -> Repeat:
        return Repeat(self.channels)


class RandomErasing(Transform):
    """Overwrite a random rectangle in each chosen sample. Masks are left as they are.

    Args:
        p: The chance for each sample.
        scale: The range of the rectangle's share of the image's area.
        ratio: The range of its height over its width.
        value: One value or one per channel, on the scale of the pipeline's input (after `Normalize`, on the
            normalised scale), or `"random"` for standard normal noise.
        inplace: Accepted for torchvision's sake; the input is never modified.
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
            values = checks.numbers("value", value)
            self.value = values[0] if len(values) == 1 else values
        self.inplace = bool(inplace)

    def describe(self, draw: Draw, frame: Frame) -> Step:
        start, size, _ = random_box(draw, frame, self.scale, (1 / self.ratio[1], 1 / self.ratio[0]), 0, 1)
        if self.value == "random":
            return Slot((ops.erase_with_noise,), (start, start + size, draw.noise_keys()))
        return Erase(start, start + size, checks.numbers("value", self.value))
