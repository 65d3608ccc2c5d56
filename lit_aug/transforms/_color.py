"""Colour transforms. They expect values in 0..1, and clamp to that after every step."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from lit_aug.core import checks
from lit_aug.engine import Draw, Frame, Recolor, Step, ops
from lit_aug.engine.steps.values import Slot
from lit_aug.functional._call import require_colour
from lit_aug.transforms._arguments import Range
from lit_aug.transforms._base import Transform
from lit_aug.transforms._channels import permuted_channels

_HUES = {"rotation": ops.hue, "hsv": ops.hsv_hue}


class ColorJitter(Transform):
    """Change brightness, contrast, saturation and hue, by each sample's own amounts and in its own order.

    It expects values in 0..1, and clamps to that after each change. None leaves a change out.

    Args:
        brightness: `(min, max)` of the factor, or one number `b` for `(1 - b, 1 + b)`.
        contrast: A factor in the same forms as `brightness`; 0 gives the image's mean grey.
        saturation: A factor in the same forms as `brightness`; 0 gives each pixel's grey.
        hue: `(min, max)` within -0.5..0.5 of a full circle, or one number `h` for `(-h, h)`.
        hue_mode: `"hsv"` shifts the hue in HSV, as torchvision does. `"rotation"` rotates the colours about the grey
            axis, as DALI does.
        p: The probability of applying it, for each sample.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> T.ColorJitter(brightness=0.4)(torch.full((3, 3, 1, 1), 0.5), seed=0)[:, 0].flatten()
        tensor([0.3966, 0.3828, 0.6667])
    """

    counts_pixels = False
    hue_mode = "rotation"  # of one that was pickled without it

    def __init__(
        self,
        brightness: Range | None = None,
        contrast: Range | None = None,
        saturation: Range | None = None,
        hue: Range | None = None,
        *,
        hue_mode: str = "hsv",
        p: float = 1.0,
    ) -> None:
        super().__init__(p)
        self.hue_mode = checks.one_of("hue_mode", hue_mode, _HUES)
        self.brightness = _factor_range("brightness", brightness)
        self.contrast = _factor_range("contrast", contrast)
        self.saturation = _factor_range("saturation", saturation)
        turns = (0, 0) if hue is None else checks.symmetric_interval("hue", hue, 0.5)
        self.hue = None if turns == (0, 0) else turns

    def describe(self, draw: Draw, frame: Frame) -> Iterator[Slot]:
        ranges = {ops.brightness: self.brightness, ops.contrast: self.contrast, ops.saturation: self.saturation}
        ranges[_HUES[self.hue_mode]] = self.hue
        if not (pool := tuple(op for op in ranges if ranges[op])):
            return
        for name in (name for name in ("saturation", "hue") if getattr(self, name)):
            require_colour(name, frame.channels)
        low, high = np.array([ranges[op] for op in pool]).T
        amounts, order = draw.uniform(low, high, shape=low.shape), draw.permutation(len(pool)).T
        rows = np.arange(frame.batch_size)
        codes, amounts = np.array([op.code for op in pool])[order], amounts[rows, order]
        if not self.contrast:
            yield from (Slot(pool, (amount,), code) for code, amount in zip(codes, amounts, strict=True))
            return
        # Each sample's ops are shifted so that all have contrast in the middle, and one statistic serves the batch.
        middle, others = len(pool) - 1, tuple(op for op in pool if op is not ops.contrast)
        places = np.arange(middle, 2 * middle + 1)[:, None] - (codes == ops.contrast.code).argmax(axis=0), rows
        slots = np.zeros((2, 2 * middle + 1, frame.batch_size))
        slots[0][places], slots[1][places] = codes, amounts
        for place, (code, amount) in enumerate(slots.swapaxes(0, 1)):
            yield Slot((ops.contrast,), (amount,)) if place == middle else Slot(others, (amount,), code)


class RandomPhotometricDistort(Transform):
    """Apply SSD's colour changes (Liu et al., 2016), and then shuffle the channels. It expects values in 0..1.

    Contrast comes before or after saturation and hue, with equal probability.

    Args:
        brightness: `(min, max)` of the brightness factor.
        contrast: `(min, max)` of the contrast factor.
        saturation: `(min, max)` of the saturation factor.
        hue: `(min, max)` of the shift in HSV, within -0.5..0.5 of a full circle.
        p: The probability of each of the five changes, for each sample.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> grey = torch.full((1, 3, 1, 1), 0.4)
        >>> T.RandomPhotometricDistort(brightness=(1.5, 1.5), p=1)(grey).flatten()
        tensor([0.6000, 0.6000, 0.6000])
    """

    def __init__(
        self,
        brightness: Sequence[float] = (0.875, 1.125),
        contrast: Sequence[float] = (0.5, 1.5),
        saturation: Sequence[float] = (0.5, 1.5),
        hue: Sequence[float] = (-0.05, 0.05),
        p: float = 0.5,
    ) -> None:
        super().__init__(p)
        self.brightness = checks.interval("brightness", brightness, 0)
        self.contrast = checks.interval("contrast", contrast, 0)
        self.saturation = checks.interval("saturation", saturation, 0)
        self.hue = checks.interval("hue", hue, -0.5, 0.5)

    def chosen(self, draw: Draw) -> None:
        return None

    def describe(self, draw: Draw, frame: Frame) -> Iterator[Step]:
        require_colour(self.name, frame.channels)

        def change(op: ops.Op, limits: tuple[float, float]) -> Slot:
            return Slot((op,), (draw.uniform(*limits),), rows=draw.chance(self.p))

        contrast, is_early = change(ops.contrast, self.contrast), draw.chance(0.5)
        yield from (change(ops.brightness, self.brightness), contrast.only(is_early))
        yield from (change(ops.saturation, self.saturation), change(ops.hsv_hue, self.hue), contrast.only(~is_early))
        if frame.channels > 1:
            yield permuted_channels(draw, frame).only(draw.chance(self.p))


class RandomBrightnessContrast(Transform):
    """Compute `(1 + contrast) * image + brightness`, clamped to 0..1, as albumentations does.

    Args:
        brightness_limit: `(min, max)` of the offset as a fraction of white, or one number `b` for `(-b, b)`.
        contrast_limit: `(min, max)` of `contrast`, or one number `c` for `(-c, c)`.
        brightness_by_max: With False the offset is a fraction of the sample's mean.
        p: The probability of applying it, for each sample.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> T.RandomBrightnessContrast((0.1, 0.1), (0.5, 0.5), p=1)(torch.tensor([[[[0.0, 0.4, 0.8]]]]))
        tensor([[[[0.1000, 0.7000, 1.0000]]]])
    """

    def __init__(
        self,
        brightness_limit: Range = 0.2,
        contrast_limit: Range = 0.2,
        brightness_by_max: bool = True,
        *,
        p: float = 0.5,
    ) -> None:
        super().__init__(p)
        self.brightness_limit = checks.symmetric_interval("brightness_limit", brightness_limit, 1)
        self.contrast_limit = checks.symmetric_interval("contrast_limit", contrast_limit)
        self.brightness_by_max = bool(brightness_by_max)

    def describe(self, draw: Draw, frame: Frame) -> Recolor:
        contrast = draw.uniform(*self.contrast_limit, shape=(1, 1))
        brightness = draw.uniform(*self.brightness_limit, shape=(1,))
        self.note(draw, brightness=brightness, contrast=contrast)
        matrix = (1 + contrast) * np.eye(frame.channels)
        if self.brightness_by_max:
            return Recolor(matrix, brightness)
        return Recolor(matrix, mean_matrix=brightness[..., None] * np.ones_like(matrix) / frame.channels)


class RandomGrayscale(Transform):
    """Set all three channels to the pixel's luma. It expects values in 0..1.

    Args:
        p: The probability of applying it, for each sample.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> red = torch.tensor([1.0, 0, 0]).view(1, 3, 1, 1)
        >>> T.RandomGrayscale(p=1)(red).flatten()
        tensor([0.2990, 0.2990, 0.2990])
    """

    counts_pixels = False

    def __init__(self, p: float = 0.1) -> None:
        super().__init__(p)

    def describe(self, draw: Draw, frame: Frame) -> Slot:
        require_colour(self.name, frame.channels)
        return Slot((ops.saturation,), (0,))


def _factor_range(name: str, value: Range | None) -> tuple[float, float] | None:
    if value is None:
        return None
    if len(checks.items(value)) == 1:
        reach = checks.number(name, checks.items(value)[0], 0)
        value = max(0, round(1 - reach, 12)), round(1 + reach, 12)
    limits = checks.interval(name, value, 0, math.inf)
    return None if limits == (1, 1) else limits
