"""The part of a data module that takes a batch from its loader, through its pipeline, to the model."""

import contextlib
import inspect
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import torch
from lightning.pytorch import Trainer
from torch.utils.data import DataLoader

from lit_aug.compat.lightning import flat_loaders
from lit_aug.compat.trainer import running_loaders
from lit_aug.core.errors import InputError
from lit_aug.core.nested import Key
from lit_aug.core.roles import OptionalRoles, Roles
from lit_aug.datamodules import jobs, pipelines
from lit_aug.datamodules.augmenter import SPLITS, Augmenter
from lit_aug.datamodules.envelope import Envelope, SampleIds, envelopes_in, unwrapped
from lit_aug.datamodules.hooks import BatchHooks
from lit_aug.datamodules.loaders.factory import LoaderFactory
from lit_aug.datamodules.loaders.indexed import IndexedLoader
from lit_aug.datamodules.loaders.streams import Stream
from lit_aug.datamodules.pipelines import ByLoader
from lit_aug.datamodules.sending import moved
from lit_aug.transforms import Compose

Observer = Callable[[Envelope], contextlib.AbstractContextManager[Any]]


class BatchPath:
    """The hooks before the transfer, the transfer, the pipeline, the cast to the precision, and the hooks after.

    Attributes:
        tickets: The sample ids of the current batch. `tickets.index` is each row's index in the dataset or its place
            in a stream, and -1 if it cannot be traced.
        current_loader: The key of that batch's loader, if it is one of a dict.
        observers: Each is given an envelope on the device, and its context is entered while that is augmented.
        originals: How many pictures of a pass's first batch the observers want to see whole.
    """

    tickets: SampleIds | None = None
    current_loader: Key | None = None
    observers: list[Observer]
    originals = 0
    trainer: Trainer | None
    _augmenter = Augmenter()
    _hides_padding = False  # of the current batch, as its envelope says
    _factory: LoaderFactory

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "pipeline" in vars(cls):
            raise InputError(
                f"{cls.__name__} overrides pipeline(), which only reports; assign train_transform or eval_transform"
            )
        for name in vars(cls).keys() & {f"{split}_dataloader" for split in SPLITS}:
            if inspect.isfunction(vars(cls)[name]) and not cls.__module__.startswith("lit_aug."):
                setattr(cls, name, _refusing_other_loaders(vars(cls)[name]))

    @property
    def seed(self) -> int:
        raise NotImplementedError

    @property
    def roles(self) -> Roles | None:
        """The `roles` of the first pipeline that names any."""
        return self._augmenter.roles

    def pipeline(self, split: str, *, epoch: int | None = None, loader: Key | None = None) -> Any:
        """The pipeline that the batches of a split go through.

        Args:
            split: `"train"`, `"val"`, `"test"` or `"predict"`.
            epoch: Chooses from a `Schedule`; by default the Trainer's, or 0.
            loader: A loader's key, which chooses from a dict of pipelines.

        Returns:
            A `Compose`, or None if the split has none. For a dict of pipelines without `loader`, a dict of those.

        Examples:
            >>> import lit_aug
            >>> import lit_aug.transforms as T
            >>> lit_aug.AugmentedDataModule(eval_transform=T.CenterCrop(24)).pipeline("predict")
            Compose([
                CenterCrop(size=24),
            ])
        """
        given = self._augmenter.of(split)
        if epoch is None:
            epoch = 0 if self.trainer is None else self.trainer.current_epoch
        if isinstance(given, ByLoader) and loader is None:
            return {key: pipelines.select(given, epoch, key) for key in given}
        return pipelines.select(given, epoch, loader)

    def pipeline_for(self, envelope: Envelope, epoch: int) -> Compose | None:
        """The pipeline that the batch in `envelope` goes through in `epoch`."""
        return pipelines.select(self._augmenter.of(envelope.split), epoch, envelope.loader)

    def pipelines_of(self, split: str, loader: Key | None = None) -> list[Compose]:
        """Every pipeline that a batch of `split` may go through."""
        return self._augmenter.all_of(split, loader=loader)

    def roles_for(self, split: str, loader: Key | None = None) -> Roles | None:
        """The roles of the items in a batch of `split`. In prediction, the items may be missing."""
        found = self.pipelines_of(split, loader)
        roles = found[0].batch_roles() if found else self.roles if self._augmenter.of(split) is None else None
        return OptionalRoles(roles) if roles and split == "predict" else roles

    def on_before_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        return self._hooks(self.trainer).before_transfer(batch, dataloader_idx)

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        return self._transfer(self._hooks(self.trainer), batch, device, dataloader_idx)

    def on_after_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        if self.trainer is not None and not envelopes_in(batch):
            self._refuse_other_loaders(running_loaders(self.trainer))
        epoch = self.trainer.current_epoch if self.trainer else 0
        return self._after_transfer(self._hooks(self.trainer), batch, dataloader_idx, epoch, is_step=True)

    def finish(self, envelope: Envelope, epoch: int) -> Any:
        """Augment the batch in `envelope`. Only training draws anew in each epoch."""
        return self._augmented(self._resolved(envelope, epoch), epoch)

    def draws(self, envelope: Envelope, epoch: int) -> list[list[dict[str, Any]]] | None:
        """What `finish` does to each sample, as `Transform.draws` says it. None if there is no pipeline to tell."""
        return jobs.draws(self._resolved(envelope, epoch), self.seed, epoch)

    def finish_again(self, envelope: Envelope, trainer: Trainer) -> Any:
        """What the model got, or would get, from an envelope on the device. No observer sees it."""
        return self._after_transfer(self._hooks(trainer), envelope, 0, trainer.current_epoch)

    def _load_size_is_auto(self) -> bool:
        return False

    def _update_pipelines(self, split: str) -> None:
        """They may have been changed since the last batch."""
        raise NotImplementedError

    def _hooks(self, trainer: Trainer | None) -> BatchHooks:
        return BatchHooks(trainer, [trainer.lightning_module] if trainer else [])

    def _work_ahead(self, loader: IndexedLoader, device: torch.device) -> None:
        """Have the loader's workers prepare its jobs, and its copies start early."""
        split, requests = loader.data.split, loader.requests
        requests.version_at = partial(self._version, split, loader.key, self.roles_for(split, loader.key))
        requests.originals, requests.device = partial(getattr, self, "originals"), device
        if device.type == "cuda" and loader.pin_memory:
            loader.send = partial(self._sent, device=device)

    def _version(self, split: str, loader: Key | None, roles: Roles | None, epoch: int) -> jobs.Version | None:
        self._update_pipelines(split)
        if self.roles_for(split, loader) != roles:  # by which the loader tells the pictures
            return None
        pipeline = pipelines.select(self._augmenter.of(split), epoch, loader)
        return jobs.Version.of(pipeline, roles, self.seed, epoch if split == "train" else 0)

    def _deliver(self, hooks: BatchHooks, batch: Any, device: torch.device, dataloader_idx: int, epoch: int) -> Any:
        """The whole way, outside Lightning's loops."""
        batch = self._transfer(hooks, hooks.before_transfer(batch, dataloader_idx), device, dataloader_idx)
        return self._after_transfer(hooks, batch, dataloader_idx, epoch)

    def _transfer(self, hooks: BatchHooks, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        if (result := hooks.transfer(batch, device, dataloader_idx)) is not NotImplemented:
            return result
        if not envelopes_in(batch):
            return moved(batch, device)
        return unwrapped(
            batch, lambda envelope: (envelope if envelope.is_sent else self._sent(envelope, device)).wait()
        )

    def _sent(self, envelope: Envelope, device: torch.device) -> Envelope:
        """The items whose values the pipeline decides by stay on the host."""
        roles = self.roles_for(envelope.split, envelope.loader)
        if self.pipelines_of(envelope.split, envelope.loader):
            jobs.check_targets(envelope, roles, device)
        envelope.on_host, envelope.roles = self._looked_at(envelope.split, envelope.loader), roles
        return envelope.sent_to(device)

    def _looked_at(self, split: str, loader: Key | None) -> tuple[str, ...]:
        """The roles whose items some pipeline of the split reads."""
        return tuple(sorted({role for pipeline in self.pipelines_of(split, loader) for role in pipeline.reads}))

    def _after_transfer(
        self, hooks: BatchHooks, batch: Any, dataloader_idx: int, epoch: int, is_step: bool = False
    ) -> Any:
        batch = unwrapped(batch, partial(self._resolved, epoch=epoch))
        if is_step and (envelopes := envelopes_in(batch)):
            self.tickets, self.current_loader = envelopes[0].ids, envelopes[0].loader
            self._hides_padding = envelopes[0].hides_padding

        def finished(envelope: Envelope) -> Any:
            with contextlib.ExitStack() as observing:
                for observer in self.observers if is_step else ():
                    observing.enter_context(observer(envelope))
                augmented = self._augmented(envelope, epoch)
            return hooks.in_precision(augmented, envelope)

        return hooks.after_transfer(unwrapped(batch, finished), dataloader_idx)

    def _resolved(self, envelope: Envelope, epoch: int) -> Envelope:
        """With its pipeline, its roles and an id for each row, which all that follows reads from it."""
        self._factory.report_skipped(envelope.skipped)
        self._factory.run_cache.make_room()
        self._factory.own_cache.make_room()
        self._update_pipelines(envelope.split)
        pipeline, roles = self.pipeline_for(envelope, epoch), self.roles_for(envelope.split, envelope.loader)
        if envelope.load_size and self._load_size_is_auto() and pipelines.lacks_pixels(pipeline, envelope.load_size):
            envelope = envelope.read_larger()
        envelope = envelope.with_an_id_for_each_row(roles)
        envelope.pipeline, envelope.roles = pipeline, roles
        return envelope

    def _augmented(self, envelope: Envelope, epoch: int) -> Any:
        if envelope.contents is None:  # a collate_fn's way to skip a step
            return None
        pipeline = self._augmenter.for_batch(envelope.pipeline, envelope)
        envelope = envelope.with_only_on_host(() if pipeline is None else pipeline.reads)
        return jobs.execute(envelope, pipeline, self.seed, epoch if envelope.split == "train" else 0)

    def _refuse_other_loaders(self, loaders: list[Any]) -> None:
        if loaders and not any(isinstance(each, IndexedLoader | Stream) for each in loaders):
            raise InputError(
                f"{type(self).__name__} overrides a *_dataloader method, so its batches would not be augmented. Pass "
                "the DataLoader as train=... or val=..., or wrap a plain LightningDataModule in DataModuleWrapper"
            )


def _refusing_other_loaders(method: Callable) -> Callable:
    """A subclass's own loader may fail on PIL images before any batch reaches the hooks."""

    @wraps(method)
    def checked(self: BatchPath, *args: Any, **kwargs: Any) -> Any:
        loaders = method(self, *args, **kwargs)
        is_outermost = getattr(type(self), method.__name__, None) is checked
        if is_outermost and loaders is not None and self.trainer is not None:
            flat = flat_loaders(loaders)
            if all(isinstance(each, DataLoader) for each in flat):  # anything else may pass on our batches
                self._refuse_other_loaders(flat)
        return loaders

    return checked
