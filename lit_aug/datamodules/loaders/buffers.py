"""Memory for a loader's batches that is used again. Fresh shared pages cost more than all else that a batch takes.

A buffer's first byte says that it is in use. Whoever fills it sets that, and the training process clears it when the
last tensor in the buffer is gone. That process maps a worker's buffer once, and pins it once.
"""

import contextlib
import io
import mmap
import os
import pickle
import uuid
import weakref
from multiprocessing import reduction
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import get_worker_info

from lit_aug.compat.shared_memory import pin_in_place, unpin
from lit_aug.core.pickling import ValuePickler, is_plain_data
from lit_aug.datasets.resources import own_descriptors

_HEADER = 64
_MAX_BUFFERS = 8  # of one process. Only someone who keeps raw batches needs more, and gets ordinary memory
_SPARE = 1.2  # the next batches' windows are about as large
_BY_VALUE = 2**16  # bytes up to which a tensor is sooner pickled than shared

_pools: "weakref.WeakValueDictionary[str, Pool]" = weakref.WeakValueDictionary()


class _Buffer:
    def __init__(self, memory: NDArray, path: Path | None = None) -> None:
        self.memory, self.path = memory, path  # the latter is where the training process finds a worker's
        self.name = uuid.uuid4().hex

    def lease(self, size: int) -> tuple[NDArray, weakref.finalize]:
        """The buffer is free again once these bytes and all their views are gone."""
        # Through a memoryview, so that every view keeps this array alive and not just the buffer.
        block = np.frombuffer(self.memory.data[_HEADER : _HEADER + size], np.uint8)
        release = weakref.finalize(block, self._release, os.getpid())
        release.atexit = False
        return block, release

    def _release(self, owner: int) -> None:
        if os.getpid() == owner:  # and not a worker that was forked meanwhile
            self.memory[0] = 0


class Pool:
    """One loader's buffers. Each of its workers has a copy, with buffers of its own.

    Args:
        pins: Whether the training process sees them as pinned memory.
    """

    def __init__(self, pins: bool, token: str | None = None) -> None:
        self.pins, self._token = pins, token or uuid.uuid4().hex
        self._owner, self._own = os.getpid(), list[_Buffer]()
        self._received: dict[tuple[int, int], _Buffer] = {}  # by the worker's process, and their number there
        self._taken: tuple[int, int, weakref.finalize] | None = None  # for the batch that is being made
        _pools[self._token] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return _pool_of, (self.pins, self._token)

    def take(self, size: int) -> NDArray:
        """Unset bytes for one batch."""
        if self._owner != os.getpid():
            self._owner, self._own = os.getpid(), []
        free = [number for number, each in enumerate(self._own) if not each.memory[0]]
        number = max(free, key=lambda each: len(self._own[each].memory), default=len(self._own))
        if not free or len(self._own[number].memory) < _HEADER + size:
            buffer = self._allocate(_HEADER + int(_SPARE * size)) if number < _MAX_BUFFERS else None
            if buffer is None:
                return np.empty(size, np.uint8)
            self._own[number : number + 1] = [buffer]
        self._own[number].memory[0] = 1
        block, release = self._own[number].lease(size)
        self._taken = number, size, release
        return block

    def parcel(self, batch: Any) -> Any:
        """What a worker returns for the batch that it has just made. Unpickling makes it that batch again."""
        taken, self._taken = self._taken, None
        if get_worker_info() is None:
            return batch
        if taken is None or not taken[2].alive:
            return _Parcel(self._token, None, _Pickler.pickled(batch))
        number, size, release = taken
        buffer, pickler = self._own[number], _Pickler(file := io.BytesIO())
        pickler.start, pickler.size = buffer.memory.ctypes.data + _HEADER, size
        pickler.dump(batch)
        release.detach()
        return _Parcel(self._token, (os.getpid(), number, size, buffer.path, buffer.name), file.getvalue())

    def forget_ended_workers(self) -> None:
        for worker, number in list(self._received):
            try:
                os.kill(worker, 0)
            except OSError:
                self._received.pop((worker, number), None)

    def _allocate(self, size: int) -> _Buffer | None:
        if get_worker_info() is None:
            pinned = torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True) if self.pins else None
            return _Buffer(np.empty(size, np.uint8) if pinned is None else pinned.numpy())
        with contextlib.suppress(OSError):
            # Such a file is not limited by a container's small /dev/shm, and nothing of it outlives the processes.
            if hasattr(os, "memfd_create") and (folder := own_descriptors()) is not None:
                file = os.fdopen(os.memfd_create("lit_aug-batch"), "r+b")
                file.truncate(size)
                weakref.finalize(buffer := _Buffer(_mapped(file), folder / str(file.fileno())), file.close)
                return buffer
        return None

    def _receive(self, worker: int, number: int, size: int, path: Path, name: str) -> NDArray:
        if (buffer := self._received.get((worker, number))) is None or buffer.name != name:
            self.forget_ended_workers()
            with path.open("r+b") as file:
                buffer = self._received[worker, number] = _Buffer(_mapped(file))
            buffer.name = name
            if self.pins and pin_in_place(buffer.memory):
                weakref.finalize(buffer, unpin, buffer.memory, os.getpid()).atexit = False
        return buffer.lease(size)[0]


def release_buffers() -> None:
    """When a run ends. Its Trainer keeps the loaders."""
    for pool in list(_pools.values()):
        pool.forget_ended_workers()
        pool._own = []


class _Parcel:
    def __init__(self, *contents: Any) -> None:
        self.contents = contents

    def __reduce__(self) -> tuple[Any, ...]:
        return _opened, self.contents


class _Pickler(ValuePickler, reduction.ForkingPickler):
    """A tensor in the buffer goes as its place, a small one by value, and any other as torch shares it."""

    start = size = 0

    def persistent_id(self, value: Any) -> Any:
        if is_plain_data(value) and value.numel() and 0 <= (at := value.data_ptr() - self.start) < self.size:
            return at, value.nbytes, value.dtype, tuple(value.shape), type(value)
        return None

    def reducer_override(self, value: Any) -> Any:
        return NotImplemented if is_plain_data(value) and value.nbytes > _BY_VALUE else super().reducer_override(value)


class _Unpickler(pickle.Unpickler):
    block: NDArray

    def persistent_load(self, place: Any) -> Any:
        at, length, dtype, shape, kind = place
        tensor = torch.from_numpy(self.block[at : at + length]).view(dtype).view(shape)
        return tensor if kind is torch.Tensor else tensor.as_subclass(kind)


def _opened(token: str, place: tuple | None, pickled: bytes) -> Any:
    unpickler = _Unpickler(io.BytesIO(pickled))
    if place is not None:
        unpickler.block = _pools[token]._receive(*place)
    return unpickler.load()


def _pool_of(pins: bool, token: str) -> Pool:
    return _pools.get(token) or Pool(pins, token)


def _mapped(file: BinaryIO) -> NDArray:
    return np.frombuffer(mmap.mmap(file.fileno(), 0), np.uint8)
