"""Labels for splits that have no class folders, from a table beside them: train.csv, or val_annotations.txt."""

import contextlib
import posixpath
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from lit_aug.core.errors import DataError
from lit_aug.datasets.listing.columns import HeaderError
from lit_aug.datasets.listing.manifest import ManifestOptions, read_label_file
from lit_aug.datasets.listing.names import folded, is_no_class, split_name, words
from lit_aug.datasets.listing.splits import Entry, Found, Problems, Splits, listed

_SUFFIXES = (".csv", ".tsv", ".txt")
_OF_ANY_SPLIT = re.compile(r"labels?|annotations?|metadata|groundtruth|truth|gt")
_ROBOFLOW = "_classes"  # a plain classes.csv lists classes, and not images
_PLAIN_STEM = re.compile(r"(labels?|annotations?)?")


class LabelFiles:
    """Completes the `splits` of a folder.

    Attributes:
        used: The table that each split has its labels from.
        declared: The classes that training's table or folders declare.
        unfit: Why the first table that might have served a split did not.
    """

    def __init__(self, root: Path, splits: Found, options: ManifestOptions, problems: Problems) -> None:
        self.root, self.splits, self.options, self.problems = root, dict(splits), options, problems
        self.used: dict[str, Path] = {}
        self.unfit: dict[str, str] = {}
        self.declared = splits.declared
        self._folders = splits
        self._everywhere = {entry.path for entries in splits.values() for entry in entries}
        self._classes = {entry.label for entry in splits.get("train", []) if entry.label}
        self._listed: dict[str, tuple[str, Path]] = {}

    def apply(self) -> Splits:
        if len(self._classes) < 2 or all(is_no_class(name) or split_name(name) for name in self._classes):
            with self.problems.of("train"):
                self._label("train", self._folders.get("train", []))
            if "train" in self.unfit and "train" not in self.used and len(self._classes) == 1:
                # images/ beside train.csv is no class, even if that table needs `columns`.
                self.splits["train"] = [
                    Entry(path, None if is_no_class(label or "") else label)
                    for path, label, _ in self._folders["train"]
                ]
        for split in ("val", "test"):
            if split in self._folders and not any(entry.label for entry in self._folders[split]):
                with self.problems.of(split):
                    self._label(split, self._folders[split])
            elif split not in self.splits and "train" in self.used:  # one folder of images, and a table for each split
                with self.problems.of(split):
                    self._label(split, self._folders["train"])
        if "train" in self.used:
            rest = [Entry(path, None) for path, *_ in self._folders["train"] if path not in self._listed]
            self.splits["train"] = sorted([*self.splits["train"], *rest], key=lambda entry: entry.path)
        return self.splits

    def _label(self, split: str, files: list[Entry]) -> None:
        for tables in self._tables(split, files):
            fit = {table: read for table in tables if (read := self._read(table, split))}
            if len(fit) > 1:
                names = listed([str(table) for table in fit], separator=" or ")
                raise DataError(f"the {split} labels could be those in {names}; give one as manifest")
            for table, (found, problems) in fit.items():
                self._take(table, found, problems, split, files)
                return

    def _read(self, table: Path, split: str) -> tuple[Found, Problems] | None:
        problems = Problems()
        try:
            found = read_label_file(table, split, self.options, problems)
        except HeaderError as error:
            self.unfit.setdefault(split, str(error))
            return None
        return (found, problems) if problems.first or any(entry.label for entry in found.get(split, [])) else None

    def _take(self, table: Path, found: Found, problems: Problems, split: str, files: list[Entry]) -> None:
        own, base = {entry.path for entry in files}, table.parent.relative_to(self.root).as_posix()
        splits: Splits = {}
        for name in found if split == "train" else found.keys() & {split}:
            entries = [
                Entry(posixpath.normpath(f"{base}/{path}"), self._class(label), group)
                for path, label, group in found[name]
            ]
            # A table may also list the files of other splits' folders.
            if name == split or name not in self._folders:
                splits[name] = [entry for entry in entries if entry.path in own or entry.path not in self._everywhere]
        if split == "val" and "train" not in self.used and self._classes:
            unknown = sorted({str(entry.label) for entry in splits.get(split, [])} - self._classes - self.declared)
            if reason := problems.first.get(split) or (unknown and f"it has the class {unknown[0]!r}"):
                raise DataError(
                    f"{table} does not fit the folders: {reason}. To do without it, leave val out of splits"
                )
        if split == "train":
            self.declared = found.declared
        for name, error in problems.first.items():
            if name == split or name not in self._folders:
                self.problems.add(error, name)
        for name, entries in splits.items():
            for path, *_ in entries:
                if (first := self._listed.setdefault(path, (name, table)))[0] != name:
                    self.problems.add(DataError(f"{path} is in both {first[1]} and {table}"), name)
            self.splits[name], self.used[name] = entries, table
        if split != "train" and split in self._folders:
            rest = [entry for entry in files if entry.path not in self._listed]
            self.splits[split] = sorted([*splits.get(split, []), *rest], key=lambda entry: entry.path)

    def _class(self, label: str | None) -> str | None:
        """The label 7 means the class folder 00007."""
        classes = {*self._classes, *self.options.known}
        if label is None or label in classes or "train" in self.used or not label.isdecimal():
            return label
        return next(
            (name for name in sorted(classes) if name.isdecimal() and name.lstrip("0") == label.lstrip("0")), label
        )

    def _tables(self, split: str, files: list[Entry]) -> Iterator[list[Path]]:
        """Groups of tables in and above the folder of `files`, the likeliest first."""
        if not files:
            return
        folder = PurePosixPath(posixpath.commonpath([posixpath.dirname(entry.path) for entry in files]))
        groups: list[list[Path]] = [[], [], []]
        for place in (folder, *folder.parents):
            # Elsewhere, labels.csv is about training, whose ids another split may use again.
            is_own = split == "train" or any((each := split_name(part)) and each.split == split for part in place.parts)
            for table in _tables_in(self.root / place):
                named, parts = split_name(table.stem), [folded(word) for word in words(table.stem)]
                if "submission" in folded(table.stem) or "sample" in parts:  # its labels are made up
                    continue
                if named and named.split == split:
                    groups[0 if _PLAIN_STEM.fullmatch(folded(named.stem)) else 1].append(table)
                elif is_own and not named and (table.stem == _ROBOFLOW or any(map(_OF_ANY_SPLIT.fullmatch, parts))):
                    groups[2].append(table)
        yield from groups


def _tables_in(folder: Path) -> list[Path]:
    with contextlib.suppress(OSError):
        found = (each for each in folder.iterdir() if each.suffix.lower() in _SUFFIXES)
        return sorted(each for each in found if not each.name.startswith((".", "~$")) and each.is_file())
    return []
