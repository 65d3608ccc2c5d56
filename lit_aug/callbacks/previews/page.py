"""A preview's samples with what is known of each: its file, its class and its draws."""

from collections.abc import Sequence
from typing import NamedTuple

from PIL import Image

from lit_aug.callbacks.previews.sheet import SMALLEST_CELL, Rows, sheet
from lit_aug.datamodules.envelope import UNKNOWN, Envelope
from lit_aug.transforms._draws import Applied, as_text


class Samples(NamedTuple):
    """For each row of a whole batch, as far as it is known."""

    names: Sequence[str] = ()
    draws: Sequence[Sequence[Applied]] | None = None

    def details(self, row: int) -> list[str]:
        name = self.names[row] if self.names else ""
        entries = map(self._as_shown, self.draws[row] if self.draws else ())
        return [line for line in (name, *map(as_text, entries)) if line]

    def _as_shown(self, entry: Applied) -> Applied:
        """The rows of views count from 1, and a partner may not be on the sheet."""
        if isinstance(view := entry.get("view"), int):
            entry = entry | {"view": view + 1}
        if isinstance(partner := entry.get("partner"), int) and self.names and self.names[partner]:
            return entry | {"partner": self.names[partner]}
        return entry


class Page:
    """The samples of one batch or of several, which are drawn as one sheet."""

    def __init__(self, title: str, cell: int = SMALLEST_CELL) -> None:
        self.title, self._cell = title, cell
        self._rows: Rows = {}
        self._captions: list[str] = []
        self._details: list[list[str]] = []

    def __len__(self) -> int:
        return len(self._captions)

    def __str__(self) -> str:
        lines = [self.title]
        for caption, details in zip(self._captions, self._details, strict=True):
            name, *draws = details or [""]
            lines += [f"{name} ({caption})" if caption else name, *(f"  {line}" for line in draws)]
        return "\n".join(lines)

    def add(self, rows: Rows, captions: Sequence[str], samples: Samples, only: int | None = None) -> None:
        """A batch's first samples, or `only` one of them."""
        shown = range(max(map(len, rows.values()))) if only is None else [only]
        for name, pictures in rows.items():
            self._rows.setdefault(name, []).extend(pictures[row] for row in shown)
        self._captions += [captions[row] if captions else "" for row in shown]
        self._details += map(samples.details, shown)

    def picture(self) -> Image.Image:
        return sheet(self._rows, self._captions, self.title, self._details, self._cell)


def names_in(envelope: Envelope, files: Sequence[str] | None) -> list[str]:
    """Each row's file, or else its place in the dataset."""
    indices = [] if envelope.ids is None else envelope.ids.index.tolist()
    return ["" if index == UNKNOWN else files[index] if files else f"sample {index}" for index in indices]
