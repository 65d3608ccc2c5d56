"""Reads a CSV as spreadsheets save it: any usual separator, a title above the header, blank rows."""

import contextlib
import csv
import difflib
import io
import itertools
import math
import re
import unicodedata
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from lit_aug.core.errors import DataError

Columns = Mapping[str, Collection[str]]  # each column's name, and the headings that mean it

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
        if grouped := re.fullmatch(
            r"[+-]?[1-9]\d{0,2}([., ])\d{3}(\1\d{3})*(?!\1)[.,]\d+|[+-]?[1-9]\d{0,2}( \d{3})+", text
        ):
            text = text.replace(grouped[1] or " ", "")
        try:
            value = float(text.replace(",", "."))
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise DataError(f"{self.place}: {column} must be a number, got {text[:40]!r}")
        return value


class Table(NamedTuple):
    """A header, and the text that it was found in."""

    place: str
    text: str
    separator: str
    header: list[str]
    header_line: int

    def rows(self, names: Sequence[str | None]) -> list[Row]:
        """With their cells under `names`, which has an entry for each heading."""
        width = max(position for position, heading in enumerate(self.header) if heading) + 1
        rows = []
        for line, cells in self._body():
            place = f"{self.place}, line {line}"
            if any(cells[width:]):
                raise DataError(
                    f"{place} has more cells than the header's {width}; quote a value with {self.separator!r} in it"
                )
            named = {name: cell for name, cell in zip(names, cells, strict=False) if name and cell}
            rows.append(Row(place, named, self.separator))
        return rows

    def values(self, heading: str) -> list[str]:
        """Without the empty ones."""
        position = self.header.index(heading)
        return [cell for _, cells in self._body() for cell in cells[position : position + 1] if cell]

    def _body(self) -> Iterator[tuple[int, list[str]]]:
        try:
            for line, cells in _records(self.text, self.separator):
                is_comment = cells[0].startswith("# ") and not any(cells[1:])
                # Files that were joined repeat their header.
                if line > self.header_line and cells != self.header and not is_comment:
                    yield line, cells
        except _QuoteError as error:
            raise DataError(f"{self.place}, {error}") from None


def find_table(text: str, place: str, is_header: Callable[[list[str]], bool]) -> Table | None:
    """The table below the first row that `is_header`, with whichever separator gives one."""
    for separator in _SEPARATORS:
        with contextlib.suppress(_QuoteError):  # quotes that only make sense with another separator
            for line, cells in itertools.islice(_records(text, separator), _HEADER_WITHIN):
                if is_header(cells):
                    return Table(place, text, separator, cells, line)
    return None


def first_line(text: str) -> str:
    """For the message that a file has no header."""
    first = text.strip().partition("\n")[0][:120]
    return f"starts with {first!r}" if first else "is empty"


def heading_key(heading: str) -> str:
    """Without case, spacing or a unit in brackets."""
    return re.sub(r"[(\[].*[)\]]|[\W_]", "", unicodedata.normalize("NFKC", heading)).casefold()


def named_columns(
    headings: Sequence[str], columns: Columns, place: str, *, advice: str = "", quiet: bool = False
) -> list[str | None]:
    """The column that each heading means. One that is misspelt or repeated would be lost, so it is refused."""
    names = [next((name for name in columns if heading in columns[name]), None) for heading in headings]
    for name in columns:
        if len(same := [heading for heading, each in zip(headings, names, strict=True) if each == name]) > 1:
            message = f"{place} must have one {name} column, got {' and '.join(map(repr, same))}"
            raise DataError(f"{message}; {advice}" if advice else message)
    absent = [name for name in columns if name not in names]
    unknown = [heading for heading, name in zip(headings, names, strict=True) if heading and name is None]
    for heading in unknown:
        if meant := difflib.get_close_matches(heading_key(heading), absent, n=1, cutoff=0.75):
            way_out = f" If not, pass columns={{{meant[0]!r}: None}}" if advice else ""
            raise DataError(f"{place} has the unknown column {heading!r}; did you mean {meant[0]!r}?{way_out}")
    if unknown and not quiet:
        known = (min(columns[name]) if name.startswith("class ") else name for name in columns)
        warnings.warn(f"{place}: ignoring {', '.join(map(repr, unknown))}; known: {', '.join(known)}", stacklevel=2)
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
