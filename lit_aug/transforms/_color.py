"""Colour transforms. They expect values in 0..1, and clamp to that after every step."""

import functools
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


@functools.cache
def to_grey(channels: int) -> NDArray:
    """The matrix that sets every channel to the pixel's grey."""
    matrix = np.full((channels, channels), matrices.grey_weights(channels))
    matrix.flags.writeable = False
    return matrix


@functools.cache
def _blends(ops: tuple[str, ...], channels: int) -> tuple[NDArray, NDArray]:
    """`(ops, 2, C, C)`: the matrices on the pixel and on the mean pixel at factor 0, and their change up to 1."""
    start = np.zeros((len(ops), 2, channels, channels))
    for matrix, op in zip(start, ops, strict=True):
        if op in ("saturation", "hue"):
            require_colour(op, channels)
        matrix[:] = to_grey(channels) * [[[op == "saturation"]], [[op == "contrast"]]]
    return start, np.eye(channels) * [[[1]], [[0]]] - start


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
        ranges = {op: limits for op in ("brightness", "contrast", "saturation", "hue") if (limits := getattr(self, op))}
        if not ranges:
            return
        (start, change), (low, high) = _blends(tuple(ranges), frame.channels), np.array(list(ranges.values())).T
        amounts = draw.uniform(low, high, shape=low.shape)
        table = start + amounts[..., None, None, None] * change
        if self.hue:
            table[:, -1, 0] = matrices.hue_rotation(amounts[:, -1]) if frame.channels == 3 else 1
        for step in table[np.arange(frame.batch_size), draw.permutation(len(ranges)).T]:
            yield Recolor(step[:, 0], mean_matrix=step[:, 1] if self.contrast else None)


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
