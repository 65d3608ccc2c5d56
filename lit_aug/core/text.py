"""Reads a text file as an editor or a spreadsheet saved it."""

import re
import warnings
from collections import Counter
from os import PathLike
from pathlib import Path

import chardet

from lit_aug.core.errors import DataError, InputError, MissingDataError

# One code page only. Among several, a short Western file is often taken for a Cyrillic or a Japanese one.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_END_OF_FILE = "\x1a"  # as DOS programs write it


def read_text(path: str | PathLike[str], encoding: str | None = None, *, option: str | None = None) -> str:
    """The file's text, with "\\n" for every line end.

    Args:
        path: The file.
        encoding: By default it is detected. A file that is not Unicode is taken for Windows-1252, with a warning.
        option: How the user can give `encoding`, for messages.
    """
    try:
        raw = Path(path).expanduser().read_bytes()
    except FileNotFoundError:
        raise MissingDataError(f"{path} does not exist") from None
    except OSError as error:
        raise DataError(f"{path} cannot be read: {error.strerror}") from error
    advice = "save it as UTF-8" + (f", or name its encoding with {option}" if option else "")
    codec = checked_encoding(encoding)
    if codec is None:
        content = raw.rstrip(_END_OF_FILE.encode())
        codec = chardet.detect(content, include_encodings=_ENCODINGS, max_bytes=len(raw) + 1)["encoding"]
    if codec is None:
        raise DataError(f"{path} must be text, but looks like a workbook or another binary file; {advice}")
    try:
        text = raw.decode(codec)
    except UnicodeError as error:
        raise DataError(f"{path} cannot be read in the encoding {codec} ({error}); {advice}") from None
    if "\0" in text:
        raise DataError(f"{path} must be text, but has null characters in the encoding {codec}; {advice}")
    if encoding is None and not codec.lower().startswith("utf") and not text.isascii():
        warnings.warn(
            f"{path} is not UTF-8, so its encoding is a guess: {codec}, which gives {_examples(text)}. If that is "
            f"wrong, {advice}",
            stacklevel=2,
        )
    return text.lstrip("\ufeff").rstrip(_END_OF_FILE).replace("\r\n", "\n").replace("\r", "\n")


def checked_encoding(encoding: str | None) -> str | None:
    """`encoding`, if it is None or one that Python has."""
    try:
        if encoding is not None:
            "".encode(encoding)
    except (LookupError, TypeError, ValueError):
        raise InputError(f"encoding must be a name such as 'utf-8' or 'cp1251', got {encoding!r}") from None
    return encoding


def _examples(text: str) -> str:
    """The cells that depend on the encoding. Labels repeat, so they come first."""
    cells = Counter(cell.strip(" ") for cell in re.split(r'[,;|"\t\r\n]', text) if not cell.isascii())
    return ", ".join(repr(cell[:60]) for cell, _ in cells.most_common(5))
