"""Transforms that take values of any range."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from lit_aug.core import checks
from lit_aug.core.errors import InputError
from lit_aug.core.random import device_generator
from lit_aug.engine import Apply, Draw, Erase, Frame, Rescale, Step
from lit_aug.functional import _options
from lit_aug.functional._call import require_flat
from lit_aug.functional._values import inside_boxes
from lit_aug.transforms._arguments import ATTEMPTS, Range, first_fit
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

    def channel_count(self) -> int | None:
        count = max(len(self.mean), len(self.std))
        return count if count > 1 else None

    def describe(self, draw: Draw, frame: Frame) -> Rescale:
        mean = _options.per_channel("mean", self.mean, frame.channels)
        std = _options.per_channel("std", self.std, frame.channels)
        if frame.value_scale > 1 and min(self.mean) > 16:
            raise InputError(
                f"mean and std must be on a 0..1 scale for uint8 images, got mean={self.mean}; divide both by 255"
            )
        return Rescale(1 / std, -mean / std)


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
        require_flat(self.name, frame.spatial_dims)
        area = (frame.width * frame.height)[:, None] * draw.uniform(*self.scale, shape=(ATTEMPTS,))
        ratio = np.exp(draw.uniform(*np.log(self.ratio), shape=(ATTEMPTS,)))
        tried = np.rint(np.sqrt(np.stack([area / ratio, area * ratio], axis=-1))).astype(np.int64)
        size, found = first_fit(tried, tried < frame.sizes[:, None])
        size = size * found
        start = draw.integers(0, frame.sizes - size, shape=(2,))
        if self.value == "random":
            return Apply(_erase_with_noise, (start, start + size, draw.batch_seed()), pointwise=True)
        return Erase(start, start + size, checks.numbers("value", self.value))


def _erase_with_noise(image: Tensor, start: Tensor, stop: Tensor, seed: int) -> Tensor:
    generator = device_generator(seed, image.device)
    noise = torch.randn(image.shape, generator=generator, dtype=image.dtype, device=image.device)
    return torch.where(inside_boxes(start, stop, image), noise, image)
