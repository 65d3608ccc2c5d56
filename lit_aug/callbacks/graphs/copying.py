"""A copy of a model that can be run without the original noticing."""

import contextlib
import copy
import functools
import sys
import types
from collections import deque
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from lit_aug.callbacks.calls import Spy
from lit_aug.compat.lightning import is_a
from lit_aug.compat.tracing import inside_compiled, uncompile
from lit_aug.core.images import plain

_COPY_THEMSELVES = (torch.jit.ScriptModule, np.ndarray, np.random.Generator, np.random.RandomState, torch.Generator)
_SHARED = (Dataset, DataLoader, torch.optim.Optimizer)


def unwrapped(module: nn.Module) -> nn.Module:
    """The model inside `torch.compile` and data-parallel wrappers."""
    if isinstance(module, nn.parallel.DistributedDataParallel | nn.DataParallel):
        return unwrapped(module.module)
    inner = inside_compiled(module)
    return module if inner is None else unwrapped(inner)


class Copier:
    """Unlike `deepcopy`, it takes wrappers off, follows hooks into their closures, and shares a lock or a dataset."""

    def __init__(self) -> None:
        self._twins: dict[int, tuple[Any, Any]] = {}  # with the original, which keeps its id from being reused

    def __call__(self, value: Any) -> Any:
        if id(value) in self._twins:
            return self._twins[id(value)][1]
        if is_a(value, "Trainer"):
            return None  # without a Trainer, `self.log` does nothing
        if isinstance(value, np.memmap):
            return value
        if isinstance(value, _COPY_THEMSELVES):
            return self._noted(value, copy.deepcopy(value))
        if isinstance(value, Tensor):
            data = plain(value).detach().clone()
            return self._noted(value, nn.Parameter(data, False) if isinstance(value, nn.Parameter) else data)
        if isinstance(value, nn.Module):
            return self._module(value)
        if isinstance(value, Spy | types.FunctionType | types.MethodType | functools.partial):
            return self._function(value)
        if isinstance(value, dict | list | deque | set | tuple):
            return self._container(value)
        return self._object(value) if _is_plain_object(value) else value

    def _noted(self, value: Any, twin: Any) -> Any:
        self._twins[id(value)] = value, twin
        return twin

    def _module(self, module: nn.Module) -> nn.Module:
        if (inner := unwrapped(module)) is not module:
            return self(inner)
        twin = self._object(module)
        uncompile(twin)
        return twin

    def _object(self, value: Any) -> Any:
        twin = self._noted(value, (types.SimpleNamespace if _is_namespace(value) else object).__new__(type(value)))
        vars(twin).update({name: self(item) for name, item in vars(value).items()})
        return twin

    def _container(self, value: Any) -> Any:
        kind = type(value)
        if isinstance(value, tuple | set):
            return self._noted(value, kind(map(self, value))) if kind in (tuple, set) else value
        if kind.__module__ not in ("builtins", "collections"):
            return value  # a subclass may refuse changes, or store its items elsewhere
        twin = self._noted(value, value.copy())
        for key, item in list(value.items() if isinstance(value, dict) else enumerate(value)):
            twin[key] = self(item)
        return twin

    def _function(self, function: Any) -> Any:
        """A hook stores what it sees in its owner, in a variable around it, or in a global."""
        if isinstance(function, types.MethodType):
            return types.MethodType(function.__func__, self(function.__self__))
        if isinstance(function, Spy) or hasattr(function, "get_compiler_config"):
            return self(function.__wrapped__)
        if isinstance(function, functools.partial):
            return functools.partial(self(function.func), *self(function.args), **self(function.keywords))
        scope = function.__globals__
        if _is_library(scope.get("__name__", "")) and not function.__closure__:
            return function
        stores = [name for name in function.__code__.co_names if _can_store(scope.get(name))]
        cells = function.__closure__ or ()
        fresh = [(cell, self._noted(cell, types.CellType())) for cell in cells if id(cell) not in self._twins]
        closure = tuple(map(self, cells))
        twin = self._noted(function, types.FunctionType(function.__code__, dict(scope), closure=closure))
        twin.__globals__.update({name: self(scope[name]) for name in stores})
        twin.__defaults__, twin.__kwdefaults__ = self(function.__defaults__), self(function.__kwdefaults__)
        vars(twin).update(vars(function))
        for cell, other in fresh:
            with contextlib.suppress(ValueError):  # a variable that has no value yet
                other.cell_contents = self(cell.cell_contents)
        return twin


def _can_store(value: Any) -> bool:
    return isinstance(value, dict | list | deque | nn.Module) or _is_plain_object(value)


def _is_namespace(value: Any) -> bool:
    return type(value) is types.SimpleNamespace


def _is_library(module_name: str) -> bool:
    return module_name != "__main__" and module_name.partition(".")[0] in {*sys.stdlib_module_names, "torch"}


def _is_plain_object(value: Any) -> bool:
    """Whether all that `value` holds is in its attributes, and dropping a copy closes nothing."""
    kind = type(value)
    is_simple = kind.__new__ is object.__new__ and not hasattr(kind, "__del__") and not getattr(kind, "__slots__", ())
    is_shared = isinstance(value, _SHARED) or is_a(value, "LightningDataModule", "loggers.Logger")
    is_users = hasattr(value, "__dict__") and not _is_library(kind.__module__) and not is_shared
    return _is_namespace(value) or (is_simple and is_users)
