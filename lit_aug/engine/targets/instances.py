"""A list with any number of masks for each sample, as one batch of single planes."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from lit_aug.core.errors import InputError
from lit_aug.core.images import plain
from lit_aug.core.memory import joined
from lit_aug.core.ragged import Picture, Ragged, values_of


class Instances:
    """Nothing is padded, and no program depends on how many masks there are.

    Attributes:
        planes: All masks, as a batch with one channel.
        rows: For each of them, its sample.
    """

    def __init__(self, masks: Sequence[Tensor], dims: int) -> None:
        self._leading, self._container = [each.shape[:-dims] for each in masks], type(masks)
        self._counts = np.array([math.prod(each) for each in self._leading])
        pieces = [plain(each).reshape(-1) for each in masks]
        sizes = np.array([each.shape[: -dims - 1 : -1] for each in masks])
        self.rows = np.arange(len(masks)).repeat(self._counts)
        if not len(self.rows):  # no kernel takes an empty batch
            self.rows, pieces = np.zeros(1, int), [pieces[0].new_zeros(sizes[0].prod())]
        self.planes = _batch(joined(pieces), sizes[self.rows])

    def split(self, moved: Picture, sizes: np.ndarray) -> Sequence[Tensor]:
        """The way back, for samples that now have `sizes`."""
        lengths = self._counts * sizes.prod(axis=1)
        pieces = values_of(moved).reshape(-1)[: lengths.sum()].split(lengths.tolist())
        shapes = ((*leading, *size) for leading, size in zip(self._leading, sizes[:, ::-1].tolist(), strict=True))
        return self._container(map(Tensor.view, pieces, shapes))  # type: ignore[call-arg]


def _batch(pixels: Tensor, sizes: np.ndarray) -> Picture:
    is_mixed = (sizes != sizes[0]).any()
    return Ragged(pixels, [1], sizes) if is_mixed else pixels.view(len(sizes), 1, *sizes[0, ::-1].tolist())


def stacked(pictures: Sequence[Tensor], dims: int | None) -> Picture:
    """One `(C, ...)` picture for each sample, or with `dims` one with any leading axes, as a batch."""
    if len({each.shape for each in pictures}) == 1:
        return torch.stack([plain(each) for each in pictures])
    dims = dims or pictures[0].ndim - 1
    if len(leading := {tuple(each.shape[:-dims]) for each in pictures}) > 1:
        raise InputError(f"every picture in a batch must have the same frames and channels, got {sorted(leading)}")
    sizes = np.array([each.shape[: -dims - 1 : -1] for each in pictures])
    return Ragged(torch.cat([plain(each).reshape(-1) for each in pictures]), leading.pop(), sizes)
