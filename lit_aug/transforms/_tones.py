"""Transforms that change tones by a rule other than a colour matrix. They expect values in 0..1."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lit_aug.core import checks
from lit_aug.core.errors import InputError
from lit_aug.engine import Apply, Draw, Frame, Recolor
from lit_aug.functional import _intensity, _tones
from lit_aug.functional._call import require_flat
from lit_aug.transforms._arguments import Range
from lit_aug.transforms._base import Transform


def tone_step(
    function: Callable[..., Tensor], amount: float | NDArray, frame: Frame, rows: NDArray | None = None
) -> Apply:
    """A function from `functional._tones`, with one amount or one per sample."""
    if function is _tones.sharpen:
        require_flat("a change of sharpness", frame.spatial_dims)
    amounts = amount if isinstance(amount, np.ndarray) else np.full(frame.batch_size, amount, float)
    return Apply(function, (amounts,), unit_range=True, takes_sizes=True, rows=rows)


class RandomPosterize(Transform):
    """Keep the upper bits of each 8-bit level.

    Args:
        bits: 0 to 8.
        p: The chance for each sample.
    """

    def __init__(self, bits: int, p: float = 0.5) -> None:
        super().__init__(p)
        self.bits = checks.integer("bits", bits, 0, 8)

    def describe(self, draw: Draw, frame: Frame) -> Apply:
        return tone_step(_tones.posterize, self.bits, frame)


class RandomSolarize(Transform):
    """Invert the values from a threshold up.

    Args:
        threshold: On the scale of the pipeline's input: 128 is the middle for uint8.
        p: The chance for each sample.
    """

    def __init__(self, threshold: float, p: float = 0.5) -> None:
        super().__init__(p)
        self.threshold = checks.number("threshold", threshold, 0, 256)

    def example_hints(self) -> dict[str, Any]:
        return {"dtype": torch.float32} if self.threshold < 1 else {}

    def describe(self, draw: Draw, frame: Frame) -> Apply:
        (threshold,) = frame.on_input_scale(self.threshold)
        if (0 < threshold < 1) if frame.value_scale > 1 else (threshold > 1):
            scale = "uint8 input's scale, 0..255" if frame.value_scale > 1 else "float input's scale, 0..1"
            raise InputError(f"threshold must be on the {scale}, got {self.threshold}")
        return tone_step(_tones.solarize, threshold / frame.value_scale, frame)


class RandomAutocontrast(Transform):
    """Stretch each channel to 0..1.

    Args:
        p: The chance for each sample.
    """

    def __init__(self, p: float = 0.5) -> None:
        super().__init__(p)

    def describe(self, draw: Draw, frame: Frame) -> Apply:
        return tone_step(_tones.autocontrast, 0, frame)


class RandomEqualize(Transform):
    """Flatten each channel's histogram, as Pillow does.

    Args:
        p: The chance for each sample.
    """

    def __init__(self, p: float = 0.5) -> None:
        super().__init__(p)

    def describe(self, draw: Draw, frame: Frame) -> Apply:
        return tone_step(_tones.equalize, 0, frame)


class RandomAdjustSharpness(Transform):
    """Blend with the smoothed image.

    Args:
        sharpness_factor: 0 is smooth, 1 changes nothing and 2 is sharp.
        p: The chance for each sample.
    """

    def __init__(self, sharpness_factor: float, p: float = 0.5) -> None:
        super().__init__(p)
        self.sharpness_factor = checks.number("sharpness_factor", sharpness_factor, 0)

    def describe(self, draw: Draw, frame: Frame) -> Apply:
        return tone_step(_tones.sharpen, self.sharpness_factor, frame)


class RandomInvert(Transform):
    """Take the negative.

    Args:
        p: The chance for each sample.
    """

    def __init__(self, p: float = 0.5) -> None:
        super().__init__(p)

    def describe(self, draw: Draw, frame: Frame) -> Recolor:
        return Recolor(-np.eye(frame.channels), offset=1)


class RandomGamma(Transform):
    """Raise each sample to its own power.

    Args:
        gamma: `(min, max)`, drawn uniformly on a log scale, or one number. Above 1 darkens.
        p: The chance for each sample.
    """

    def __init__(self, gamma: Range = (0.7, 1.5), *, p: float = 1.0) -> None:
        super().__init__(p)
        self.gamma = checks.positive_interval("gamma", checks.number_or_interval("gamma", gamma))

    def describe(self, draw: Draw, frame: Frame) -> Apply:
        gamma = np.exp(draw.uniform(*np.log(self.gamma)))
        return Apply(_intensity.power, (gamma, np.ones_like(gamma)), pointwise=True, unit_range=True)
