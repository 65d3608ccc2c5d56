"""Triton's cache with checksums. Its own loads a damaged binary, and fails where it cannot write."""

import functools
import json
import tempfile
from contextlib import AbstractContextManager
from pathlib import Path

from lit_aug.compat.triton_cache import cache_manager
from lit_aug.core import kernel_cache
from lit_aug.core.files import write_atomically


def checked_cache() -> AbstractContextManager[None]:
    """For the launches that may compile. Other people's kernels keep Triton's own cache."""
    return cache_manager(kernel_cache.source_digest(), _Entry)


class _Entry:
    """The files of one compile, with the methods of Triton's `CacheManager`. Triton reads them by path."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def get_file(self, filename: str) -> str | None:
        path = self.folder / filename
        try:
            is_sound = _checksum_path(path).read_bytes() == kernel_cache.checksum(path, path.read_bytes())
        except OSError:
            return None
        return str(path) if is_sound else None

    def put(self, data: object, filename: str, binary: bool = True) -> str:
        contents, path = data if isinstance(data, bytes) else str(data).encode(), self.folder / filename
        try:
            write_atomically(path, contents)
            write_atomically(_checksum_path(path), kernel_cache.checksum(path, contents))
        except OSError as error:
            kernel_cache.report_unwritable(error)
            write_atomically(path := Path(_scratch().name, self.folder.name, filename), contents)
        return str(path)

    def get_group(self, filename: str) -> dict[str, str | None] | None:
        names = kernel_cache.load(self.folder / f"{filename}.group")
        group = {name: self.get_file(name) for name in json.loads(names or "[]")}
        if group and all(group.values()):
            return group
        kernel_cache.announce_compiling("GPU")
        return None

    def put_group(self, filename: str, group: dict[str, str]) -> None:
        kernel_cache.save(self.folder / f"{filename}.group", json.dumps(list(group)).encode())


def _checksum_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.sha256")


@functools.cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    """It lasts as long as the process."""
    return tempfile.TemporaryDirectory(prefix="lit_aug-")
