"""Adds augmentation on the device to a data module that already exists."""

import dataclasses
import os
from typing import Any, Literal

import lightning.pytorch
from lightning.pytorch import Trainer
from torch import distributed

from lit_aug import checkpoint
from lit_aug.checkpoint.record import Record
from lit_aug.compat.lightning import is_a, is_overridden, package_of, packages_of, pytorch_lightning
from lit_aug.core import checks
from lit_aug.core.errors import DataError, InputError, InputTypeError
from lit_aug.core.nested import Key
from lit_aug.datamodules import ranks
from lit_aug.datamodules.augmenter import SPLITS
from lit_aug.datamodules.base import DataModule
from lit_aug.datamodules.hooks import BatchHooks
from lit_aug.datamodules.loaders.caching import checked_cache
from lit_aug.datamodules.loaders.collating import ReadOptions
from lit_aug.datamodules.loaders.consumer import Consumer
from lit_aug.datamodules.loaders.sampling import Shard
from lit_aug.datamodules.pipelines import LoadSize, Pipelines, checked_load_size

_STAGE_OF = {"train": "fit", "val": "fit", "test": "test", "predict": "predict"}
_INNER_FIRST = ("classes", "num_classes")  # the datasets' own are only a fallback


class DataModuleWrapper(DataModule):
    """Adds augmentation on the device to an existing data module, whose hooks, attributes and state keep working.

    A batch goes through, in this order:

    1. `on_before_batch_transfer` of the inner data module, then of the LightningModule.
    2. `transfer_batch_to_device` of the first of those two that has one.
    3. The pipeline, then the cast to the Trainer's precision.
    4. `on_after_batch_transfer` of the inner data module, then of the LightningModule.

    Args:
        datamodule: A LightningDataModule. Its datasets should give unaugmented images: `(C, H, W)` uint8 tensors,
            PIL images or files' bytes, of any size.
        train_transform: The training pipeline: a transform or a list of them, a `Schedule`, or a dict with one
            for each loader of a dict. Without one, uint8 is only scaled to float in 0..1.
        eval_transform: The pipeline for validation and testing. By default a trained model's, and else it has the
            size and the scale of `train_transform`, without the augmentation.
        predict_transform: The pipeline for prediction; by default `eval_transform`.
        seed: Decides the sample order and the augmentation. By default it follows `seed_everything`.
        backend: The back end, as for `Compose`, of each pipeline that names none.
        load_size: Workers shrink larger images, with their targets, to this short side in pixels. `"auto"` halves
            them while they keep twice the size of the pipeline's opening resize, if it has one.
        repeats: Repeated augmentation: an epoch keeps its length, and has fewer samples, each this many times.
        cache: `"memory"` reads each sample of a map-style dataset once, and keeps as many as fit for the workers and
            ranks of a machine. A dataset whose samples change from read to read is refused.

    Examples:
        >>> import lightning
        >>> import lit_aug
        >>> import lit_aug.transforms as T
        >>> scenes = lit_aug.datasets.DemoScenes("train", image_size=32)
        >>> plain = lightning.LightningDataModule.from_datasets(scenes, batch_size=8)
        >>> data = lit_aug.DataModuleWrapper(plain, train_transform=T.RandomResizedCrop(16))
        >>> images, labels = next(data.batches("train"))
        >>> images.shape, images.dtype
        (torch.Size([8, 3, 16, 16]), torch.float32)
    """

    def __init__(
        self,
        datamodule: lightning.pytorch.LightningDataModule | pytorch_lightning.LightningDataModule,
        *,
        train_transform: Pipelines = None,
        eval_transform: Pipelines = None,
        predict_transform: Pipelines = None,
        seed: int | None = None,
        backend: str = "auto",
        load_size: LoadSize = None,
        repeats: int = 1,
        cache: Literal["memory"] | None = None,
    ) -> None:
        if isinstance(datamodule, DataModule):
            raise InputError(
                f"datamodule already augments on the device; give {type(datamodule).__name__} the pipelines"
            )
        if not is_a(datamodule, "LightningDataModule"):
            raise InputTypeError(
                f"datamodule must be an instance of LightningDataModule, got a {type(datamodule).__module__}."
                f"{type(datamodule).__qualname__}; datasets and DataLoaders go to AugmentedDataModule"
            )
        super().__init__(
            seed,
            backend,
            train_transform=train_transform,
            eval_transform=eval_transform,
            predict_transform=predict_transform,
        )
        self._load_size = checked_load_size(load_size)
        self._repeats = checks.count("repeats", repeats, 1, 10_000)
        self._cache = checked_cache(cache)
        self._stages_set_up: set[str] = set()
        del self.prepare_data_per_node  # the inner module's counts
        self.datamodule: Any = datamodule
        self._expose_inner_dataloaders()
        if is_overridden("val_dataloader", datamodule) or is_overridden("test_dataloader", datamodule):
            self._augmenter.compare_scales()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or "datamodule" not in vars(self):
            raise AttributeError(name)
        if name == "cache" and not hasattr(self.datamodule, name):
            return self._cache
        return getattr(self.datamodule, name)

    @property
    def classes(self) -> Any:
        """The inner module's, else those of the datasets that its loaders have read."""
        return self.datamodule.classes if hasattr(self.datamodule, "classes") else super().classes

    @property
    def num_classes(self) -> Any:
        """The inner module's, else how many `classes` there are."""
        return self.datamodule.num_classes if hasattr(self.datamodule, "num_classes") else len(self.classes)

    @property
    def infers_classes(self) -> bool:
        return not hasattr(self.datamodule, "num_classes")

    def __setattr__(self, name: str, value: Any) -> None:
        """The inner module's attributes stay its own, so the Tuner's `batch_size` reaches its loaders."""
        inner = vars(self).get("datamodule")
        ours = inner is None or name in vars(self) or hasattr(type(self), name) or not hasattr(inner, name)
        ours = ours and name not in _INNER_FIRST
        if ours and name == "load_size":
            self._load_size = checked_load_size(value)
        if ours and name == "cache":
            self._cache = checked_cache(value)
        if ours:
            super().__setattr__(name, value)
        if inner is not None and (not ours or name == "trainer"):
            setattr(inner, name, value)

    @property
    def hparams(self) -> Any:
        return self.datamodule.hparams

    def hyperparameter_owner(self) -> Any:
        return vars(self).get("datamodule", self)

    def prepare_data(self) -> None:
        self.datamodule.prepare_data()

    def setup(self, stage: str | None = None) -> None:
        if self.trainer is not None and (package := package_of(self.trainer)) not in packages_of(self.datamodule):
            raise InputTypeError(
                f"the Trainer is from {package.__name__}, but {type(self.datamodule).__name__} is a data module of "
                f"{packages_of(self.datamodule)[0].__name__}. The two cannot be mixed; import one of them throughout"
            )
        self.datamodule.setup(stage=stage)
        self._stages_set_up |= set(_STAGE_OF.values()) if stage is None else {getattr(stage, "value", stage)}
        super().setup(stage)
        self.allow_zero_length_dataloader_with_multiple_devices |= (
            self.datamodule.allow_zero_length_dataloader_with_multiple_devices
        )
        self._expose_inner_dataloaders()

    def teardown(self, stage: str) -> None:
        super().teardown(stage)
        self._stages_set_up.clear()
        self.datamodule.teardown(stage=stage)

    def on_exception(self, exception: BaseException) -> None:
        self.datamodule.on_exception(exception)
        super().on_exception(exception)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Takes the wrapper's state, or the inner module's own."""
        wrapped = checkpoint.is_of_wrapper(state_dict)
        if wrapped:
            super().load_state_dict(state_dict)
        if inner := state_dict["datamodule"] if wrapped else state_dict:
            self.datamodule.load_state_dict(inner)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"datamodule": self.datamodule.state_dict()}

    def add_to_checkpoint(self, contents: dict[str, Any]) -> None:
        super().add_to_checkpoint(contents)
        if state := contents.get(type(self).__qualname__, {}).get("datamodule"):
            contents[type(self.datamodule).__qualname__] = state  # for its own load_from_checkpoint

    def take_checkpoint(self, contents: dict[str, Any]) -> None:
        """It may be from before wrapping."""
        super().take_checkpoint(contents)
        self.load_state_dict(contents.get(type(self.datamodule).__qualname__, {}))
        self._progress_in(self.trainer).restore(None)  # type: ignore[arg-type]

    def _own_record(self) -> Record:
        return dataclasses.replace(super()._own_record(), load_size=self._chosen_load_size())

    def _readers(self, split: str, consumer: Consumer) -> Any:
        if consumer.trainer is None and _STAGE_OF[split] not in self._stages_set_up:
            self._prepare_data_once(consumer)
            self.datamodule.setup(stage=_STAGE_OF[split])
            self._stages_set_up.add(_STAGE_OF[split])
        name = f"{split}_dataloader"
        if not is_overridden(name, self.datamodule):
            raise DataError(f"there is no {split} data: {type(self.datamodule).__name__} has no {name}")
        return getattr(self.datamodule, name)()

    def _prepare_data_once(self, consumer: Consumer) -> None:
        """On several ranks, as a Trainer does: the first of each machine prepares, and the others wait."""
        own = Shard.of_process() if consumer.shard.world_size > 1 else Shard()
        is_first = own.rank == 0 or (self.prepare_data_per_node and os.environ.get("LOCAL_RANK") == "0")
        if is_first:
            self.datamodule.prepare_data()
        if own.world_size > 1:
            distributed.barrier(ranks.host_group())

    def _read_options(self, split: str, loader: Key | None) -> ReadOptions:
        load_size = self._load_size_in_pixels(self._chosen_load_size(), split, loader)
        repeats = self._repeats if split == "train" else 1
        return ReadOptions(split, self.roles_for(split, loader), load_size, repeats=repeats)

    def _load_size_is_auto(self) -> bool:
        return self._chosen_load_size() == "auto"

    def _chosen_load_size(self) -> Any:
        return self._load_size or self._stored_settings().get("load_size")

    def _batch_size(self) -> int | None:
        size = getattr(self.datamodule, "batch_size", None) or self.datamodule.hparams.get("batch_size")
        return size if isinstance(size, int) else None

    def _cache_mode(self) -> str | None:
        return self._cache

    def _hooks(self, trainer: Trainer | None) -> BatchHooks:
        return BatchHooks(trainer, [self.datamodule, *super()._hooks(trainer).owners])

    def _expose_inner_dataloaders(self) -> None:
        for split in SPLITS:
            self._expose_dataloader(split, is_overridden(f"{split}_dataloader", self.datamodule))
