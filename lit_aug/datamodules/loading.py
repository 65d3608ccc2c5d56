"""The worker's side: read samples, stack them, and put the batch in an envelope."""

import os
from collections.abc import Callable
from typing import Any

from torch.utils.data import Dataset, Subset, TensorDataset

from lit_aug.core.batch import Roles
from lit_aug.core.errors import LitAugError
from lit_aug.datamodules.envelope import Envelope, Tickets
from lit_aug.datasets import DemoScenes
from lit_aug.datasets.collate import collate

_MAX_WORKERS = 8


class Fetcher(Dataset):
    """Turns a sampler's requests into one envelope."""

    def __init__(self, dataset: Any, split: str, roles: Roles | None, collate_fn: Callable | None) -> None:
        self.dataset = dataset
        self.split = split
        self.roles = roles
        self.collate_fn = collate_fn

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> Any:
        return self.dataset[index]

    def __getitems__(self, requests: list[Any]) -> Envelope:
        tickets = Tickets.of(requests)
        try:
            samples = self._read(tickets.index.tolist())
            batch, sizes = (self.collate_fn(samples), None) if self.collate_fn else collate(samples, self.roles)
        except LitAugError as error:
            return Envelope(None, self.split, error=error)
        return Envelope(batch, self.split, tickets, sizes)

    def _read(self, indices: list[int]) -> Any:
        if read_many := getattr(self.dataset, "__getitems__", None):
            return read_many(indices)
        return [self.dataset[index] for index in indices]


def already_collated(envelope: Any) -> Any:
    return envelope


def default_workers(dataset: Any, batches: float, ranks_on_node: int) -> int:
    """None for data in memory, else this rank's share of the cores, less the one that trains."""
    while isinstance(dataset, Subset):
        dataset = dataset.dataset
    if isinstance(dataset, TensorDataset | DemoScenes | list | tuple) or batches <= 1:
        return 0
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return int(max(0, min(cores // ranks_on_node - 1, _MAX_WORKERS, batches)))
