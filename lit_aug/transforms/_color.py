"""Colour transforms. They expect values in 0..1, and clamp to that after every step."""

import math
from collections.abc import Iterator

import numpy as np

from lit_aug.core import checks
from lit_aug.engine import Draw, Frame, ops
from lit_aug.engine.steps.values import Slot
from lit_aug.functional._call import require_colour
from lit_aug.transforms._arguments import Range
from lit_aug.transforms._base import Transform

_JITTER = ops.brightness, ops.contrast, ops.saturation, ops.hue


class ColorJitter(Transform):
    """Change brightness, contrast, saturation and hue, by each sample's own amounts and in its own order.

    Args:
        brightness: `(min, max)` of the factor, or one number `b` for `(1 - b, 1 + b)`.
        contrast: Likewise; blends with the image's mean grey.
        saturation: Likewise; blends with each pixel's grey.
        hue: `(min, max)` within -0.5..0.5 of a turn about the grey axis, or one number `h` for `(-h, h)`.
        p: The chance for each sample.
    """

    def __init__(
        self,
        brightness: Range | None = None,
        contrast: Range | None = None,
        saturation: Range | None = None,
        hue: Range | None = None,
        *,
        p: float = 1.0,
    ) -> None:
        super().__init__(p)
        self.brightness = _factor_range("brightness", brightness)
        self.contrast = _factor_range("contrast", contrast)
        self.saturation = _factor_range("saturation", saturation)
        turns = (0, 0) if hue is None else checks.symmetric_interval("hue", hue, 0.5)
        self.hue = None if turns == (0, 0) else turns

    def describe(self, draw: Draw, frame: Frame) -> Iterator[Slot]:
        pool = tuple(op for op in _JITTER if getattr(self, op.name))
        if not pool:
            return
        for op in (op for op in pool if op in (ops.saturation, ops.hue)):
            require_colour(op.name, frame.channels)
        low, high = np.array([getattr(self, op.name) for op in pool]).T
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


class RandomGrayscale(Transform):
    """Set all three channels to the pixel's luma.

    Args:
        p: The chance for each sample.
    """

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
