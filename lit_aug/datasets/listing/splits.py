"""The files of each split, their classes, and the share that is held out."""

import contextlib
import warnings
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lit_aug.core.errors import DataError
from lit_aug.datasets.listing.multilabel import names_in


class Entry(NamedTuple):
    """One image file."""

    path: str  # relative to the root
    label: str | None  # its class, if it has one
    group: str | None = None  # such as its patient, if a manifest says


Splits = dict[str, list[Entry]]


class Found(Splits):
    """With the classes that are `declared` by a column or a folder, whether or not they have an image."""

    def __init__(self, splits: Splits, declared: Collection[str] = ()) -> None:
        super().__init__(splits)
        self.declared = set(declared)


class Problems:
    """What is wrong with each split. An error waits until its split is read."""

    def __init__(self) -> None:
        self.first: dict[str, DataError] = {}

    def add(self, error: DataError, *splits: str) -> None:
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


def warn_left_out(paths: list[str], where: str) -> None:
    if paths:
        warnings.warn(f"{len(paths)} images are {where}, and are left out; the first is {paths[0]}", stacklevel=3)


def listed(names: Sequence[str], most: int = 20, separator: str = ", ") -> str:
    return separator.join([*names[:most], "..."] if len(names) > most else names)
