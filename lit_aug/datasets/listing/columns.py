"""Tells which of a manifest's columns hold the paths, the labels, the splits and the groups."""

import itertools
import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from lit_aug.core import checks
from lit_aug.core.errors import DataError, InputError, InputTypeError
from lit_aug.datasets.listing.multilabel import is_minus_one, mark
from lit_aug.datasets.listing.names import split_name
from lit_aug.datasets.listing.tables import Columns, Row, Table, find_table, first_line, heading_key, named_columns

GivenColumns = Mapping[str, Any]  # a column's heading, None if there is no such column, or for labels a list

_USUAL = {
    "path": "path file filename filepath image imagepath imagename imagefile img imgpath photo",
    "label": "label labels class classname category target",
    "split": "split set subset partition",
}
# Each counts only if no heading before it does: beside "filename", "id" is a row's number.
_PUBLISHED = {
    "path": "paths files filenames filepaths images imagefilename imagefilepath imgname imgfile fname picture",
    "label": "labelname categoryname classes classlabel diagnosis dx breed species",
    "split": "dataset usage phase",
}
_IDS = {
    "path": "imageid imgid idcode fileid photoid pictureid isicid",
    "label": "classid labelid categoryid classindex labelindex speciesid",
}
_VAGUE = {"path": "id name", "label": "level grade"}
_NAMES = (*_USUAL, "group")  # which is never detected
_TIERS = (_USUAL, _PUBLISHED, _IDS, _VAGUE)
_SPLIT_FLAG = re.compile(r"((is|for|in|or)?(train(ing)?|val(id|idation)?|test(ing)?|holdout))+(set|data|im(g|age))?")
# No class's heading. "train" alone may be the vehicle.
_DIVIDING = re.compile(rf"(?!train$){_SPLIT_FLAG.pattern}|is(train|val|test)\w*|valid\w*|k?fold\d*")
_ADVICE = "name the columns with columns={'path': HEADING, 'label': HEADING}"


class HeaderError(DataError):
    """No row of a file is a manifest's header."""


def manifest_rows(
    text: str, place: str, given: GivenColumns, labelled: bool | None, quiet: bool
) -> tuple[list[Row], list[str]]:
    """The rows below the header, and the headings of any columns that each mark one class.

    A row has those cells under "class 0" and so on. Unless `quiet`, other columns get a warning.
    """
    listed = given.get("label") if isinstance(given.get("label"), list) else None
    given = {**given, "label": None} if listed else given
    named = {"path", *(name for name, heading in given.items() if heading and name != "label")}
    wanted = named | {"label"} if labelled and not listed else named
    for needed, tiers in itertools.product((wanted, named), (_TIERS[:1], _TIERS)):
        if table := find_table(text, place, partial(_is_header, needed, given, tiers)):
            columns = _columns(table, given)
            classes = _class_columns(table, columns, listed) if listed or not columns.get("label") else []
            if classes or needed == wanted:
                columns = {**columns, **{f"class {number}": [each] for number, each in enumerate(classes)}}
                columns = {name: each for name, each in columns.items() if name != "label" or not classes}
                meanings = named_columns(table.header, columns, place, advice=_ADVICE, quiet=quiet)
                if "split" not in given and "split" not in meanings:
                    _refuse_ignored_splits(table, meanings)
                return table.rows(meanings), classes
    names = ", ".join(repr(given[name]) if given.get(name) else name for name in _NAMES if name in wanted)
    raise HeaderError(f"{place} must have a header row with the columns {names}, but {first_line(text)}; {_ADVICE}")


def _class_columns(table: Table, columns: Columns, listed: Any) -> list[str]:
    """Those that are `listed`, or else all others in which most values are 0 or 1, if there are several."""
    if missing := [each for each in listed or () if each not in table.header]:
        raise DataError(f"columns names {missing[0]!r}, but {table.place} has only {', '.join(table.header)}")
    free = [each for each in table.header if each and not any(each in own for own in columns.values())]
    values = {} if listed else {each: table.values(each) for each in free if not _DIVIDING.fullmatch(heading_key(each))}
    marked = [
        heading
        for heading, own in values.items()
        if 2 * sum(mark(cell) is not None or is_minus_one(cell) for cell in own) > len(own)
    ]
    if len(marked) < 2:
        return listed or []
    empty = [heading for heading, own in values.items() if not own]
    if empty and all(mark(cell) for heading in marked for cell in values[heading]):  # an empty cell means no
        raise DataError(
            f"the empty column {empty[0]!r} of {table.place} may be a class; list the classes' headings in "
            "columns={'label': [...]}"
        )
    return marked


def _refuse_ignored_splits(table: Table, meanings: list[str | None]) -> None:
    """Validation and test rows would be trained on."""
    for heading in (each for each, name in zip(table.header, meanings, strict=True) if each and name is None):
        key, values = heading_key(heading), set(table.values(heading))
        are_flags = _SPLIT_FLAG.fullmatch(key) and all(mark(each) is not None for each in values)
        splits = {named.split if (named := split_name(each)) and not named.stem else None for each in values}
        name_splits = len(splits - {None}) > 1 or not splits & {None, "train"}
        if values and (are_flags or "split" in key or name_splits):
            raise DataError(
                f"the column {heading!r} of {table.place} may divide the rows into splits. Pass columns={{'split': "
                f"{heading!r}}}, with splits= for values such as 0 and 1, or columns={{'split': None}}"
            )


def checked_columns(columns: Any) -> dict[str, Any] | None:
    """The `columns` option, as a plain dict."""
    if columns is None:
        return None
    if isinstance(columns, Mapping) and not isinstance(columns.get("label"), str | None):
        headings = checks.items(columns["label"])
        if not headings or not all(isinstance(each, str) for each in headings):
            raise InputTypeError(f"columns['label'] must be a heading, or one for each class, got {columns['label']!r}")
        return (checked_columns({**columns, "label": None}) or {}) | {"label": headings}
    if not isinstance(columns, Mapping) or not all(isinstance(each, str | None) for each in columns.values()):
        raise InputTypeError(f"columns must be like {{'path': 'id_code', 'label': 'diagnosis'}}, got {columns!r}")
    checked = {checks.one_of("a key of columns", name, _NAMES): each for name, each in columns.items()}
    headings = [each for each in checked.values() if each is not None]
    if len(set(headings)) < len(headings) or not all(headings) or checked.get("path", "") is None:
        raise InputError(f"columns must give each column a heading of its own, got {columns!r}")
    return checked


def _is_header(wanted: set[str], given: GivenColumns, tiers: Sequence[Mapping[str, str]], row: list[str]) -> bool:
    return wanted <= _headings(row, given, tiers).keys()


def _headings(row: Sequence[str], given: GivenColumns, tiers: Sequence[Mapping[str, str]]) -> dict[str, list[str]]:
    """The cells of `row` that could head each column."""
    keys = {cell: heading_key(cell) for cell in row if cell}
    found = {
        name: [heading] if heading in keys else [cell for cell in keys if keys[cell] == heading_key(heading)]
        for name, heading in given.items()
        if heading is not None
    }
    free = [cell for cell in keys if not any(cell in cells for cells in found.values())]
    for name in _USUAL.keys() - given.keys():
        matches = ([cell for cell in free if keys[cell] in tier.get(name, "").split()] for tier in tiers)
        found[name] = next(filter(None, matches), [])
    return {name: cells for name, cells in found.items() if cells}


def _columns(table: Table, given: GivenColumns) -> Columns:
    found = _headings(table.header, given, _TIERS)
    if "split" not in given and "split" not in _headings(table.header, given, _TIERS[:1]):
        # "dataset" may as well say which hospital an image is from.
        values = {heading: table.values(heading) for heading in found.get("split", [])}
        found["split"] = [heading for heading in values if values[heading] and all(map(split_name, values[heading]))]
    headings = {name: name for name in _USUAL} | dict(given)
    return {name: found.get(name, []) for name in _NAMES if headings.get(name) is not None}
