"""Puts arrays into the one form that each kernel is compiled for."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from lit_aug.core.images import to_working

Kernel = Callable[[NDArray], None]  # with its arguments bound: runs the samples with these numbers
Size = tuple[int, int, int]  # (x, y, z)


def dense(array: ArrayLike, dtype: type = np.float32) -> NDArray:
    """A writable C-ordered copy: any other layout would compile the kernel again."""
    return np.array(array, dtype, order="C")


def source_of(image: Tensor) -> NDArray:
    """Contiguous uint8 or float32 images, to read only."""
    return (image if image.dtype == torch.uint8 else to_working(image).detach()).contiguous().numpy()


def planes_of(images: NDArray) -> tuple[NDArray, tuple[int, ...]]:
    """Contiguous images as `(B, C, pixels)`, and their (x, y, z) size."""
    return images.reshape(*images.shape[:2], -1), (*images.shape[:1:-1], 1)[:3]


def in_three_axes(points: NDArray, z: int) -> NDArray:
    """`(B, 3)` whole numbers from points that may have no z."""
    result = np.full((len(points), 3), z, np.int64)
    result[:, : points.shape[1]] = points
    return result
