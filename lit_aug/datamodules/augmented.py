"""The data module for datasets that the user brings."""

import dataclasses
import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from pathlib import PurePath
from typing import Any, Literal

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.utilities import CombinedLoader
from torch.utils.data import DataLoader, Dataset, DistributedSampler, IterableDataset, Sampler, WeightedRandomSampler

from lit_aug.core import checks
from lit_aug.core.errors import DataError, InputError, InputTypeError
from lit_aug.core.random import hash_seed
from lit_aug.datamodules import litdata_support, normalization
from lit_aug.datamodules.envelope import Envelope
from lit_aug.datamodules.feeding import FeedingDataModule
from lit_aug.datamodules.hooks import PIPELINES, SPLITS, Pipeline
from lit_aug.datamodules.indexed import IndexedLoader, Plan, Recipe
from lit_aug.datamodules.loading import Packer, default_workers
from lit_aug.datamodules.resident import Resident
from lit_aug.datamodules.sampling import Shard, drawn_by, shuffled
from lit_aug.datasets.statistics import Statistics

Source = Dataset | DataLoader | list[Dataset | DataLoader] | None


class AugmentedDataModule(FeedingDataModule):
    """Workers only read; whole batches are augmented on the device, differently for every sample.

    Args:
        train: A dataset of images, or of tuples or dicts that hold them. Sizes may differ. It may be iterable,
            or a ready DataLoader, which keeps its own batch size, sampler, `collate_fn` and workers.
        val: Likewise, or a list of them.
        test: Likewise.
        predict: Likewise.
        train_transform: The pipeline for training. Without one, uint8 only becomes float.
        eval_transform: The pipeline for validation and testing.
        predict_transform: The pipeline for prediction; by default `eval_transform`.
        batch_size: Per rank.
        num_workers: By default none for data in memory, else the free cores, up to 8.
        collate_fn: Replaces the default, which also stacks images of mixed sizes.
        sampler: Gives the order of training samples for all ranks together; by default they are shuffled.
            `"balanced"` draws every class equally often.
        drop_last: Leave out a short last training batch.
        seed: Decides the order and the augmentation. By default it follows `seed_everything`.
        pin_memory: By default on for CUDA.
        persistent_workers: Keep workers between epochs.
        on_error: With `"skip"`, a sample whose file is damaged is left out, with a warning, and listed in `skipped`.
        on_device: Read each set once and keep it on the device, with no workers. For small sets.
        compute_statistics: Give each `Normalize` in the pipelines the training set's own mean and deviation.
        backend: As for `Compose`. It is for the pipelines that do not name one themselves, the defaults included.
    """

    def __init__(
        self,
        train: Source = None,
        val: Source = None,
        test: Source = None,
        predict: Source = None,
        *,
        train_transform: Pipeline = None,
        eval_transform: Pipeline = None,
        predict_transform: Pipeline = None,
        batch_size: int = 64,
        num_workers: int | None = None,
        collate_fn: Callable | None = None,
        sampler: Sampler | Literal["balanced"] | None = None,
        drop_last: bool = False,
        seed: int | None = None,
        pin_memory: bool | None = None,
        persistent_workers: bool = True,
        on_error: Literal["raise", "skip"] = "raise",
        on_device: bool = False,
        compute_statistics: bool = False,
        backend: str = "auto",
    ) -> None:
        super().__init__(train_transform, eval_transform, predict_transform, seed, backend)
        self._sources = dict(zip(SPLITS, (train, val, test, predict), strict=True))
        self.batch_size = checks.integer("batch_size", batch_size, 1)
        self.num_workers = None if num_workers is None else checks.integer("num_workers", num_workers, 0)
        if collate_fn is not None and not callable(collate_fn):
            raise InputTypeError(f"collate_fn must be a function from samples to a batch, got {collate_fn!r}")
        self.collate_fn = collate_fn
        self.sampler = _checked_sampler(sampler)
        self.drop_last = drop_last
        self.pin_memory = pin_memory
        self.persistent_workers = persistent_workers
        self.on_error = checks.one_of("on_error", on_error, ("raise", "skip"))
        self.skipped: list[str] = []  # what is wrong with each damaged file that this rank has met
        self.on_device = on_device
        if on_device and collate_fn is not None:
            raise InputError("on_device gathers its batches on the device, so it cannot use a collate_fn")
        self.compute_statistics = compute_statistics
        if compute_statistics and not any(normalization.normalizers(self.pipeline(split)) for split in SPLITS):
            raise InputError("compute_statistics fills in a Normalize, but no pipeline has one; add T.Normalize(0, 1)")
        self._statistics: Statistics | None = None
        self._residents: dict[tuple[int, str, torch.device], tuple[Any, Resident]] = {}
        self._device = torch.device("cpu")  # of `batches`
        self._reported: set[str] = set()
        if val is not None or test is not None:
            self._warn_if_scales_differ()
        if type(self) is AugmentedDataModule:  # a subclass may find its data later
            self._offer("val", val is not None)

    def source(self, split: str) -> Any:
        """The data of `split`, or None. A subclass that finds its own data overrides this."""
        return self._sources[checks.one_of("split", split, SPLITS)]

    def setup(self, stage: str | None = None) -> None:
        super().setup(stage)
        has_own_loader = type(self).val_dataloader is not FeedingDataModule.val_dataloader
        self._offer("val", stage != "fit" or has_own_loader or self.source("val") is not None)

    def batches(self, split: str = "train", *, epoch: int = 0, device: Any = "cpu") -> Iterator[Any]:
        self._device = torch.device(device)
        return super().batches(split, epoch=epoch, device=device)

    def finish(self, envelope: Envelope, epoch: int) -> Any:
        self._report_skipped(envelope.skipped)
        return super().finish(envelope, epoch)

    def statistics(self) -> Statistics:
        """The `(mean, std)` of each channel over the training images as they are loaded, before augmentation.

        Of a larger set, a fixed choice of 10,000 counts. A loaded checkpoint's statistics take their place.
        """
        if self._statistics is None:
            reader = self._readers("train")
            recipe = reader if isinstance(reader, Recipe) else Recipe.of(reader, Shard.of(self.trainer), True)
            if recipe is None:
                raise InputError("statistics need one map-style training dataset, or an ordinary DataLoader over one")
            # A sampler of the user's may be all that keeps the validation samples out.
            pool = range(len(recipe.dataset)) if isinstance(recipe.sampler, str) else _pool_of(recipe)
            chosen = [pool[row] for row in shuffled(len(pool), 0, 0)[: normalization.MAX_SAMPLES]]
            options = recipe.options | {"persistent_workers": False, "pin_memory": False}
            recipe = dataclasses.replace(recipe, sampler=chosen, drop_last=False, options=options)
            plan = Plan(recipe, Packer("train", self.roles_for("train"), recipe.collate_fn), seed=0)
            if self.on_error == "skip":
                plan.fetcher.skip_damaged(plan.order)
            self._statistics = normalization.measure(plan.loader(Shard(), 0), self.roles_for("train"))
        return self._statistics

    def state_dict(self) -> dict[str, Any]:
        self._use_statistics()
        computed = [list(each) for each in self.statistics()] if self.compute_statistics else None
        return super().state_dict() | {"statistics": computed}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        if (stored := state_dict.get("statistics")) is None:
            return
        self._statistics = Statistics(*map(tuple, stored))
        self._use_statistics()
        if any((each.mean, each.std) != self._statistics for each in normalization.normalizers(self.eval_transform)):
            warnings.warn(
                f"The checkpoint was trained with {self._statistics}, but eval_transform normalizes otherwise. "
                "Pass compute_statistics=True to take the checkpoint's",
                stacklevel=2,
            )

    def _use_statistics(self) -> None:
        for name in PIPELINES if self.compute_statistics else ():
            pipeline = getattr(self, name)
            if any((each.mean, each.std) != self.statistics() for each in normalization.normalizers(pipeline)):
                setattr(self, name, normalization.with_statistics(pipeline, self.statistics()))

    def _report_skipped(self, problems: Iterable[DataError | str], aloud: bool = True) -> None:
        for problem in map(str, problems):
            if problem not in self._reported:
                self._reported.add(problem)
                self.skipped.append(problem)
                if aloud:
                    warnings.warn(f"Skipped ({len(self.skipped)} so far): {problem}", stacklevel=2)

    def _loader(self, reader: Any, split: str, number: int, trainer: Trainer | None, epoch: int) -> Any:
        self._use_statistics()
        loader = super()._loader(reader, split, number, trainer, epoch)
        if self.on_error == "skip":
            if not isinstance(loader, IndexedLoader):
                raise InputError(f"on_error='skip' needs a map-style dataset, but {split} is a stream")
            loader.plan.fetcher.skip_damaged(loader.plan.order)
            if split == "predict" or (trainer is None and split != "train"):  # no rank waits for such a step
                loader.on_left_out = self._report_skipped
        if self._stays_on_device(split):
            if not isinstance(reader, Recipe):
                raise InputError(f"on_device needs a map-style dataset, but {split} is a loader or a stream")
            device = trainer.strategy.root_device if trainer else self._device
            key = id(reader.dataset), split, device
            if key not in self._residents or self._residents[key][1].count != len(reader.dataset):
                # The dataset is kept with it, so that no other gets its id.
                self._residents[key] = reader.dataset, loader.plan.fetcher.load_onto(device)
            loader.plan.fetcher.read_from(self._residents[key][1])
        return loader

    def _stays_on_device(self, split: str) -> bool:
        return self.on_device and split != "predict"

    def _missing(self, split: str) -> str:
        return f"the data module has no {split} data; pass {split}=..."

    def _readers(self, split: str) -> Any:
        source = self.source(split)
        if source is None:
            raise DataError(self._missing(split))
        members = list(source.values()) if type(source) is dict else source if type(source) in (list, tuple) else []
        if not (members and all(isinstance(each, Dataset | DataLoader) for each in members)):
            return self._reader(source, split)
        if len(members) == 1 and not isinstance(source, dict):
            return self._reader(members[0], split)
        if split == "train" and not all(isinstance(each, DataLoader) for each in members):
            raise InputError(f"train must be one dataset, got {len(members)}; join them with ConcatDataset")
        readers = [self._reader(each, split) for each in members]
        return dict(zip(source, readers, strict=True)) if isinstance(source, dict) else readers

    def _reader(self, source: Any, split: str) -> Any:
        if isinstance(source, str | PurePath | Mapping | type) or not _is_readable(source):
            hint = "; a folder goes to ClassificationDataModule" if isinstance(source, str | PurePath) else ""
            raise InputTypeError(
                f"{split} must be a dataset with a length, an IterableDataset or a DataLoader, "
                f"got {type(source).__name__}{hint}"
            )
        training = split == "train"
        if _is_map_style(source):
            sampler = "in order" if not training else "shuffled" if self.sampler is None else self.sampler
            count = len(source if isinstance(sampler, str) else sampler)
            options = self._options(source, math.ceil(count / (self.batch_size * Shard.of(self.trainer).world_size)))
            if self._stays_on_device(split):
                warnings.filterwarnings("ignore", ".*does not have many workers")
                options = {}
            return Recipe(source, sampler, self.batch_size, self.drop_last and training, self.collate_fn, options)
        if training and self.sampler is not None:
            raise InputError(f"sampler needs a map-style dataset, but train is a {type(source).__name__}")
        return self._iterable_loader(source, split) if isinstance(source, IterableDataset) else source

    def _iterable_loader(self, dataset: IterableDataset, split: str) -> Any:
        litdata = litdata_support.is_litdata(dataset)
        # Workers each get a copy of an iterable, so by default only one that is known to shard has any.
        options: dict[str, Any] = self._options(dataset, math.inf if litdata else 0) | {
            "batch_size": self.batch_size,
            "generator": torch.Generator().manual_seed(hash_seed(self.seed, split, Shard.of(self.trainer).rank)),
        }
        options["collate_fn"] = Packer(split, self.roles_for(split), self.collate_fn, options["pin_memory"])
        if self.drop_last and split == "train":
            options["drop_last"] = True
        if hasattr(dataset, "set_epoch"):
            options["persistent_workers"] = False  # their copies would stay in the first epoch
        return litdata_support.loader_for(dataset, **options) if litdata else DataLoader(dataset, **options)

    def _options(self, dataset: Any, batches: float) -> dict[str, Any]:
        workers = self.num_workers
        if workers is None:
            # Lightning's advice assumes that workers augment. Ours only read, and the number is chosen for that.
            warnings.filterwarnings("ignore", ".*does not have many workers")
            workers = default_workers(dataset, batches, self.trainer.num_devices if self.trainer else 1)
        on_cuda = self.trainer is not None and self.trainer.strategy.root_device.type == "cuda"
        return {
            "num_workers": workers,
            "persistent_workers": self.persistent_workers and workers > 0,
            "pin_memory": on_cuda if self.pin_memory is None else self.pin_memory,
        }


def _pool_of(recipe: Recipe) -> Sequence[int]:
    """The samples that a sampler can draw."""
    if isinstance(recipe.sampler, WeightedRandomSampler):
        return recipe.sampler.weights.nonzero().flatten().tolist()
    return sorted(set(drawn_by(recipe.sampler, len(recipe.dataset), 0, 0).tolist()))


def _is_map_style(source: Any) -> bool:
    return isinstance(source, Sized) and hasattr(source, "__getitem__") and not isinstance(source, IterableDataset)


def _is_readable(source: Any) -> bool:
    """An iterator that is its own `iter` would be empty from the second epoch on."""
    if isinstance(source, Dataset | DataLoader | CombinedLoader):
        return isinstance(source, Iterable) or _is_map_style(source)
    return _is_map_style(source) or (isinstance(source, Iterable) and not isinstance(source, Iterator))


def _checked_sampler(sampler: Any) -> Any:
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
