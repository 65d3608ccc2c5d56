"""Reads a text file as an editor or a spreadsheet saved it."""

import json
from os import PathLike
from pathlib import Path

from lit_aug.core.errors import DataError, InputError, MissingDataError

_END_OF_FILE = "\x1a"  # as DOS programs write it


def read_text(path: str | PathLike[str], encoding: str | None = None, *, option: str | None = None) -> str:
    """The file's text, with "\\n" for every line end.

    Args:
        path: The file.
        encoding: By default the file must be UTF-8, UTF-16 or UTF-32.
        option: How the user can give `encoding`, for messages.
    """
    try:
        raw = Path(path).expanduser().read_bytes()
    except FileNotFoundError:
        raise MissingDataError(f"{path} does not exist") from None
    except OSError as error:
        raise DataError(f"{path} cannot be read: {error.strerror}") from error
    return decoded(raw, str(path), encoding, option=option)


def decoded(raw: bytes, path: str, encoding: str | None = None, *, option: str | None = None) -> str:
    """As `read_text`, from the file's bytes."""
    advice = "save it as UTF-8" + (f", or name its encoding with {option}" if option else "")
    codec = checked_encoding(encoding) or json.detect_encoding(raw)  # by the byte order mark, or the first zeros
    try:
        text = raw.decode(codec)
    except UnicodeError as error:
        raise DataError(f"{path} cannot be read in the encoding {codec} ({error}); {advice}") from None
    if "\0" in text or text.startswith("PK\3\4"):
        raise DataError(f"{path} must be text, but looks like a workbook or another binary file; {advice}")
    return text.lstrip("\ufeff").rstrip(_END_OF_FILE).replace("\r\n", "\n").replace("\r", "\n")


def checked_encoding(encoding: str | None) -> str | None:
    """`encoding`, if it is None or one that Python has."""
    try:
        if encoding is not None:
            "".encode(encoding)
    except (LookupError, TypeError, ValueError):
        raise InputError(f"encoding must be a name such as 'utf-8' or 'cp1251', got {encoding!r}") from None
    return encoding
