"""Finds the file that a manifest's row means."""

import contextlib
import functools
import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from lit_aug.core.errors import DataError, MissingDataError
from lit_aug.datasets.images import formats
from lit_aug.datasets.listing.files import all_files
from lit_aug.datasets.listing.names import folded, split_name
from lit_aug.datasets.listing.splits import listed
from lit_aug.datasets.listing.tables import Row

_ON_A_DRIVE = re.compile(r"[A-Za-z]:|//")


class PathResolver:
    """A path may come from another system, lack its extension, or lack the folder that the images are in."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._prefix = posixpath.normpath(root.absolute().as_posix()).rstrip("/") + "/"
        self._training: set[str] = set()
        self._listings: dict[Path, dict[str, list[str]]] = {}

    def name(self, row: Row) -> str:
        """The row's path. It is one name for a file, however it is reached, or that could be in two splits."""
        name = posixpath.normpath(row.required("path").replace("\\", "/"))
        whole = name if _ON_A_DRIVE.match(name) else posixpath.normpath(posixpath.join(self._prefix, name))
        name = whole.removeprefix(self._prefix) if whole.startswith(self._prefix) else name
        try:
            os.fsencode(name)
        except UnicodeEncodeError:  # an ASCII locale, in which names on the disk are still UTF-8
            return os.fsdecode(name.encode())
        return name

    def matches(self, names: Sequence[str], split: str) -> list[list[str]]:
        """The files that each of a split's names could mean.

        All are looked for in one way, so that a missing file is never replaced by a namesake from elsewhere.
        """
        found = [self._from_root(name) for name in names]
        if any(found):
            return found
        found = self._searched(names, split)
        paths = {path for each in found for path in each}
        if split == "train":
            self._training = paths
        # Then its own folder is missing, and it numbers its files as training does.
        return [[] for _ in names] if split == "test" and paths <= self._training else found

    def _searched(self, names: Sequence[str], split: str) -> list[list[str]]:
        found = [self._below_root(name) for name in names]
        # Ids often start again in each split's folder. Validation rows are usually among the training files.
        if any(len(paths) > 1 for paths in found):
            for wanted in (split, "train") if split == "val" else (split,):
                narrowed = [[path for path in paths if _split_of(path) == wanted] for paths in found]
                if any(narrowed):
                    return narrowed
        return found

    def only(self, row: Row, matches: list[str]) -> str:
        """The one file of `row`."""
        written = row.required("path")
        if len(matches) > 1:
            is_spread = len({posixpath.dirname(path) for path in matches}) > 1
            advice = "give their folder as root, and this file as manifest" if is_spread else "write its whole name"
            raise DataError(f"{row.place}: {written!r} could be {listed(sorted(matches), 4, ' or ')}; {advice}")
        if not matches:
            on_a_drive = _ON_A_DRIVE.match(self.name(row))
            hint = "it is a path on another computer; write it from" if on_a_drive else "paths start from"
            raise MissingDataError(f"{row.place}: the file {written[:200]!r} does not exist ({hint} {self.root})")
        return matches[0]

    def _from_root(self, name: str) -> list[str]:
        if os.path.isfile(self.root / name):  # noqa: PTH113  # Path's raises on a name that is too long
            return [name]
        *folders, last = name.split("/")
        places = [""]
        for part in folders:
            if part in ("", ".."):  # no listing has these
                places = [f"{place}{part}/" for place in places]
            else:
                places = [f"{place}{each}/" for place in places for each in _spelt(part, self._in(place, part))]
        return self._best(last, [place + each for place in places for each in self._in(place, last, stems=True)])

    def _below_root(self, name: str) -> list[str]:
        folder, last = posixpath.split(name)
        ending = folded(f"/{folder}") if folder else ""
        paths = self._index.get(folded(last), [])
        return self._best(last, [path for path in paths if folded("/" + posixpath.dirname(path)).endswith(ending)])

    def _best(self, name: str, paths: list[str]) -> list[str]:
        """Files of that very name, else images that have it before their extension."""
        paths = [path for path in paths if os.path.isfile(self.root / path)]  # noqa: PTH113
        kinds = {path: formats.kind_of(str(self.root / path)) for path in paths}
        tests: list[Callable[[str], object]] = [
            lambda path: posixpath.basename(path) == name,
            lambda path: folded(posixpath.basename(path)) == folded(name),
            lambda path: kinds[path] == formats.READABLE and posixpath.basename(path).rpartition(".")[0] == name,
            lambda path: kinds[path] == formats.READABLE,
            lambda path: kinds[path],
        ]
        return next((best for test in tests if (best := list(filter(test, paths)))), [])

    def _in(self, place: str, name: str, stems: bool = False) -> list[str]:
        if (folder := self.root / place) not in self._listings:
            self._listings[folder] = {}
            with contextlib.suppress(OSError, ValueError):
                self._listings[folder] = _by_name([each.name for each in folder.iterdir()])
        return [each for each in self._listings[folder].get(folded(name), []) if stems or folded(each) == folded(name)]

    @functools.cached_property
    def _index(self) -> dict[str, list[str]]:
        return _by_name(all_files(self.root, unlistable={}))


def _by_name(paths: list[str]) -> dict[str, list[str]]:
    """Under their names, with and without the extension."""
    found = defaultdict(list)
    for path in paths:
        name = folded(posixpath.basename(path))
        for key in {name, posixpath.splitext(name)[0]}:
            found[key].append(path)
    return found


def _spelt(name: str, choices: list[str]) -> list[str]:
    return [name] if name in choices else choices


def _split_of(path: str) -> str | None:
    return next((each.split for folder in path.split("/")[:-1] if (each := split_name(folder))), None)
