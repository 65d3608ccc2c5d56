"""A store of decoded samples in anonymous shared memory. It has no name, so it ends with the last process that has it.

The file holds a header, a hash table from keys to records, and the records in the order in which they came. Nothing
is ever replaced: an epoch is shuffled, so a store that keeps whatever came first gains most.
"""

import contextlib
import mmap
import os
import struct
import sys
import tempfile
import threading
import uuid
import weakref
from collections.abc import Iterable, Iterator, Sequence
from multiprocessing import reduction
from pathlib import Path
from typing import Any, NamedTuple

from lit_aug.datasets.cache.store import digest
from lit_aug.datasets.resources import free_memory, own_descriptors

if sys.platform != "win32":
    import fcntl

_HEADER = struct.Struct("<16sQQQ")  # the token while it is open; the records' end and number; the end that is granted
_ENTRY = struct.Struct("<16sQQ")  # a key, and its record's start and length
_BYTES_AN_ENTRY = 1024  # of the capacity. The table is sparse until it is used
_ALIGNMENT, _GRANT = 64, 2**24  # the free memory is looked at again after each grant
_SQUEEZE = 6  # the store is given up once the free memory is this many times less than it was meant to leave
_EMPTY = bytes(16)

_threads = threading.Lock()  # a file lock keeps out only other processes
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_threads.acquire, after_in_parent=_threads.release, after_in_child=_threads.release)


class Address(NamedTuple):
    """Where another process of the same user and machine finds a store."""

    path: Path
    token: bytes


class MemoryCache:
    """Workers inherit it, and a node's other ranks `join` it. Where it cannot keep a record, it keeps none."""

    def __init__(self, descriptor: int, token: bytes, share: float) -> None:
        weakref.finalize(self, os.close, descriptor)
        self._descriptor, self._token, self._share = descriptor, token, share
        self._map = mmap.mmap(descriptor, 0)
        self._view = memoryview(self._map)
        self.capacity = len(self._map)
        self._entries = self.capacity // _BYTES_AN_ENTRY

    @classmethod
    def create(cls, share: float) -> "MemoryCache | None":
        """One that takes at most `share` of the memory that would be free without it. None if the system refuses."""
        capacity, token = int(share * free_memory()), uuid.uuid4().bytes
        if sys.platform == "win32" or capacity < _GRANT // 16:
            return None
        with contextlib.suppress(OSError), _nameless_file(_name_of(token)) as file:
            file.truncate(capacity)
            start = _aligned(_HEADER.size + capacity // _BYTES_AN_ENTRY * _ENTRY.size)
            os.pwrite(file.fileno(), _HEADER.pack(token, start, 0, start), 0)
            return cls(os.dup(file.fileno()), token, share)
        return None

    @property
    def address(self) -> Address | None:
        folder = own_descriptors()
        return None if folder is None else Address(folder / str(self._descriptor), self._token)

    def join(self, addresses: Iterable[Address | None]) -> "MemoryCache":
        """The first of these stores that is on this machine, or else this one."""
        for path, token in filter(None, addresses):
            if token == self._token:  # the others are opening this very descriptor
                break
            with contextlib.suppress(OSError):
                if _name_of(token) in str(path.readlink()):
                    return MemoryCache(os.open(path, os.O_RDWR), token, self._share)
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        if reduction.context.get_spawning_popen() is None:  # type: ignore[attr-defined]
            return type(None), ()  # a copy of its owner starts without one
        return _inherited, (reduction.DupFd(self._descriptor), self._token, self._share)

    @property
    def is_open(self) -> bool:
        """Ask after a record has been copied: those of a store that any process has closed read as zeros."""
        return self._map[:16] == self._token

    def get(self, key: bytes) -> memoryview | None:
        """The record itself, which must not be written to."""
        _, start, length = self._find(key)
        return self._view[start : start + length] if length and self.is_open else None

    def put(self, key: bytes, pieces: Sequence[Any]) -> None:
        """Keep the contiguous `pieces` as one record, if there is room."""
        length = sum(memoryview(piece).nbytes for piece in pieces)
        with contextlib.suppress(OSError):
            start = self._reserve(key, length)
            # Not through the map: there, a lack of room kills the process.
            if start and os.pwritev(self._descriptor, pieces, start) == length:
                with self._locked():
                    at, _, taken = self._find(key)
                    if self.is_open and not taken:  # the key comes last, since readers take no lock
                        os.pwrite(self._descriptor, _ENTRY.pack(key, start, length)[16:], at + 16)
                        os.pwrite(self._descriptor, key, at)

    def is_in_the_way(self) -> bool:
        """Whether the rest of the run has grown so much that it may need this memory."""
        held = os.fstat(self._descriptor).st_blocks * 512
        return self.is_open and free_memory() * _SQUEEZE < held * (1 - self._share) / self._share

    def close(self) -> None:
        """Give the memory back, for all processes."""
        with contextlib.suppress(OSError), self._locked():
            self._map[:16] = _EMPTY
            if hasattr(mmap, "MADV_REMOVE"):
                self._map.madvise(mmap.MADV_REMOVE)

    def _find(self, key: bytes) -> tuple[int, int, int]:
        """The place of the key's entry, and its record's start and length. Those are 0 if the entry is free."""
        number = int.from_bytes(key[:8]) % self._entries
        while True:
            found, start, length = _ENTRY.unpack_from(self._map, at := _HEADER.size + number * _ENTRY.size)
            if found in (key, _EMPTY):
                return (at, start, length) if found == key else (at, 0, 0)
            number = (number + 1) % self._entries

    def _reserve(self, key: bytes, length: int) -> int | None:
        with self._locked():
            token, start, count, granted = _HEADER.unpack_from(self._map)
            end = _aligned(start + length)
            if token != self._token or end > self.capacity or 4 * count > 3 * self._entries or self._find(key)[2]:
                return None
            if end > granted:
                granted = min(end + _GRANT, int(self._share * (free_memory() + start)))
            if end > granted:  # it is full from now on, which spares each later record that look
                _HEADER.pack_into(self._map, 0, token, self.capacity, count, 0)
                return None
            _HEADER.pack_into(self._map, 0, token, end, count + 1, granted)
            return start

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        """The system lets go of the lock for a process that is killed."""
        with _threads:
            fcntl.lockf(self._descriptor, fcntl.LOCK_EX)
            try:
                yield
            finally:
                fcntl.lockf(self._descriptor, fcntl.LOCK_UN)


def key_of(*facts: Any) -> bytes:
    return digest(ascii(facts).encode())


def _nameless_file(name: str) -> Any:
    if hasattr(os, "memfd_create"):  # which a container's small /dev/shm does not limit
        return os.fdopen(os.memfd_create(name), "r+b")
    return tempfile.TemporaryFile()


def _name_of(token: bytes) -> str:
    return f"lit_aug-cache-{token.hex()}"


def _aligned(place: int) -> int:
    return place + -place % _ALIGNMENT


def _inherited(descriptor: Any, token: bytes, share: float) -> MemoryCache:
    return MemoryCache(descriptor.detach(), token, share)
