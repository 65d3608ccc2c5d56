"""The batch hooks and the seed that every lit_aug data module shares."""

import contextlib
import copy
import os
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningDataModule, Trainer
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch import Tensor, nn

from lit_aug.core import checks
from lit_aug.core.batch import Parts, Roles
from lit_aug.core.config import to_config
from lit_aug.core.errors import DataError, InputTypeError
from lit_aug.core.nested import fields_of
from lit_aug.core.ragged import Picture
from lit_aug.core.random import hash_keys, hash_seed
from lit_aug.datamodules.envelope import (
    UNKNOWN,
    Envelope,
    Tickets,
    closed_again,
    envelopes_in,
    image_of,
    moved,
    opened,
    with_fields,
)
from lit_aug.datamodules.normalization import normalizers
from lit_aug.engine.backends.choice import BACKENDS
from lit_aug.transforms import Compose

Pipeline = nn.Module | list[nn.Module] | None

SPLITS = ("train", "val", "test", "predict")
PIPELINES = ("train_transform", "eval_transform", "predict_transform")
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
        backend: str,
    ) -> None:
        super().__init__()
        self._backend = checks.one_of("backend", backend, BACKENDS)
        self.train_transform = _as_pipeline("train_transform", train_transform, backend)
        self.eval_transform = _as_pipeline("eval_transform", eval_transform, backend)
        self.predict_transform = _as_pipeline("predict_transform", predict_transform, backend)
        self._given_seed = self._seed = None if seed is None else checks.integer("seed", seed)
        self.tickets: Tickets | None = None  # of the batch that the model has now
        self.observers: list[Callable[[Envelope], contextlib.AbstractContextManager[Any]]] = []
        self._agreed = False
        self._warned: set[str] = set()

    def __str__(self) -> str:
        """Without reading any data, unlike Lightning's."""
        pipelines = {name: getattr(self, name) for name in PIPELINES}
        shown = ", ".join(f"{name}={pipeline!r}" for name, pipeline in pipelines.items() if pipeline is not None)
        return f"{type(self).__name__}({shown})"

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
        if checks.one_of("split", split, SPLITS) == "predict" and self.predict_transform is not None:
            return self.predict_transform
        return self.train_transform if split == "train" else self.eval_transform

    def roles_for(self, split: str) -> Roles | None:
        pipeline = self.pipeline(split)
        return self.roles if pipeline is None else pipeline.roles

    def batches(self, split: str = "train", *, epoch: int = 0, device: Any = "cpu") -> Iterator[Any]:
        """Finished batches without a Trainer: the ones that the model would get in `epoch`."""
        split, epoch = checks.one_of("split", split, SPLITS), checks.integer("epoch", epoch, 0)
        device = torch.device(device)
        return (self._deliver(batch, loader, device, epoch, None) for batch, loader in self._read(split, epoch))

    def raw_batches(self, split: str, epoch: int) -> Iterator[Any]:
        """What the loaders of `split` yield in `epoch` without a Trainer: envelopes, before any hook."""
        return (batch for batch, _ in self._read(split, epoch))

    def finish(self, envelope: Envelope, epoch: int) -> Any:
        """Augment the batch in `envelope`. Only training draws anew in each epoch."""
        raw, pipeline = envelope.contents, self.pipeline(envelope.split)
        if raw is None:  # a collate_fn's way to skip a step
            return None
        if pipeline is None:
            is_uint8 = getattr(image_of(raw, self.roles), "dtype", None) == torch.uint8
            if not is_uint8 and envelope.sizes is None:
                return raw
            pipeline = Compose([], roles=self.roles, backend=self._backend)  # type: ignore[arg-type]
        if type(pipeline).forward is not Compose.forward or pipeline._forward_pre_hooks or pipeline._forward_hooks:
            raw = envelope.raw  # the user's own code expects tensors
        return pipeline(raw, seed=self._keys(self._one_ticket_a_row(envelope), epoch), sizes=envelope.sizes)

    def finish_again(self, envelope: Envelope, trainer: Trainer) -> Any:
        """What the model got, or would get, from an envelope on the device. No observer sees it."""
        batch = self._in_precision(self.finish(envelope, trainer.current_epoch), envelope, trainer)
        return self._after_transfer(batch, 0, trainer)

    def teardown(self, stage: str) -> None:
        self.tickets = None  # the Trainer keeps the data module, also for a run on other loaders

    def on_exception(self, exception: BaseException) -> None:
        self.tickets = None

    def on_before_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        return self._before_transfer(batch, dataloader_idx, self.trainer)

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        return self._transfer(batch, device, dataloader_idx, self.trainer)

    def on_after_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        if envelopes := envelopes_in(batch):
            epoch = self.trainer.current_epoch if self.trainer else 0
            self.tickets = self._one_ticket_a_row(envelopes[0]).tickets
            batch = opened(batch, lambda envelope: self._finish_observed(envelope, epoch))
        return self._after_transfer(batch, dataloader_idx, self.trainer)

    def state_dict(self) -> dict[str, Any]:
        """A pipeline that cannot be rebuilt is stored as None, and `predict_transform` only if there is one."""
        pipelines = {"eval_transform": Compose([]) if self.eval_transform is None else self.eval_transform}
        if self.predict_transform is not None:
            pipelines["predict_transform"] = self.predict_transform
        # The back end suits this run's device, and the checkpoint may be opened on another.
        pipelines = {name: _with_backend(each, self._backend, "auto") for name, each in pipelines.items()}
        configs = {name: to_config(pipeline, same_tensors=True) for name, pipeline in pipelines.items()}
        return {"format_version": FORMAT_VERSION, "seed": self.seed} | configs

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        check_format(state_dict)
        if self._given_seed is None:
            self._seed = state_dict["seed"]

    def _read(self, split: str, epoch: int) -> Iterator[tuple[Any, int]]:
        """Each raw batch with its `dataloader_idx`."""
        raise NotImplementedError

    def _agree_on_seed(self) -> None:
        """Take rank 0's seed. Every rank must call this at the same point."""
        if self.trainer is not None:
            self._seed, self._agreed = self.trainer.strategy.broadcast(self.seed), True
            # Lightning says that it drops the module's own hooks, but they are called from ours.
            warnings.filterwarnings("ignore", "You have overridden `.*batch.*` in both `LightningModule`")

    def _warn_if_scales_differ(self) -> None:
        trained, evaluated = (
            " and ".join(sorted(set(map(repr, normalizers(pipeline)))))
            for pipeline in (self.train_transform, self.eval_transform)
        )
        if trained and self.eval_transform is None:
            warnings.warn(
                "train_transform normalizes, but there is no eval_transform: the model will be evaluated on "
                "images that are not normalized. Pass eval_transform=T.Normalize(...)",
                stacklevel=3,
            )
        elif trained != evaluated and self.train_transform is not None:
            warnings.warn(
                f"training has {trained or 'no Normalize'}, but evaluation has {evaluated or 'none'}: the model will "
                "be evaluated on another scale than it learned. Give train_transform and eval_transform the same one",
                stacklevel=3,
            )

    def _keys(self, envelope: Envelope, epoch: int) -> Tensor:
        assert envelope.tickets is not None
        index, repeat, real = envelope.tickets
        keys = hash_keys(self.seed ^ envelope.salt, epoch if envelope.split == "train" else -1, index, repeat * real)
        return torch.from_numpy(keys.view(np.int64))

    def _one_ticket_a_row(self, envelope: Envelope) -> Envelope:
        """A `collate_fn` or a hook may have dropped samples, or made several rows of each."""
        image, tickets = image_of(envelope.contents, self.roles_for(envelope.split)), envelope.tickets
        assert tickets is not None
        if not isinstance(image, Picture) or image.ndim == 0 or len(image) == len(tickets.index):
            return envelope
        if envelope.split != "train" and not tickets.real.all():
            self._warn_once(
                "rows",
                f"{len(tickets.index)} {envelope.split} samples became {len(image)} rows, so the padding that keeps "
                "the ranks in step cannot be told apart, and metrics count it",
            )
        other = envelope.holding(envelope.contents)
        other.salt = hash_seed(envelope.salt, int(hash_keys(tickets.index, tickets.repeat).sum()))
        other.tickets = Tickets(np.full(len(image), UNKNOWN), np.arange(len(image)), np.ones(len(image), bool))
        return other

    def _owners(self, hook: str, trainer: Trainer | None) -> list[Any]:
        """Those whose own version of a batch hook Lightning drops in favour of ours."""
        module = trainer.lightning_module if trainer else None
        return [module] if is_overridden(hook, module) else []

    def _before_transfer(self, batch: Any, dataloader_idx: int, trainer: Trainer | None) -> Any:
        for owner in self._owners("on_before_batch_transfer", trainer):
            batch = closed_again(batch, owner.on_before_batch_transfer(opened(batch), dataloader_idx))
        return batch

    def _transfer(self, batch: Any, device: torch.device, dataloader_idx: int, trainer: Trainer | None) -> Any:
        if owners := self._owners("transfer_batch_to_device", trainer):
            return closed_again(batch, owners[0].transfer_batch_to_device(opened(batch), device, dataloader_idx))
        if isinstance(batch, Envelope) and "spacing" in (roles := self.roles_for(batch.split) or {}).values():
            on_host = Parts(batch.contents, roles).keys("spacing")  # the pipeline draws with it
            return batch.holding(
                with_fields(batch.contents, lambda key, item: item if key in on_host else moved(item, device))
            )
        return moved(batch, device)

    def _after_transfer(self, batch: Any, dataloader_idx: int, trainer: Trainer | None) -> Any:
        for owner in self._owners("on_after_batch_transfer", trainer):
            batch = owner.on_after_batch_transfer(batch, dataloader_idx)
        return batch

    def _finish_observed(self, envelope: Envelope, epoch: int) -> Any:
        envelope = self._one_ticket_a_row(envelope)
        with contextlib.ExitStack() as observing:
            for observer in self.observers:
                observing.enter_context(observer(envelope))
            finished = self.finish(envelope, epoch)
        return self._in_precision(finished, envelope, self.trainer)

    def _deliver(self, batch: Any, loader: int, device: torch.device, epoch: int, trainer: Trainer | None) -> Any:
        """A batch's whole way to the model, outside Lightning's loops and unseen by observers."""
        batch = self._transfer(self._before_transfer(batch, loader, trainer), device, loader, trainer)
        batch = opened(batch, lambda envelope: self._in_precision(self.finish(envelope, epoch), envelope, trainer))
        return self._after_transfer(batch, loader, trainer)

    def _in_precision(self, batch: Any, envelope: Envelope, trainer: Trainer | None) -> Any:
        """Lightning's own cast, which the envelope put off. Coordinates and classes stay exact."""
        if trainer is None or trainer.precision == "32-true":
            return batch
        cast, roles = trainer.precision_plugin.convert_input, self.roles_for(envelope.split)
        if fields_of(batch) is None or image_of(envelope.contents, roles) is None:
            return cast(batch)
        raw, pipeline = Parts(envelope.contents, roles), self.pipeline(envelope.split)
        exact = raw.keys("boxes", "keypoints", "mask", "spacing")
        exact += [key for key in raw.keys("label") if _is_whole(raw.items[key])]  # mixing may have made them soft
        paired = isinstance(batch, tuple) and pipeline and any(each.makes_target for each in pipeline.leaves())
        if paired or trainer.precision == "64-true":  # an image has taken the second place, or nothing is rounded
            exact = []
        return with_fields(batch, lambda key, item: item if key in exact else cast(item))

    def _warn_once(self, topic: str, message: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            warnings.warn(message, stacklevel=3)


def check_format(stored: dict[str, Any]) -> None:
    if stored["format_version"] > FORMAT_VERSION:
        raise DataError(
            f"the checkpoint has format version {stored['format_version']}, and this lit_aug reads up to "
            f"{FORMAT_VERSION}; upgrade lit_aug"
        )


def _is_whole(labels: Any) -> bool:
    return isinstance(labels, Tensor) and not labels.is_floating_point()


def _as_pipeline(name: str, transform: Any, backend: str) -> Compose | None:
    if transform is None:
        return None
    if isinstance(transform, str):
        raise InputTypeError(f"{name} must be a lit_aug transform or a list of them, got {transform!r}")
    if not isinstance(transform, Compose):
        transform = Compose(transform if isinstance(transform, list | tuple) else [transform])
    return _with_backend(transform, "auto", backend)


def _with_backend(pipeline: Compose, old: str, new: str) -> Compose:
    """`pipeline`, or if it has the back end `old` a copy with `new`. The transforms in it are shared."""
    if old == new or pipeline.backend != old:
        return pipeline
    other = copy.copy(pipeline)
    other.backend = new
    return other
