"""Finds the image files in a folder."""

import os
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from lit_aug.core.errors import DataError, MissingDataError

_COMMON = (".jpg", ".jpeg", ".png", ".webp", ".avif", ".bmp", ".gif", ".tif", ".tiff")
READABLE = (*_COMMON, ".jpe", ".jfif", ".apng", ".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".tga")
_CAMERA_RAW = (".raw", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2")
UNREADABLE = (".heic", ".heif", ".jxl", ".svg", ".psd", ".exr", ".hdr", ".dcm", *_CAMERA_RAW)
_CLUTTER = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "system volume information", "lost+found"}


def existing_folder(root: str | os.PathLike[str], name: str = "root") -> Path:
    """`root` as an absolute path."""
    folder = Path(root).expanduser().absolute()
    if not folder.exists():
        raise MissingDataError(f"{name} must be a folder of images, but {folder} does not exist")
    if not folder.is_dir():
        raise DataError(f"{name} must be a folder of images, but {folder} is a file")
    return folder


def image_files(folder: Path) -> list[str]:
    """Every image file below `folder` as a sorted relative path with forward slashes."""
    names = list(_walk(str(folder), "", frozenset()))
    unreadable = [name for name in names if name.lower().endswith(UNREADABLE)]
    if unreadable:
        kinds = Counter(Path(name).suffix.lower() for name in unreadable)
        warnings.warn(
            f"{len(unreadable)} image files under {folder} are in a format that cannot be read, and are left out "
            f"({', '.join(f'{count} {kind}' for kind, count in kinds.items())}; the first is {unreadable[0]}). "
            "Convert them to JPEG or PNG",
            stacklevel=2,
        )
    return sorted(name for name in names if name.lower().endswith(READABLE))


def required_image_files(folder: Path, name: str = "root") -> list[str]:
    """`image_files`, of which there must be some."""
    if names := image_files(folder):
        return names
    raise DataError(f"{name} must hold image files ({' '.join(READABLE[:5])} ...), but {folder} has none")


def gather_images(inputs: Iterable[str | os.PathLike[str]]) -> list[str]:
    """The files among `inputs` and the images below its folders, each once, spelt as they were given."""
    found: dict[str, str] = {}
    for given in (Path(each).expanduser() for each in inputs):
        if not given.exists():
            raise MissingDataError(f"an input must be an image or a folder of images, but {given} does not exist")
        names = required_image_files(given, "an input folder") if given.is_dir() else [""]
        for path in (given / name for name in names):
            found.setdefault(str(path.absolute()), str(path))
    return list(found.values())


def _walk(folder: str, prefix: str, ancestors: frozenset[tuple[int, int]]) -> Iterator[str]:
    try:
        status = Path(folder).stat()
        with os.scandir(folder) as listing:
            entries = [entry for entry in listing if not _is_clutter(entry.name)]
    except OSError as error:
        raise DataError(f"{folder} cannot be listed: {error.strerror}") from error
    identity = status.st_dev, status.st_ino
    if identity in ancestors:  # a symlink loop
        return
    for entry in entries:
        if _is_folder(entry):
            yield from _walk(entry.path, f"{prefix}{entry.name}/", ancestors | {identity})
        else:
            yield prefix + entry.name


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a link that points at itself
        return False


def _is_clutter(name: str) -> bool:
    return name.startswith(".") or name.lower() in _CLUTTER
