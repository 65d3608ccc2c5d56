"""Reads files, classes and splits from a CSV."""

import contextlib
import os
import posixpath
import re
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

from lit_aug.core.errors import DataError, MissingDataError
from lit_aug.datasets.images import formats
from lit_aug.datasets.listing.files import existing_folder, readable_files
from lit_aug.datasets.listing.layout import SPLIT_NAMES, Entry, Splits
from lit_aug.datasets.listing.tables import Row, read_table

_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xls", ".ods")  # a workbook is told to become a CSV

_COLUMNS = {
    "path": ("file", "filename", "filepath", "image", "imagepath", "imagename", "imagefile", "img", "imgpath", "photo"),
    "label": ("labels", "class", "classname", "category", "target"),
    "split": ("set", "subset", "partition"),
}
_ON_A_DRIVE = re.compile(r"[A-Za-z]:|//")
_SPREADSHEET_ERROR = re.compile(r"#(N/A|REF!|VALUE!|NAME\?|DIV/0!|NUM!|NULL!)")


def locate(root: Path, manifest: Path | None) -> tuple[Path, Path | None]:
    """The folder that paths start from, and the manifest. `root` may be a manifest itself."""
    if manifest is None and root.suffix.lower() in _SUFFIXES and not root.is_dir():
        return root.parent, root
    return existing_folder(root), manifest


def read_manifest(
    path: Path, root: Path, labelled: bool | None = True, known: Collection[str] = (), allow_missing: bool = False
) -> Splits:
    """The files of each split, sorted as those of a folder are. Without a split column, all are for training.

    Args:
        path: The CSV, with the columns path, label and optionally split.
        root: The folder that its paths start from.
        labelled: Whether labels are needed. Test rows may lack theirs. None takes those that there are.
        known: Class names that are meant to differ, however alike they are.
        allow_missing: Keep a file that does not exist, for the loader to report.
    """
    rows = read_table(path, _COLUMNS, ("path", "label") if labelled else ("path",))
    has_splits = any("split" in row.cells for row in rows)
    finder, spellings = _Finder(root), _Spellings(known)
    listed: dict[str, tuple[str, str | None, Row]] = {}
    for row in rows:
        name = finder.find(row, allow_missing)
        split = _split(row) if has_splits else "train"
        has_label = labelled is not False and ("label" in row.cells or (labelled and split != "test"))
        label = spellings.label(row) if has_label else None
        first = listed.setdefault(name, (split, label, row))
        if first[:2] != (split, label):
            what, before, after = ("split", first[0], split) if first[0] != split else ("label", first[1], label)
            raise DataError(f"{row.place}: {name} has the {what} {after!r}, but {before!r} in {_line(first[2])}")
    if len(listed) < len(rows):
        warnings.warn(f"{path} repeats {len(rows) - len(listed)} rows; each file counts once", stacklevel=2)

    # A listed file is meant as an image whatever its name, so only a known format that cannot be read is left out.
    foreign = [name for name in listed if formats.kind_of(str(root / name)) not in (None, formats.READABLE)]
    readable_files(foreign, root)
    splits: Splits = defaultdict(list)
    for name in sorted(listed.keys() - foreign):
        splits[listed[name][0]].append(Entry(name, listed[name][1]))
    if not splits:
        raise DataError(f"{path} must list image files below its header, but has none that can be read")
    return dict(splits)


class _Finder:
    """Finds a file whose name was written on another system: with backslashes, in another case, or other accents."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._prefix = posixpath.normpath(root.absolute().as_posix()).rstrip("/") + "/"
        self._listings: dict[Path, dict[str, list[str]]] = {}

    def find(self, row: Row, allow_missing: bool) -> str:
        written = row.required("path")
        name = posixpath.normpath(written.replace("\\", "/"))
        # One name for a file, however it is reached, or it could be in two splits unnoticed.
        whole = name if _ON_A_DRIVE.match(name) else posixpath.normpath(posixpath.join(self._prefix, name))
        name = whole.removeprefix(self._prefix) if whole.startswith(self._prefix) else name
        try:
            os.fsencode(name)
        except UnicodeEncodeError:  # an ASCII locale, in which names on the disk are still UTF-8
            name = os.fsdecode(name.encode())
        if os.path.isfile(self.root / name):  # noqa: PTH113  # Path's raises on a name that is too long
            return name
        if found := self._respelt(name, row):
            return found
        if allow_missing:
            return name
        on_a_drive = _ON_A_DRIVE.match(name)
        hint = "it is a path on another computer; write it from" if on_a_drive else "paths start from"
        raise MissingDataError(f"{row.place}: the file {written[:200]!r} does not exist ({hint} {self.root})")

    def _respelt(self, name: str, row: Row) -> str | None:
        parts: list[str] = []
        for part in name.split("/"):
            choices = self._listing(self.root.joinpath(*parts)).get(_folded(part), [])
            if not choices:
                return None
            if len(choices) > 1 and part not in choices:
                raise DataError(f"{row.place}: {part!r} could be {' or '.join(map(repr, sorted(choices)))}")
            parts.append(part if part in choices else choices[0])
        return "/".join(parts) if self.root.joinpath(*parts).is_file() else None

    def _listing(self, folder: Path) -> dict[str, list[str]]:
        if folder not in self._listings:
            self._listings[folder] = defaultdict(list)
            with contextlib.suppress(OSError):
                for each in folder.iterdir():
                    self._listings[folder][_folded(each.name)].append(each.name)
        return self._listings[folder]


class _Spellings:
    """Refuses labels such as "cat" and "Cat", or "1" and "01", which would silently become two classes."""

    def __init__(self, known: Collection[str]) -> None:
        self._known = set(known)
        self._first: dict[str, tuple[str, Row]] = {}

    def label(self, row: Row) -> str:
        label = " ".join(unicodedata.normalize("NFC", row.required("label")).split())
        if _SPREADSHEET_ERROR.fullmatch(label):
            raise DataError(f"{row.place}: label is the spreadsheet error {label}")
        label = label if label in self._known else _as_whole_number(label)
        key = re.sub(r"^'?0*(\d+)$", r"\1", _folded(label))
        first, first_row = self._first.setdefault(key, (label, row))
        if first != label and not {first, label} <= self._known:
            raise DataError(
                f"{row.place}: the label {label!r} is spelt {first!r} in {_line(first_row)}; spell them alike, or "
                "list both in classes if they are two"
            )
        return label


def _as_whole_number(label: str) -> str:
    """A spreadsheet may save the class 10 as "10.0", "10,00" or "1.00E+01"."""
    text = unicodedata.normalize("NFKC", label)
    if re.fullmatch(r"-?(0|[1-9]\d{0,14})([.,]00?)?|-?\d([.,]\d+)?[eE]\+0\d", text, re.ASCII):
        value = float(text.replace(",", "."))
        return str(round(value)) if value.is_integer() else label
    return label


def _split(row: Row) -> str:
    written = row.required("split")
    if (split := SPLIT_NAMES.get(_folded(written))) is None:
        raise DataError(f"{row.place}: split must be one of {', '.join(SPLIT_NAMES)}, got {written[:40]!r}")
    return split


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def _line(row: Row) -> str:
    return row.place.rpartition(", ")[2]
