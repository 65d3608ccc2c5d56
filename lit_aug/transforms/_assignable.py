"""Assigning an argument of a transform: the constructor runs again, and what it now makes differently is taken over."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from torch import Tensor, nn

from lit_aug.core.config import init_parameters
from lit_aug.core.errors import InputError

# Hooks, the mode and the tables of children and parameters, and the notes below.
_NOT_MADE = frozenset([*vars(nn.Module()), "_running", "_made_by", "_arguments", "_made"])


class Assignable(nn.Module):
    """A module whose arguments, when assigned, go through the lit_aug constructor that made it.

    A user's constructor is never run again. While any constructor runs, an assignment is a plain one.
    """

    _fixed: ClassVar[tuple[tuple[str, str], ...]] = ()  # the attributes that cannot be assigned, each with the reason
    _running: tuple[bool, ...] = ()  # for each constructor that has not returned yet: whether it is ours
    _made_by: Any = None
    _arguments: dict[str, Any]  # what `_made_by` takes to make the same again, but for children and tensors
    _made: dict[str, Any]  # the attributes as it left them

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "__init__" in vars(cls) or not hasattr(cls.__init__, "is_watched"):  # the latter from a mixin
            cls.__init__ = _watched(cls, cls.__init__)  # type: ignore[method-assign]

    def __setattr__(self, name: str, value: Any) -> None:
        if self._running or self._made_by is None:
            super().__setattr__(name, value)
        else:
            self._assign(name, value)

    def _assign(self, name: str, value: Any) -> None:
        names = _signature(self._made_by).parameters
        reason = dict(self._fixed).get(name)
        # A subclass that takes such an argument has a use for it.
        if reason and (name in names or all(each.name != name for each in init_parameters(type(self)))):
            raise InputError(f"{type(self).__name__}.{name} cannot be assigned: {reason}")
        if name not in names:
            super().__setattr__(name, value)
            return
        arguments = {each: getattr(self, each) for each in names if each not in self._arguments}
        fresh = self._made_by(**arguments | self._arguments | {name: value})
        # Only the difference counts, so what has happened since, or was set by a subclass, stays.
        changes = {key: new for key, new in fresh._made.items() if key != name and not _same(self._made.get(key), new)}
        self._store(name, _attribute(fresh, name))
        vars(self).update(changes, _arguments=fresh._arguments, _made=fresh._made)

    def _store(self, name: str, value: Any) -> None:
        old = _attribute(self, name)
        if isinstance(old, nn.Module | nn.Parameter) and not isinstance(value, nn.Module | nn.Parameter):
            delattr(self, name)  # torch puts nothing else in the place of a child or a parameter
        super().__setattr__(name, value)

    def _note_arguments(self, cls: type, given: dict[str, Any]) -> None:
        """Keep them as normalised. A None or a lone number that was filled out stays open, to follow the others."""
        self._made_by, self._arguments = cls, {}
        self._made = {key: value for key, value in vars(self).items() if key not in _NOT_MADE}
        for name, value in given.items():
            kept = _attribute(self, name, value)
            if value is None or (type(value) in (int, float) and isinstance(kept, tuple)):
                self._arguments[name] = value
            elif not isinstance(kept, nn.Module | Tensor):
                self._arguments[name] = kept


def _watched(cls: type, constructor: Callable[..., None]) -> Callable[..., None]:
    is_ours = cls.__module__.startswith("lit_aug.")

    @functools.wraps(constructor)
    def watched(self: Assignable, *arguments: Any, **options: Any) -> None:
        outer = self._running
        vars(self)["_running"] = (*outer, is_ours)
        try:
            constructor(self, *arguments, **options)
            if is_ours and not any(outer):
                bound = _signature(cls).bind(*arguments, **options)
                bound.apply_defaults()
                self._note_arguments(cls, bound.arguments)
        finally:
            vars(self)["_running"] = outer

    watched.is_watched = True  # type: ignore[attr-defined]
    return watched


@functools.lru_cache(256)
def _signature(cls: Any) -> inspect.Signature:
    return inspect.Signature(init_parameters(cls))


def _attribute(module: nn.Module, name: str, default: Any = None) -> Any:
    """A container's own option, and not the one merged with its members'."""
    return vars(module)[name] if name in vars(module) else getattr(module, name, default)


def _same(first: Any, second: Any) -> bool:
    if isinstance(first, np.ndarray):
        return np.array_equal(first, second)
    return first is second or (not isinstance(first, Tensor) and not isinstance(second, Tensor) and first == second)
