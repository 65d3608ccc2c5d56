"""Host memory for large results.

The system clears fresh memory page by page, which costs a fifth of a stage. So a few blocks are kept once the last
tensor or view of them is gone, as any caching allocator does. A batch that somebody still holds is never touched.
"""

import ctypes
import weakref
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import DTypeLike, NDArray
from torch import Tensor

_LINE = 64  # bytes in a cache line
_MIN_BYTES, _MAX_BYTES, _MAX_BLOCKS = 2**20, 2**27, 6
_spare: dict[int, NDArray] = {}  # by size. Single dict operations are atomic, so finalisers need no lock.


def joined(pieces: Sequence[Tensor]) -> Tensor:
    """`torch.cat`, which on the host writes masks into memory that was used before."""
    first, length = pieces[0], sum(each.nbytes for each in pieces)
    is_plain = first.is_cpu and not first.is_floating_point() and all(each.dtype == first.dtype for each in pieces)
    if length < _MIN_BYTES or not is_plain:
        return torch.cat(list(pieces))
    out = torch.from_numpy(new_pixels(length, np.uint8)).view(first.dtype).view(-1, *first.shape[1:])
    return torch.cat(list(pieces), out=out)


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
