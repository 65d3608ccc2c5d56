"""What a `MemoryCache` holds of a photograph, and of any dataset's sample."""

import io
import os
import pickle
import struct
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lit_aug.core.images import bits_of
from lit_aug.core.pickling import ValuePickler
from lit_aug.datasets.cache.memory import MemoryCache
from lit_aug.datasets.cache.store import digest
from lit_aug.datasets.images.unread import Encoded

_SIDES = struct.Struct("<QQ48x")  # before a photograph's interleaved pixels
_LENGTH = struct.Struct("<Q56x")  # of a sample's image, which lies between this and the pickled rest
_SECOND, _TICK = 10**9, 10**7  # the steps in which old file systems, and at most the kernel, keep a file's times


def file_stamp(path: str | bytes) -> bytes | None:
    """What changes when the file does. None if it is missing, or so new that it could change again unnoticed."""
    try:
        status = os.stat(path)  # noqa: PTH116  # several times faster than Path
    except OSError:
        return None
    changed = status.st_ctime_ns  # a copy can keep a file's size and its modification time
    if 0 <= time.time_ns() - changed < (_TICK if changed % _SECOND else 2 * _SECOND):
        return None
    return b"%d %d %d " % (status.st_size, status.st_mtime_ns, changed)


def cached_photo(cache: MemoryCache, path: bytes, settings: bytes, opened: Callable[[bytes], Any]) -> NDArray | Encoded:
    """The kept pixels, or else those of `opened`, which are kept once they are decoded."""
    if (stamp := file_stamp(path)) is None:
        return opened(path)
    if (record := cache.get(key := digest(settings + stamp + path))) is not None:
        height, width = _SIDES.unpack_from(record)
        return np.ndarray((3, height, width), np.uint8, record, _SIDES.size, (1, 3 * width, 3))
    if isinstance(photo := opened(path), Encoded):
        return photo._replace(decode=lambda: _kept(cache, key, photo.decode()))
    return _kept(cache, key, photo)


def _kept(cache: MemoryCache, key: bytes, pixels: NDArray) -> NDArray:
    cache.put(key, [_SIDES.pack(*pixels.shape[1:]), pixels.transpose(1, 2, 0)])
    return pixels


def record_of(sample: Any, image: Tensor | None) -> list[Any]:
    """The `image` in it comes back as a view of the cache, and all else as copies, which users' code may change."""
    bits = np.empty(0, np.uint8) if image is None else np.ascontiguousarray(bits_of(image))
    pickler = _Pickler(file := io.BytesIO())
    pickler.image = image
    pickler.dump(sample)
    if pickler.uses > 1:  # the other may reach the user as it is
        return record_of(sample, None)
    return [_LENGTH.pack(bits.nbytes), bits.reshape(-1).view(np.uint8), file.getvalue()]


def sample_in(record: memoryview) -> Any:
    (length,) = _LENGTH.unpack_from(record)
    unpickler = _Unpickler(io.BytesIO(record[_LENGTH.size + length :]))
    unpickler.record = record
    return unpickler.load()


class _Pickler(ValuePickler):
    image: Tensor | None
    uses = 0

    def persistent_id(self, value: Any) -> Any:
        if not isinstance(value, Tensor) or value is not self.image:
            return None
        self.uses += 1
        return tuple(value.shape), bits_of(value).dtype.str, value.dtype


class _Unpickler(pickle.Unpickler):
    record: memoryview

    def persistent_load(self, form: Any) -> Tensor:
        shape, bits, dtype = form
        return torch.from_numpy(np.ndarray(shape, bits, self.record, _LENGTH.size)).view(dtype)
