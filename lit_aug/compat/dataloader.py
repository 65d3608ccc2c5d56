"""The insides of torch's DataLoader, and Lightning's helpers for it."""

import copy
from collections.abc import Callable
from typing import Any

from torch.utils.data import DataLoader, get_worker_info
from torch.utils.data._utils.pin_memory import pin_memory as pin_memory

_ITERATION = ("__iter__", "__len__", "_get_iterator")


def iterates_as_usual(loader: Any) -> bool:
    """Whether it is a DataLoader, or a subclass that only chooses its arguments."""
    kind = type(loader)
    return isinstance(loader, DataLoader) and all(
        getattr(kind, each) is getattr(DataLoader, each) for each in _ITERATION
    )


def with_collate_fn(loader: DataLoader, collate_fn: Callable) -> DataLoader:
    """A copy, with workers of its own."""
    other = copy.copy(loader)
    other.collate_fn, other._iterator = collate_fn, None
    return other


def show_worker(dataset: Any) -> None:
    """Make `get_worker_info().dataset` give `dataset`."""
    object.__setattr__(get_worker_info(), "dataset", dataset)


class RequestingLoader(DataLoader):
    """Its workers get the items of `requests` in place of the batch sampler's, which Lightning may replace."""

    requests: Any

    @property
    def _index_sampler(self) -> Any:
        return self.requests

    def __len__(self) -> int:
        return len(self.batch_sampler)  # type: ignore[arg-type]


class StandsForLoader:
    """Passes on the attribute in which Lightning looks for persistent workers to stop."""

    loader: Any

    @property
    def _iterator(self) -> Any:
        return self.loader._iterator if isinstance(self.loader, DataLoader) else None

    @_iterator.setter
    def _iterator(self, iterator: Any) -> None:
        if isinstance(self.loader, DataLoader):
            self.loader._iterator = iterator


def replace_dataset(loader: DataLoader, dataset: Any) -> None:
    """For one of the same length, from the next pass on. Persistent workers have the old one, so they end."""
    vars(loader).update(dataset=dataset, _iterator=None)
