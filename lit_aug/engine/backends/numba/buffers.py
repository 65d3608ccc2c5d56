"""Pictures as the flat arrays that kernels take, and memory for their results.

The system clears fresh memory page by page, which costs a fifth of a stage. So a few blocks are kept once the last
tensor or view of them is gone, as any caching allocator does. A batch that somebody still holds is never touched.
"""

import ctypes
import math
import weakref
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import DTypeLike, NDArray

from lit_aug.core.ragged import Picture, Ragged, values_of
from lit_aug.engine.backends.numba.records import Place
from lit_aug.engine.plan import Plan
from lit_aug.engine.program import Kernel
from lit_aug.engine.transfer import BITS

Work = Callable[[int, int], None]  # a kernel with its arguments bound: makes the samples from a first up to a last

_LINE = 64  # bytes in a cache line
_MIN_BYTES, _MAX_BYTES, _MAX_BLOCKS = 2**20, 2**27, 6
_spare: dict[int, NDArray] = {}  # by size. Single dict operations are atomic, so finalisers need no lock.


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


def new_pixels(count: int, dtype: DTypeLike = np.float32) -> NDArray:
    """Unset, and aligned to the cache lines."""
    length = count * np.dtype(dtype).itemsize
    fitting = min((size for size in list(_spare) if length <= size <= 2 * length), default=0)
    block = _spare.pop(fitting, None)
    if block is None:  # a little larger, since mixed sizes need another length in each batch
        fitting = length + -length % 2 ** max(0, length.bit_length() - 3)
        block = np.empty(fitting + _LINE, np.uint8)  # NumPy asks for huge pages, and torch does not
    # Through a memoryview, so that every view keeps `pixels` alive and not just `block`.
    memory = block.data
    pixels = np.frombuffer(memory, dtype, count, -ctypes.addressof(ctypes.c_char.from_buffer(memory)) % _LINE)
    if _MIN_BYTES <= fitting <= _MAX_BYTES:
        weakref.finalize(pixels, _keep, fitting, block).atexit = False
    return pixels


def _keep(length: int, block: NDArray) -> None:
    _spare[length] = block
    for oldest in list(_spare)[:-_MAX_BLOCKS]:
        _spare.pop(oldest, None)
