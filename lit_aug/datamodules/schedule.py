"""A pipeline that changes with the epoch."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NoReturn

from torch import nn

from lit_aug.core import checks
from lit_aug.core.errors import InputError, InputTypeError
from lit_aug.transforms import Compose


class Schedule(nn.Module):
    """Training pipelines that take over from each other, for a data module's `train_transform`.

    The epoch alone decides, so a resumed run gets the batches of an unbroken one.

    Args:
        pipelines: For each epoch at which it changes, starting with 0, the pipeline from then on: a transform, a
            list of them, or None for no augmentation. They must agree on their `roles`.

    >>> import lit_aug.transforms as T
    >>> schedule = Schedule({0: T.RandomResizedCrop(128), 20: T.RandomResizedCrop(224)})
    >>> schedule.at(19)
    Compose([
        RandomResizedCrop(size=128),
    ])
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
        roles = [each.roles or {} for each in phases.values() if each is not None]
        if odd := [each for each in roles if each != roles[0]]:
            raise InputError(f"the pipelines of a Schedule must have the same roles, got {roles[0]} and {odd[0]}")
        for epoch, pipeline in phases.items():
            self.add_module(str(epoch), pipeline)
        self._epochs = list(phases)

    @property
    def pipelines(self) -> Mapping[int, Compose | None]:
        """Read-only. To change them, give the data module another Schedule."""
        return MappingProxyType({epoch: getattr(self, str(epoch)) for epoch in self._epochs})

    def at(self, epoch: int) -> Compose | None:
        """The pipeline of `epoch`."""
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
