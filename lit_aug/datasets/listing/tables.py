"""Reads a CSV as spreadsheets save it: any usual separator, a title above the header, blank rows."""

import csv
import difflib
import io
import itertools
import math
import re
import unicodedata
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from os import PathLike
from typing import Any, NamedTuple

from lit_aug.core.errors import DataError
from lit_aug.core.text import read_text

Columns = Mapping[str, Collection[str]]  # each column's name, and the other headings that mean it

_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 50  # rows
_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u200e\u200f\ufeff"))


class Row(NamedTuple):
    """One record."""

    place: str  # for messages, such as "hints.csv, line 3"
    cells: dict[str, Any]  # by column name, without the empty ones
    separator: str = ","

    def required(self, column: str) -> Any:
        if column not in self.cells:
            raise DataError(f"{self.place}: {column} is missing")
        return self.cells[column]

    def number(self, column: str) -> float:
        """The cell as a finite number, written with a decimal point or a decimal comma."""
        text = unicodedata.normalize("NFKC", str(self.required(column))).removeprefix("'").replace("\u2212", "-")
        grouping = "[.,]" if self.separator == ";" else ","  # semicolons come from where 1.234 is a thousand
        if re.fullmatch(rf"[+-]?[1-9]\d{{0,2}}{grouping}\d{{3}}", text):
            raise DataError(
                f"{self.place}: {column} is {text!r}, which may have a decimal or a thousands separator; write it "
                "without a thousands separator, and with more or fewer than three decimals"
            )
        try:
            value = float(text.replace(",", "."))
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise DataError(f"{self.place}: {column} must be a number, got {text[:40]!r}")
        return value


def read_table(path: str | PathLike[str], columns: Columns, required: Collection[str]) -> list[Row]:
    """The rows below the first one that has the `required` columns. Headings may differ in case and spacing."""
    text = read_text(path)
    for separator in _SEPARATORS:
        records = _records(text, separator)
        try:
            for _, header in itertools.islice(records, _HEADER_WITHIN):
                if set(required) <= {column_for(heading, columns) for heading in header}:
                    break
            else:
                continue
        except DataError:
            continue  # quotes that only make sense with another separator
        names = named_columns(header, columns, str(path))
        try:
            return list(_rows(records, header, names, str(path), separator))
        except _QuoteError as error:
            raise DataError(f"{path}, {error}") from None
    first = text.strip().partition("\n")[0][:60]
    raise DataError(
        f"{path} must have a header row with the columns {', '.join(required)}, but "
        + (f"starts with {first!r}" if first else "is empty")
    )


def column_for(heading: str, columns: Columns) -> str | None:
    key = _key(heading)
    return next((name for name, others in columns.items() if key in map(_key, (name, *others))), None)


def named_columns(headings: Sequence[str], columns: Columns, place: str) -> list[str | None]:
    """The column that each heading means. One that is misspelt or repeated would be lost, so it is refused."""
    names = [column_for(heading, columns) for heading in headings]
    for name in columns:
        if len(same := [heading for heading, each in zip(headings, names, strict=True) if each == name]) > 1:
            raise DataError(f"{place} must have one {name} column, got {' and '.join(map(repr, same))}")
    absent = [name for name in columns if name not in names]
    unknown = [heading for heading, name in zip(headings, names, strict=True) if heading and name is None]
    for heading in unknown:
        if meant := difflib.get_close_matches(_key(heading), absent, n=1, cutoff=0.75):
            raise DataError(f"{place} has the unknown column {heading!r}; did you mean {meant[0]!r}?")
    if unknown:
        warnings.warn(f"{place}: ignoring {', '.join(map(repr, unknown))}; known: {', '.join(columns)}", stacklevel=2)
    return names


class _QuoteError(DataError):
    """A record cannot be split into cells."""


def _records(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each record that is not blank, with the line that it starts on."""
    lines = io.StringIO(text).readlines()
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for record in reader:
            cells = [cell.translate(_INVISIBLE).strip() for cell in record]
            # An open quote swallows the rows below it, and nothing else would tell.
            has_rows = any(separator in cell.partition("\n")[2] for cell in cells)
            if has_rows and not _quotes_pair_up(lines[line - 1 : reader.line_num], separator):
                raise csv.Error("a quote is not closed")
            if any(cells):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise _QuoteError(f"line {line}: {error}") from None


def _quotes_pair_up(lines: list[str], separator: str) -> bool:
    """Whether each quoted cell is closed at its end, and not by a stray quote some rows below."""
    tight = (re.sub(r'" +', '"', line) for line in lines)
    try:
        return bool(list(csv.reader(tight, delimiter=separator, skipinitialspace=True, strict=True)))
    except csv.Error:
        return False


def _rows(
    records: Iterator[tuple[int, list[str]]], header: list[str], names: list[str | None], path: str, separator: str
) -> Iterator[Row]:
    width = max(position for position, heading in enumerate(header) if heading) + 1
    for line, cells in records:
        place = f"{path}, line {line}"
        is_comment = cells[0].startswith("# ") and not any(cells[1:])
        if is_comment or cells == header:  # files that were joined repeat their header
            continue
        if any(cells[width:]):
            raise DataError(f"{place} has more cells than the header's {width}; quote a value with {separator!r} in it")
        yield Row(place, {name: cell for name, cell in zip(names, cells, strict=False) if name and cell}, separator)


def _key(heading: str) -> str:
    """Without case, spacing or a unit in brackets."""
    return re.sub(r"[(\[].*[)\]]|[\W_]", "", unicodedata.normalize("NFKC", heading)).casefold()
