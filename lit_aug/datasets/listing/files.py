"""Finds the image files in a folder."""

import contextlib
import os
import posixpath
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from lit_aug.core.errors import DataError, MissingDataError
from lit_aug.datasets.images import formats
from lit_aug.datasets.images.decode import format_and_size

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
    """The images among `all_files`, whether or not they can be read."""
    return [name for name in all_files(folder, unlistable) if formats.kind_of(f"{folder}/{name}")]


def all_files(folder: Path, unlistable: dict[str, DataError] | None = None) -> list[str]:
    """Every file below `folder` as a sorted relative path with forward slashes.

    A folder that cannot be listed is an error, unless there is `unlistable` to note it in.
    """
    above = frozenset(_identity(str(parent)) for parent in folder.resolve().parents)
    return sorted(_walk(str(folder), "", above, unlistable))


def refuse_unreadable(folder: Path, names: Sequence[str]) -> None:
    """Raise now what a dead link or a whole format would raise some time into the first epoch."""
    foreign = [name for name in names if formats.kind_by_name(name) == formats.FOREIGN]
    suspects = list({name.rpartition(".")[2]: name for name in reversed(foreign)}.values())
    dead: set[str] = set()
    for inner in set(map(posixpath.dirname, names)):  # a listing tells the links, and saves a look at every file
        with contextlib.suppress(OSError), os.scandir(folder / inner) as listing:
            dead.update(posixpath.join(inner, entry.name) for entry in listing if _is_dead_link(entry))
    for name in [*suspects, *sorted(dead.intersection(names))]:
        format_and_size(folder / name)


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
            entries = [entry for entry in listing if not is_clutter(entry.name)]
    except OSError as error:
        reason = "it is a link that leads nowhere" if isinstance(error, FileNotFoundError) else error.strerror
        problem = DataError(f"{folder} cannot be listed: {reason}")
        if unlistable is None:
            raise problem from error
        unlistable[prefix] = problem
        return
    if identity in ancestors:  # a symlink loop
        return
    for entry in entries:
        is_dead = _is_dead_link(entry)
        may_be_folder = is_dead and not formats.kind_by_name(entry.name)  # such as a class on a disk that is gone
        if may_be_folder or (not is_dead and entry.is_dir()):
            yield from _walk(entry.path, f"{prefix}{entry.name}/", ancestors | {identity}, unlistable)
        elif is_dead or entry.is_file():  # opening a pipe would wait for ever
            yield prefix + entry.name


def _identity(folder: str) -> tuple[int, int]:
    status = Path(folder).stat()
    return status.st_dev, status.st_ino


def _is_dead_link(entry: os.DirEntry[str]) -> bool:
    return entry.is_symlink() and not os.path.exists(entry.path)  # noqa: PTH110  # Path's raises on some


def is_clutter(name: str) -> bool:
    return name.startswith((".", "~$")) or name.lower() in _CLUTTER
