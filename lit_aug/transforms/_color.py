"""Colour transforms. They expect values in 0..1, and clamp to that after every step."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from lit_aug.core import checks
from lit_aug.engine import Draw, Frame, Recolor
from lit_aug.functional import matrices
from lit_aug.functional._call import require_colour
from lit_aug.transforms._arguments import Range
from lit_aug.transforms._base import Transform


def to_grey(channels: int) -> NDArray:
    """The matrix that sets every channel to the pixel's grey."""
    return np.full((channels, channels), matrices.grey_weights(channels))


def colour_matrices(op: str, amount: NDArray, channels: int) -> tuple[NDArray, NDArray]:
    """For brightness, contrast, saturation or hue: the matrices on the pixel and on the mean pixel."""
    factor, keep = amount[:, None, None], np.eye(channels)
    nothing = np.zeros((len(amount), channels, channels))
    if op == "brightness":
        return factor * keep, nothing
    if op == "contrast":
        return factor * keep, (1 - factor) * to_grey(channels)
    require_colour(op, channels)
    if op == "saturation":
        return factor * keep + (1 - factor) * to_grey(channels), nothing
    return matrices.hue_rotation(amount) if channels == 3 else keep + nothing, nothing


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

    def describe(self, draw: Draw, frame: Frame) -> Iterator[Recolor]:
        ops = [
            colour_matrices(op, draw.uniform(*limits), frame.channels)
            for op in ("brightness", "contrast", "saturation", "hue")
            if (limits := getattr(self, op))
        ]
        table, samples = np.array(ops), np.arange(frame.batch_size)
        for op in draw.permutation(len(ops)).T:
            yield Recolor(table[op, 0, samples], mean_matrix=table[op, 1, samples] if self.contrast else None)


class RandomGrayscale(Transform):
    """Set all three channels to the pixel's luma.

    Args:
        p: The chance for each sample.
    """

    def __init__(self, p: float = 0.1) -> None:
        super().__init__(p)

    def describe(self, draw: Draw, frame: Frame) -> Recolor:
        require_colour(self.name, frame.channels)
        return Recolor(to_grey(frame.channels))


def _factor_range(name: str, value: Range | None) -> tuple[float, float] | None:
    if value is None:
        return None
    if len(checks.items(value)) == 1:
        reach = checks.number(name, checks.items(value)[0], 0)
        value = max(0, round(1 - reach, 12)), round(1 + reach, 12)
    limits = checks.interval(name, value, 0, math.inf)
    return None if limits == (1, 1) else limits
