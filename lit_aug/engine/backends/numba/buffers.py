"""Pictures as the flat arrays that kernels take."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from lit_aug.core.memory import new_pixels
from lit_aug.core.ragged import Picture, Ragged, values_of
from lit_aug.engine.backends.numba.records import Place
from lit_aug.engine.plan import Plan
from lit_aug.engine.program import Kernel
from lit_aug.engine.transfer import BITS

Work = Callable[[int, int], None]  # a kernel with its arguments bound: makes the samples from a first up to a last


class Buffer(NamedTuple):
    pixels: NDArray
    place: Place
    height: int  # of the tallest sample, if the buffer may hold bytes

    @property
    def is_padded(self) -> bool:
        return self.place[3] > 0


def buffer_of(picture: Picture, kernel: Kernel, plan: Plan, is_mask: bool) -> Buffer:
    """The source of `kernel`: an image as uint8 or float32, or a mask's bits."""
    values, canvas = values_of(picture), tuple(picture.shape[: -plan.dims - 1 : -1])
    if is_mask:
        values = values.detach().contiguous().view(BITS[values.dtype.itemsize])
    elif values.dtype != torch.uint8:
        values = values.detach().float()
    is_padded = not isinstance(picture, Ragged) and plan.layouts[kernel.source_at].pixels != len(picture) * math.prod(
        canvas
    )
    place = kernel.source_at, kernel.source_channels, 0, *((*canvas, 1)[:3] if is_padded else (0, 0, 0)), 0, 0
    return Buffer(values.contiguous().numpy().reshape(-1), place, canvas[1])  # type: ignore[arg-type]


def flat_place(at: int, channels: int, origin: int = 0) -> Place:
    return at, channels, origin, 0, 0, 0, 0, 0


def new_buffer(kernel: Kernel, plan: Plan, like: Buffer | None, slots: int = 0) -> Buffer:
    """For the result of `kernel`, in float32 or in the dtype of `like`. With `slots`, for that many samples at once."""
    layout, dtype = plan.layouts[kernel.target_at], np.float32 if like is None else like.pixels.dtype
    if not slots:
        return Buffer(
            new_pixels(layout.pixels * kernel.channels, dtype), flat_place(kernel.target_at, kernel.channels), 0
        )
    largest = int(layout.sizes.prod(axis=1).max())
    place = kernel.target_at, kernel.channels, 0, 0, 0, 0, slots, largest
    return Buffer(new_pixels(slots * largest * kernel.channels, dtype), place, 0)


def picture_of(buffer: Buffer, source: Picture, plan: Plan, is_mask: bool) -> Picture:
    """A result. A mask has the leading axes of its `source`."""
    (sizes, _, is_mixed), pixels = plan.layouts[buffer.place[0]], buffer.pixels
    leading = source.shape[1 : -plan.dims] if is_mask else buffer.place[1:2]
    values = torch.from_numpy(pixels if is_mixed else pixels.reshape(len(sizes), *leading, *sizes[0, ::-1].tolist()))
    values = values.view(source.dtype) if is_mask else values
    return Ragged(values, leading, sizes) if is_mixed else values
