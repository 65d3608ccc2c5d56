"""The part of a data module that holds its pipelines, and chooses one by split, epoch and loader."""

from collections.abc import Mapping
from typing import Any

from lightning.pytorch import Trainer

from lit_aug.core.nested import Key
from lit_aug.core.roles import OptionalRoles, Roles
from lit_aug.datamodules import pipelines
from lit_aug.datamodules.augmenter import ARGUMENTS, Augmenter
from lit_aug.datamodules.envelope import Envelope
from lit_aug.datamodules.fallbacks import stored_pipelines
from lit_aug.datamodules.pipelines import ByLoader
from lit_aug.transforms import Compose


class _PipelineArgument:
    """Reads one of the augmenter's pipelines. One that is assigned is checked, and holds from the next batch on."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, datamodule: "PipelineOwner | None", owner: type) -> Any:
        return self if datamodule is None else getattr(datamodule._augmenter, self.name)

    def __set__(self, datamodule: "PipelineOwner", transform: Any) -> None:
        datamodule._augmenter = datamodule._augmenter.with_pipelines(**{self.name: transform})


class PipelineOwner:
    """Has the three pipeline arguments as attributes that can be assigned."""

    trainer: Trainer | None
    train_transform = _PipelineArgument()
    eval_transform = _PipelineArgument()
    predict_transform = _PipelineArgument()
    _augmenter = Augmenter()

    def __str__(self) -> str:
        """Without reading any data, unlike Lightning's."""
        given = {name: each for name, each in vars(self._augmenter).items() if name in ARGUMENTS and each is not None}
        return f"{type(self).__name__}({', '.join(f'{name}={each!r}' for name, each in given.items())})"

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
        return self._pipeline_at(envelope.split, envelope.loader, epoch)

    def pipelines_of(self, split: str, loader: Key | None = None) -> list[Compose]:
        """Every pipeline that a batch of `split` may go through."""
        if isinstance(self._augmenter.of(split), Compose | None):
            return [] if (pipeline := self.pipeline(split)) is None else [pipeline]
        return self._augmenter.all_of(split, loader=loader)

    def roles_for(self, split: str, loader: Key | None = None) -> Roles | None:
        """The roles of the items in a batch of `split`. In prediction, the items may be missing."""
        found = self.pipelines_of(split, loader)
        roles = found[0].roles if found else self.roles if self._augmenter.of(split) is None else None
        return OptionalRoles(roles) if roles and split == "predict" else roles

    def take_pipelines(self, state: Mapping[str, Any]) -> None:
        """Use a checkpoint's pipelines, where the caller gave none."""
        self._augmenter = self._augmenter.with_fallbacks(**stored_pipelines(self._augmenter, state, False))

    def _pipeline_at(self, split: str, loader: Key | None, epoch: int) -> Compose | None:
        if isinstance(given := self._augmenter.of(split), Compose | None):
            return self.pipeline(split)  # a subclass may override it with this one argument
        return pipelines.select(given, epoch, loader)

    def _update_pipelines(self) -> None:
        """They may have been changed or assigned since the last batch."""
        self._augmenter = self._augmenter.refreshed()

    def _load_size_in_pixels(self, load_size: Any, split: str, loader: Key | None = None) -> int | None:
        """A `load_size` argument as a number of pixels."""
        if load_size != "auto":
            return pipelines.checked_load_size(load_size)
        given = self._augmenter.of(split)
        is_one = isinstance(given, Compose | None)
        return pipelines.useful_size([self.pipeline(split)] if is_one else pipelines.members(given, loader))
