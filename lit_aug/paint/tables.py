"""A file of hints that a person opens on the page."""

from lit_aug.core.errors import DataError
from lit_aug.core.text import decoded
from lit_aug.datasets.hints import Hint, file_name, parse_hints


def read_table(contents: bytes, name: str) -> list[Hint]:
    """The hints in a file's bytes. A file without any is refused, as it would only wipe those on the page."""
    if not (hints := parse_hints(decoded(contents, name), name)):
        raise DataError(f"{name} has no hints")
    return hints


def hints_for(hints: list[Hint], name: str, photo: str, width: int, height: int) -> list[Hint]:
    """Those of the file `name` that are for `photo`, of which a browser tells the name but not the folder."""
    own = [hint for hint in hints if hint.file is None or file_name(hint.file) == file_name(photo)]
    if not own:
        raise DataError(f"{name} has hints for {hints[0].file}, but none for {photo}. Open their photograph.")
    # Any end of a path may name a photograph, so only paths that differ before one ends are two photographs.
    paths = {hint.file.replace("\\", "/").casefold().removeprefix("./") for hint in own if hint.file is not None}
    longest = max(paths, key=len, default="")
    for path in paths:
        if not f"/{longest}".endswith(f"/{path}"):
            raise DataError(f"{name} has hints for both {path} and {longest}. Keep only the rows for this {photo}.")
    for hint in own:
        if not (0 <= hint.x < width and 0 <= hint.y < height):
            raise DataError(
                f"{hint.place}: x={hint.x:g}, y={hint.y:g} is outside {photo}, which is {width} wide and {height} "
                "high. Open the photograph that these hints are for."
            )
    return own
