"""What `Transform.draws` collects: for each sample, what each transform noted, or else what its steps say."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lit_aug.core.errors import InputError
from lit_aug.core.random import Draw

Applied = dict[str, Any]  # one thing that was done to one sample: the `transform`'s name, and its numbers

_SHOWN = 9  # numbers of a list, in print


class Draws(list[list[Applied]]):
    """A list with the entries of each sample. It prints a line for each entry."""

    def __str__(self) -> str:
        return "\n".join(line for number, sample in enumerate(self) for line in _lines(number, sample))


@dataclasses.dataclass
class Account:
    """What one transform did. `entries` has a list for each sample."""

    name: str
    entries: list[list[Applied]]
    place: Mapping[str, Any]  # such as its view
    rows: NDArray | None = None  # the samples that were chosen for it; None is all
    is_noted: bool = False  # by the transform itself, so that its steps are not asked

    def add(self, rows: NDArray | None, numbers: Mapping[str, Any]) -> None:
        """Arrays have a row for each sample. A name that a sample has already begins its next entry."""
        count = len(self.entries)
        for name, value in numbers.items():
            if isinstance(value, np.ndarray) and value.shape[:1] != (count,):
                raise InputError(f"{self.name}'s {name} needs one row per sample, got shape {value.shape}")
        for row in range(count) if rows is None else np.flatnonzero(rows).tolist():
            own = {name: _plain(value, row) for name, value in numbers.items()}
            entries = self.entries[row]
            if not entries or entries[-1].keys() & own.keys():
                entries.append({})
            entries[-1] |= own

    def by_sample(self, channels: int) -> "Account":
        """From an account whose rows are channels."""
        rows = np.arange(len(self.entries)).reshape(-1, channels).tolist()
        entries = [
            [{"channel": n} | entry for n, row in enumerate(own) for entry in self.of_sample(row)] for own in rows
        ]
        return Account(self.name, entries, {})

    def of_sample(self, row: int) -> list[Applied]:
        if self.rows is not None and not self.rows[row]:
            return []
        return [{"transform": self.name, **self.place, **entry} for entry in self.entries[row]]


class NotingDraw(Draw):
    """The same numbers as `draw` gives, with an account for `note` to write in."""

    def __init__(self, draw: Draw, account: Account) -> None:
        super().__init__(lambda: draw.keys)
        self.account = account

    def fork(self, *labels: int | str) -> Draw:
        return NotingDraw(super().fork(*labels), self.account)


def account_of(draw: Draw) -> Account | None:
    """Where a transform tells its own numbers. None in an ordinary call, which need not work them out."""
    if not isinstance(draw, NotingDraw):
        return None
    account = draw.account
    if not account.is_noted:
        account.entries, account.is_noted = [[] for _ in account.entries], True
    return account


def as_text(entry: Applied) -> str:
    numbers = (f"{name}={_short(value)}" for name, value in entry.items() if name != "transform")
    return " ".join([entry["transform"], *numbers])


def _lines(number: int, sample: Sequence[Applied]) -> Iterator[str]:
    yield f"sample {number}" if sample else f"sample {number}: unchanged"
    yield from (f"  {as_text(entry)}" for entry in sample)


def _plain(value: Any, row: int) -> Any:
    if isinstance(value, np.ndarray):
        value = value[row]
    if isinstance(value, np.ndarray | np.generic):
        return value.item() if value.size == 1 else value.tolist()
    return list(value) if isinstance(value, tuple) else value


def _short(value: Any) -> str:
    if isinstance(value, list):
        shown = list(map(_short, value[:_SHOWN]))
        return f"[{','.join([*shown, '...'] if len(value) > _SHOWN else shown)}]"
    if isinstance(value, float):
        return f"{value + 0:.0f}" if abs(value) >= 100 else f"{value + 0:.3g}"
    return str(value)
