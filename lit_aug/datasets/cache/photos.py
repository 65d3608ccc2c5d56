"""Decodes photographs once, into a store that every worker, rank and later run maps.

A store is called `<slot>-<contents>.litaug`. The slot stands for the root, the split and the decoder's settings, and
the contents for the decoder's revision and every file's name, size and times, so that a name never means two things.
"""

import contextlib
import os
import shutil
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any, Self

import filelock
import numpy as np
import PIL
import torch
from numpy.typing import NDArray
from torch import Tensor

from lit_aug.core.errors import DataError, InputError, LitAugError
from lit_aug.datasets.cache import store
from lit_aug.datasets.cache.memory import MemoryCache
from lit_aug.datasets.cache.store import Store
from lit_aug.datasets.images import decode
from lit_aug.datasets.images.unread import Encoded
from lit_aug.datasets.parallel import in_threads
from lit_aug.datasets.photos import Photos
from lit_aug.datasets.resources import is_out_of_resources

_SIZE_PROBES = 2000
_MARGIN = 1.05


class CachedPhotos(Photos):
    """`Photos` that come from a decode cache, with the very same pixels.

    Args:
        photos: The files.
        cache: The folder of the stores.
        title: Tells apart several sets of one root, such as `"train"` and `"val"`.
        skip_damaged: Go on past a damaged file. Reading that sample still raises its error.
    """

    def __init__(
        self, photos: Photos, cache: str | os.PathLike[str], title: str = "photos", skip_damaged: bool = False
    ) -> None:
        vars(self).update(vars(photos))
        builder = _Builder(photos, title, skip_damaged)
        try:
            self.store = builder.in_folder(_outside_data(cache, photos))
        except LitAugError:
            raise
        except OSError as error:
            if is_out_of_resources(error):
                raise
            raise DataError(f"the cache cannot be written to {cache}: {error.strerror or error}") from error
        self._rows = np.arange(len(photos))

    def image(self, index: int) -> Tensor:
        picture = self.store.picture(self._rows[index])
        return torch.from_numpy(picture.copy()) if picture.size else super().image(index)

    def _pictures(self, indices: list[int], cache: MemoryCache | None) -> list[NDArray | Encoded]:
        self.store.read_ahead(rows := self._rows[indices])
        pictures: list[Any] = list(map(self.store.picture, rows))
        return pictures if all(each.size for each in pictures) else super()._pictures(indices, None)

    def _damaged(self, indices: Sequence[int]) -> dict[int, str]:
        is_absent = self.store.index["size"][self._rows, 0] == 0
        return super()._damaged([index for index in indices if is_absent[index]])

    def _subset(self, indices: list[int]) -> Self:
        other = super()._subset(indices)
        other._rows = self._rows[indices]
        return other


class _Builder:
    """Finds the store of some photographs, or makes it. Of several processes, one builds and the others wait."""

    def __init__(self, photos: Photos, title: str, skip_damaged: bool) -> None:
        self.photos, self.title, self.skip_damaged = photos, title, skip_damaged
        root = photos.root.resolve()
        decoder = store.VERSION, PIL.__version__, decode.BACKGROUND, decode.MAX_ASPECT, decode.MAX_PIXELS
        settings = ascii((str(root), title, photos.load_size, decoder)) + ("sRGB" if photos.apply_profile else "")
        if photos.value_range is not None:
            settings += ascii(photos.value_range)
        self.slot = store.digest(settings.encode()).hex()[:16]
        # Before decoding, so that a file that changes meanwhile is decoded again next time.
        self.stamps = [_stamp(root, photos.name(index)) for index in range(len(photos))]
        self.name = f"{self.slot}-{store.digest(b''.join(self.stamps)).hex()}.litaug"

    def in_folder(self, folder: Path) -> Store:
        path = folder / self.name
        with contextlib.suppress(DataError):
            return self._open(path)  # without a lock: the folder may be read-only
        folder.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(folder / f"{self.slot}.lock"):
            return self._open_or_build(path)

    def _open(self, path: Path) -> Store:
        opened = Store(path)
        if opened.index["stamp"].tobytes() != b"".join(self.stamps):
            raise DataError(f"the cache file {path} holds other photographs")
        return opened

    def _open_or_build(self, path: Path) -> Store:
        with contextlib.suppress(DataError):
            return self._open(path)
        for draft in path.parent.glob(f"{self.slot}-*.draft"):
            draft.unlink(missing_ok=True)
        earlier = [each for each in path.parent.glob(f"{self.slot}-*.litaug") if each != path]
        needed, free = self._bytes_needed(), shutil.disk_usage(path.parent).free
        if needed > free:
            raise DataError(
                f"the cache needs {needed / 1e6:,.1f} MB, but {path.parent} has {free / 1e6:,.1f} MB of free space; "
                "choose another folder, or a smaller load_size"
            )
        with contextlib.closing(self._pictures(earlier)) as pictures:
            store.write(path, self.stamps, pictures)
        for each in earlier:
            store.remove_if_unused(each)
        return self._open(path)

    def _pictures(self, earlier: list[Path]) -> Generator[NDArray | None, None, None]:
        """Files that have not changed are copied from an earlier store."""
        known: dict[bytes, tuple[Store, int]] = {}
        for path in earlier:
            with contextlib.suppress(DataError):
                old = Store(path)
                known |= {bytes(entry["stamp"]): (old, row) for row, entry in enumerate(old.index) if entry["size"][0]}

        def picture(index: int) -> NDArray | None:
            if found := known.get(self.stamps[index]):
                return found[0].picture(found[1])
            try:
                return self.photos.image(index).numpy()
            except DataError:
                if self.skip_damaged:
                    return None
                raise

        try:
            yield from in_threads(picture, range(len(self.photos)), f"Caching {self.title}", quiet_for=0)
        finally:
            for old in {old for old, _ in known.values()}:
                old.release()

    def _bytes_needed(self) -> float:
        """From the headers of all files, or of an even sample of many."""
        count, total = len(self.photos), 0
        probes = np.linspace(0, count - 1, min(count, _SIZE_PROBES), dtype=int).tolist()
        for index in probes:
            with contextlib.suppress(DataError):
                _, size = decode.format_and_size(self.photos.path(index))
                width, height = decode.loaded_size(size, self.photos.load_size)
                total += 3 * width * height
        return _MARGIN * count * (total / max(1, len(probes)) + store.ENTRY.itemsize)


def _stamp(root: Path, name: str) -> bytes:
    """The change time is in it because a copy can keep a file's size and its modification time.

    The decoder's revision is here, and not in the slot, so that the store of an earlier one is replaced.
    """
    try:
        status = os.stat(os.path.join(root, name))  # noqa: PTH116, PTH118  # several times faster than Path
    except OSError:
        return store.digest(ascii(name).encode())
    facts = decode.REVISION, name, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return store.digest(ascii(facts).encode())


def _outside_data(cache: str | os.PathLike[str], photos: Photos) -> Path:
    folder = Path(cache).expanduser().resolve()
    inner = {os.path.dirname(photos.name(index)) for index in range(len(photos))}  # noqa: PTH120
    # A link may lead out of the root, and without a root there are only the files' own folders.
    for data in ((photos.root / name).resolve() for name in (["", *inner] if photos.root.parts else inner)):
        if folder.is_relative_to(data):
            raise InputError(f"cache must be outside the data folder {data}, which is never written to, got {folder}")
    if folder.exists() and not folder.is_dir():
        raise InputError(f"cache must be 'auto', 'memory' or a folder, but {folder} is a file")
    return folder
