"""Turns the datasets that a user brings into what the loader factory reads."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from pathlib import PurePath
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset, DistributedSampler, IterableDataset

from lit_aug.compat import litdata
from lit_aug.compat.lightning import is_a
from lit_aug.core import checks
from lit_aug.core.errors import InputError, InputTypeError
from lit_aug.core.nested import Key
from lit_aug.core.random import hash_seed
from lit_aug.datamodules.loaders import workers
from lit_aug.datamodules.loaders.collating import Collator, ReadOptions
from lit_aug.datamodules.loaders.consumer import Consumer
from lit_aug.datamodules.loaders.indexed import LoaderSpec


@dataclasses.dataclass
class LoaderOptions:
    """The options of `AugmentedDataModule` as they are now, for one consumer."""

    consumer: Consumer
    seed: int
    batch_size: int
    sampler: Any
    drop_last: bool
    collate_fn: Callable | None
    num_workers: int | None
    persistent_workers: bool
    pin_memory: bool | None

    def readers(self, source: Any, options_of: Callable[[Key | None], ReadOptions]) -> Any:
        """A `LoaderSpec` or a ready loader, or a list or dict of them."""
        members = members_of(source)
        if members is None or (len(members) == 1 and not isinstance(source, Mapping)):
            return self._reader(source if members is None else members[0], options_of(None))
        if isinstance(source, Mapping):
            return {key: self._reader(each, options_of(key)) for key, each in source.items()}
        if options_of(None).split == "train" and not all(isinstance(each, DataLoader) for each in members):
            raise InputError(f"train must be one dataset, got {len(members)}; join them with ConcatDataset")
        return [self._reader(each, options_of(None)) for each in members]

    def _reader(self, source: Any, reading: ReadOptions) -> Any:
        split, training = reading.split, reading.split == "train"
        if isinstance(source, str | PurePath | Mapping | type) or not _is_readable(source):
            hint = "; a folder goes to ClassificationDataModule" if isinstance(source, str | PurePath) else ""
            hint += f"; pass one of its splits, {list(source)}" if _is_dict_of_splits(source) else ""
            raise InputTypeError(
                f"{split} must be a dataset with a length, an IterableDataset or a DataLoader, "
                f"got {type(source).__name__}{hint}"
            )
        if _is_map_style(source):
            sampler = "in order" if not training else "shuffled" if self.sampler is None else self.sampler
            count = len(source if isinstance(sampler, str) else sampler)
            steps = math.ceil(count / (self.batch_size * self.consumer.shard.world_size))
            options = {} if reading.on_device else self._options(source, steps)
            return LoaderSpec(source, sampler, self.batch_size, self.drop_last and training, self.collate_fn, options)
        if training and self.sampler is not None:
            raise InputError(f"sampler needs a map-style dataset, but train is a {type(source).__name__}")
        return self._iterable_loader(source, reading) if isinstance(source, IterableDataset) else source

    def _iterable_loader(self, dataset: IterableDataset, reading: ReadOptions) -> Any:
        is_litdata, seed = litdata.is_litdata(dataset), hash_seed(self.seed, reading.split, self.consumer.shard.rank)
        if reading.split == "train" and self.consumer.epoch:  # the workers of a loader that is made again draw anew
            seed = hash_seed(seed, self.consumer.epoch)
        # Workers each get a copy of an iterable, so by default only one that is known to shard has any.
        options = self._options(dataset, math.inf if is_litdata else 0)
        options |= {
            "batch_size": self.batch_size,
            "generator": torch.Generator().manual_seed(seed),
            "collate_fn": Collator(reading, self.collate_fn, options["pin_memory"], dataset),
        }
        if self.drop_last and reading.split == "train":
            options["drop_last"] = True
        return litdata.loader_for(dataset, **options) if is_litdata else DataLoader(dataset, **options)

    def _options(self, dataset: Any, steps: float) -> dict[str, Any]:
        count = self.num_workers
        if count is None:
            count = workers.useful_workers(dataset, steps, self.consumer.ranks_on_node) * workers.may_start_unasked()
        return {
            "num_workers": count,
            "persistent_workers": self.persistent_workers and count > 0 and not workers.follows_epochs(dataset),
            "pin_memory": self.consumer.device.type == "cuda" if self.pin_memory is None else self.pin_memory,
        }


def members_of(source: Any) -> list[Any] | None:
    """The datasets and loaders in a list or dict of them. None for one dataset, which may be a list of samples."""
    if isinstance(source, Mapping) and not _is_dict_of_splits(source):
        members = list(source.values())
        return members if members and all(_is_dataset(each) or isinstance(each, list) for each in members) else None
    if type(source) in (list, tuple) or type(source).__name__ == "ListConfig":
        return list(source) if len(source) and all(map(_is_dataset, source)) else None
    return None


def checked_sampler(sampler: Any) -> Any:
    if isinstance(sampler, str):
        return checks.one_of("sampler", sampler, ("balanced",))
    if isinstance(sampler, DistributedSampler):
        raise InputError(
            f"sampler must give the order for all ranks together, got a {type(sampler).__name__}; "
            "leave it out, since the data module shards by itself"
        )
    if sampler is not None and not (isinstance(sampler, Sized) and isinstance(sampler, Iterable)):
        raise InputTypeError(f"sampler must be 'balanced' or a Sampler with a length, got {type(sampler).__name__}")
    return sampler


def _is_dataset(value: Any) -> bool:
    """Hugging Face's are none of torch's."""
    return isinstance(value, Dataset | DataLoader) or hasattr(type(value), "__getitems__")


def _is_dict_of_splits(source: Any) -> bool:
    return type(source).__name__ in ("DatasetDict", "IterableDatasetDict")


def _is_map_style(source: Any) -> bool:
    return isinstance(source, Sized) and hasattr(source, "__getitem__") and not isinstance(source, IterableDataset)


def _is_readable(source: Any) -> bool:
    """An iterator that is its own `iter` would be empty from the second epoch on."""
    if isinstance(source, Dataset | DataLoader) or is_a(source, "utilities.CombinedLoader"):
        return isinstance(source, Iterable) or _is_map_style(source)
    return _is_map_style(source) or (isinstance(source, Iterable) and not isinstance(source, Iterator))
