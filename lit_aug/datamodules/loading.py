"""The worker's side: read samples, stack them, and put the batch in an envelope."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor
from torch.utils.data import Dataset, Subset, TensorDataset, default_collate, get_worker_info

from lit_aug.core.batch import Roles
from lit_aug.core.errors import LitAugError
from lit_aug.datamodules.envelope import Envelope, Tickets, image_of
from lit_aug.datasets import DemoScenes
from lit_aug.datasets.collate import collate

_MAX_WORKERS = 8


class Packer:
    """A `collate_fn` that gives an envelope. Without a function of the user's, it stacks mixed sizes too."""

    def __init__(self, split: str, roles: Roles | None, collate_fn: Callable | None) -> None:
        self.split = split
        self.roles = roles
        self.collate_fn = collate_fn

    def __call__(self, samples: Any) -> Envelope:
        if self.collate_fn is not None and not (self.collate_fn is default_collate and self._too_hard(samples)):
            return Envelope(self.collate_fn(samples), self.split)
        batch, sizes = collate(samples, self.roles)
        # A list, as from any DataLoader: hooks assign to its items.
        return Envelope(list(batch) if type(batch) is tuple else batch, self.split, sizes=sizes)

    def _too_hard(self, samples: Sequence[Any]) -> bool:
        """Whether torch's own function would fail: on PIL images, or on mixed sizes."""
        first = image_of(samples[0], self.roles)
        if isinstance(first, Tensor) and first.ndim > 2:
            return any(image_of(sample, self.roles).shape != first.shape for sample in samples[1:])
        return isinstance(first, Image.Image)


class Fetcher(Dataset):
    """Turns a sampler's requests into one envelope. In all else it stands in for the dataset."""

    def __init__(self, dataset: Any, pack: Packer) -> None:
        self._dataset = dataset
        self._pack = pack

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, index: int) -> Any:
        return self._dataset[index]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._dataset, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_"):
            super().__setattr__(name, value)
        else:
            setattr(self._dataset, name, value)

    def __getitems__(self, requests: list[Any]) -> Envelope:
        tickets = Tickets.of(requests)
        try:
            envelope = self._pack(self._read(tickets.index.tolist()))
        except LitAugError as error:
            return Envelope(None, self._pack.split, error=error)
        envelope.tickets = tickets
        return envelope

    def _read(self, indices: list[int]) -> Any:
        if read_many := getattr(self._dataset, "__getitems__", None):
            return read_many(indices)
        return [self._dataset[index] for index in indices]


def start_worker(worker_init_fn: Callable[[int], None], dataset: Any, worker: int) -> None:
    """Run the user's `worker_init_fn`, which expects to find the user's own dataset."""
    object.__setattr__(get_worker_info(), "dataset", dataset)
    worker_init_fn(worker)


def already_collated(envelope: Any) -> Any:
    return envelope


def default_workers(dataset: Any, batches: float, ranks_on_node: int) -> int:
    """None for data in memory, else this rank's share of the cores, less the one that trains."""
    while isinstance(dataset, Subset):
        dataset = dataset.dataset
    if isinstance(dataset, TensorDataset | DemoScenes | Tensor | np.ndarray | list | tuple) or batches <= 1:
        return 0
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return int(max(0, min(cores // ranks_on_node - 1, _MAX_WORKERS, batches)))
