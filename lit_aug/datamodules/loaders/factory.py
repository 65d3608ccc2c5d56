"""Turns what a data module has to read into loaders of envelopes, sharded and resumable."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch.utils.data import BatchSampler, IterableDataset, default_collate

from lit_aug.compat import fabric, litdata
from lit_aug.compat.dataloader import iterates_as_usual, with_collate_fn
from lit_aug.compat.lightning import combined_loader, flat_loaders
from lit_aug.compat.trainer import may_shard, prepared_loader
from lit_aug.core.errors import DataError, InputError, InputTypeError
from lit_aug.core.nested import Key
from lit_aug.core.random import hash_seed
from lit_aug.datamodules.envelope import Envelope
from lit_aug.datamodules.loaders.buffers import release_buffers
from lit_aug.datamodules.loaders.caching import Caching
from lit_aug.datamodules.loaders.collating import Collator, ReadOptions
from lit_aug.datamodules.loaders.consumer import Consumer
from lit_aug.datamodules.loaders.indexed import IndexedData, IndexedLoader, LoaderSpec
from lit_aug.datamodules.loaders.on_device import DeviceDataset
from lit_aug.datamodules.loaders.sampling import Shard
from lit_aug.datamodules.loaders.streams import ResumableStream, Stream
from lit_aug.datamodules.loaders.workers import follows_epochs
from lit_aug.datamodules.notices import Notices
from lit_aug.datamodules.sending import release_all
from lit_aug.datasets.metadata import class_names


class LoaderFactory:
    """Makes a data module's loaders, and keeps what outlives them.

    Attributes:
        held_count: How many training samples to hold out.
        held_data: Has those samples, once the training loaders are made.
        skipped: What is wrong with each damaged file that this rank has met.
        run_cache: For a Trainer's loaders. It ends with the run.
        own_cache: For all others. It ends with the data module and its loaders.
    """

    def __init__(self, notices: Notices) -> None:
        self.held_count = 0
        self.held_data: IndexedData | None = None
        self.skipped: list[str] = []
        self.run_cache, self.own_cache = Caching(), Caching()
        self._notices = notices
        self._reported: set[str] = set()
        self._on_device: dict[tuple[int, ReadOptions, torch.device], tuple[Any, DeviceDataset]] = {}

    def combined(
        self, readers: Any, options_of: Callable[[Key | None], ReadOptions], split: str, consumer: Consumer, seed: int
    ) -> Any:
        """A `CombinedLoader` with a loader of envelopes for each `LoaderSpec` or ready loader in `readers`."""
        combined = combined_loader(readers, "max_size_cycle" if split == "train" else "sequential", consumer.trainer)
        loaders = []
        for place, (key, reader) in enumerate(zip(loader_keys(combined.iterables), combined.flattened, strict=True)):
            number, reading = place if split == "train" else 0, options_of(key)
            held = self.held_count if split == "train" and number == 0 else 0
            loader = self._loader(
                reader, reading, consumer, hash_seed(seed, "loader", number) if number else seed, held
            )
            self._give_cache(loader, reading, consumer, place)
            loader.key, loader.number = key, number
            loaders.append(loader)
            loader.classes = (
                None if split == "predict" else class_names(getattr(reader, "dataset", None), reading.roles)
            )
        combined.flattened = loaders
        return combined

    def end_run(self) -> None:
        """Give back the memory that the Trainer's loaders hold."""
        self.run_cache.close()
        self.run_cache = Caching()
        release_all()
        release_buffers()

    def report_skipped(self, problems: Iterable[DataError | str], aloud: bool = True) -> None:
        for problem in map(str, problems):
            if problem not in self._reported:
                self._reported.add(problem)
                self.skipped.append(problem)
                if aloud:
                    warnings.warn(f"Skipped ({len(self.skipped)} so far): {problem}", stacklevel=2)

    def _loader(
        self, reader: Any, reading: ReadOptions, consumer: Consumer, seed: int, held: int
    ) -> IndexedLoader | Stream:
        split, trainer = reading.split, consumer.trainer
        is_spec = isinstance(reader, LoaderSpec)
        spec = reader if is_spec else LoaderSpec.of(reader, consumer.shard, trainer is None or may_shard(trainer))
        if spec is None and reading.skips_damaged:
            raise InputError(f"on_error='skip' needs a map-style dataset, but {split} is a stream")
        if spec is None and reading.repeats > 1:
            raise InputError(f"repeats needs a map-style dataset, but {split} is a stream")
        if not is_spec and reading.on_device:
            raise InputError(f"on_device needs a map-style dataset, but {split} is a loader or a stream")
        if spec is None and held:
            raise InputError(
                f"hold_out needs a map-style dataset, or a DataLoader over one with one of torch's own samplers, "
                f"got {_describe(reader)}"
            )
        if spec is None:
            resumable = split == "train" and hasattr(reader, "state_dict") and hasattr(reader, "load_state_dict")
            ready = _collating(self._sharded(reader, split, consumer), reading)
            return (ResumableStream if resumable else Stream)(ready, reading, consumer)
        data = IndexedData(spec, reading, seed, held)
        if held:
            self.held_data = data
        overfit = getattr(trainer, "overfit_batches", 0) > 0
        loader = data.loader(consumer.shard, consumer.epoch, overfit=overfit, pads=trainer is not None)
        is_awaited = split == "train" or (split != "predict" and (trainer or consumer.shard.world_size > 1))
        if reading.skips_damaged and not is_awaited:
            loader.on_left_out = self.report_skipped
        if reading.on_device:
            data.batch_reader.read_from(self._device_dataset(data, reading, consumer.device))
        return loader

    def _give_cache(self, loader: IndexedLoader | Stream, reading: ReadOptions, consumer: Consumer, place: int) -> None:
        mode, split = reading.cache, reading.split
        if mode is None or split == "predict" or reading.on_device:
            return
        if mode == "auto" and (consumer.reads_once or split == "test"):
            return
        if not isinstance(loader, IndexedLoader):
            if mode == "memory":
                raise InputError(f"cache='memory' needs a map-style dataset, but {split} is a stream")
            return
        dataset, trainer = loader.data.spec.dataset, consumer.trainer
        if mode == "auto" and not loader.data.batch_reader._is_files:
            return
        if follows_epochs(dataset):
            raise InputError(
                f"cache='memory' reads each sample once, but the {split} dataset has a set_epoch, so its samples may "
                "change from read to read; leave the cache out"
            )
        # Ranks that do not share out one set may have a set each.
        owner = None if consumer.shard == (own := Shard.of_process()) else own.rank
        caching = self.run_cache if trainer is not None and trainer.state.status == "running" else self.own_cache
        loader.data.batch_reader.keep_in(caching.memory(mode), caching.name_for(dataset, (split, place, owner)))

    def _device_dataset(self, data: IndexedData, reading: ReadOptions, device: torch.device) -> DeviceDataset:
        dataset = data.spec.dataset
        key = id(dataset), reading._replace(roles=None, is_raw=False), device
        kept = self._on_device.get(key, (None, None))[1]
        if kept is None or kept.count != len(dataset) or kept.roles != reading.roles:
            kept = data.batch_reader.load_onto(device, reading.on_host)
            self._on_device[key] = dataset, kept  # with the dataset, so that no other gets its id
        return kept

    def _sharded(self, loader: Any, split: str, consumer: Consumer) -> Any:
        """Lightning cannot see a loader inside a `Stream`, so its sampler and worker seeds are seen to here."""
        if isinstance(loader, str | Envelope) or not isinstance(loader, Iterable):
            raise InputTypeError(f"the {split} loader must be a DataLoader or an iterable of batches, got {loader!r}")
        trainer, shard, is_litdata = consumer.trainer, consumer.shard, litdata.is_litdata(loader)
        if trainer is None and shard.world_size == 1:
            return loader
        if shard.world_size > 1 and not (is_litdata and split == "train"):
            self._notices.warn_once(
                "stream",
                f"lit_aug cannot tell which samples the {split} loader reads ({_describe(loader)}). On several ranks "
                "its augmentation depends on their number, and metrics may count a sample twice or miss it. A "
                "map-style dataset with one of torch's own samplers is exact",
            )
        if is_litdata:
            litdata.join_ranks(loader.dataset, *shard, drop_last=split != "predict")  # type: ignore[attr-defined]
            return loader
        return fabric.sharded(loader, *shard) if trainer is None else prepared_loader(trainer, split, loader)


def loader_keys(readers: Any) -> list[Key | None]:
    """For each loader, its key if they are in a dict."""
    if isinstance(readers, Mapping):
        return [key for key, each in readers.items() for _ in flat_loaders(each)]
    return [None] * len(flat_loaders(readers))


def _collating(loader: Any, reading: ReadOptions) -> Any:
    """`loader` with our collation in its workers, where torch's own would fail or `load_size` asks for it."""
    collate_fn = getattr(loader, "collate_fn", None)
    if isinstance(collate_fn, Collator):
        return loader
    is_ours_to_change = iterates_as_usual(loader) and loader.batch_sampler is not None
    if is_ours_to_change and (collate_fn is default_collate or reading.load_size is not None):
        return with_collate_fn(loader, Collator(reading, collate_fn, loader.pin_memory, loader.dataset))
    if reading.load_size is not None:
        raise InputError(
            f"load_size shrinks single samples, but the {reading.split} loader gives whole batches "
            f"({_describe(loader)}); pass its dataset, or a DataLoader with a batch_size"
        )
    return loader


def _describe(loader: Any) -> str:
    name = type(loader).__name__
    if isinstance(dataset := getattr(loader, "dataset", None), IterableDataset):
        return f"a {name} over the iterable {type(dataset).__name__}"
    batches = getattr(loader, "batch_sampler", None)
    sampler = batches.sampler if type(batches) is BatchSampler else batches
    return f"a {name}" if sampler is None else f"a {name} with a {type(sampler).__name__}"
