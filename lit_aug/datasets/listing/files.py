"""Finds the image files in a folder."""

import os
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from lit_aug.core.errors import DataError, MissingDataError
from lit_aug.datasets.images import formats

_BINS = {"$recycle.bin", "recycler", "#recycle", "@recycle", "#snapshot", "lost+found"}
_CLUTTER = _BINS | {"__macosx", "__pycache__", "@eadir", "@__thumb", "system volume information"}


def existing_folder(root: str | os.PathLike[str], name: str = "root") -> Path:
    """`root` as an absolute path."""
    folder = Path(root).expanduser().absolute()
    if not folder.exists():
        raise MissingDataError(f"{name} must be a folder of images, but {folder} does not exist")
    if not folder.is_dir():
        raise DataError(f"{name} must be a folder of images, but {folder} is a file")
    return folder


def image_files(folder: Path, unlistable: dict[str, DataError] | None = None) -> list[str]:
    """The images among `all_files`."""
    return readable_files(all_files(folder, unlistable), folder)


def all_files(folder: Path, unlistable: dict[str, DataError] | None = None) -> list[str]:
    """Every file below `folder` as a sorted relative path with forward slashes.

    A folder that cannot be listed is an error, unless there is `unlistable` to note it in.
    """
    above = frozenset(_identity(str(parent)) for parent in folder.resolve().parents)
    return sorted(_walk(str(folder), "", above, unlistable))


def readable_files(names: Iterable[str], folder: Path) -> list[str]:
    """The images among `names`. Those in a format that cannot be read are counted in a warning."""
    kinds = {name: formats.kind_of(f"{folder}/{name}") for name in names}
    if unreadable := {name: kind for name, kind in kinds.items() if kind not in (None, formats.READABLE)}:
        counts = ", ".join(f"{count} {kind}" for kind, count in Counter(unreadable.values()).items())
        warnings.warn(
            f"{len(unreadable)} image files under {folder} are in a format that cannot be read, and are left out "
            f"({counts}; the first is {next(iter(unreadable))}). Convert them to JPEG or PNG",
            stacklevel=2,
        )
    return [name for name, kind in kinds.items() if kind == formats.READABLE]


def no_images(folder: Path, name: str = "root") -> DataError:
    return DataError(f"{name} must hold image files (.jpg .jpeg .png .webp .avif ...), but {folder} has none")


def gather_images(inputs: Iterable[str | os.PathLike[str]]) -> list[str]:
    """The files among `inputs` and the images below its folders, each once, spelt as they were given."""
    found: dict[str, str] = {}
    for given in (Path(each).expanduser() for each in inputs):
        if not given.exists():
            raise MissingDataError(f"an input must be an image or a folder of images, but {given} does not exist")
        if not (names := image_files(given) if given.is_dir() else [""]):
            raise no_images(given, "an input folder")
        for path in (given / name for name in names):
            found.setdefault(str(path.absolute()), str(path))
    return list(found.values())


def _walk(
    folder: str, prefix: str, ancestors: frozenset[tuple[int, int]], unlistable: dict[str, DataError] | None
) -> Iterator[str]:
    try:
        identity = _identity(folder)
        with os.scandir(folder) as listing:
            entries = [entry for entry in listing if not _is_clutter(entry.name)]
    except OSError as error:
        problem = DataError(f"{folder} cannot be listed: {error.strerror}")
        if unlistable is None:
            raise problem from error
        unlistable[prefix] = problem
        return
    if identity in ancestors:  # a symlink loop
        return
    for entry in entries:
        if _is_folder(entry):
            yield from _walk(entry.path, f"{prefix}{entry.name}/", ancestors | {identity}, unlistable)
        elif not entry.is_symlink():
            if entry.is_file():  # opening a pipe would wait for ever
                yield prefix + entry.name
        elif Path(entry.path).exists() or formats.kind_of(entry.path):
            yield prefix + entry.name
        else:
            warnings.warn(f"{entry.path} is a link that leads nowhere, and is left out", stacklevel=2)


def _identity(folder: str) -> tuple[int, int]:
    status = Path(folder).stat()
    return status.st_dev, status.st_ino


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a link that points at itself
        return False


def _is_clutter(name: str) -> bool:
    return name.startswith((".", "~$")) or name.lower() in _CLUTTER
