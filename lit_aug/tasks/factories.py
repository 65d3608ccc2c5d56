"""Optimizers and schedulers as people give them, and as the plain values that logs and checkpoints hold."""

import functools
import inspect
import pkgutil
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from lit_aug.core.config import Config, class_path, plain_value
from lit_aug.core.errors import InputError, InputTypeError

RATES = ("lr", "weight_decay")  # of an optimizer's arguments, those that the task has too
_KINDS = {"optimizer": (Optimizer, "torch.optim"), "lr_scheduler": (LRScheduler, "torch.optim.lr_scheduler")}


def factory(name: str, given: Any) -> Callable[..., Any]:
    """From a class, its name, a config or a function. What is not a function becomes a `partial` of the class."""
    base, package = _KINDS[name]
    if isinstance(given, str):
        given = {"class_path": given}
    if isinstance(given, Mapping) and "class_path" in given:
        path, given = str(given["class_path"]), plain_value(given)
        try:
            kind = pkgutil.resolve_name(path if "." in path else f"{package}.{path}")
        except (ImportError, AttributeError, ValueError):
            kind = None
        if not (isinstance(kind, type) and issubclass(kind, base)):
            raise InputError(f"{name} must name a subclass of {base.__name__} that can be imported, got {path!r}")
        return functools.partial(kind, **(given.get("init_args") or {}), **(given.get("dict_kwargs") or {}))
    if not callable(given):
        raise InputTypeError(
            f"{name} must be a class, its name, or a function that builds one, such as functools.partial(cls, ...); "
            f"got a {type(given).__name__}"
        )
    return functools.partial(given) if isinstance(given, type) else given


def built(name: str, make: Callable[..., Any], first: Any, **more: Any) -> Any:
    try:
        result = make(first, **more)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} cannot be built: {error!s:.300}") from error
    if not isinstance(result, _KINDS[name][0]):
        raise InputTypeError(f"{name} must give an {_KINDS[name][0].__name__}, got a {type(result).__name__}")
    return result


def trial_optimizer(make: Callable[..., Any]) -> Optimizer:
    """One on a stand-in parameter, which shows the class and the settings of even a lambda's."""
    return built("optimizer", make, [torch.zeros(1, 1, requires_grad=True)])


def stated(make: Callable[..., Any], trial: Optimizer, name: str) -> Any:
    """The value that the user has given the optimizer, or None for its class's default."""
    if name in getattr(make, "keywords", ()):
        return make.keywords[name]  # type: ignore[attr-defined]
    return _without_defaults(type(trial), trial.defaults).get(name)


def described_optimizer(trial: Optimizer) -> Config | str:
    """A config without the `RATES`. If none builds the same optimizer, only the class's name."""
    kind = type(trial)
    arguments = {name: each for name, each in _without_defaults(kind, trial.defaults).items() if name not in RATES}
    config = _config(kind, arguments)
    try:
        again = trial_optimizer(factory("optimizer", config))
    except InputError:
        return kind.__name__
    return config if _settings(again) == _settings(trial) else kind.__name__


def described_scheduler(make: Callable[..., Any]) -> Config | str:
    """A config, or for a function only a name."""
    if isinstance(make, functools.partial) and isinstance(make.func, type) and not make.args:
        return _config(make.func, _without_defaults(make.func, make.keywords, keeps_unknown=True))
    return "function"


def _config(kind: type, arguments: Mapping[str, Any]) -> Config | str:
    arguments = plain_value(arguments)
    if kind.__module__ == "__main__" or "<locals>" in kind.__qualname__ or not _is_plain(list(arguments.values())):
        return kind.__name__
    return {"class_path": class_path(kind), "init_args": _listed(arguments)}


def _without_defaults(kind: type, values: Mapping[str, Any], keeps_unknown: bool = False) -> dict[str, Any]:
    defaults = {name: each.default for name, each in inspect.signature(kind).parameters.items()}
    known = {name: each for name, each in values.items() if keeps_unknown or name in defaults}
    return {
        name: each for name, each in known.items() if name not in defaults or _listed(each) != _listed(defaults[name])
    }


def _settings(optimizer: Optimizer) -> dict[str, Any]:
    own = {name: each for name, each in vars(optimizer).items() if _is_plain(each)}
    return _listed(own | {name: each for name, each in optimizer.defaults.items() if name not in RATES})


def _is_plain(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return value is None or type(value) in (bool, int, float, str)


def _listed(value: Any) -> Any:
    """YAML has no tuples."""
    if isinstance(value, dict):
        return {key: _listed(each) for key, each in value.items()}
    return list(map(_listed, value)) if isinstance(value, list | tuple) else value
