"""A batch of photographs as it leaves a worker, and the one copy that makes it a batch of tensors."""

import mmap
import os
import weakref
from collections.abc import Iterable, Iterator
from functools import partial
from multiprocessing import reduction
from typing import Any, BinaryIO, ClassVar, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from torch.utils.data import get_worker_info

from lit_aug.core.ragged import Ragged
from lit_aug.core.threads import run_all
from lit_aug.datasets.images.decode import planes_of

_IN_USE = b"\1"
_BYTES_A_THREAD = 2**21  # less is copied sooner than a thread wakes


class Packed(NamedTuple):
    """Pictures that lie in a flat buffer, each as its three planes."""

    pixels: Any  # `numpy()` gives the buffer; or, within one process, a list of the planes
    starts: NDArray
    sizes: NDArray  # (B, 2): height and width
    labels: NDArray | None

    @classmethod
    def of(cls, pictures: Iterable[Image.Image], labels: NDArray | None) -> "Packed":
        """One picture at a time, so that the next is decoded into the same warm memory."""
        shapes = []

        def planes() -> Iterator[bytes]:
            for picture in pictures:
                shapes.append((picture.height, picture.width))
                yield from planes_of(picture)

        if get_worker_info() is None:
            pixels: Any = list(planes())
        elif hasattr(os, "memfd_create"):
            pixels = _MemoryFile(planes())
        else:
            pixels = torch.frombuffer(bytearray().join(planes()), dtype=torch.uint8)  # a tensor travels shared
        sizes = np.array(shapes, np.int64)
        return cls(pixels, np.cumsum([0, *3 * sizes[:-1].prod(1)]), sizes, labels)

    def unpack(self, pinned: bool) -> tuple[Any, Tensor | None]:
        """What `collate` gives for the same samples, with `flat`."""
        lengths = (3 * self.sizes.prod(1)).tolist()
        if isinstance(self.pixels, list):
            pieces = [np.frombuffer(plane, np.uint8) for plane in self.pixels]
        else:
            source = self.pixels.numpy()
            pieces = [
                source[start : start + length] for start, length in zip(self.starts.tolist(), lengths, strict=True)
            ]
        # NumPy asks for huge pages, which makes a fresh batch several times cheaper than torch's.
        flat = (
            torch.empty(sum(lengths), dtype=torch.uint8, device="cpu", pin_memory=True)
            if pinned
            else torch.from_numpy(np.empty(sum(lengths), np.uint8))
        )
        ends = np.cumsum([len(piece) for piece in pieces[:-1]], dtype=int)
        places = list(zip(np.split(flat.numpy(), ends), pieces, strict=True))

        def copy(share: list[Any]) -> None:
            for place, piece in share:
                place[:] = piece

        threads = max(1, min(torch.get_num_threads(), flat.nbytes // _BYTES_A_THREAD))
        run_all([partial(copy, places[first::threads]) for first in range(threads)])
        is_mixed = bool((self.sizes != self.sizes[0]).any())
        images = (
            Ragged(flat, [3], self.sizes[:, ::-1].copy())
            if is_mixed
            else flat.view(len(lengths), 3, *self.sizes[0].tolist())
        )
        batch = images if self.labels is None else [images, torch.from_numpy(self.labels)]
        return batch, torch.from_numpy(self.sizes) if is_mixed else None


class _MemoryFile:
    """A worker's pixels, which travel as a descriptor and need no /dev/shm.

    Fresh shared pages cost half as much as decoding, so a file is used again once the receiver has cleared its
    first byte.
    """

    _pool: ClassVar[list[BinaryIO]] = []

    def __init__(self, planes: Iterable[bytes]) -> None:
        free = next((file for file in self._pool if os.pread(file.fileno(), 1, 0) != _IN_USE), None)
        if free is None:
            self._pool.append(free := os.fdopen(os.memfd_create("lit_aug"), "wb"))
        free.seek(1)
        free.writelines(planes)
        free.flush()
        os.pwrite(free.fileno(), _IN_USE, 0)
        self._descriptor, self._length = free.fileno(), free.tell()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Received, (reduction.DupFd(self._descriptor), self._length)

    def numpy(self) -> NDArray:
        flags = mmap.MAP_SHARED | mmap.MAP_POPULATE
        return np.frombuffer(mmap.mmap(self._descriptor, self._length, flags, mmap.PROT_READ), np.uint8, offset=1)


class _Received(_MemoryFile):
    def __init__(self, sent: Any, length: int) -> None:
        self._descriptor, self._length = sent.detach(), length
        weakref.finalize(self, _hand_back, self._descriptor, os.getpid())


def _hand_back(descriptor: int, receiver: int) -> None:
    if os.getpid() == receiver:  # and not a worker that was forked meanwhile
        os.pwrite(descriptor, b"\0", 0)
    os.close(descriptor)
