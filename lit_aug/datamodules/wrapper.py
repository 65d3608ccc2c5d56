"""Adds augmentation on the device to a data module that already exists."""

from collections.abc import Iterator
from typing import Any

from lightning.pytorch import Callback, LightningDataModule, LightningModule, Trainer
from lightning.pytorch.utilities.model_helpers import is_overridden

from lit_aug.core.errors import DataError, InputError, InputTypeError
from lit_aug.datamodules.feeding import FeedingDataModule
from lit_aug.datamodules.hooks import SPLITS, AugmentingHooks, Pipeline

_STAGE_OF = {"train": "fit", "val": "fit", "test": "test", "predict": "predict"}
_NEWER_IMPORT = "import lightning.pytorch in place of pytorch_lightning throughout the project"
_INNER_SETTINGS = ("prepare_data_per_node", "_log_hyperparams")


class DataModuleWrapper(FeedingDataModule):
    """Augments the batches of `datamodule` on the device. Its hooks, attributes and state keep working.

    The order is: `on_before_batch_transfer` of the inner data module, then of the LightningModule;
    `transfer_batch_to_device` of the first of them that has one; the pipeline; the cast to the Trainer's precision;
    `on_after_batch_transfer` of the inner data module, then of the LightningModule.

    Args:
        datamodule: Its datasets should give unaugmented images: uint8 tensors or PIL images, of any size.
        train_transform: The pipeline for training. Without one, uint8 only becomes float.
        eval_transform: The pipeline for validation and testing.
        predict_transform: The pipeline for prediction; by default `eval_transform`.
        seed: Decides the order and the augmentation. By default it follows `seed_everything`.
        backend: As for `Compose`. It is for the pipelines that do not name one themselves.
    """

    def __init__(
        self,
        datamodule: LightningDataModule,
        *,
        train_transform: Pipeline = None,
        eval_transform: Pipeline = None,
        predict_transform: Pipeline = None,
        seed: int | None = None,
        backend: str = "auto",
    ) -> None:
        if isinstance(datamodule, AugmentingHooks):
            raise InputError(
                f"datamodule already augments on the device; give {type(datamodule).__name__} the pipelines"
            )
        if not isinstance(datamodule, LightningDataModule):
            got = f"{type(datamodule).__module__}.{type(datamodule).__qualname__}"
            is_older = any(kind.__module__.startswith("pytorch_lightning.") for kind in type(datamodule).__mro__)
            remedy = _NEWER_IMPORT if is_older else "datasets and DataLoaders go to AugmentedDataModule"
            raise InputTypeError(
                f"datamodule must be an instance of lightning.pytorch.LightningDataModule, got a {got}; {remedy}"
            )
        super().__init__(train_transform, eval_transform, predict_transform, seed, backend)
        self._stages_set_up: set[str] = set()
        for name in _INNER_SETTINGS:
            vars(self).pop(name, None)
        self.datamodule = datamodule
        self._offer_what_it_has()
        if is_overridden("val_dataloader", datamodule) or is_overridden("test_dataloader", datamodule):
            self._warn_if_scales_differ()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or "datamodule" not in vars(self):
            raise AttributeError(name)
        return getattr(self.datamodule, name)

    def __setattr__(self, name: str, value: Any) -> None:
        """The inner module's attributes stay its own, so the Tuner's `batch_size` reaches its loaders."""
        inner = vars(self).get("datamodule")
        ours = inner is None or name in vars(self) or hasattr(type(self), name) or not hasattr(inner, name)
        if ours:
            super().__setattr__(name, value)
        if inner is not None and (not ours or name == "trainer"):
            setattr(inner, name, value)

    @property
    def hparams(self) -> Any:
        return self.datamodule.hparams

    @property
    def hparams_initial(self) -> Any:
        return self.datamodule.hparams_initial

    def prepare_data(self) -> None:
        self.datamodule.prepare_data()

    def setup(self, stage: str | None = None) -> None:
        self.datamodule.setup(stage=stage)  # type: ignore[arg-type]
        self._stages_set_up |= set(_STAGE_OF.values()) if stage is None else {getattr(stage, "value", stage)}
        super().setup(stage)
        self.allow_zero_length_dataloader_with_multiple_devices |= (
            self.datamodule.allow_zero_length_dataloader_with_multiple_devices
        )
        self._offer_what_it_has()
        if self.trainer is not None:
            self._remove_callback()
            self.trainer.callbacks.append(_ResumeUnwrapped())  # type: ignore[attr-defined]

    def teardown(self, stage: str) -> None:
        super().teardown(stage)
        self._stages_set_up.clear()
        self._remove_callback()
        self.datamodule.teardown(stage=stage)

    def on_exception(self, exception: BaseException) -> None:
        self.datamodule.on_exception(exception)
        self._remove_callback()
        super().on_exception(exception)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"datamodule": self.datamodule.state_dict()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Takes the wrapper's state, or the inner module's own."""
        wrapped = {"format_version", "datamodule"} <= state_dict.keys()
        if wrapped:
            super().load_state_dict(state_dict)
        if inner := state_dict["datamodule"] if wrapped else state_dict:
            self.datamodule.load_state_dict(inner)

    def _read(self, split: str, epoch: int) -> Iterator[tuple[Any, int]]:
        if _STAGE_OF[split] not in self._stages_set_up:
            self.datamodule.prepare_data()
            self.datamodule.setup(stage=_STAGE_OF[split])
            self._stages_set_up.add(_STAGE_OF[split])
        return super()._read(split, epoch)

    def _readers(self, split: str) -> Any:
        name = f"{split}_dataloader"
        if not is_overridden(name, self.datamodule):
            raise DataError(f"there is no {split} data: {type(self.datamodule).__name__} has no {name}")
        return getattr(self.datamodule, name)()

    def _owners(self, hook: str, trainer: Trainer | None) -> list[Any]:
        return [self.datamodule] * is_overridden(hook, self.datamodule) + super()._owners(hook, trainer)

    def _offer_what_it_has(self) -> None:
        for split in SPLITS:
            self._offer(split, is_overridden(f"{split}_dataloader", self.datamodule))

    def _remove_callback(self) -> None:
        callbacks = getattr(self.trainer, "callbacks", [])
        callbacks[:] = [each for each in callbacks if not isinstance(each, _ResumeUnwrapped)]


class _ResumeUnwrapped(Callback):
    """Lightning looks for a data module's state under its class name, which wrapping has changed."""

    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        wrapper = trainer.datamodule  # type: ignore[attr-defined]
        if type(wrapper).__qualname__ not in checkpoint:
            wrapper.load_state_dict(checkpoint.get(type(wrapper.datamodule).__qualname__, {}))
            wrapper._bookmark_of(trainer).restore(None)
