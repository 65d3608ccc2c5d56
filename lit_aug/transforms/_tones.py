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
from lit_aug.transforms._arguments import Range, positive_range
from lit_aug.transforms._base import Transform


class RandomPosterize(Transform):
    """Keep the upper bits of each 8-bit level. It expects values in 0..1.

    Args:
        bits: How many to keep, 0 to 8.
        p: The probability of applying it, for each sample.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> T.RandomPosterize(bits=2, p=1)(torch.tensor([[[[100, 200]]]], dtype=torch.uint8)) * 255
        tensor([[[[ 64., 192.]]]])
    """

    def __init__(self, bits: int, p: float = 0.5) -> None:
        super().__init__(p)
        self.bits = checks.integer("bits", bits, 0, 8)

    def describe(self, draw: Draw, frame: Frame) -> Slot:
        return Slot((ops.posterize,), (self.bits,))


class RandomSolarize(Transform):
    """Invert the values at or above a threshold. It expects values in 0..1.

    Args:
        threshold: On the scale of the pipeline's input: the middle is 128 for uint8, 32768 for uint16 and 0.5 for
            floats. None is the middle of any.
        p: The probability of applying it, for each sample.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> T.RandomSolarize(0.5, p=1)(torch.tensor([[[[0.3, 0.9]]]]))
        tensor([[[[0.3000, 0.1000]]]])
    """

    def __init__(self, threshold: float | None, p: float = 0.5) -> None:
        super().__init__(p)
        self.threshold = None if threshold is None else checks.number("threshold", threshold, 0, 2**16)

    def example_hints(self) -> dict[str, Any]:
        if self.threshold is None or 1 <= self.threshold <= 256:
            return {}
        return {"dtype": torch.float32 if self.threshold < 1 else torch.uint16}

    def describe(self, draw: Draw, frame: Frame) -> Slot:
        self.note(draw, threshold=frame.value_scale / 2 if self.threshold is None else self.threshold)
        if self.threshold is None:
            return Slot((ops.solarize,), (0.5,))
        (threshold,) = frame.on_input_scale(self.threshold)
        if (0 < threshold < 1 or threshold > frame.value_scale + 1) if frame.value_scale > 1 else (threshold > 1):
            scale = f"input's scale, 0..{frame.value_scale:g}" if frame.value_scale > 1 else "float input's scale, 0..1"
            raise InputError(f"threshold must be on the {scale}, got {self.threshold}")
        return Slot((ops.solarize,), (threshold / frame.value_scale,))


class RandomAutocontrast(Transform):
    """Stretch each channel of each sample to the whole of 0..1. A constant channel stays as it is.

    Args:
        p: The probability of applying it, for each sample.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> T.RandomAutocontrast(p=1)(torch.tensor([[[[0.2, 0.3, 0.6]]]]))
        tensor([[[[0.0000, 0.2500, 1.0000]]]])
    """

    def __init__(self, p: float = 0.5) -> None:
        super().__init__(p)

    def describe(self, draw: Draw, frame: Frame) -> Slot:
        return Slot((ops.autocontrast,))


class RandomEqualize(Transform):
    """Equalize the 256-bin histogram of each channel of each sample, as Pillow does. It expects values in 0..1.

    Args:
        p: The probability of applying it, for each sample.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> dark = torch.linspace(0, 0.25, 32 * 32).view(1, 1, 32, 32)
        >>> T.RandomEqualize(p=1)(dark).max()
        tensor(1.)
    """

    def __init__(self, p: float = 0.5) -> None:
        super().__init__(p)

    def describe(self, draw: Draw, frame: Frame) -> Slot:
        return Slot((ops.equalize,))


class RandomAdjustSharpness(Transform):
    """Blend each 2-D image in 0..1 with a smoothed copy, as Pillow does. The outermost pixels stay.

    Args:
        sharpness_factor: 0 gives the smoothed copy, 1 changes nothing and 2 sharpens.
        p: The probability of applying it, for each sample.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> dot = torch.zeros(1, 1, 3, 3)
        >>> dot[..., 1, 1] = 0.5
        >>> T.RandomAdjustSharpness(2, p=1)(dot)[0, 0, 1]
        tensor([0.0000, 0.8077, 0.0000])
    """

    def __init__(self, sharpness_factor: float, p: float = 0.5) -> None:
        super().__init__(p)
        self.sharpness_factor = checks.number("sharpness_factor", sharpness_factor, 0)

    def describe(self, draw: Draw, frame: Frame) -> Slot:
        require_flat("a change of sharpness", frame.spatial_dims)
        return Slot((ops.sharpen,), (self.sharpness_factor,))


class RandomInvert(Transform):
    """Take the negative, `1 - image`. It expects values in 0..1.

    Args:
        p: The probability of applying it, for each sample.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> T.RandomInvert(p=1)(torch.tensor([[[[0.0, 0.25]]]]))
        tensor([[[[1.0000, 0.7500]]]])
    """

    def __init__(self, p: float = 0.5) -> None:
        super().__init__(p)

    def describe(self, draw: Draw, frame: Frame) -> Slot:
        return Slot((ops.invert,))


class RandomGamma(Transform):
    """Raise each sample to a random power. It expects values in 0..1; `RandomIntensityGamma` takes any.

    Args:
        gamma: `(min, max)`, drawn uniformly on a log scale, or one number. Above 1 darkens.
        p: The probability of applying it, for each sample.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> T.RandomGamma(2)(torch.tensor([[[[0.5, 1.0]]]]))
        tensor([[[[0.2500, 1.0000]]]])
    """

    def __init__(self, gamma: Range = (0.7, 1.5), *, p: float = 1.0) -> None:
        super().__init__(p)
        self.gamma = positive_range("gamma", gamma)

    def describe(self, draw: Draw, frame: Frame) -> Slot:
        gamma = np.exp(draw.uniform(*np.log(self.gamma)))
        return Slot((ops.gamma,), (gamma,))


class CLAHE(Transform):
    """Apply contrast-limited adaptive histogram equalization to 2-D images in 0..1, as OpenCV does.

    Of an RGB image it changes Lab's lightness.

    Args:
        clip_limit: `(min, max)` of the limit, in multiples of a flat histogram's height; or one number for 1 up to it.
        tile_grid_size: The number of tiles along (x, y).
        p: The probability of applying it, for each sample.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> dull = torch.linspace(0.4, 0.6, 32 * 32).view(1, 1, 32, 32)
        >>> bool(T.CLAHE(clip_limit=(4, 4), tile_grid_size=(1, 1), p=1)(dull).std() > 3 * dull.std())
        True
    """

    def __init__(self, clip_limit: Range = 4.0, tile_grid_size: Sequence[int] = (8, 8), p: float = 0.5) -> None:
        super().__init__(p)
        self.clip_limit = checks.interval(
            "clip_limit", (1, clip_limit) if len(checks.items(clip_limit)) == 1 else clip_limit, 1
        )
        self.tile_grid_size = checks.height_and_width("tile_grid_size", tile_grid_size)
        checks.count("tile_grid_size", max(self.tile_grid_size), 1, 256)  # each tile has a histogram

    def describe(self, draw: Draw, frame: Frame) -> Apply:
        require_flat(self.name, frame.spatial_dims)
        require_colour(self.name, frame.channels)
        return Apply(clahe, (draw.uniform(*self.clip_limit), self.tile_grid_size), unit_range=True)
