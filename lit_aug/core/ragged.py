"""A batch of pictures of mixed sizes, without padding."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lit_aug.compat.tv_tensors import as_kind


class Ragged:
    """Contiguous samples, one after another in a flat buffer. It answers for its shape as the padded batch would.

    Args:
        pixels: The buffer.
        leading: A sample's shape before its spatial axes: `(channels,)` for an image, and often `()` for a mask.
        sizes: `(B, n)` on the host: each sample's width, height and, for volumes, depth.
        kind: `"Mask"` or `"Video"` if the samples had that type of torchvision's, which tells their role.
        whole: If the samples are windows, the sizes of the pictures that they were cut from. The shape is theirs.
    """

    def __init__(
        self,
        pixels: Tensor,
        leading: Sequence[int],
        sizes: NDArray,
        kind: str | None = None,
        whole: NDArray | None = None,
    ) -> None:
        self.pixels, self.leading, self.sizes, self.kind = pixels, tuple(leading), sizes, kind
        self.whole = sizes if whole is None else whole
        self.shape = torch.Size([len(sizes), *leading, *(int(side.max()) for side in self.whole.T[::-1])])

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> torch.dtype:
        return self.pixels.dtype

    @property
    def device(self) -> torch.device:
        return self.pixels.device

    @property
    def starts(self) -> NDArray:
        """`(B + 1,)`: where each sample begins in the buffer, and where the last one ends."""
        return np.concatenate([[0], self.sizes.prod(axis=1).cumsum()]) * math.prod(self.leading)

    def is_complex(self) -> bool:
        return self.pixels.is_complex()

    def holding(self, pixels: Tensor) -> "Ragged":
        """The same samples with other values."""
        other = object.__new__(Ragged)
        vars(other).update(vars(self), pixels=pixels)
        return other

    def to(self, device: Any, non_blocking: bool = True) -> "Ragged":
        return self.holding(self.pixels.to(device, non_blocking=non_blocking and torch.device(device).type == "cuda"))

    def pin_memory(self) -> "Ragged":
        return self.holding(self.pixels.pin_memory())

    def samples(self) -> list[Tensor]:
        """A view of each."""
        pieces = self.pixels.split(np.diff(self.starts).tolist())
        return [
            piece.view(*self.leading, *size) for piece, size in zip(pieces, self.sizes[:, ::-1].tolist(), strict=True)
        ]

    def on_host(self, rows: Sequence[int]) -> list[NDArray]:
        """Some samples as arrays. Off the host, this waits for the device."""
        samples = self.samples()
        return [samples[row].numpy(force=True) for row in rows]

    def padded(self, count: int | None = None) -> Tensor:
        """The first `count` samples, or all, at the top left of zeros. This loops, so it is not for the device path."""
        samples = self.samples()[:count]
        canvas = self.pixels.new_zeros(len(samples), *np.max([sample.shape for sample in samples], axis=0))
        for row, sample in enumerate(samples):
            canvas[row][tuple(map(slice, sample.shape))] = sample
        return as_kind(canvas, self.kind)


Picture = Tensor | Ragged  # a batch of images or masks


def values_of(picture: Picture) -> Tensor:
    """The tensor that holds the pixels."""
    return picture.pixels if isinstance(picture, Ragged) else picture


def regrouped(picture: Picture, count: int, leading: Sequence[int], dims: int) -> Picture:
    """The same pixels as `count` samples with the axes `leading`: frames or channels become samples, or the reverse."""
    if isinstance(picture, Tensor):
        return picture.reshape(count, *leading, *picture.shape[-dims:])
    rows = np.arange(count) * len(picture) // count
    return Ragged(picture.pixels, leading, picture.sizes[rows], whole=picture.whole[rows])
