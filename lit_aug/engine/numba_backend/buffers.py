"""Memory for the kernels' results.

The system clears fresh memory page by page, which costs a fifth of a stage. So a few blocks are kept once the last
tensor or view of them is gone, as any caching allocator does. A batch that somebody still holds is never touched.
"""

import ctypes
import math
import weakref
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

_LINE = 64  # bytes in a cache line
_MIN_BYTES, _MAX_BYTES, _MAX_BLOCKS = 2**20, 2**27, 4
_spare: dict[int, NDArray] = {}  # by size. Single dict operations are atomic, so finalisers need no lock.


def new_images(count: int, channels: int, size: Sequence[int]) -> NDArray:
    """Unset float32 images of an (x, y, z) size, aligned to the cache lines."""
    shape = count, channels, *size[::-1]
    length = 4 * math.prod(shape)
    block = _spare.pop(length, None)
    if block is None:
        block = np.empty(length + _LINE, np.uint8)  # NumPy asks for huge pages, and torch does not
    # Through a memoryview, so that every view keeps `images` alive and not just `block`.
    memory = block.data
    images = np.frombuffer(
        memory, np.float32, length // 4, -ctypes.addressof(ctypes.c_char.from_buffer(memory)) % _LINE
    )
    if _MIN_BYTES <= length <= _MAX_BYTES:
        weakref.finalize(images, _keep, length, block).atexit = False
    return images.reshape(shape)


def _keep(length: int, block: NDArray) -> None:
    _spare[length] = block
    for oldest in list(_spare)[:-_MAX_BLOCKS]:
        _spare.pop(oldest, None)
