"""Writing a file so that a kill or a full disk leaves the old one whole."""

import contextlib
import errno
import functools
import os
import re
import socket
import time
import uuid
import zlib
from collections.abc import Iterator
from pathlib import Path

from lit_aug.core.errors import DataError

_DRAFT = re.compile(r"\.lit_aug-(?P<machine>[0-9a-f]{8})-(?P<pid>\d{1,9})-[0-9a-f]{12}")
_ABANDONED_AFTER = 3600  # seconds without a write


class WriteError(DataError, OSError):
    """A file cannot be written. `errno` is the system's."""


@contextlib.contextmanager
def replacing(path: Path, suffix: str | None = None) -> Iterator[Path]:
    """Yield a draft beside `path`, which takes its place only if the block succeeds.

    The draft ends in `suffix`. By default that is the path's own, by which some writers choose their format.
    """
    name = f".lit_aug-{_machine()}-{os.getpid()}-{uuid.uuid4().hex[:12]}"
    draft = path.with_name(name + (path.suffix if suffix is None else suffix))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        _remove_abandoned_drafts_once(path.parent.absolute())
        yield draft
        _flush_to_disk(draft)
        draft.replace(path)
    except OSError as error:
        failure = WriteError(f"{path} cannot be written: {error.strerror or error}")
        failure.errno = error.errno
        raise failure from error
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def write_atomically(path: Path, contents: bytes | memoryview) -> None:
    """Write all of `contents` or nothing. No search for files of the path's type finds the draft."""
    with replacing(path, suffix=".part") as draft:
        draft.write_bytes(contents)


def remove_abandoned_drafts(folder: Path) -> None:
    """Remove what killed processes left in `folder`, and spare the drafts that others are still writing."""
    with contextlib.suppress(OSError):
        for draft in folder.glob(".lit_aug-*"):
            if writer := _DRAFT.match(draft.name):
                with contextlib.suppress(OSError):
                    has_ended = writer["machine"] == _machine() and _has_ended(int(writer["pid"]))
                    if has_ended or time.time() - draft.stat().st_ctime > _ABANDONED_AFTER:
                        draft.unlink()


# Listing a folder for each of its many files would take quadratic time.
_remove_abandoned_drafts_once = functools.lru_cache(remove_abandoned_drafts)


@functools.cache
def _machine() -> str:
    """Equal for processes that see each other's ids. Containers may share a host name and not their ids."""
    namespace = os.path.realpath("/proc/self/ns/pid").rpartition(":")[2] if os.name == "posix" else ""
    return f"{zlib.crc32(os.fsencode(socket.gethostname() + namespace)):08x}"


def _has_ended(pid: int) -> bool:
    if os.name == "posix":  # elsewhere, signal 0 is no mere question
        try:
            os.kill(pid, 0)
        except ProcessLookupError:
            return True
        except PermissionError:  # another user's
            pass
    return False


def _flush_to_disk(path: Path) -> None:
    """Otherwise a power cut may keep the new name and lose the contents, and a full disk may go unreported."""
    with path.open("rb" if os.name == "posix" else "r+b") as file:
        try:
            os.fsync(file.fileno())
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS):  # some mounts have no fsync
                raise
