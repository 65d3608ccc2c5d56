"""Transforms that merge or reorder the channels."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from lit_aug.core import checks
from lit_aug.core.errors import InputError
from lit_aug.engine import Draw, Frame, Recolor, Step, ops
from lit_aug.engine.steps.values import RepeatFirstChannel, Slot
from lit_aug.functional._call import require_colour
from lit_aug.transforms._base import Transform


class Grayscale(Transform):
    """Convert RGB to luma (ITU-R 601): `0.299 R + 0.587 G + 0.114 B`.

    Args:
        num_output_channels: 1, or 3 equal ones.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> T.Grayscale()(torch.eye(3).view(3, 3, 1, 1)).flatten()
        tensor([0.2990, 0.5870, 0.1140])
    """

    is_preprocessing = sets_channels = True

    def __init__(self, num_output_channels: int = 1) -> None:
        super().__init__()
        self.num_output_channels = checks.integer("num_output_channels", num_output_channels)
        if num_output_channels not in (1, 3):
            raise InputError(f"num_output_channels must be 1 or 3, got {num_output_channels}")

    def describe(self, draw: Draw, frame: Frame) -> Iterator[Step]:
        require_colour(self.name, frame.channels)
        yield Slot((ops.saturation,), (0,))
        if frame.channels != self.num_output_channels:
            yield RepeatFirstChannel(self.num_output_channels)

    def example_hints(self) -> dict[str, Any]:
        return {"channels": 3}


class RandomChannelPermutation(Transform):
    """Shuffle each sample's channels. It expects values in 0..1, so it goes before `Normalize`.

    Args:
        p: The probability of applying it, for each sample.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> pixels = torch.tensor([0.1, 0.2, 0.3]).view(1, 3, 1, 1).repeat(2, 1, 1, 1)
        >>> T.RandomChannelPermutation()(pixels, seed=0).flatten(1)
        tensor([[0.2000, 0.3000, 0.1000],
                [0.1000, 0.2000, 0.3000]])
    """

    def __init__(self, *, p: float = 1.0) -> None:
        super().__init__(p)

    def describe(self, draw: Draw, frame: Frame) -> Recolor:
        return permuted_channels(draw, frame)


def permuted_channels(draw: Draw, frame: Frame) -> Recolor:
    return Recolor(np.eye(frame.channels)[draw.permutation(frame.channels)])
