"""Local paths and fsspec URLs alike, and writing a file so that a kill or a full disk leaves the old one whole."""

import contextlib
import errno
import functools
import os
import posixpath
import re
import socket
import tempfile
import time
import uuid
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from fsspec.core import url_to_fs  # type: ignore[import-untyped]
from fsspec.implementations.local import LocalFileSystem  # type: ignore[import-untyped]

from lit_aug.core.errors import DataError, InputError

Location = str | os.PathLike[str]  # a path, which may start with ~, or a URL

_DRAFT = re.compile(r"\.lit_aug-(?P<machine>[0-9a-f]{8})-(?P<pid>\d{1,9})-[0-9a-f]{12}")
_ABANDONED_AFTER = 3600  # seconds without a write


class WriteError(DataError, OSError):
    """A file cannot be written. `errno` is the system's."""


def as_path(location: Location) -> Path | str:
    """A Path if it is on this machine, also for `file://`. Any other URL stays text, since a Path would spoil it."""
    text = os.fspath(location)
    if "://" not in text and not text.startswith("file:/"):  # Lightning shortens file:///a to file:/a
        return Path(text).expanduser()
    try:
        filesystem, path = url_to_fs(text)
    except (ImportError, ValueError) as error:
        raise InputError(f"{text} cannot be opened: {error}") from error
    return Path(path) if isinstance(filesystem, LocalFileSystem) else text


def is_remote(location: Location) -> bool:
    return isinstance(as_path(location), str)


def absolute(location: Location) -> str:
    path = as_path(location)
    return path if isinstance(path, str) else str(path.absolute())


def beside(location: Location, name: str) -> str:
    """The file `name` in the same folder."""
    path = as_path(location)
    return posixpath.join(posixpath.dirname(path), name) if isinstance(path, str) else str(path.parent / name)


def is_file(location: Location) -> bool:
    filesystem, path = _locate(location)
    return filesystem.isfile(path)


def is_folder(location: Location) -> bool:
    filesystem, path = _locate(location)
    return filesystem.isdir(path)


def is_same(first: Location, second: Location) -> bool:
    one, other = as_path(first), as_path(second)
    if isinstance(one, Path) and isinstance(other, Path):
        return one.resolve() == other.resolve()
    return _locate(one) == _locate(other)


def modified(location: Location) -> float | None:
    """When the file was written, in seconds. None if there is no such file."""
    filesystem, path = _locate(location)
    return filesystem.modified(path).timestamp() if filesystem.isfile(path) else None


def listing(folder: str) -> dict[str, str]:
    """Each path in `folder` that is not hidden, with fsspec's type for it. Empty if the folder cannot be read."""
    filesystem, path = _locate(folder)
    try:
        entries = {each["name"].rstrip("/"): each["type"] for each in filesystem.ls(path, detail=True)}
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return {}
    entries.pop(path.rstrip("/"), None)  # some stores list the folder itself
    types = {posixpath.basename(each): kind for each, kind in sorted(entries.items())}
    return {posixpath.join(folder, name): kind for name, kind in types.items() if not name.startswith(".")}


def subfolders(folder: str) -> list[str]:
    """With links to folders."""
    return [path for path, kind in listing(folder).items() if kind != "file" and is_folder(path)]


def opened(location: Location) -> BinaryIO:
    """The file, for reading."""
    filesystem, path = _locate(location)
    return filesystem.open(path, "rb")


@contextlib.contextmanager
def writing_to(location: Location) -> Iterator[Path]:
    """Yield a local path for a writer that takes no URL. A remote file is uploaded if the block succeeds."""
    target = as_path(location)
    if isinstance(target, Path):
        yield target
        return
    filesystem, path = _locate(target)
    with tempfile.TemporaryDirectory() as scratch:
        yield (local := Path(scratch, posixpath.basename(path)))
        try:
            filesystem.makedirs(posixpath.dirname(path), exist_ok=True)
            filesystem.put_file(str(local), path)
        except OSError as error:
            raise _write_error(target, error) from error


@contextlib.contextmanager
def replacing(location: Location, suffix: str | None = None) -> Iterator[Path]:
    """Yield a local draft, which takes the file's place only if the block succeeds.

    The draft ends in `suffix`. By default that is the file's own, by which some writers choose their format.
    """
    with writing_to(location) as path, _draft_of(path, suffix) as draft:
        yield draft


def _locate(location: Location) -> tuple[Any, str]:
    """The file system, and the path on it."""
    path = as_path(location)
    return url_to_fs(path) if isinstance(path, str) else (LocalFileSystem(), path.absolute().as_posix())


def _write_error(location: Location, error: OSError) -> WriteError:
    failure = WriteError(f"{location} cannot be written: {error.strerror or error}")
    failure.errno = error.errno
    return failure


@contextlib.contextmanager
def _draft_of(path: Path, suffix: str | None) -> Iterator[Path]:
    name = f".lit_aug-{_machine()}-{os.getpid()}-{uuid.uuid4().hex[:12]}"
    draft = path.with_name(name + (path.suffix if suffix is None else suffix))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        _remove_abandoned_drafts_once(path.parent.absolute())
        yield draft
        _flush_to_disk(draft)
        draft.replace(path)
    except OSError as error:
        raise _write_error(path, error) from error
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def write_atomically(path: Location, contents: bytes | memoryview) -> None:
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
