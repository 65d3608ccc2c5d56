"""How many workers a loader gets when the user has not said, and when they can stay."""

import multiprocessing
import operator
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils.data import ConcatDataset, Dataset, Subset, TensorDataset

from lit_aug.datasets import DemoScenes
from lit_aug.datasets.images.samples import holds_encoded
from lit_aug.datasets.parallel import usable_cores

_MAX_WORKERS = 8
_MAX_ITEMS = 64


def useful_workers(dataset: Any, batches: float, ranks_on_node: int) -> int:
    """Zero for pixels in memory, else this rank's share of the cores, less the one that trains."""
    while isinstance(dataset, Subset):
        dataset = dataset.dataset
    if batches <= 1 or isinstance(dataset, TensorDataset | DemoScenes | Tensor | np.ndarray):
        return 0
    if isinstance(dataset, list | tuple) and not any(map(holds_encoded, dataset[:1])):
        return 0
    return int(max(0, min(usable_cores() // ranks_on_node - 1, _MAX_WORKERS, batches)))


def may_start_unasked() -> bool:
    """A worker that is not forked runs the main script again, which fails without a `__main__` guard."""
    method = multiprocessing.get_start_method(allow_none=True) or multiprocessing.get_all_start_methods()[0]
    if method == "fork" or multiprocessing.parent_process() is not None:  # the script has been imported again already
        return True
    main = getattr(sys.modules["__main__"], "__spec__", None)
    return Path(sys.argv[0]).stem == "lit-aug" or getattr(main, "name", None) == "lit_aug.__main__"


def follows_epochs(dataset: Any) -> bool:
    """Whether it, or a dataset inside it, has a `set_epoch`. That would not reach the copies of workers that stay."""
    return any(hasattr(each, "set_epoch") for each in _datasets_in(dataset))


class DatasetWatch:
    """Notices that an attribute of a dataset has changed since its workers got their copies."""

    def __init__(self, dataset: Any) -> None:
        self._dataset, self._values = dataset, list[Any]()

    def has_changed(self) -> bool:
        """Since the last call."""
        before = self._values
        self._values = [value for each in _datasets_in(self._dataset) for value in _state(_attributes(each))]
        return len(before) != len(self._values) or any(map(operator.is_not, before, self._values))


def _state(values: Iterable[Any], depth: int = 3) -> Iterator[Any]:
    """With the items of small containers. A file that was opened is no change, and new workers would share it."""
    for value in values:
        if depth and isinstance(value, dict | list | set) and len(value) <= _MAX_ITEMS:
            yield from _state(value.values() if isinstance(value, dict) else value, depth - 1)
        elif not (value is None or hasattr(type(value), "close") or hasattr(type(value), "file")):
            yield value


def _attributes(dataset: Any) -> list[Any]:
    return list(getattr(dataset, "__dict__", {}).values())


def _datasets_in(dataset: Any, depth: int = 8) -> Iterator[Any]:
    yield dataset
    for each in dataset.datasets if isinstance(dataset, ConcatDataset) else _attributes(dataset):
        if depth and (isinstance(each, Dataset) or isinstance(dataset, ConcatDataset)):
            yield from _datasets_in(each, depth - 1)
