"""Transforms that change tones by a rule other than a colour matrix. They expect values in 0..1."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from lit_aug.core import checks
from lit_aug.core.errors import InputError
from lit_aug.engine import Apply, Draw, Frame, ops
from lit_aug.engine.steps.values import Slot
from lit_aug.functional._call import require_colour, require_flat
from lit_aug.functional._clahe import clahe
from lit_aug.transforms._arguments import Range
from lit_aug.transforms._base import Transform


class RandomPosterize(Transform):
    """Keep the upper bits of each 8-bit level.

    Args:
        bits: 0 to 8.
        p: The chance for each sample.
    """

    def __init__(self, bits: int, p: float = 0.5) -> None:
        super().__init__(p)
        self.bits = checks.integer("bits", bits, 0, 8)

    def describe(self, draw: Draw, frame: Frame) -> Slot:
        return Slot((ops.posterize,), (self.bits,))


class RandomSolarize(Transform):
    """Invert the values from a threshold up.

    Args:
        threshold: On the scale of the pipeline's input: 128 is the middle for uint8. None is the middle of any.
        p: The chance for each sample.
    """

    def __init__(self, threshold: float | None, p: float = 0.5) -> None:
        super().__init__(p)
        self.threshold = None if threshold is None else checks.number("threshold", threshold, 0, 256)

    def example_hints(self) -> dict[str, Any]:
        return {"dtype": torch.float32} if self.threshold is not None and self.threshold < 1 else {}

    def describe(self, draw: Draw, frame: Frame) -> Slot:
        if self.threshold is None:
            return Slot((ops.solarize,), (0.5,))
        (threshold,) = frame.on_input_scale(self.threshold)
        if (0 < threshold < 1) if frame.value_scale > 1 else (threshold > 1):
            scale = f"input's scale, 0..{frame.value_scale:g}" if frame.value_scale > 1 else "float input's scale, 0..1"
            raise InputError(f"threshold must be on the {scale}, got {self.threshold}")
        return Slot((ops.solarize,), (threshold / frame.value_scale,))


class RandomAutocontrast(Transform):
    """Stretch each channel to 0..1.

    Args:
        p: The chance for each sample.
    """

    def __init__(self, p: float = 0.5) -> None:
        super().__init__(p)

    def describe(self, draw: Draw, frame: Frame) -> Slot:
        return Slot((ops.autocontrast,))


class RandomEqualize(Transform):
    """Flatten each channel's histogram, as Pillow does.

    Args:
        p: The chance for each sample.
    """

    def __init__(self, p: float = 0.5) -> None:
        super().__init__(p)

    def describe(self, draw: Draw, frame: Frame) -> Slot:
        return Slot((ops.equalize,))


class RandomAdjustSharpness(Transform):
    """Blend with the smoothed image.

    Args:
        sharpness_factor: 0 is smooth, 1 changes nothing and 2 is sharp.
        p: The chance for each sample.
    """

    def __init__(self, sharpness_factor: float, p: float = 0.5) -> None:
        super().__init__(p)
        self.sharpness_factor = checks.number("sharpness_factor", sharpness_factor, 0)

    def describe(self, draw: Draw, frame: Frame) -> Slot:
        require_flat("a change of sharpness", frame.spatial_dims)
        return Slot((ops.sharpen,), (self.sharpness_factor,))


class RandomInvert(Transform):
    """Take the negative.

    Args:
        p: The chance for each sample.
    """

    def __init__(self, p: float = 0.5) -> None:
        super().__init__(p)

    def describe(self, draw: Draw, frame: Frame) -> Slot:
        return Slot((ops.invert,))


class RandomGamma(Transform):
    """Raise each sample to its own power.

    Args:
        gamma: `(min, max)`, drawn uniformly on a log scale, or one number. Above 1 darkens.
        p: The chance for each sample.
    """

    def __init__(self, gamma: Range = (0.7, 1.5), *, p: float = 1.0) -> None:
        super().__init__(p)
        self.gamma = checks.positive_interval("gamma", checks.number_or_interval("gamma", gamma))

    def describe(self, draw: Draw, frame: Frame) -> Slot:
        gamma = np.exp(draw.uniform(*np.log(self.gamma)))
        return Slot((ops.gamma,), (gamma,))


class CLAHE(Transform):
    """Equalize each tile's histogram, with a limit on the gain, as OpenCV does. Of RGB, it changes Lab's lightness.

    Args:
        clip_limit: `(min, max)` of the limit, in multiples of a flat histogram's height; or one number for 1 up to it.
        tile_grid_size: The number of tiles along (x, y).
        p: The chance for each sample.
    """

    def __init__(self, clip_limit: Range = 4.0, tile_grid_size: Sequence[int] = (8, 8), p: float = 0.5) -> None:
        super().__init__(p)
        self.clip_limit = checks.interval(
            "clip_limit", (1, clip_limit) if len(checks.items(clip_limit)) == 1 else clip_limit, 1
        )
        self.tile_grid_size = checks.height_and_width("tile_grid_size", tile_grid_size)

    def describe(self, draw: Draw, frame: Frame) -> Apply:
        require_flat(self.name, frame.spatial_dims)
        require_colour(self.name, frame.channels)
        return Apply(clahe, (draw.uniform(*self.clip_limit), self.tile_grid_size), unit_range=True)
