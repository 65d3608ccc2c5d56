"""Turns a module into the plain `class_path` and `init_args` that YAML and checkpoints hold, and back."""

import importlib
import inspect
import sys
from collections.abc import Mapping, MutableSequence
from typing import Any

import numpy as np
import torch
from torch import nn

from lit_aug.compat.modules import own_tensors
from lit_aug.core.errors import DataError
from lit_aug.core.limits import check_values

Config = dict[str, Any]


class _NotPlainError(Exception):
    """A value has no form in a config."""


def init_parameters(cls: type) -> tuple[inspect.Parameter, ...]:
    """The named parameters of a class's constructor."""
    parameters = list(inspect.signature(cls.__init__).parameters.values())[1:]  # type: ignore[misc]
    return tuple(each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD))


def class_path(cls: type) -> str:
    """Where `cls` is imported from: its public package rather than a private module inside it."""
    package = cls.__module__
    while "." in package:
        parent = package.rpartition(".")[0]
        if vars(sys.modules[parent]).get(cls.__name__) is not cls:
            break
        package = parent
    return f"{package}.{cls.__qualname__}"


def plain_value(value: Any) -> Any:
    """With Python's numbers, lists and dicts in the place of NumPy's and Hydra's, which a checkpoint cannot hold."""
    if isinstance(value, np.generic | np.ndarray | torch.Tensor):
        return value.tolist()
    if isinstance(value, Mapping):
        return {key: plain_value(item) for key, item in value.items()}
    if type(value) is tuple:
        return tuple(map(plain_value, value))
    return list(map(plain_value, value)) if isinstance(value, MutableSequence) else value


def to_config(module: Any, *, same_tensors: bool = False) -> Config | None:
    """A config that rebuilds `module`, or None if there is none (a lambda, a hand-built network).

    The class must keep each constructor argument in an attribute of the same name. `same_tensors` is for a module
    whose weights are stored nowhere else: those of other people's classes must then come back too.
    """
    try:
        config = _encode(module)
        # Building a network draws its initial weights, which must not disturb the run.
        with torch.random.fork_rng(devices=[]):
            rebuilt = from_config(config)
        is_same = _settings(rebuilt) == _settings(module)
        return config if is_same and (not same_tensors or _tensors(rebuilt) == _tensors(module)) else None
    except Exception:  # other people's constructors raise anything, and a checkpoint must still be saved
        return None


def from_config(config: Mapping[str, Any]) -> nn.Module:
    """Build the module that `config` describes. Only `nn.Module` classes and our own recipes are called."""
    check_values(config, "the config")
    return _build(config)


def _build(config: Mapping[str, Any]) -> nn.Module:
    path = config["class_path"]
    package, _, name = path.rpartition(".")
    try:
        cls = getattr(importlib.import_module(package), name)
    except (ImportError, AttributeError, ValueError) as error:
        raise DataError(f"class_path {path!r} cannot be imported: {error}") from error
    is_recipe = package == "lit_aug.recipes" and inspect.isfunction(cls)
    if not (is_recipe or (isinstance(cls, type) and issubclass(cls, nn.Module))):
        raise DataError(f"class_path must name an nn.Module class or one of lit_aug.recipes, got {path!r}")
    return cls(**_decode(config.get("init_args", {})), **_decode(config.get("dict_kwargs", {})))


def _encode(value: Any) -> Any:
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, torch.dtype):
        return str(value)
    if isinstance(value, list | tuple | nn.ModuleList):
        return [_encode(item) for item in value]
    if isinstance(value, dict):
        return {key: _encode(item) for key, item in value.items()}
    names = [parameter.name for parameter in init_parameters(type(value))]
    importable = type(value).__module__ != "__main__"
    if not (isinstance(value, nn.Module) and importable and all(hasattr(value, name) for name in names)):
        raise _NotPlainError
    return {
        "class_path": class_path(type(value)),
        "init_args": {name: _encode(getattr(value, name)) for name in names},
    }


def _decode(value: Any) -> Any:
    if isinstance(value, Mapping):
        return _build(value) if "class_path" in value else {k: _decode(v) for k, v in value.items()}
    return [_decode(item) for item in value] if isinstance(value, list) else value


def _settings(module: nn.Module) -> list[Any]:
    """What must be equal for a rebuilt module to stand in for the original."""
    return [
        (name, type(part), {key: _comparable(getattr(part, key)) for key in vars(part) if _is_setting(key)})
        for name, part in module.named_modules(remove_duplicate=False)
    ]


def _tensors(module: nn.Module) -> list[Any]:
    foreign = (part for part in module.modules() if not type(part).__module__.startswith("lit_aug."))
    return [(key, value.tolist()) for part in foreign for key, value in own_tensors(part).items() if _is_setting(key)]


def _is_setting(attribute: str) -> bool:
    return not attribute.startswith("_") and attribute != "training"


def _comparable(value: Any) -> Any:
    try:
        return _encode(value)
    except _NotPlainError:
        return type(value)
