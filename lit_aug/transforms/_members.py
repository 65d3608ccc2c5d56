"""The list of transforms in a container."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

from torch import nn

from lit_aug.core.errors import InputError, InputTypeError
from lit_aug.transforms._base import Transform
from lit_aug.transforms._foreign import Lambda


class Members(nn.ModuleList):
    """A change in place is checked like an assignment of the changed list to the container."""

    _owner: Any = None

    def __init__(self, transforms: Any = ()) -> None:
        super().__init__()
        self._fill(checked_transforms(transforms))

    def belong_to(self, container: Transform) -> None:
        vars(self)["_owner"] = container  # an assignment would make it a child

    def __setitem__(self, index: Any, transform: Any) -> None:
        self._change(lambda members: members.__setitem__(index, transform))

    def __delitem__(self, index: Any) -> None:
        self._change(lambda members: members.__delitem__(index))

    def insert(self, index: int, module: Any) -> None:
        self._change(lambda members: members.insert(index, module))

    def append(self, module: Any) -> Self:
        return self.extend([module])

    def extend(self, modules: Iterable[Any]) -> Self:
        self._change(lambda members: members.extend(modules))
        return self

    def _change(self, change: Callable[[list[Any]], None]) -> None:
        change(changed := list(self))
        members, owner = checked_transforms(changed), self._owner
        if owner is not None and owner.transforms is self:
            owner.transforms = Members(members)
            owner.register_module("transforms", self)  # the caller may hold on to this list
        self._fill(members)

    def _fill(self, transforms: list[Transform]) -> None:
        super().__delitem__(slice(None))
        super().extend(transforms)


def checked_transforms(transforms: Any) -> list[Transform]:
    """The members of a container."""
    if isinstance(transforms, str) or not isinstance(transforms, Sequence | nn.ModuleList):
        raise InputTypeError(f"transforms must be a list of transforms, got {transforms!r}")
    return [as_transform(each, f"transforms[{position}]") for position, each in enumerate(transforms)]


def as_transform(candidate: Any, name: str) -> Transform:
    """`candidate` if it is one of our transforms, else wrapped as one if it is a tensor function."""
    if isinstance(candidate, Transform):
        return candidate
    if isinstance(candidate, type):
        raise InputError(f"{name} must be an instance, got the class; write {candidate.__name__}()")
    if not callable(candidate):
        raise InputTypeError(f"{name} must be a transform or a tensor function, got {candidate!r}")
    return Lambda(candidate)
