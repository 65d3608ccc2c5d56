"""Loaders whose samples have numbers, which makes sharding, padding and resuming exact."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils import data
from torch.utils.data import DataLoader, DistributedSampler

from lit_aug.core.errors import DataError, InputError
from lit_aug.core.random import hash_keys, hash_seed
from lit_aug.datamodules import inspection, sampling
from lit_aug.datamodules.counters import Place, epoch_is_over
from lit_aug.datamodules.envelope import Envelope
from lit_aug.datamodules.loading import Fetcher, Packer, already_collated, start_worker
from lit_aug.datamodules.resume import Bookmark, Record
from lit_aug.datamodules.sampling import EpochSampler, FixedSampler, Order, Shard

_WORKER_OPTIONS = (
    "num_workers",
    "pin_memory",
    "timeout",
    "multiprocessing_context",
    "prefetch_factor",
    "persistent_workers",
)
_ITERATION = ("__iter__", "__len__", "_get_iterator")
_REPEATABLE = (data.RandomSampler, data.SubsetRandomSampler, data.WeightedRandomSampler, list, tuple, range)


@dataclasses.dataclass
class Recipe:
    """How to read a map-style dataset.

    Args:
        sampler: `"in order"`, `"shuffled"`, `"balanced"`, or what gives an epoch's indices for all ranks together.
        options: More arguments for the DataLoader.
    """

    dataset: Any
    sampler: Any
    batch_size: int
    drop_last: bool
    collate_fn: Callable | None
    options: dict[str, Any]

    @classmethod
    def of(cls, loader: Any, shard: Shard, may_shard: bool) -> "Recipe | None":
        """The recipe of a ready loader, or None if it cannot be understood."""
        if not _is_ordinary(loader):
            return None
        batches = loader.batch_sampler
        sampler = batches.sampler
        if type(sampler) is DistributedSampler:
            if sampler.num_replicas != shard.world_size or sampler.dataset is not loader.dataset:
                return None
            sampler = "shuffled" if sampler.shuffle else "in order"
        elif shard.world_size > 1 and not may_shard:
            return None  # the user shards in a way of their own
        elif type(sampler) is data.SequentialSampler and len(sampler) == len(loader.dataset):
            sampler = "in order"
        elif _only_shuffles(sampler, len(loader.dataset)):
            sampler = "shuffled"
        elif type(sampler) not in _REPEATABLE:
            return None
        options = {name: getattr(loader, name) for name in _WORKER_OPTIONS}
        if loader.worker_init_fn is not None:
            options["worker_init_fn"] = partial(start_worker, loader.worker_init_fn, loader.dataset)
        return cls(loader.dataset, sampler, batches.batch_size, batches.drop_last, loader.collate_fn, options)


class Plan:
    """A recipe with its seed: the samples of every epoch, and those that are held out of them all."""

    def __init__(self, recipe: Recipe, pack: Packer, seed: int, held_count: int = 0) -> None:
        self.recipe, self.split, self.seed = recipe, pack.split, seed
        self.fetcher = Fetcher(recipe.dataset, pack)
        size = len(recipe.dataset)
        self.count = size if isinstance(recipe.sampler, str) else len(recipe.sampler)
        if size == 0 or self.count == 0:
            empty = "dataset" if size == 0 else "sampler"
            raise DataError(f"{self.split} must have at least one sample, got an empty {empty}")
        self.order = self._order(size, pack)
        self.held: NDArray = np.empty(0, np.int64)
        if held_count:
            self._hold_out(held_count, size)

    def loader(self, shard: Shard, epoch: int, overfit: bool = False) -> "IndexedLoader":
        recipe, training = self.recipe, self.split == "train"
        count, pad_to = self.count, 1 if self.split == "predict" else shard.world_size
        if recipe.drop_last and self.split in ("val", "test"):
            # The samples that one rank would evaluate, in full batches on any number of ranks.
            count, pad_to = count - count % recipe.batch_size, pad_to * recipe.batch_size
        shuffle = training and not overfit
        sampler = (EpochSampler if shuffle else FixedSampler)(self.order, count, shard, pad_to, shuffle)
        sampler.given = None if isinstance(recipe.sampler, str) else recipe.sampler
        sampler.set_epoch(epoch)
        if recipe.drop_last and training and len(sampler) < recipe.batch_size:
            raise InputError(f"drop_last leaves no batch of {recipe.batch_size} from {len(sampler)} samples")
        loader = IndexedLoader(
            self.fetcher,
            batch_size=recipe.batch_size,
            sampler=sampler,
            collate_fn=already_collated,
            drop_last=recipe.drop_last and training,
            # Without a generator of its own, every pass over a loader would advance the global one.
            generator=torch.Generator().manual_seed(hash_seed(self.seed, self.split, shard.rank, epoch)),
            **recipe.options,
        )
        loader.plan, loader.dataset_size = self, len(self.fetcher)
        return loader

    def held_out(self, step: int, rank: int) -> Envelope:
        """A batch of the held-out samples."""
        chosen = hash_keys(self.seed, "held out", step, rank, self.held).argsort()[: self.recipe.batch_size]
        return self.fetcher.__getitems__(self.held[chosen].tolist())

    @functools.cached_property
    def fingerprint(self) -> str:
        return inspection.fingerprint(self.recipe.dataset)

    def _order(self, size: int, pack: Packer) -> Order:
        sampler = self.recipe.sampler
        if not isinstance(sampler, str):
            return partial(sampling.drawn_by, sampler, size, self.seed)
        if sampler == "balanced":
            return partial(sampling.balanced, inspection.labels_of(self.recipe.dataset, pack.roles), self.seed)
        return (
            partial(sampling.shuffled, size, self.seed) if sampler == "shuffled" else partial(sampling.in_order, size)
        )

    def _hold_out(self, count: int, size: int) -> None:
        first = self.order(0)
        # Only what the sampler draws: the rest of its dataset may be the validation set.
        candidates = np.arange(size) if isinstance(self.recipe.sampler, str) else np.unique(first)
        if count >= len(np.unique(first)):
            raise InputError(f"count must be below the {len(np.unique(first))} training samples, got {count}")
        self.held = np.sort(candidates[hash_keys(self.seed, "hold out", candidates).argsort()[:count]])
        self.order = partial(sampling.without, self.held, self.order)
        self.count = int(np.isin(first, self.held, invert=True).sum())


class IndexedLoader(DataLoader):
    """Yields envelopes, from the place where the Trainer is."""

    sampler: EpochSampler
    batch_size: int
    plan: Plan
    dataset_size: int  # when the loader was made
    bookmark: Bookmark | None = None
    number = 0  # among combined training loaders
    # If set, a batch of nothing but damaged files is left out, and this is given their errors.
    on_left_out: Callable[[list[DataError]], None] | None = None

    def __iter__(self) -> Iterator[Envelope]:  # type: ignore[override]
        # A generator: Lightning asks for the iterator before it has restored its place or set the epoch.
        if (size := len(self.plan.fetcher)) != self.dataset_size:
            raise DataError(
                f"the {self.plan.split} dataset went from {self.dataset_size} to {size} samples after its loader was "
                "made; pass reload_dataloaders_every_n_epochs=1 to the Trainer"
            )
        lap = 0
        if self.bookmark is not None and (start := self.bookmark.start(self, len(self))) is not None:
            if epoch_is_over(self.bookmark.trainer):
                return
            lap = start.lap
            self.sampler.set_epoch(hash_seed(start.epoch, "lap", lap) if lap else start.epoch)
            self.sampler.start = self.bookmark.samples_before(Place(start.epoch, start.steps), self.per_step)
        step = 0
        for envelope in super().__iter__():
            envelope.salt = hash_seed(self.number, lap) if self.number or lap else 0
            if envelope.skipped and self.on_left_out is not None:
                is_kept = envelope.tickets.real.any()
                # In prediction, Lightning notes what was asked for, and hands that to writers as `batch_indices`.
                if noted := getattr(self.batch_sampler, "seen_batch_indices", None):
                    noted[step : step + 1] = [envelope.tickets.index.tolist()] if is_kept else []
                if not is_kept:
                    self.on_left_out(envelope.skipped)
                    continue
            step += 1
            yield envelope

    @property
    def per_step(self) -> int:
        """The samples that all ranks together take in a step."""
        return self.batch_size * self.sampler.num_replicas

    def steps_after(self, samples: int) -> int:
        """The step count from which the rest of the epoch ends on the last step."""
        full, short = divmod(self.sampler.share(min(samples, self.sampler.count)), self.batch_size)
        return len(self) - full - (short > 0 and not self.drop_last)

    def record(self, epoch: int | None) -> Record:
        order = None if epoch is None else self.sampler.indices(epoch if self.sampler.shuffle else 0)
        return {
            "length": len(self.plan.fetcher),
            "fingerprint": self.plan.fingerprint,
            "order": None if order is None else inspection.digest(order),
            "per_step": self.per_step,
        }


def _is_ordinary(loader: Any) -> bool:
    """A DataLoader, or a subclass that only chooses its arguments, over a map-style dataset."""
    return (
        isinstance(loader, DataLoader)
        and all(getattr(type(loader), name) is getattr(DataLoader, name) for name in _ITERATION)
        and not isinstance(loader.dataset, data.IterableDataset)
        and hasattr(loader.dataset, "__len__")
        and type(loader.batch_sampler) is data.BatchSampler
    )


def _only_shuffles(sampler: Any, size: int) -> bool:
    plain = type(sampler) is data.RandomSampler and not sampler.replacement
    return plain and len(sampler) == len(sampler.data_source) == size
