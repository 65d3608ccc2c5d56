"""A run of colour steps as the dense tables that kernels read."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from lit_aug.engine.pixels import PixelStep, PreparedRecolor, Rescale, unit_matrix

OFFSET, MEAN = 3, 4  # in a row of a recolouring: three factors on the pixel, the offset, three on the mean pixel


def is_rgb_recolouring(step: PixelStep) -> bool:
    return isinstance(step, PreparedRecolor) and step.change.shape[1] == 3


def recolouring_table(steps: Sequence[PreparedRecolor], count: int) -> NDArray:
    """`(K, B, 3, 7)`."""
    table, keep = np.zeros((len(steps), count, 3, 7), np.float32), unit_matrix(3)
    for entry, step in zip(table, steps, strict=True):
        entry[..., :OFFSET] = step.change + keep
        entry[..., OFFSET:MEAN] = step.offset
        if step.mean_matrix is not None:
            entry[..., MEAN:] = step.mean_matrix
    return table


def rescaling_table(step: Rescale | None, count: int, channels: int) -> NDArray:
    """`(B, C, 2)`: a scale and a shift."""
    table = np.empty((count, channels, 2), np.float32)
    table[..., 0] = 1 if step is None else step.scale.reshape(count, channels)
    table[..., 1] = 0 if step is None else step.shift.reshape(count, channels)
    if step is not None and step.rows is not None:
        table[~step.rows] = 1, 0
    return table
