"""The batch hooks and the seed that every lit_aug data module shares."""

import contextlib
import os
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningDataModule, Trainer
from torch import Tensor, nn

from lit_aug.core import checks
from lit_aug.core.batch import Parts, Roles
from lit_aug.core.config import to_config
from lit_aug.core.errors import DataError, InputError
from lit_aug.core.random import hash_keys
from lit_aug.datamodules.envelope import Envelope, Tickets
from lit_aug.transforms import Compose, Normalize

Pipeline = nn.Module | list[nn.Module] | None

SPLITS = ("train", "val", "test", "predict")
FORMAT_VERSION = 1


class AugmentingHooks(LightningDataModule):
    """Augments in `on_after_batch_transfer` whatever arrives in an envelope, and nothing else.

    The order is: the LightningModule's `on_before_batch_transfer` and `transfer_batch_to_device` on the raw
    batch, the pipeline, the cast to the Trainer's precision, and the module's `on_after_batch_transfer`.
    """

    def __init__(
        self,
        train_transform: Pipeline,
        eval_transform: Pipeline,
        predict_transform: Pipeline,
        seed: int | None,
    ) -> None:
        super().__init__()
        self.train_transform = _as_pipeline(train_transform)
        self.eval_transform = _as_pipeline(eval_transform)
        self.predict_transform = _as_pipeline(predict_transform)
        self._given_seed = self._seed = None if seed is None else checks.integer("seed", seed)
        self.tickets: Tickets | None = None  # of the batch that the model has now
        self.keys: Tensor | None = None  # its per-sample keys: int64, on the host
        self.observers: list[Callable[[Envelope], contextlib.AbstractContextManager[Any]]] = []

    @property
    def seed(self) -> int:
        """The given seed, else that of `seed_everything`, else one that is picked once."""
        if self._seed is None:
            chosen = os.environ.get("PL_GLOBAL_SEED")
            self._seed = int(torch.randint(2**62, (), device="cpu")) if chosen is None else int(chosen)
        return self._seed

    @property
    def roles(self) -> Roles | None:
        """Those of the first pipeline that names any."""
        pipelines = self.train_transform, self.eval_transform, self.predict_transform
        return next((pipeline.roles for pipeline in pipelines if pipeline and pipeline.roles), None)

    def pipeline(self, split: str) -> Compose | None:
        """The transform that batches of `split` go through."""
        if split == "train":
            return self.train_transform
        return (self.predict_transform if split == "predict" else None) or self.eval_transform

    def batches(self, split: str = "train", *, epoch: int = 0, device: Any = "cpu") -> Iterator[Any]:
        """Finished batches without a Trainer: the ones that the model would get in `epoch`."""
        loader = self._loader_without_trainer(checks.one_of("split", split, SPLITS), epoch)
        return (self.finish(envelope.to(torch.device(device)), epoch) for envelope in loader)

    def finish(self, envelope: Envelope, epoch: int) -> Any:
        """Augment the batch in `envelope`. Only training draws anew in each epoch."""
        raw, pipeline = envelope.raw, self.pipeline(envelope.split)
        pipeline = pipeline or Compose([], roles=self.roles)  # type: ignore[arg-type]
        return pipeline(raw, seed=self._keys(envelope, epoch), sizes=envelope.sizes)

    def _keys(self, envelope: Envelope, epoch: int) -> Tensor:
        assert envelope.tickets is not None
        index, repeat, real = envelope.tickets
        keys = hash_keys(self.seed, epoch if envelope.split == "train" else -1, index, repeat * real)
        return torch.from_numpy(keys.view(np.int64))

    def agree_on_seed(self) -> None:
        """Take rank 0's seed. Every rank must call this at the same point."""
        if self.trainer is not None:
            self._seed = self.trainer.strategy.broadcast(self.seed)
            # Lightning says that it drops the module's own hooks, but they are called from ours.
            warnings.filterwarnings("ignore", "You have overridden `.*batch.*` in both `LightningModule`")

    def on_before_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        return self._through_owner("on_before_batch_transfer", batch, dataloader_idx)

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        return self._through_owner("transfer_batch_to_device", batch, device, dataloader_idx)

    def on_after_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        if isinstance(batch, Envelope):
            epoch = self.trainer.current_epoch if self.trainer else 0
            self.tickets, self.keys = batch.tickets, self._keys(batch, epoch)
            with contextlib.ExitStack() as observing:
                for observer in self.observers:
                    observing.enter_context(observer(batch))
                finished = self.finish(batch, epoch)
            batch = self._in_precision(finished, batch.split)
        return self._through_owner("on_after_batch_transfer", batch, dataloader_idx)

    def state_dict(self) -> dict[str, Any]:
        pipeline = self.pipeline("predict") or Compose([])
        return {"format_version": FORMAT_VERSION, "seed": self.seed, "eval_transform": to_config(pipeline)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        check_format(state_dict)
        if self._given_seed is None:
            self._seed = state_dict["seed"]

    def warn_if_only_training_normalizes(self) -> None:
        leaves = self.train_transform.leaves() if self.train_transform else ()
        if self.eval_transform is None and any(isinstance(leaf, Normalize) for leaf in leaves):
            warnings.warn(
                "train_transform normalizes, but there is no eval_transform: the model will be evaluated on "
                "images that are not normalized. Pass eval_transform=T.Normalize(...)",
                stacklevel=3,
            )

    def _loader_without_trainer(self, split: str, epoch: int) -> Any:
        raise NotImplementedError

    def _through_owner(self, hook: str, batch: Any, *arguments: Any) -> Any:
        """Call the hook that Lightning would have called without us, on what is inside the envelope."""
        if isinstance(batch, Envelope):
            return batch.holding(self._through_owner(hook, batch.raw, *arguments))
        module = self.trainer.lightning_module if self.trainer else None
        return getattr(super() if module is None else module, hook)(batch, *arguments)

    def _in_precision(self, batch: Any, split: str) -> Any:
        """Lightning's own cast, which the envelope put off. Coordinates keep their precision."""
        if self.trainer is None or not self.trainer.precision.endswith("-true") or self.trainer.precision == "32-true":
            return batch
        pipeline = self.pipeline(split)
        parts = Parts(batch, pipeline.roles if pipeline else self.roles)
        for key in parts.items.keys() - set(parts.keys("boxes", "keypoints")):
            parts.items[key] = self.trainer.precision_plugin.convert_input(parts.items[key])
        return parts.rebuild()


def valid_rows(trainer: Trainer) -> Tensor | slice:
    """Which rows of the current batch are real, and not padding that keeps the ranks in step.

    A boolean tensor on the model's device. Without a lit_aug data module it is `slice(None)`: every row.
    """
    tickets = getattr(getattr(trainer, "datamodule", None), "tickets", None)
    if tickets is None:
        return slice(None)
    return torch.from_numpy(tickets.real).to(trainer.strategy.root_device, non_blocking=True)


def check_format(stored: dict[str, Any]) -> None:
    if stored["format_version"] > FORMAT_VERSION:
        raise DataError(
            f"the checkpoint has format version {stored['format_version']}, and this lit_aug reads up to "
            f"{FORMAT_VERSION}; upgrade lit_aug"
        )


def _as_pipeline(transform: Any) -> Compose | None:
    if transform is None or isinstance(transform, Compose):
        return transform
    if isinstance(transform, str):
        raise InputError(f"a transform must be a lit_aug transform or a list of them, got {transform!r}")
    return Compose(transform if isinstance(transform, list | tuple) else [transform])
