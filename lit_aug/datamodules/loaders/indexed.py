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

from lit_aug.checkpoint import LoaderState
from lit_aug.compat.dataloader import RequestingLoader, iterates_as_usual, replace_dataset, show_worker
from lit_aug.core.errors import DataError, InputError, InputTypeError
from lit_aug.core.nested import Key
from lit_aug.core.random import hash_keys, hash_seed
from lit_aug.datamodules.envelope import NOT_AUGMENTED, Cut, Envelope, SampleIds
from lit_aug.datamodules.loaders import sampling
from lit_aug.datamodules.loaders.collating import Collator, ReadOptions, check_channels
from lit_aug.datamodules.loaders.reading import BatchReader
from lit_aug.datamodules.loaders.requests import Request, Requests, one_ahead
from lit_aug.datamodules.loaders.sampling import EpochSampler, FixedSampler, Order, Shard
from lit_aug.datamodules.loaders.workers import DatasetWatch
from lit_aug.datamodules.resume.fingerprint import digest, fingerprint
from lit_aug.datamodules.resume.progress import Progress, StandaloneProgress
from lit_aug.datasets import Photos
from lit_aug.datasets.cache.photos import CachedPhotos
from lit_aug.datasets.metadata import file_names, labels_of

_WORKER_OPTIONS = (
    "num_workers",
    "pin_memory",
    "timeout",
    "multiprocessing_context",
    "prefetch_factor",
    "persistent_workers",
)
_REPEATABLE = (data.RandomSampler, data.SubsetRandomSampler, data.WeightedRandomSampler, list, tuple, range)


@dataclasses.dataclass
class LoaderSpec:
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
    def of(cls, loader: Any, shard: Shard, may_shard: bool) -> "LoaderSpec | None":
        """The spec of a ready loader, or None if it cannot be understood."""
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
            options["worker_init_fn"] = partial(_start_worker, loader.worker_init_fn, loader.dataset)
        return cls(loader.dataset, sampler, batches.batch_size, batches.drop_last, loader.collate_fn, options)


class IndexedData:
    """A spec with its seed: the samples of every epoch, and those that are held out of them all."""

    def __init__(self, spec: LoaderSpec, reading: ReadOptions, seed: int, held_count: int = 0) -> None:
        self.spec, self.split, self.seed = spec, reading.split, seed
        self.load_size = reading.load_size or (spec.dataset.load_size if isinstance(spec.dataset, Photos) else None)
        collator = Collator(reading, spec.collate_fn, spec.options.get("pin_memory", False), spec.dataset)
        self.batch_reader, self.pool, self.watch = (
            BatchReader(spec.dataset, collator),
            collator.pool,
            DatasetWatch(spec.dataset),
        )
        size = len(spec.dataset)
        self.count = size if isinstance(spec.sampler, str) else len(spec.sampler)
        if size == 0 or self.count == 0:
            empty = "dataset" if size == 0 else "sampler"
            raise DataError(f"{self.split} must have at least one sample, got an empty {empty}")
        self.order = self._order(size, reading)
        if not isinstance(spec.sampler, str):
            self.batch_reader.read_only(self.order)
        self.held: NDArray = np.empty(0, np.int64)
        if held_count:
            self._hold_out(held_count, size)
        if reading.skips_damaged:
            self.batch_reader.skip_damaged(self.order)
        if reading.repeats > 1:
            self.order = partial(sampling.repeated, self.order, reading.repeats)

    def loader(self, shard: Shard, epoch: int, *, overfit: bool = False, pads: bool = True) -> "IndexedLoader":
        """Without `pads`, evaluation has no repeats, for a loop that could not tell them from real samples."""
        spec, training = self.spec, self.split == "train"
        is_padded = training or (pads and self.split != "predict")
        count, pad_to = self.count, shard.world_size if is_padded else 1
        if spec.drop_last and self.split in ("val", "test"):
            # The samples that one rank would evaluate, in full batches on any number of ranks.
            count, pad_to = count - count % spec.batch_size, pad_to * spec.batch_size if is_padded else 1
        shuffle = training and not overfit
        sampler = (EpochSampler if shuffle else FixedSampler)(self.order, count, shard, pad_to, shuffle)
        sampler.given = None if isinstance(spec.sampler, str) else spec.sampler
        sampler.set_epoch(epoch)
        if spec.drop_last and training and len(sampler) < spec.batch_size:
            raise InputError(f"drop_last leaves no batch of {spec.batch_size} from {len(sampler)} samples")
        batching: dict[str, Any] = {
            "batch_size": spec.batch_size,
            "sampler": sampler,
            "drop_last": spec.drop_last and training,
        }
        if not (training or pads) and shard.world_size > 1:
            batching = {"batch_sampler": sampling.in_equal_steps(sampler, spec.batch_size)}
        loader = IndexedLoader(
            self.batch_reader,
            collate_fn=_already_collated,
            **batching,
            # Without a generator of its own, every pass over a loader would advance the global one.
            generator=torch.Generator().manual_seed(hash_seed(self.seed, self.split, shard.rank, epoch)),
            **spec.options,
        )
        loader.data, loader.dataset_size, loader.requests = self, len(self.batch_reader), Requests()
        return loader

    def held_out(self, step: int, rank: int) -> Envelope:
        """A batch of the held-out samples."""
        chosen = hash_keys(self.seed, "held out", step, rank, self.held).argsort()[: self.spec.batch_size]
        return self.batch_reader.__getitems__(self.held[chosen].tolist())

    @functools.cached_property
    def fingerprint(self) -> str:
        return fingerprint(self.spec.dataset)

    def _order(self, size: int, reading: ReadOptions) -> Order:
        sampler = self.spec.sampler
        if not isinstance(sampler, str):
            return partial(sampling.drawn_by, sampler, size, self.seed)
        if sampler == "balanced":
            return partial(sampling.balanced, labels_of(self.spec.dataset, reading.roles), self.seed)
        return (
            partial(sampling.shuffled, size, self.seed) if sampler == "shuffled" else partial(sampling.in_order, size)
        )

    def _hold_out(self, count: int, size: int) -> None:
        first = self.order(0)
        # Only what the sampler draws: the rest of its dataset may be the validation set.
        candidates = np.arange(size) if isinstance(self.spec.sampler, str) else np.unique(first)
        if count >= len(np.unique(first)):
            raise InputError(f"count must be below the {len(np.unique(first))} training samples, got {count}")
        self.held = np.sort(candidates[hash_keys(self.seed, "hold out", candidates).argsort()[:count]])
        self.order = partial(sampling.without, self.held, self.order)
        self.count = int(np.isin(first, self.held, invert=True).sum())


class IndexedLoader(RequestingLoader):
    """Yields envelopes, from the place where the Trainer is."""

    sampler: EpochSampler
    batch_size: int
    data: IndexedData
    dataset_size: int  # when the loader was made
    progress: Progress | StandaloneProgress | None = None
    key: Key | None = None  # in a dict of loaders
    classes: list[str] | None = None  # as its dataset names them
    number = 0  # among combined training loaders
    # If set, a batch of nothing but damaged files is left out, and this is given their errors.
    on_left_out: Callable[[list[DataError]], None] | None = None
    # If set, it gives the same samples at a larger `load_size`, where the pipeline has come to need that.
    reloaded: Callable[[int | None], IndexedData | None] | None = None
    # If set, it starts each batch's copy to the device, one step before the model needs it.
    send: Callable[[Envelope], Envelope] | None = None
    requests: Requests
    _channels: int | None = None
    _larger: IndexedData | None = None

    def __iter__(self) -> Iterator[Envelope]:  # type: ignore[override]
        # A generator: Lightning asks for the iterator before it has restored its place or set the epoch.
        if "data" not in vars(self):  # Lightning's copy of a loader that it was given by itself
            raise InputTypeError(NOT_AUGMENTED)
        if self._begin_pass():
            yield from self._envelopes() if self.send is None else one_ahead(map(self.send, self._envelopes()))

    def _begin_pass(self) -> bool:
        """Whether there is anything to read."""
        if (larger := self._larger_data()) is not self.data:
            self.data = larger
            replace_dataset(self, larger.batch_reader)
        if self.data.watch.has_changed() | self.data.batch_reader.has_other_samples():
            replace_dataset(self, self.data.batch_reader)
        if (size := len(self.data.batch_reader)) != self.dataset_size:
            raise DataError(
                f"the {self.data.split} dataset went from {self.dataset_size} to {size} samples after its loader was "
                "made; pass reload_dataloaders_every_n_epochs=1 to the Trainer"
            )
        epoch, cycle = getattr(self.sampler, "epoch", 0), 0  # beside a batch sampler, it is torch's default
        if self.progress is not None and (start := self.progress.start(self, len(self))) is not None:
            if start.is_over:
                return False
            epoch, cycle = start.epoch, start.cycle
            # The word is a part of the seed, and must not change.
            self.sampler.set_epoch(hash_seed(epoch, "lap", cycle) if cycle else epoch)
            self.sampler.start = start.samples
        salt = hash_seed(self.number, cycle) if self.number or cycle else 0
        self.requests.begin(self.batch_sampler, epoch, salt, self.num_workers * (self.prefetch_factor or 0))
        return True

    def _envelopes(self) -> Iterator[Envelope]:
        step = 0
        for envelope in super().__iter__():
            envelope.loader, envelope.load_size, envelope.reader = self.key, self.data.load_size, self._read_again
            envelope.larger_reader = self.reloaded and self._read_larger
            self._channels = check_channels(envelope, self._channels)
            if envelope.skipped and self.on_left_out is not None:
                is_kept = envelope.ids.real.any()
                # In prediction, Lightning notes what was asked for, and hands that to writers as `batch_indices`.
                if noted := getattr(self.batch_sampler, "seen_batch_indices", None):
                    noted[step : step + 1] = [envelope.ids.index.tolist()] if is_kept else []
                if not is_kept:
                    self.on_left_out(envelope.skipped)
                    continue
            step += 1
            yield envelope
        self.data.pool.forget_ended_workers()

    def _larger_data(self) -> IndexedData:
        latest = self._larger or self.data
        self._larger = (self.reloaded and self.reloaded(latest.load_size)) or latest
        return self._larger

    def _read_larger(self, ids: SampleIds) -> Envelope:
        """The workers go on at the old size until the pass ends."""
        return self._read_again(ids, None, self._larger_data())

    def _read_again(self, ids: SampleIds, cut: Cut | None, source: IndexedData | None = None) -> Envelope:
        """For a batch whose pipeline has changed since a worker read it."""
        reader = (source or self.data).batch_reader
        self.requests.stale += 1
        request = Request(zip(*(column.tolist() for column in ids), strict=True))
        request.cut = cut
        if not self.num_workers or type(self.data.spec.dataset) in (Photos, CachedPhotos, list, tuple):
            return reader.__getitems__(request)
        # Read here, a dataset might open a file that later workers would share. It may also need its `worker_init_fn`.
        options = {name: getattr(self, name) for name in ("worker_init_fn", "multiprocessing_context", "collate_fn")}
        (envelope,) = DataLoader(reader, batch_sampler=[request], num_workers=1, generator=torch.Generator(), **options)
        return envelope

    @property
    def pool_size(self) -> int:
        """How many samples it has to draw from, with those that are held out."""
        return min(len(self.data.batch_reader), self.data.count + len(self.data.held))

    def sample_names(self) -> list[str] | None:
        """Each sample's file, if they are files."""
        return file_names(self.data.spec.dataset)

    @property
    def per_step(self) -> int:
        """The samples that all ranks together take in a step."""
        return self.batch_size * self.sampler.num_replicas

    def steps_after(self, samples: int) -> int:
        """The step count from which the rest of the epoch ends on the last step."""
        full, short = divmod(self.sampler.share(min(samples, self.sampler.count)), self.batch_size)
        return len(self) - full - (short > 0 and not self.drop_last)

    def record(self, epoch: int | None) -> LoaderState:
        order = None if epoch is None else self.sampler.indices(epoch if self.sampler.shuffle else 0)
        return {
            "length": len(self.data.batch_reader),
            "fingerprint": self.data.fingerprint,
            "order": None if order is None else digest(order),
            "per_step": self.per_step,
        }


def _is_ordinary(loader: Any) -> bool:
    """A DataLoader, or a subclass that only chooses its arguments, over a map-style dataset."""
    return (
        iterates_as_usual(loader)
        and not isinstance(loader.dataset, data.IterableDataset)
        and hasattr(loader.dataset, "__len__")
        and type(loader.batch_sampler) is data.BatchSampler
    )


def _only_shuffles(sampler: Any, size: int) -> bool:
    plain = type(sampler) is data.RandomSampler and not sampler.replacement
    return plain and len(sampler) == len(sampler.data_source) == size


def _start_worker(worker_init_fn: Callable[[int], None], dataset: Any, worker: int) -> None:
    """Run the user's `worker_init_fn`, which expects to find the user's own dataset."""
    show_worker(dataset)
    worker_init_fn(worker)


def _already_collated(envelope: Any) -> Any:
    return envelope
