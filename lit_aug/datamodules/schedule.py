"""A pipeline that changes with the epoch."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NoReturn

from torch import nn

from lit_aug.core import checks
from lit_aug.core.errors import InputError, InputTypeError
from lit_aug.transforms import Compose


class Schedule(nn.Module):
    """A `train_transform` that changes with the epoch, as for progressive resizing.

    The epoch alone decides, so a resumed run gets the batches of an unbroken one.

    Args:
        pipelines: For each epoch at which it changes, starting with 0, the pipeline from then on: a transform, a
            list of them, or None for no augmentation. They must agree on their `roles`.

    Examples:
        >>> import lit_aug
        >>> import lit_aug.transforms as T
        >>> schedule = lit_aug.Schedule({0: T.RandomResizedCrop(8), 20: T.RandomResizedCrop(16)})
        >>> data = lit_aug.ClassificationDataModule(train_transform=schedule, batch_size=4)
        >>> [next(data.batches("train", epoch=epoch))[0].shape[-1] for epoch in (19, 20)]
        [8, 16]
    """

    def __init__(self, pipelines: dict[int, nn.Module | list[nn.Module] | None]) -> None:
        super().__init__()
        if not isinstance(pipelines, Mapping):
            raise InputTypeError(
                f"pipelines must map epochs to pipelines, like {{0: small, 20: large}}, got {pipelines!r}"
            )
        # JSON and the command line give the epochs as text.
        epochs = [int(key) if isinstance(key, str) and key.isdigit() else key for key in pipelines]
        epochs = [checks.integer("an epoch of a Schedule", epoch, 0) for epoch in epochs]
        if 0 not in epochs or len(set(epochs)) < len(epochs):
            raise InputError(f"pipelines must start at epoch 0 and name each epoch once, got {list(pipelines)}")
        given = dict(zip(epochs, pipelines.values(), strict=True))
        phases = {epoch: as_compose(f"pipelines[{epoch}]", given[epoch]) for epoch in sorted(given)}
        roles = [each.batch_roles() or {} for each in phases.values() if each is not None]
        if odd := [each for each in roles if each != roles[0]]:
            raise InputError(f"the pipelines of a Schedule must have the same roles, got {roles[0]} and {odd[0]}")
        for epoch, pipeline in phases.items():
            self.add_module(str(epoch), pipeline)
        self._epochs = list(phases)

    @property
    def pipelines(self) -> Mapping[int, Compose | None]:
        """Each pipeline by its first epoch. Read-only: to change them, give the data module another Schedule."""
        return MappingProxyType({epoch: getattr(self, str(epoch)) for epoch in self._epochs})

    def at(self, epoch: int) -> Compose | None:
        """The pipeline that is in force in an epoch.

        Args:
            epoch: Counted from 0.

        Returns:
            A `Compose`, or None for no augmentation.

        Examples:
            >>> import lit_aug
            >>> import lit_aug.transforms as T
            >>> lit_aug.Schedule({0: T.RandomResizedCrop(128), 20: None}).at(19)
            Compose([
                RandomResizedCrop(size=128),
            ])
        """
        epoch = checks.integer("epoch", epoch, 0)
        return getattr(self, str(max(start for start in self._epochs if start <= epoch)))

    def forward(self, *batch: Any, **options: Any) -> NoReturn:
        raise InputError(
            "a Schedule needs the epoch, so it must be a data module's whole train_transform, and not inside a "
            "pipeline; elsewhere call schedule.at(epoch)(batch)"
        )


def as_compose(name: str, transform: Any) -> Compose | None:
    """A transform or a list of them as one pipeline."""
    if transform is None or isinstance(transform, Compose):
        return transform
    members = checks.items(transform)
    if isinstance(transform, str | Mapping):
        raise InputTypeError(f"{name} must be a lit_aug transform or a list of them, got {transform!r}")
    if any(isinstance(each, Schedule) for each in members):
        raise InputError(f"{name} cannot hold a Schedule; make the Schedule the whole pipeline, with lists inside it")
    return Compose(members)
