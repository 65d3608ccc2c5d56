"""Which samples a rank reads in an epoch, as a pure function of the seed and the epoch."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import DistributedSampler

from lit_aug.core.random import hash_keys, hash_seed, seeded_globally


class Shard(NamedTuple):
    """One process's place among the ranks."""

    rank: int = 0
    world_size: int = 1


def shuffled(count: int, seed: int, epoch: int) -> NDArray:
    return hash_keys(seed, "order", epoch, np.arange(count)).argsort()


def drawn_by(sampler: Iterable[int], seed: int, epoch: int) -> NDArray:
    """The order that a user's sampler gives, made the same on every rank and in every rerun."""
    if hasattr(sampler, "set_epoch"):
        sampler.set_epoch(epoch)
    epoch_seed = hash_seed(seed, "sampler", epoch)
    if isinstance(generator := getattr(sampler, "generator", None), torch.Generator):
        generator.manual_seed(epoch_seed)
    with seeded_globally(epoch_seed, torch.device("cpu")):
        return np.fromiter(sampler, np.int64)


class EpochSampler(DistributedSampler):
    """Deals an epoch's order out to the ranks like cards. Lightning leaves a `DistributedSampler` alone.

    Args:
        order: Gives the indices of a whole epoch.
        count: How many those are.
        pad: Give every rank the same number of samples, by repeating some and marking them.
    """

    def __init__(self, order: Callable[[int], NDArray], count: int, shard: Shard, pad: bool, shuffle: bool) -> None:
        super().__init__(range(count), shard.world_size, shard.rank, shuffle)  # type: ignore[arg-type]
        self.order = order
        self.count = count
        self.pad = pad

    def __len__(self) -> int:
        return self.num_samples if self.pad else len(range(self.rank, self.count, self.num_replicas))

    def __iter__(self) -> Iterator[Any]:
        index = np.resize(self.order(self.epoch), self.total_size if self.pad else self.count)
        columns = index, _repeats(index), np.arange(len(index)) < self.count
        mine = (column[self.rank :: self.num_replicas].tolist() for column in columns)
        for sample, repeat, real in zip(*mine, strict=True):
            yield sample if real and not repeat else (sample, repeat, real)


def _repeats(index: NDArray) -> NDArray:
    """For each entry, how many earlier ones are the same."""
    by_value = index.argsort(kind="stable")
    in_order = index[by_value]
    repeats = np.empty_like(index)
    repeats[by_value] = np.arange(len(index)) - in_order.searchsorted(in_order)
    return repeats
