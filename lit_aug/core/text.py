"""Reads a text file in whichever encoding an editor or a spreadsheet saved it."""

import codecs
from os import PathLike
from pathlib import Path

from lit_aug.core.errors import DataError, MissingDataError

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",  # starts like UTF-16's mark, so it comes first
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def read_text(path: str | PathLike[str]) -> str:
    """The file's text, with "\\n" for every line end. UTF-8, UTF-16, UTF-32 and Windows-1252 are understood."""
    try:
        raw = Path(path).expanduser().read_bytes()
    except FileNotFoundError:
        raise MissingDataError(f"{path} does not exist") from None
    except OSError as error:
        raise DataError(f"{path} cannot be read: {error.strerror}") from error
    if raw.startswith(_WORKBOOK_STARTS):
        raise DataError(f"{path} must be text, but is a workbook or an archive; save it as CSV")
    for encoding in _likely_encodings(raw):
        try:
            text = raw.decode(encoding)
        except UnicodeError:
            continue
        if "\0" not in text:
            return text.lstrip("\ufeff").rstrip("\x1a").replace("\r\n", "\n").replace("\r", "\n")
    raise DataError(f"{path} must be text, but cannot be read as any; save it as UTF-8")


def _likely_encodings(raw: bytes) -> tuple[str, ...]:
    if marked := next((encoding for mark, encoding in _MARKS.items() if raw.startswith(mark)), None):
        return (marked,)
    if b"\0" in raw[:2]:
        return ("utf-16-be" if raw[0] == 0 else "utf-16-le",)
    return "utf-8", "cp1252"
