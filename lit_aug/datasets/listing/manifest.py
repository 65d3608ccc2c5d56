"""Reads files, classes and splits from a CSV."""

import contextlib
import re
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from lit_aug.core.errors import DataError
from lit_aug.core.text import read_text
from lit_aug.datasets.listing.classes import MISSING_VALUES, as_whole_number, spelling_key
from lit_aug.datasets.listing.columns import GivenColumns, HeaderError, manifest_rows
from lit_aug.datasets.listing.files import existing_folder
from lit_aug.datasets.listing.groups import group_key
from lit_aug.datasets.listing.multilabel import MultiLabel, from_class_columns, from_lists, names_in
from lit_aug.datasets.listing.names import SPLIT_NAMES, GivenSplits, folded, split_name
from lit_aug.datasets.listing.resolver import PathResolver
from lit_aug.datasets.listing.splits import Entry, Found, Problems, Splits
from lit_aug.datasets.listing.tables import Row

_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xls", ".ods")  # a workbook is told to become a CSV
_SPREADSHEET_ERROR = re.compile(r"#(N/A|REF!|VALUE!|NAME\?|DIV/0!|NUM!|NULL!)")
_ENCODING_OPTION = "encoding='cp1252' or the like"
_NAME_AND_LABEL = re.compile(r"(\S+\.\w+)[\t ,;]+([^\t,;]+).*")


class ManifestOptions(NamedTuple):
    """What the user chooses, as `ClassificationDataModule` describes it. `known` are the given classes."""

    known: Collection[str] = ()
    allow_missing: bool = False  # keep a file that does not exist, for the loader to report
    columns: GivenColumns | None = None
    splits: GivenSplits | None = None
    encoding: str | None = None
    multilabel: bool | None = None
    earlier_group: str | None = None  # the heading of a trained model's groups, which counts wherever it is found
    reads_groups: bool = True  # prediction needs none


def locate(root: Path, manifest: Path | None) -> tuple[Path, Path | None]:
    """The folder that paths start from, and the manifest. `root` may be a manifest itself."""
    if manifest is None and root.suffix.lower() in _SUFFIXES and not root.is_dir():
        return root.parent, root
    return existing_folder(root), manifest


def read_manifest(path: Path, root: Path, labelled: bool | None, options: ManifestOptions, problems: Problems) -> Found:
    """The files of each split, sorted as those of a folder are. Without a split column, all are for training.

    Test rows may lack their labels even if `labelled`, and None takes those that there are.
    """
    text = read_text(path, options.encoding, option=_ENCODING_OPTION)
    rows, declared = _rows(text, path, options, labelled, quiet=False)
    found = _entries(path, root, _by_split(path, rows, options.splits, "train"), labelled, options, problems)
    if not found and not problems.first:
        raise DataError(f"{path} must list image files below its header, but has none that can be read")
    return Found(found, declared)


def read_label_file(path: Path, split: str, options: ManifestOptions, problems: Problems) -> Found:
    """A manifest that lies beside the images of `split`. It may be bare lines of a file name and a label."""
    text = read_text(path, options.encoding, option=_ENCODING_OPTION)
    try:
        rows, declared = _rows(text, path, options, True, quiet=True)
    except HeaderError:
        lines = [(number, line.strip()) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
        matches = {number: match for number, line in lines if (match := _NAME_AND_LABEL.fullmatch(line))}
        if len(matches) < len(lines):
            raise
        rows = [Row(f"{path}, line {number}", {"path": each[1], "label": each[2]}) for number, each in matches.items()]
        declared = []
    return Found(_entries(path, path.parent, _by_split(path, rows, None, split), True, options, problems), declared)


def _rows(
    text: str, path: Path, options: ManifestOptions, labelled: bool | None, quiet: bool
) -> tuple[list[Row], list[str]]:
    """And the classes that have a column or a flag of their own."""
    columns, found = options.columns or {}, None
    if options.earlier_group and "group" not in columns:
        with contextlib.suppress(HeaderError):
            found = manifest_rows(text, str(path), {**columns, "group": options.earlier_group}, labelled, quiet)
    rows, classes = found or manifest_rows(text, str(path), columns, labelled, quiet)
    if labelled is False:
        return rows, []
    if classes:
        rows = from_class_columns(rows, classes, options.multilabel)
    else:
        rows, classes = from_lists(rows, options.multilabel, options.known, str(path))
    return rows, [as_whole_number(_tidied(name)) for name in classes]


def _by_split(path: Path, rows: list[Row], given: GivenSplits | None, default: str) -> list[tuple[str, Row]]:
    has_column = any("split" in row.cells for row in rows)
    if given is None:
        return [(_split(row) if has_column else default, row) for row in rows]
    meanings = {folded(value): split for split, values in given.items() for value in values}
    values = [folded(as_whole_number(row.required("split"))) if has_column else "." for row in rows]
    if rows and not meanings.keys() & values:
        has = f"its split column has {', '.join(sorted(set(values))[:5])}" if has_column else "it has no split column"
        raise DataError(f"splits names {', '.join(meanings)}, but no row of {path} has one of them: {has}")
    if others := [(value, row) for value, row in zip(values, rows, strict=True) if value not in meanings]:
        warnings.warn(
            f"{len(others)} rows have a split that splits does not name, and are left out; the first is "
            f"{others[0][0]!r} ({others[0][1].place})",
            stacklevel=3,
        )
    return [(meanings[value], row) for value, row in zip(values, rows, strict=True) if value in meanings]


def _entries(
    path: Path,
    root: Path,
    rows: list[tuple[str, Row]],
    labelled: bool | None,
    options: ManifestOptions,
    problems: Problems,
) -> Splits:
    resolver, spellings = PathResolver(root), _LabelSpellings(options.known)
    found: dict[int, Entry] = {}  # by the row's position
    has_groups = (options.columns or {}).get("group") or any("group" in row.cells for _, row in rows)
    # Training comes first, so that a label that another split spells otherwise is that split's problem.
    for split in ("train", "val", "test", "predict"):
        names = {}
        for position, (own, row) in enumerate(rows):
            if own == split:
                with problems.of(split):
                    names[position] = resolver.name(row)
        needs_label = labelled and split in ("train", "val")
        # Beside lists, an empty cell is an empty list; but a whole split of them has no labels.
        has_lists = any(isinstance(rows[position][1].cells.get("label"), MultiLabel) for position in names)
        for (position, name), matches in zip(names.items(), resolver.matches(list(names.values()), split), strict=True):
            row = rows[position][1]
            with problems.of(split):
                name = resolver.only(row, matches) if matches or not options.allow_missing else name
                row = row._replace(cells={"label": MultiLabel(())} | row.cells) if has_lists else row
                has_label = labelled is not False and (needs_label or "label" in row.cells)
                group = _group(row) if has_groups and options.reads_groups and split != "predict" else None
                found[position] = Entry(name, spellings.label(row) if has_label else None, group)

    listed: dict[str, tuple[str, str | None, Row]] = {}
    groups: dict[str, str] = {}
    repeats = 0
    for position, (name, label, group) in sorted(found.items()):
        split, row = rows[position]
        first = listed.setdefault(name, (split, label, row))
        if group is not None and group_key(other := groups.setdefault(name, group)) != group_key(group):
            error = DataError(f"{row.place}: {name} has the group {group!r}, but {other!r} in {_line(first[2])}")
            problems.add(error, split, first[0])
        if options.multilabel and first[0] == split and first[1] != label:  # a row for each label
            listed[name] = split, MultiLabel([*names_in(first[1]), *names_in(label)]), first[2]
        elif first[:2] != (split, label):
            what, before, after = ("split", first[0], split) if first[0] != split else ("label", first[1], label)
            error = DataError(f"{row.place}: {name} has the {what} {after!r}, but {before!r} in {_line(first[2])}")
            problems.add(error, split, first[0])
        elif first[2] is not row:
            repeats += 1
    if repeats:
        warnings.warn(f"{path} repeats {repeats} rows; each file counts once", stacklevel=3)

    splits: Splits = defaultdict(list)
    for name in sorted(listed):
        splits[listed[name][0]].append(Entry(name, listed[name][1], groups.get(name)))
    return dict(splits)


class _LabelSpellings:
    """Refuses labels such as "cat" and "Cat", or "1" and "01", which would silently become two classes."""

    def __init__(self, known: Collection[str]) -> None:
        self._known = set(known)
        self._first: dict[str, tuple[str, Row]] = {}

    def label(self, row: Row) -> str:
        if isinstance(given := row.required("label"), MultiLabel):
            return MultiLabel(self._checked(name, row) for name in given.names)
        return self._checked(given, row)

    def _checked(self, written: str, row: Row) -> str:
        label = _tidied(written)
        if _SPREADSHEET_ERROR.fullmatch(label):
            raise DataError(f"{row.place}: label is the spreadsheet error {label}")
        if label in MISSING_VALUES and label not in self._known:
            raise DataError(f"{row.place}: label is {label}, which marks a missing value; if not, list it in classes")
        label = label if label in self._known else as_whole_number(label)
        first, first_row = self._first.setdefault(spelling_key(label), (label, row))
        if first != label and label not in self._known:
            raise DataError(
                f"{row.place}: the label {label!r} is spelt {first!r} in {_line(first_row)}; spell them alike, or "
                "list both in classes if they are two"
            )
        return label


def _group(row: Row) -> str:
    group = _tidied(row.required("group"))
    if group in MISSING_VALUES or _SPREADSHEET_ERROR.fullmatch(group):
        raise DataError(f"{row.place}: group is {group}, which marks a missing value")
    return group


def _tidied(label: str) -> str:
    return " ".join(unicodedata.normalize("NFC", label).split())


def _split(row: Row) -> str:
    written = row.required("split")
    if (named := split_name(written)) is None or named.stem.lower() not in ("", "public", "private"):
        raise DataError(
            f"{row.place}: split must be one of {', '.join(SPLIT_NAMES)}, got {written[:40]!r}; say what other values "
            "mean with splits={'train': VALUE, 'val': VALUE, 'test': VALUE}"
        )
    return named.split


def _line(row: Row) -> str:
    return row.place.rpartition(", ")[2]
