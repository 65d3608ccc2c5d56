"""A copy of a model that can be run without changing the original."""

import contextlib
import copy
from collections import OrderedDict
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from lit_aug.callbacks.calls import Spy, unwrapped
from lit_aug.compat.lightning import is_a
from lit_aug.compat.tracing import uncompile
from lit_aug.core.images import plain

_SHARED = (type(None), int, float, str, type, ModuleType, np.memmap)
_LEFT_OUT = (Dataset, DataLoader, torch.optim.Optimizer)


def copied(value: Any, memo: dict[int, Any]) -> Any:
    """`deepcopy` without wrappers, tensor subclasses and outside hooks. What cannot be copied becomes None."""
    if id(value) in memo or isinstance(value, _SHARED):
        return memo.get(id(value), value)
    if isinstance(value, Tensor):
        data = plain(value).detach().clone()
        return memo.setdefault(id(value), nn.Parameter(data, False) if isinstance(value, nn.Parameter) else data)
    if isinstance(value, nn.Module) and not isinstance(value, torch.jit.ScriptModule):
        return _module(value, memo) if unwrapped(value) is value else copied(unwrapped(value), memo)
    if isinstance(value, Spy) or (isinstance(value, FunctionType) and hasattr(value, "get_compiler_config")):
        return copied(vars(value)["__wrapped__"], memo)
    if isinstance(value, FunctionType):
        return value if _is_stateless(value) else _refuse
    if type(value) is tuple:
        return tuple(copied(each, memo) for each in value)
    if type(value) in (dict, list, OrderedDict):
        result = memo[id(value)] = value.copy()
        for key in value if isinstance(value, dict) else range(len(value)):
            result[key] = copied(value[key], memo)
        return result
    if not (isinstance(value, _LEFT_OUT) or is_a(value, "Trainer", "LightningDataModule", "loggers.Logger")):
        with contextlib.suppress(Exception):  # such as a lock or an open file
            return copy.deepcopy(value, memo)
    return memo.setdefault(id(value), None)


def _module(module: nn.Module, memo: dict[int, Any]) -> nn.Module:
    result = memo[id(module)] = object.__new__(type(module))
    for name, value in vars(module).items():
        if name.endswith("_hooks") and isinstance(value, OrderedDict):  # others' hooks may store results anywhere
            own = {key: hook for key, hook in value.items() if isinstance(getattr(hook, "__self__", None), nn.Module)}
            vars(result)[name] = OrderedDict((key, copied(hook, memo)) for key, hook in own.items())
        else:
            vars(result)[name] = copied(value, memo)
    uncompile(result)
    return result


def _is_stateless(function: FunctionType) -> bool:
    held = [*(cell.cell_contents for cell in function.__closure__ or ()), *(function.__defaults__ or ())]
    return all(_is_stateless(each) if isinstance(each, FunctionType) else isinstance(each, _SHARED) for each in held)


def _refuse(*_: Any, **__: Any) -> None:
    raise RuntimeError("the model calls a closure that could change the original; make it a method")
