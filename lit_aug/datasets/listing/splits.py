"""The files of each split, their classes, and the share that is held out."""

import contextlib
import re
import warnings
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lit_aug.core.errors import DataError
from lit_aug.datasets.listing.multilabel import names_in

_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?")
_WHOLE_NUMBER = re.compile(r"-?\d{1,18}")
_MANY_CLASSES = 20


class Entry(NamedTuple):
    """One image file."""

    path: str  # relative to the root
    label: str | None  # its class, if it has one


Splits = dict[str, list[Entry]]


class Problems:
    """What is wrong with each split. If `deferred`, an error waits until its split is read."""

    def __init__(self, deferred: bool = False) -> None:
        self.deferred = deferred
        self.first: dict[str, DataError] = {}

    def add(self, error: DataError, *splits: str) -> None:
        if not self.deferred:
            raise error
        for split in splits:
            self.first.setdefault(split, error)

    @contextlib.contextmanager
    def of(self, split: str) -> Iterator[None]:
        try:
            yield
        except DataError as error:
            self.add(error, split)

    def check(self, split: str) -> None:
        if split in self.first:
            raise self.first[split]


def class_names(entries: list[Entry], by_value: bool = False) -> list[str]:
    """Sorted. With `by_value`, classes that are all whole numbers are sorted as numbers."""
    classes = sorted({name for entry in entries for name in names_in(entry.label)})
    return sorted(classes, key=int) if by_value and all(map(_WHOLE_NUMBER.fullmatch, classes)) else classes


def class_numbers(entries: list[Entry], classes: Sequence[str]) -> list[int]:
    numbers = {name: number for number, name in enumerate(classes)}
    if unknown := next((entry for entry in entries if entry.label not in numbers), None):
        raise DataError(f"{unknown.path} has the class {unknown.label!r}, unknown to training ({listed(classes)})")
    return [numbers[str(entry.label)] for entry in entries]


def label_rows(entries: list[Entry], classes: Sequence[str]) -> NDArray:
    """`(N, classes)` of 0 and 1."""
    pairs = [(row, Entry(entry.path, name)) for row, entry in enumerate(entries) for name in names_in(entry.label)]
    rows = np.zeros((len(entries), len(classes)), bool)
    rows[[row for row, _ in pairs], class_numbers([entry for _, entry in pairs], classes)] = True
    return rows


def warn_if_continuous(entries: list[Entry], place: object) -> None:
    """Labels from a table may be measurements, of which each value would become a class."""
    values = sorted({entry.label for entry in entries if entry.label})
    if not all(map(_NUMBER.fullmatch, values)):
        return
    fractional = [value for value in values if not _WHOLE_NUMBER.fullmatch(value)]
    if fractional or len(values) > max(_MANY_CLASSES, len(entries) / 2):
        warnings.warn(
            f"The labels in {place} look like a continuous target ({listed(fractional or values, 3)}), but each of the "
            f"{len(values)} values becomes a class. For regression, give AugmentedDataModule a dataset of your own; "
            "if they are classes, list them in classes",
            stacklevel=2,
        )


def warn_left_out(paths: list[str], where: str, advice: str = "") -> None:
    if paths:
        message = f"{len(paths)} images are {where}, and are left out; the first is {paths[0]}"
        warnings.warn(f"{message}. {advice}" if advice else message, stacklevel=3)


def listed(names: Sequence[str], most: int = 20, separator: str = ", ") -> str:
    return separator.join([*names[:most], "..."] if len(names) > most else names)
