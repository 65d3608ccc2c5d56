"""The decode cache's file: every picture's planes, then an index, then a footer that vouches for the index."""

import contextlib
import hashlib
import mmap
import os
import struct
import sys
import uuid
import weakref
from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from lit_aug.core.errors import DataError
from lit_aug.datasets.resources import is_out_of_resources

if sys.platform != "win32":
    import fcntl

VERSION = 1  # of this layout
ENTRY = np.dtype([("stamp", "V16"), ("start", "<i8"), ("size", "<i8", 2)])  # a damaged file has the size (0, 0)

_FOOTER = struct.Struct("<8sQQ16s")  # mark, bytes of pixels, entries, the index's digest
_MARK = b"litaug%02d" % VERSION


class Store:
    """A finished file, mapped read-only. It is never written again, and is pickled as its path."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            with contextlib.ExitStack() as on_failure:
                file = on_failure.enter_context(path.open("rb"))
                _claim(file, alone=False)
                self._map = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
                mark, length, count, expected = _FOOTER.unpack(self._map[-_FOOTER.size :])
                index = memoryview(self._map)[length : -_FOOTER.size]
                if (mark, len(index), digest(index)) != (_MARK, count * ENTRY.itemsize, expected):
                    raise ValueError("it is incomplete")
                on_failure.pop_all()
        except (OSError, ValueError, struct.error) as error:
            if is_out_of_resources(error):  # or a sound store would be built again
                raise
            raise DataError(f"the cache file {path} cannot be read: {error}") from error
        self.index = np.frombuffer(index, ENTRY)
        self._pixels = np.frombuffer(self._map, np.uint8, length)
        self.release = weakref.finalize(self, _release, file, os.getpid())
        self.identity = path, expected

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopened, self.identity

    def picture(self, row: int) -> NDArray:
        """`(3, H, W)`, read-only."""
        _, start, size = self.index[row]
        return self._pixels[start : start + 3 * size.prod()].reshape(3, *size)

    def read_ahead(self, rows: NDArray) -> None:
        """Have the system fetch these pictures from the disk, without waiting for it."""
        if hasattr(mmap, "MADV_WILLNEED"):
            entries = self.index[rows]
            for start, length in zip(entries["start"].tolist(), (3 * entries["size"].prod(1)).tolist(), strict=True):
                self._map.madvise(mmap.MADV_WILLNEED, start - start % mmap.PAGESIZE, length + start % mmap.PAGESIZE)


def write(path: Path, stamps: list[bytes], pictures: Iterable[NDArray | None]) -> None:
    """Write a store, which gets its name only once all of it is on the disk."""
    index, draft = np.zeros(len(stamps), ENTRY), path.with_suffix(f".{uuid.uuid4().hex}.draft")
    try:
        # Not through a map: there, a full disk kills the process.
        with draft.open("xb") as file:
            for row, (stamp, picture) in enumerate(zip(stamps, pictures, strict=True)):
                index[row] = stamp, file.tell(), (0, 0) if picture is None else picture.shape[1:]
                if picture is not None:
                    file.write(picture.data)
            footer = _FOOTER.pack(_MARK, file.tell(), len(index), digest(index.tobytes()))
            file.write(index.tobytes() + footer)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def remove_if_unused(path: Path) -> None:
    with contextlib.suppress(OSError):
        with path.open("r+b") as file:
            _claim(file, alone=True)
        path.unlink()  # Windows refuses while the file is open anywhere


def digest(content: bytes | memoryview) -> bytes:
    return hashlib.blake2b(content, digest_size=16).digest()


def _reopened(path: Path, index_digest: bytes) -> Store:
    found = Store(path)
    if found.identity != (path, index_digest):
        raise DataError(f"the cache file {path} was replaced while it was in use; start again")
    return found


def _claim(file: BinaryIO, alone: bool) -> None:
    """Readers share a lock, which the system drops when they die."""
    if sys.platform == "win32":
        return
    if alone:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    else:
        with contextlib.suppress(OSError):  # a file system without locks, where nothing is removed either
            fcntl.flock(file, fcntl.LOCK_SH)


def _release(file: BinaryIO, owner: int) -> None:
    if sys.platform != "win32" and os.getpid() == owner:  # forked workers hold the same lock, and may outlive us
        with contextlib.suppress(OSError):
            fcntl.flock(file, fcntl.LOCK_UN)
    file.close()
