"""Transforms that merge or reorder the channels."""

from collections.abc import Iterator

import numpy as np

from lit_aug.core import checks
from lit_aug.core.errors import InputError
from lit_aug.engine import Draw, Frame, Recolor, Step, ops
from lit_aug.engine.steps.values import FirstChannel, Repeat, Slot
from lit_aug.functional._call import require_colour
from lit_aug.transforms._base import Transform


class Grayscale(Transform):
    """Turn every sample into its luma.

    Args:
        num_output_channels: 1 or 3.
    """

    def __init__(self, num_output_channels: int = 1) -> None:
        super().__init__()
        self.num_output_channels = checks.integer("num_output_channels", num_output_channels)
        if num_output_channels not in (1, 3):
            raise InputError(f"num_output_channels must be 1 or 3, got {num_output_channels}")

    def describe(self, draw: Draw, frame: Frame) -> Iterator[Step]:
        require_colour(self.name, frame.channels)
        yield Slot((ops.saturation,), (0,))
        if frame.channels != self.num_output_channels:
            yield Repeat(3) if frame.channels == 1 else FirstChannel()


class RandomChannelPermutation(Transform):
    """Put each sample's channels in an order of its own. It expects values in 0..1, so it goes before `Normalize`.

    Args:
        p: The chance for each sample.
    """

    def __init__(self, *, p: float = 1.0) -> None:
        super().__init__(p)

    def describe(self, draw: Draw, frame: Frame) -> Recolor:
        return permuted_channels(draw, frame)


def permuted_channels(draw: Draw, frame: Frame) -> Recolor:
    return Recolor(np.eye(frame.channels)[draw.permutation(frame.channels)])
