"""Puts arrays into the one form that each kernel is compiled for."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from lit_aug.core.images import to_working


def dense(array: ArrayLike, dtype: type = np.float32) -> NDArray:
    """A writable C-ordered copy: any other layout would compile the kernel again."""
    return np.array(array, dtype, order="C")


def source_of(image: Tensor) -> NDArray:
    """Contiguous uint8 or float32 images, to read only."""
    return (image if image.dtype == torch.uint8 else to_working(image)).detach().contiguous().numpy()


def planes_of(images: NDArray) -> tuple[NDArray, tuple[int, ...]]:
    """Contiguous images as `(B, C, pixels)`, and their (x, y, z) size."""
    return images.reshape(*images.shape[:2], -1), (*images.shape[:1:-1], 1)[:3]


def in_three_axes(points: NDArray, z: int) -> NDArray:
    """`(B, 3)` whole numbers from points that may have no z."""
    result = np.full((len(points), 3), z, np.int64)
    result[:, : points.shape[1]] = points
    return result


def new_images(count: int, channels: int, size: Sequence[int]) -> NDArray:
    """Unset float32 images of an (x, y, z) size, aligned to the cache lines.

    NumPy asks for huge pages, which makes a fresh output several times cheaper than torch's.
    """
    shape = count, channels, *size[::-1]
    length = math.prod(shape)
    buffer = np.empty(length + 16, np.float32)
    skipped = -buffer.__array_interface__["data"][0] % 64 // 4
    return buffer[skipped : skipped + length].reshape(shape)
