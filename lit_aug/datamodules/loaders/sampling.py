"""Which samples a rank reads in an epoch, as a pure function of the seed and the epoch."""

import math
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from lightning.pytorch import Trainer
from numpy.typing import NDArray
from torch import distributed
from torch.utils.data import DistributedSampler, SequentialSampler

from lit_aug.core import checks
from lit_aug.core.errors import InputError
from lit_aug.core.random import Draw, hash_keys, hash_seed, seeded_globally

Order = Callable[[int], NDArray]  # from an epoch to its indices, for all ranks together

_REPEAT_GAP = 7  # shares no factor with the usual numbers of ranks


class Shard(NamedTuple):
    """One process's place among the ranks."""

    rank: int = 0
    world_size: int = 1

    @classmethod
    def of(cls, trainer: Trainer | None) -> "Shard":
        """Ranks that hold parts of one model read the same data, and count as one."""
        place = trainer.distributed_sampler_kwargs if trainer else None
        return cls(place["rank"], place["num_replicas"]) if place else cls()

    @classmethod
    def of_process(cls) -> "Shard":
        """This process among those of `torch.distributed`."""
        joined = distributed.is_available() and distributed.is_initialized()
        return cls(distributed.get_rank(), distributed.get_world_size()) if joined else cls()

    @classmethod
    def chosen(cls, rank: int | None, world_size: int | None) -> "Shard":
        if rank is None and world_size is None:
            return cls.of_process()
        world_size = checks.integer("world_size", world_size, 1)
        return cls(checks.integer("rank", rank, 0, world_size - 1), world_size)


def in_order(count: int, epoch: int) -> NDArray:
    return np.arange(count)


def shuffled(count: int, seed: int, epoch: int) -> NDArray:
    return hash_keys(seed, "order", epoch, np.arange(count)).argsort()


def balanced(labels: NDArray, seed: int, epoch: int) -> NDArray:
    """An equal share of the epoch for each class. Within a class, no sample comes twice before all came once.

    With rows of flags, a sample is a member of each of its classes, and those without any are a class too.
    """
    if labels.ndim == 2:
        samples, classes = np.column_stack([labels, ~labels.any(axis=1)]).nonzero()
        return samples[balanced(classes, seed, epoch)[: len(labels)]]
    order = shuffled(len(labels), seed, epoch)
    _, classes, sizes = np.unique(labels[order], return_inverse=True, return_counts=True)
    members = np.split(order[classes.argsort(kind="stable")], sizes.cumsum()[:-1])
    class_order = Draw(hash_keys(seed, "classes", epoch)).permutation(len(sizes))[0]
    shares = np.bincount(np.resize(class_order, len(labels)))
    drawn = np.concatenate([np.resize(each, share) for each, share in zip(members, shares, strict=True)])
    return drawn[hash_keys(seed, "mix", epoch, np.arange(len(drawn))).argsort()]


def drawn_by(sampler: Iterable[int], count: int, seed: int, epoch: int) -> NDArray:
    """The order that a user's sampler gives, made the same on every rank and in every rerun."""
    if hasattr(sampler, "set_epoch"):
        sampler.set_epoch(epoch)
    epoch_seed = hash_seed(seed, "sampler", epoch)
    if isinstance(generator := getattr(sampler, "generator", None), torch.Generator):
        generator.manual_seed(epoch_seed)
    with seeded_globally(epoch_seed, torch.device("cpu")):
        order = np.array(list(sampler))
    if order.ndim != 1 or order.dtype.kind not in "iu":
        raise InputError(f"sampler must yield one whole number at a time, got {order.dtype} of shape {order.shape}")
    if len(order) != len(sampler):  # type: ignore[arg-type]
        raise InputError(f"sampler must yield as many indices as its length {len(sampler)}, got {len(order)}")  # type: ignore[arg-type]
    if not 0 <= order.min() <= order.max() < count:
        raise InputError(f"sampler must yield indices in 0..{count - 1}, got {order.min()}..{order.max()}")
    return order.astype(np.int64)


def repeated(order: Order, repeats: int, epoch: int) -> NDArray:
    """An epoch of the same length, with its first samples `repeats` times each.

    The copies lie a few places apart: mostly in one step, on different ranks, and not each other's partner in mixing.
    """
    indices = order(epoch)
    places, gap = np.arange(len(indices)), min(_REPEAT_GAP, -(-len(indices) // repeats))
    return indices[places // (gap * repeats) * gap + places % gap]


def without(held: NDArray, order: Order, epoch: int) -> NDArray:
    indices = order(epoch)
    return indices[~np.isin(indices, held)]


class EpochSampler(DistributedSampler):
    """Shards an epoch's order round-robin over the ranks. Lightning leaves a `DistributedSampler` alone.

    Args:
        order: Gives the indices of a whole epoch.
        count: How many of those to take.
        pad_to: Marked repeats fill the epoch up to a multiple of this.

    Attributes:
        given: The user's sampler behind `order`. Its attributes, such as `weights`, are read and set through this one.
    """

    given: Any = None

    def __init__(self, order: Order, count: int, shard: Shard, pad_to: int, shuffle: bool) -> None:
        super().__init__(range(count), shard.world_size, shard.rank, shuffle)  # type: ignore[arg-type]
        self.order = order
        self.count = count
        self.pad_to = pad_to
        self.start = 0  # how many of the epoch's samples all ranks together have had
        self._kept: tuple[int, NDArray] | None = None

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or self.given is None:
            raise AttributeError(name)
        return getattr(self.given, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self) or name.startswith("_") or not hasattr(self.given, name):
            super().__setattr__(name, value)
        else:
            setattr(self.given, name, value)

    def __len__(self) -> int:
        return self.share(0)

    def __iter__(self) -> Iterator[Any]:
        start = min(self.start, self.count)
        index = np.resize(self.indices(self.epoch if self.shuffle else 0), self._end(start))
        columns = index, _repeats(index), np.arange(len(index)) < self.count
        mine = (column[start + self.rank :: self.num_replicas].tolist() for column in columns)
        return (
            sample if real and not repeat else (sample, repeat, real)
            for sample, repeat, real in zip(*mine, strict=True)
        )

    def share(self, start: int) -> int:
        """How many samples this rank reads from `start` on."""
        return len(range(start + self.rank, self._end(start), self.num_replicas))

    def indices(self, epoch: int) -> NDArray:
        if self._kept is None or self._kept[0] != epoch:
            self._kept = epoch, np.resize(self.order(epoch), self.count)
        return self._kept[1]

    def _end(self, start: int) -> int:
        return start + math.ceil((self.count - start) / self.pad_to) * self.pad_to


class FixedSampler(EpochSampler, SequentialSampler):
    """The same order in every epoch. Under `overfit_batches`, Lightning replaces any other kind."""


def in_equal_steps(sampler: EpochSampler, batch_size: int) -> list[list[Any]]:
    """An unpadded share's batches. If another rank has one more, the last is halved, so that none waits alone."""
    requests = list(sampler)
    batches = [requests[start : start + batch_size] for start in range(0, len(requests), batch_size)]
    most = math.ceil(sampler.count / (sampler.num_replicas * batch_size))
    if 0 < len(batches) < most and batch_size > 1:
        batches[-1:] = batches[-1][: batch_size // 2], batches[-1][batch_size // 2 :]
    if len(batches) < most:
        warnings.warn(
            f"{sampler.count} samples in batches of {batch_size} cannot give {sampler.num_replicas} ranks the same "
            "number of steps. Gather after the loop and not in each step, which would hang",
            stacklevel=2,
        )
    return batches


def _repeats(index: NDArray) -> NDArray:
    """For each entry, how many earlier ones are the same."""
    by_value = index.argsort(kind="stable")
    ascending = index[by_value]
    repeats = np.empty_like(index)
    repeats[by_value] = np.arange(len(index)) - ascending.searchsorted(ascending)
    return repeats
