"""A batch of photographs without its filler, which is how it leaves a worker."""

import mmap
import os
from collections.abc import Iterable
from functools import partial
from multiprocessing import reduction
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from torch.utils.data import get_worker_info

from lit_aug.core.threads import run_all
from lit_aug.datasets.decode import planes_of

_BYTES_A_THREAD = 2**21  # less is copied sooner than a thread wakes


class Packed(NamedTuple):
    """Pictures that lie in a flat buffer, each as its three planes."""

    pixels: Any  # `numpy()` gives the buffer
    starts: NDArray
    sizes: NDArray  # (B, 2): height and width
    labels: NDArray | None

    @classmethod
    def of(cls, pictures: Iterable[Image.Image], labels: NDArray | None) -> "Packed":
        """One picture at a time, so that the next is decoded into the same warm memory."""
        pixels = _MemoryFile() if get_worker_info() is not None and hasattr(os, "memfd_create") else _Buffer()
        shapes = []
        for picture in pictures:
            pixels.append(b"".join(planes_of(picture)))
            shapes.append((picture.height, picture.width))
        sizes = np.array(shapes, np.int64)
        return cls(pixels, np.cumsum([0, *3 * sizes[:-1].prod(1)]), sizes, labels)

    def unpack(self) -> tuple[Any, Tensor | None]:
        """What `collate` gives for the same samples."""
        source, is_mixed = self.pixels.numpy(), bool((self.sizes != self.sizes[0]).any())
        # NumPy asks for huge pages, which makes a fresh batch several times cheaper than torch's.
        canvas = np.empty((len(self.sizes), 3, *self.sizes.max(0)), np.uint8)
        places = list(zip(canvas, self.starts.tolist(), self.sizes.tolist(), strict=True))

        def copy(share: list[Any]) -> None:
            for row, start, (height, width) in share:
                if is_mixed:
                    row.fill(0)
                row[:, :height, :width] = source[start : start + 3 * height * width].reshape(3, height, width)

        threads = max(1, min(torch.get_num_threads(), canvas.nbytes // _BYTES_A_THREAD))
        run_all([partial(copy, places[first::threads]) for first in range(threads)])
        images = torch.from_numpy(canvas)
        batch = images if self.labels is None else [images, torch.from_numpy(self.labels)]
        return batch, torch.from_numpy(self.sizes) if is_mixed else None


class _Buffer:
    """Travels as a shared tensor."""

    def __init__(self) -> None:
        self._bytes = bytearray()
        self.append = self._bytes.extend

    def __reduce__(self) -> tuple[Any, ...]:
        return Tensor.detach, (torch.from_numpy(self.numpy()),)

    def numpy(self) -> NDArray:
        return np.frombuffer(self._bytes, np.uint8)


class _MemoryFile:
    """Travels as a descriptor. Writing to it spares the page faults of a shared tensor, and needs no /dev/shm."""

    def __init__(self, sent: Any = None) -> None:
        self._file = os.fdopen(os.memfd_create("lit_aug") if sent is None else sent.detach(), "wb")
        self.append = self._file.write

    def __reduce__(self) -> tuple[Any, ...]:
        self._file.flush()
        return _MemoryFile, (reduction.DupFd(self._file.fileno()),)

    def __del__(self) -> None:
        self._file.close()

    def numpy(self) -> NDArray:
        self._file.flush()
        flags = mmap.MAP_SHARED | mmap.MAP_POPULATE
        return np.frombuffer(mmap.mmap(self._file.fileno(), 0, flags, mmap.PROT_READ), np.uint8)
