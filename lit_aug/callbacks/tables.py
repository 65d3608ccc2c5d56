"""Writes a CSV in which every name is one text cell, and every number a number."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from typing import Any

from lit_aug.core.files import Location, replacing

_FORMULA = re.compile(r"[\t\r\n]|\s*[-=+@]")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.ASCII | re.IGNORECASE)


def write_csv(path: Location, rows: Iterable[Sequence[Any]]) -> None:
    """An earlier file is replaced only once the new one is complete."""
    with (
        replacing(path, suffix=".part") as draft,
        draft.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file,
    ):
        for row in rows:
            # csv quotes only the line breaks that its own line ending has, and the default one has both.
            csv.writer(line := io.StringIO()).writerow(_as_text(str(cell)) for cell in row)
            file.write(line.getvalue().removesuffix("\r\n") + "\n")


def _as_text(cell: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running the cell as a formula."""
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell
