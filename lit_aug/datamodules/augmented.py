"""The data module for datasets that the user brings."""

import math
import warnings
from collections.abc import Callable, Sized
from functools import partial
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningDataModule
from torch.utils.data import DataLoader, Dataset, DistributedSampler, Sampler

from lit_aug.core import checks
from lit_aug.core.errors import DataError, InputError, InputTypeError
from lit_aug.core.random import hash_seed
from lit_aug.datamodules.hooks import SPLITS, AugmentingHooks, Pipeline
from lit_aug.datamodules.loading import Fetcher, already_collated, default_workers
from lit_aug.datamodules.sampling import EpochSampler, Shard, drawn_by, shuffled

Source = Dataset | list[Dataset] | None


class AugmentedDataModule(AugmentingHooks):
    """Workers only read; whole batches are augmented on the device, differently for every sample.

    Args:
        train: A dataset of images, or of tuples or dicts that hold them. Sizes may differ.
        val: Likewise, or a list of them.
        test: Likewise.
        predict: Likewise.
        train_transform: The pipeline for training. Without one, uint8 only becomes float.
        eval_transform: The pipeline for validation and testing.
        predict_transform: The pipeline for prediction; by default `eval_transform`.
        batch_size: Per rank.
        num_workers: By default none for data in memory, else the free cores, up to 8.
        collate_fn: Replaces the default, which also stacks images of mixed sizes.
        sampler: Gives the order of training samples; by default they are shuffled.
        drop_last: Leave out a short last training batch.
        seed: Decides the order and the augmentation. By default it follows `seed_everything`.
        pin_memory: By default on for CUDA.
        persistent_workers: Keep workers between epochs.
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
        sampler: Sampler | None = None,
        drop_last: bool = False,
        seed: int | None = None,
        pin_memory: bool | None = None,
        persistent_workers: bool = True,
    ) -> None:
        super().__init__(train_transform, eval_transform, predict_transform, seed)
        self.sources = dict(zip(SPLITS, (train, val, test, predict), strict=True))
        self.batch_size = checks.integer("batch_size", batch_size, 1)
        self.num_workers = None if num_workers is None else checks.integer("num_workers", num_workers, 0)
        self.collate_fn = collate_fn
        self.sampler = sampler
        self.drop_last = drop_last
        self.pin_memory = pin_memory
        self.persistent_workers = persistent_workers
        if val is not None or test is not None:
            self.warn_if_only_training_normalizes()

    def source(self, split: str) -> Any:
        """The data of `split`, or None. A subclass that finds its own data overrides this."""
        return self.sources[split]

    def setup(self, stage: str | None = None) -> None:
        self.agree_on_seed()
        if stage == "fit" and self.source("val") is None:
            # Lightning skips validation only if the method is its own.
            self.val_dataloader = partial(LightningDataModule.val_dataloader, self)  # type: ignore[method-assign]
        else:
            vars(self).pop("val_dataloader", None)

    def train_dataloader(self) -> Any:
        return self._loaders("train")

    def val_dataloader(self) -> Any:
        return self._loaders("val")

    def test_dataloader(self) -> Any:
        return self._loaders("test")

    def predict_dataloader(self) -> Any:
        return self._loaders("predict")

    def _missing(self, split: str) -> str:
        return f"the data module has no {split} data; pass {split}=..."

    def _datasets(self, split: str) -> list[Any]:
        source = self.source(split)
        if source is None:
            raise DataError(self._missing(split))
        several = isinstance(source, list | tuple) and source and all(isinstance(each, Dataset) for each in source)
        return list(source) if several else [source]

    def _loaders(self, split: str) -> Any:
        trainer = self.trainer
        shard = Shard(trainer.global_rank, trainer.world_size) if trainer else Shard()
        epoch = trainer.current_epoch if trainer else 0
        loaders = [self._loader(dataset, split, shard, epoch) for dataset in self._datasets(split)]
        if split == "train" and len(loaders) > 1:
            raise InputError(f"train must be one dataset, got {len(loaders)}; join them with ConcatDataset")
        return loaders[0] if len(loaders) == 1 else loaders

    def _loader_without_trainer(self, split: str, epoch: int) -> Any:
        loaders = [self._loader(dataset, split, Shard(), epoch) for dataset in self._datasets(split)]
        return (envelope for loader in loaders for envelope in loader)

    def _loader(self, dataset: Any, split: str, shard: Shard, epoch: int) -> DataLoader:
        if not (isinstance(dataset, Sized) and hasattr(dataset, "__getitem__")) or isinstance(dataset, str):
            raise InputTypeError(f"{split} must be a dataset with a length, got {type(dataset).__name__}")
        if len(dataset) == 0:
            raise DataError(f"{split} must have at least one sample, got an empty dataset")
        sampler = self._sampler(len(dataset), split, shard)
        sampler.set_epoch(epoch)
        drop_last = self.drop_last and split == "train"
        if drop_last and len(sampler) < self.batch_size:
            raise InputError(f"drop_last leaves no batch of {self.batch_size} from {len(sampler)} samples")
        workers = self._workers(dataset, math.ceil(len(sampler) / self.batch_size))
        on_cuda = self.trainer is not None and self.trainer.strategy.root_device.type == "cuda"
        pipeline = self.pipeline(split)
        return DataLoader(
            Fetcher(dataset, split, pipeline.roles if pipeline else self.roles, self.collate_fn),
            self.batch_size,
            sampler=sampler,
            collate_fn=already_collated,
            drop_last=drop_last,
            num_workers=workers,
            persistent_workers=self.persistent_workers and workers > 0,
            pin_memory=on_cuda if self.pin_memory is None else self.pin_memory,
            # Without a generator of its own, every pass over a loader would advance the global one.
            generator=torch.Generator().manual_seed(hash_seed(self.seed, split, shard.rank, epoch)),
        )

    def _sampler(self, count: int, split: str, shard: Shard) -> EpochSampler:
        if split != "train":
            return EpochSampler(partial(_in_order, count), count, shard, pad=split != "predict", shuffle=False)
        if self.sampler is None:
            return EpochSampler(partial(shuffled, count, self.seed), count, shard, pad=True, shuffle=True)
        if not isinstance(self.sampler, Sized):
            raise InputTypeError(f"sampler must have a length, got {type(self.sampler).__name__}")
        shard = Shard() if isinstance(self.sampler, DistributedSampler) else shard
        order = partial(drawn_by, self.sampler, self.seed)
        return EpochSampler(order, len(self.sampler), shard, pad=True, shuffle=True)

    def _workers(self, dataset: Any, batches: float) -> int:
        if self.num_workers is not None:
            return self.num_workers
        # Lightning's advice assumes that workers augment. Ours only read, and the number is chosen for that.
        warnings.filterwarnings("ignore", ".*does not have many workers")
        return default_workers(dataset, batches, self.trainer.num_devices if self.trainer else 1)


def _in_order(count: int, epoch: int) -> np.ndarray:
    return np.arange(count)
