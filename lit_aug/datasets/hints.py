"""Reads the colour hints that a person wrote, from CSV or JSON, or painted."""

import json
import math
import os
import re
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from PIL import Image, ImageColor

from lit_aug.core.errors import DataError
from lit_aug.core.text import read_text
from lit_aug.datasets.listing.tables import Row, find_table, first_line, heading_key, named_columns

_COLUMNS = {
    "x": (),
    "y": (),
    "color": ("colour", "hex", "rgb"),
    "r": ("red",),
    "g": ("green",),
    "b": ("blue",),
    "size": (),
    "file": ("filename", "filepath", "path", "image", "photo", "picture"),
}
_OTHER_UNIT = re.compile(r"%|[(\[](?!\s*(px|pixels?)\s*[)\]])", re.IGNORECASE)


class Hint(NamedTuple):
    """A colour that a colorizer is asked to give one point of a photograph.

    Args:
        x: Pixels from the left edge of the upright photograph, at its full size.
        y: Pixels from its top edge.
        color: A CSS name, `"#rrggbb"`, or red, green and blue in 0..255.
        file: The photograph's name, or any longer end of its path. None means every photograph.
        place: Where the hint was written, for error messages.
        size: Its width in those pixels, which keeps it to its own part of the photograph. Without one it also
            colours whatever looks alike.

    Examples:
        >>> from lit_aug.datasets import Hint
        >>> Hint(120, 45, "teal", size=4)
        Hint(x=120, y=45, color='teal', file=None, place='hint', size=4)
    """

    x: float
    y: float
    color: str | Sequence[int]
    file: str | None = None
    place: str = "hint"
    size: float | None = None


def read_hints(path: str | os.PathLike[str], *, encoding: str | None = None) -> list[Hint]:
    """Read colour hints from a CSV or JSON file.

    A CSV has the columns `x`, `y`, `color` (or `r`, `g` and `b`) and optionally `size` and `file`, as in `Hint`.
    JSON is a list of objects with those keys, or a mapping from file names to such lists.

    Args:
        path: The file.
        encoding: Its text encoding. By default it must be Unicode.

    Returns:
        The hints in the file's order, with their colours as `(r, g, b)` in 0..255.

    Raises:
        DataError: If the file or a hint cannot be read. The message says where.

    Examples:
        >>> from pathlib import Path
        >>> from lit_aug.datasets import read_hints
        >>> _ = Path("hints.json").write_text('{"cat.jpg": [{"x": 120, "y": 45, "color": "teal"}]}')
        >>> read_hints("hints.json")
        [Hint(x=120.0, y=45.0, color=(0, 128, 128), file='cat.jpg', place='hints.json, hint 1', size=None)]
    """
    option = "encoding='cp1252' or the like (--encoding of lit-aug colorize)"
    return parse_hints(read_text(path, encoding, option=option), str(path))


def parse_hints(text: str, path: str) -> list[Hint]:
    """As `read_hints`, from the file's text."""
    is_json = Path(path).suffix.lower() == ".json" or text.lstrip().startswith(("[", "{"))
    hints = [_hint(row) for row in (_json_rows if is_json else _csv_rows)(text, path)]
    coordinates = {each for hint in hints for each in (hint.x, hint.y)}
    if coordinates - {0, 1} and all(0 <= each <= 1 for each in coordinates):
        raise DataError(f"{path} must give x and y in pixels, but all lie in 0..1, as shares of the size would")
    return hints


def read_layer(path: str | os.PathLike[str]) -> Image.Image | None:
    """The hints that are painted on a transparent picture, or None if the file is not named as a picture."""
    if not _is_picture(path):
        return None
    try:
        with Image.open(Path(path).expanduser()) as layer:
            layer.load()
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise DataError(f"{path} cannot be read: {error}") from error
    return layer


def hints_by_photo(hints: Sequence[Hint], photos: Sequence[str], may_skip: bool = False) -> dict[str, list[Hint]]:
    """Each photograph's hints, in order. A hint's file is any end of one photograph's path.

    One table may serve a whole album. So a file that is no input passes if it exists in or above the inputs' folders.
    """
    by_name = defaultdict(list)
    for photo in photos:
        by_name[file_name(photo)].append(photo)
    found: dict[str, list[Hint]] = {photo: [] for photo in photos}
    others: dict[str, str] = {}  # the place of each file that is no input
    for hint in hints:
        owners = photos if hint.file is None else _owners(hint, by_name)
        for photo in owners:
            found[photo].append(hint)
        if not owners:
            others.setdefault(str(hint.file), hint.place)
    if not others:
        return found
    if not any(found.values()):
        file, place = next(iter(others.items()))
        raise DataError(f"no hint's file is among the inputs; the first is {file!r} ({place})")
    folders = {Path.cwd(), *(folder for photo in photos for folder in Path(photo).absolute().parents)}
    for file, place in others.items():
        if not (may_skip or any(os.path.isfile(each / file.replace("\\", "/")) for each in folders)):  # noqa: PTH113
            raise DataError(f"{place}: {file!r} is not among or near the inputs; correct it, or pass --on_error skip")
    warnings.warn(f"{len(others)} files with hints are not among the inputs, such as {min(others)!r}", stacklevel=2)
    return found


def file_name(path: str) -> str:
    """The last part of `path`, the same in every spelling."""
    return "".join(_parts(path)[-1:]).casefold()


class _Rgb(tuple[int, int, int]):
    """A colour that was parsed, so that `#010101` is not later refused as being on a scale of 0..1."""


def parse_color(color: Any, place: str) -> tuple[int, int, int]:
    """Red, green and blue in 0..255."""
    if isinstance(color, _Rgb):
        return color
    plain = color.tolist() if hasattr(color, "tolist") else color  # a pixel of an array or a tensor
    channels = _channels(plain) if isinstance(plain, str) else plain
    if isinstance(channels, Sequence) and len(channels) == 3 and all(_is_byte(each) for each in channels):
        red, green, blue = map(int, channels)
        if max(red, green, blue) != 1 or "#" in str(color):  # (1, 0, 0) means red, and would be black
            return _Rgb((red, green, blue))
    raise DataError(
        f"{place}: color must be a name such as 'teal', '#rrggbb' or three whole numbers on a scale of 0..255, "
        f"got {str(color)[:40]!r}"
    )


def checked_size(size: Any, place: str) -> float:
    """A smaller one is more likely a share of the picture than a part of a pixel."""
    plain = size.tolist() if hasattr(size, "tolist") else size
    if type(plain) not in (int, float) or not 1 <= plain < math.inf:
        raise DataError(f"{place}: size must be a width of at least 1 pixel, got {size!r:.40}")
    return float(plain)


def _channels(text: str) -> Sequence[float] | None:
    text = text.strip().removeprefix("'")
    if listed := re.fullmatch(r"[(\[]?\s*(\d{1,3})[,; ]+(\d{1,3})[,; ]+(\d{1,3})\s*[)\]]?", text):
        return [int(each) for each in listed.groups()]
    if bare := re.fullmatch(r"(?:0x)?([0-9a-f]{6})", text, re.IGNORECASE):
        text = f"#{bare[1]}"
    try:
        channels = ImageColor.getrgb("".join(text.split()))
    except ValueError:
        return None
    return channels[:3] if channels[3:] in ((), (255,)) else None


def _is_byte(value: Any) -> bool:
    return not isinstance(value, bool) and value in range(256)


def _hint(row: Row) -> Hint:
    x, y = row.number("x"), row.number("y")
    in_columns = "color" not in row.cells and row.cells.keys() & {"r", "g", "b"}
    color = [row.number(channel) for channel in "rgb"] if in_columns else row.required("color")
    file = row.cells.get("file")
    if file is not None and not (isinstance(file, str) and _parts(file)):
        raise DataError(f"{row.place}: file must be a file name, got {file!r}")
    size = checked_size(row.number("size"), row.place) if "size" in row.cells else None
    return Hint(x, y, parse_color(color, row.place), file and file.replace("\xa0", " "), row.place, size)


def _meanings(headings: Sequence[str], values_of: Callable[[str], list[Any]], path: str) -> list[str | None]:
    """Each heading's column. One that would move the hints, or give them to other photographs, is not ignored."""
    keys = {heading: heading_key(heading) for heading in headings}
    columns = {name: [each for each in keys if keys[each] in (name, *others)] for name, others in _COLUMNS.items()}
    if not columns["size"]:
        # Under its own name, a column such as "side" would be refused as a misspelling of it.
        columns["optionally size"] = columns.pop("size")
    meanings = named_columns(headings, columns, path)
    for heading in keys:
        if keys[heading] in ("x", "y", "size") and _OTHER_UNIT.search(unicodedata.normalize("NFKC", heading)):
            raise DataError(f"{path} must give x, y and size in pixels, but has the column {heading!r}")
        if not columns["file"] and any(_is_picture(str(each)) for each in values_of(heading)):
            raise DataError(f"{path} names photographs under {heading!r}; call that column 'file'")
    return meanings


def _is_picture(path: str | os.PathLike[str]) -> bool:
    return Path(path).suffix.lower() in Image.registered_extensions()


def _csv_rows(text: str, path: str) -> Iterator[Row]:
    table = find_table(text, path, lambda cells: {"x", "y"} <= set(map(heading_key, cells)))
    if table is None:
        raise DataError(f"{path} must have a header row with the columns x, y, but {first_line(text)}")
    yield from table.rows(_meanings(table.header, table.values, path))


class _Pairs(tuple):
    """A JSON object with its repeated keys, of which a dict would keep only the last."""


def _json_rows(text: str, path: str) -> Iterator[Row]:
    try:
        document = json.loads(text, object_pairs_hook=_Pairs)
    except (ValueError, RecursionError) as error:
        raise DataError(f"{path} is not valid JSON: {error}") from None
    if isinstance(document, _Pairs) and all(isinstance(value, list) for _, value in document):
        groups = [(None if key.strip().lower() == "hints" else key, value) for key, value in document]
    else:
        groups = [(None, document if isinstance(document, list) else [document])]
    for number, (file, entry) in enumerate(((file, entry) for file, entries in groups for entry in entries), 1):
        place = f"{path}, hint {number}"
        if not isinstance(entry, _Pairs):
            raise DataError(f'{place} must be like {{"x": 10, "y": 20, "color": "red"}}, got {str(entry)[:40]}')
        values = {key: [] if file else [value] for key, value in entry}
        names = _meanings([key for key, _ in entry], values.__getitem__, path)
        cells = {name: value for name, (_, value) in zip(names, entry, strict=True) if name and value not in (None, "")}
        yield Row(place, cells if file is None else {"file": file} | cells)


def _owners(hint: Hint, by_name: dict[str, list[str]]) -> list[str]:
    wanted = _parts(str(hint.file))
    namesakes = by_name.get(file_name(str(hint.file)), ())
    paths = {photo: _parts(os.path.abspath(photo)) for photo in namesakes}  # noqa: PTH100
    owners = [photo for photo, parts in paths.items() if parts == _parts(os.path.abspath("/".join(wanted)))]  # noqa: PTH100
    for spelling in (str, str.casefold):
        end = list(map(spelling, wanted))
        owners = owners or [photo for photo, parts in paths.items() if list(map(spelling, parts[-len(end) :])) == end]
    if len(owners) > 1:
        raise DataError(f"{hint.place}: {hint.file!r} could be {owners[0]} or {owners[1]}; add its folder")
    return owners


def _parts(path: str) -> tuple[str, ...]:
    return PurePosixPath(unicodedata.normalize("NFKC", path.strip()).replace("\\", "/")).parts
