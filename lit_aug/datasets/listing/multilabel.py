"""Finds several labels for an image in a manifest: as a list in a cell, or as a column for each class."""

import contextlib
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import Self

from lit_aug.core.errors import DataError
from lit_aug.datasets.listing.tables import Row

_MARKS = {**dict.fromkeys(("1", "true", "yes", "x"), True), **dict.fromkeys(("0", "false", "no", ""), False)}
_BRACKETS = re.compile(r"\[(.*)\]|\((.*,.*)\)|\{(.*)\}", re.S)
_QUOTED_LIST = re.compile(r"[\[({]\s*['\"]")


class MultiLabel(str):
    """An image's labels, which may be none. As text they read like one."""

    names: tuple[str, ...]

    def __new__(cls, names: Iterable[str]) -> Self:
        own = tuple(sorted(set(names)))
        several = super().__new__(cls, ";".join(own) or "(none)")
        several.names = own
        return several

    def __getnewargs__(self) -> tuple[tuple[str, ...]]:  # type: ignore[override]
        return (self.names,)


def names_in(label: str | None) -> tuple[str, ...]:
    return label.names if isinstance(label, MultiLabel) else (str(label),)


def mark(cell: str) -> bool | None:
    """Whether a cell of a class's column says yes, or None if it says neither."""
    text = unicodedata.normalize("NFKC", cell).casefold().removeprefix("'")
    return _MARKS.get(re.sub(r"(?<=\d)([.,]0+)?(e[+-]?0+)?$", "", text))


def is_minus_one(cell: str) -> bool:
    """CelebA writes it for no, and CheXpert for uncertain."""
    return cell[:1] == "-" and cell[1:2] == "1" and mark(cell[1:]) is True


def from_class_columns(rows: list[Row], headings: Sequence[str], multilabel: bool | None) -> list[Row]:
    """Each row has its cells under those headings' positions. One mark in every row is one label."""
    found = []
    cells = [[row.cells.get(f"class {place}", "") for place in range(len(headings))] for row in rows]
    are_signs = not any(mark(cell) is False for own in cells if any(own) for cell in own)
    for row, own in zip(rows, cells, strict=True):
        marks = {
            name: False if are_signs and is_minus_one(cell) else mark(cell)
            for name, cell in zip(headings, own, strict=True)
        }
        if name := next((name for name, each in marks.items() if each is None), None):
            raise DataError(
                f"{row.place}: {name} must be 0 or 1, got {own[headings.index(name)]!r}; if it is no class, list those "
                "that are in columns={'label': [...]}"
            )
        is_blank = not any(key.startswith("class ") for key in row.cells)
        found.append(None if is_blank else [name for name, each in marks.items() if each])
    is_single = not multilabel and all(len(each) == 1 for each in found if each is not None)
    if multilabel is False and not is_single:
        row = next(row for row, each in zip(rows, found, strict=True) if each is not None and len(each) != 1)
        raise DataError(f"{row.place} must mark exactly one class, since multilabel is False")
    labels = [None if each is None else each[0] if is_single else MultiLabel(each) for each in found]
    return [_with_label(row, label) for row, label in zip(rows, labels, strict=True)]


def from_lists(
    rows: list[Row], multilabel: bool | None, known: Collection[str], place: str
) -> tuple[list[Row], list[str]]:
    """With `multilabel=None`, only what can hardly be one name is split. Flags also give their classes."""
    cells = {row.cells["label"] for row in rows if "label" in row.cells}
    if multilabel is False or not cells:
        return rows, []
    unknown = cells - set(known)
    separator, lists = _as_lists(cells, unknown)
    are_bracketed = all(_BRACKETS.fullmatch(cell) for cell in cells) and bool(unknown)
    if (multilabel or are_bracketed) and _are_flags(list(lists.values())):
        return _from_flags(rows, lists, list(known), multilabel)
    has_row_for_each_label = len({row.cells.get("path") for row in rows}) < len(rows)
    if multilabel and separator == " " and (has_row_for_each_label or not _share_a_name(lists)):
        lists |= {cell: [cell] for cell in cells if not _BRACKETS.fullmatch(cell)}  # names of several words
    elif not multilabel and not (are_bracketed or (separator in ";|" and _share_a_name(lists))):
        refuse_lists(cells, unknown, place)
        return rows, []
    unquoted = (name for cell in unknown if not _QUOTED_LIST.match(cell) for name in lists[cell])
    if odd := sorted(name for name in unquoted if re.search("[;|,]", name) and name not in known):
        raise DataError(
            f"the lists in {place} are split at {separator!r}; if {odd[0]!r} is one class, list it in classes"
        )
    labels = (MultiLabel(lists[row.cells["label"]]) if "label" in row.cells else None for row in rows)
    return list(map(_with_label, rows, labels)), []


def refuse_lists(labels: set[str], unknown: set[str], place: object, are_folders: bool = False) -> None:
    """Labels of several parts may be lists, or names such as "red car"."""
    separator, lists = _as_lists(labels, unknown)
    has_few_parts = len({name for names in lists.values() for name in names}) < len(labels)
    is_doubtful = _share_a_name(lists) and (separator == "," or has_few_parts)
    if are_folders and separator == " ":  # "ace of clubs" is a class, unless its words are all classes too
        is_doubtful = any(len(names) > 1 and labels.issuperset(names) for names in lists.values())
    if separator in ";|" or is_doubtful:
        example = max(sorted(labels), key=lambda label: len(lists[label]))
        advice = "Give lists in a manifest" if are_folders else "Pass multilabel=True to split them"
        raise DataError(
            f"the labels in {place} look like lists, such as {example!r}. {advice}, or multilabel=False if each is one "
            "class"
        )


def _as_lists(labels: set[str], unknown: set[str]) -> tuple[str, dict[str, list[str]]]:
    separator = next((each for each in ";|," if any(each in label for label in unknown)), " ")
    return separator, {label: _split(label, separator) if label in unknown else [label] for label in labels}


def _share_a_name(lists: dict[str, list[str]]) -> bool:
    uses = Counter(name for names in lists.values() for name in set(names))
    return any(len(names) > 1 and any(uses[name] > 1 for name in names) for names in lists.values())


def _are_flags(lists: list[list[str]]) -> bool:
    """Such as [1, 0, 1], which as a list of names would repeat one, and [0, 1] beside [1, 0]."""
    if len(set(map(len, lists))) > 1 or any(mark(name) is None for names in lists for name in names):
        return False
    return len(set(map(frozenset, lists))) < len(lists) or any(len(set(names)) < len(names) for names in lists)


def _from_flags(
    rows: list[Row], lists: dict[str, list[str]], known: list[str], multilabel: bool | None
) -> tuple[list[Row], list[str]]:
    count = len(next(iter(lists.values())))
    names = known if known and not all(map(str.isdigit, known)) else [str(place) for place in range(count)]
    if len(names) != count:
        raise DataError(f"{rows[0].place} has {count} flags, but there are {len(names)} classes")
    flags = (enumerate(lists.get(row.cells.get("label", ""), ())) for row in rows)
    columns = ({f"class {place}": flag for place, flag in own} for own in flags)
    rows = [row._replace(cells=row.cells | own) for row, own in zip(rows, columns, strict=True)]
    return from_class_columns(rows, names, multilabel), names


def _split(cell: str, separator: str) -> list[str]:
    if inside := _BRACKETS.fullmatch(cell):
        with contextlib.suppress(ValueError, RecursionError):
            if isinstance(names := json.loads(cell), list) and all(isinstance(each, str) for each in names):
                return list(filter(None, names))
        cell = next(each for each in inside.groups() if each is not None)
        if quoted := re.findall(r"'([^']*)'|\"([^\"]*)\"", cell):
            return [first or second for first, second in quoted if first or second]
    return [name for each in cell.split(None if separator == " " else separator) if (name := each.strip())]


def _with_label(row: Row, label: str | None) -> Row:
    return row if label is None else row._replace(cells=row.cells | {"label": label})
