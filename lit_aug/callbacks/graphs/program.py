"""Turns calls of a model into one module from plain tensors to plain tensors, on a copy of the model."""

import copy
import types
from collections import OrderedDict
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Trainer
from torch import Tensor, nn

from lit_aug.callbacks._calls import Call, Spy, tensors_in, with_tensors
from lit_aug.core.images import plain


class Program(nn.Module):
    """Repeats `calls`, feeding a call with an earlier one's result wherever the step did.

    Attributes:
        model: The copy, in evaluation mode.
        inputs: Plain copies of the tensors that no call made, by name.
    """

    def __init__(self, model: nn.Module, calls: list[Call]) -> None:
        super().__init__()
        copies: dict[int, Any] = {}
        self.model = _copied(model, copies)
        for module in self.model.modules():
            module.training = False  # not `eval()`, which a user may have overridden
        self.calls = [call._replace(module=_copied(call.module, copies)) for call in calls]
        self.inputs: dict[str, Tensor] = {}
        self._input_ids: list[int] = []
        made: set[int] = set()
        for call in calls:
            for path, tensor in tensors_in(dict(enumerate(call.args)) | call.kwargs, call.name):
                if id(tensor) not in made and id(tensor) not in self._input_ids:
                    self._input_ids.append(id(tensor))
                    self.inputs[path] = plain(tensor).detach().clone()
            made |= {id(tensor) for _, tensor in tensors_in(call.output)}

    def forward(self, *inputs: Tensor) -> dict[str, Tensor]:
        values = dict(zip(self._input_ids, inputs, strict=True))
        results: dict[str, Tensor] = {}

        def value_of(recorded: Tensor) -> Tensor:
            return values[id(recorded)]

        for call in self.calls:
            args, kwargs = with_tensors((call.args, call.kwargs), value_of)
            used = {id(tensor) for _, tensor in tensors_in((args, kwargs))}
            made = dict(tensors_in(call.module(*args, **kwargs), call.name))
            values |= {id(tensor): made[path] for path, tensor in tensors_in(call.output, call.name) if path in made}
            results = {path: tensor for path, tensor in results.items() if id(tensor) not in used} | made
        return results


def unwrapped(module: nn.Module) -> nn.Module:
    """The model inside `torch.compile` and data-parallel wrappers."""
    if isinstance(module, nn.parallel.DistributedDataParallel | nn.DataParallel):
        return unwrapped(module.module)
    inner = module._modules.get("_orig_mod")
    return module if inner is None else unwrapped(inner)


def _copied(value: Any, copies: dict[int, Any]) -> Any:
    """Unlike `deepcopy`, this takes wrappers off, and shares what a model merely refers to: a lock, a dataset."""
    if id(value) in copies:
        return copies[id(value)]
    if isinstance(value, torch.jit.ScriptModule | np.random.Generator | np.random.RandomState | torch.Generator):
        return copies.setdefault(id(value), copy.deepcopy(value))
    if isinstance(value, nn.Module):
        if (inner := unwrapped(value)) is not value:
            return _copied(inner, copies)
        twin = copies[id(value)] = object.__new__(type(value))
        vars(twin).update(_copied(vars(value), copies), _compiled_call_impl=None)
        return twin
    if isinstance(value, Tensor):
        data = plain(value).detach().clone()
        return copies.setdefault(id(value), nn.Parameter(data, False) if isinstance(value, nn.Parameter) else data)
    if isinstance(value, Spy) or (isinstance(value, types.FunctionType) and hasattr(value, "get_compiler_config")):
        return _copied(value.__wrapped__, copies)  # type: ignore[union-attr]
    if isinstance(value, types.MethodType) and isinstance(value.__self__, nn.Module):
        return types.MethodType(value.__func__, _copied(value.__self__, copies))
    if type(value) in (dict, OrderedDict):
        return type(value)((key, _copied(item, copies)) for key, item in value.items())
    if type(value) in (list, tuple, set):
        return type(value)(_copied(item, copies) for item in value)
    return None if isinstance(value, Trainer) else value  # without a Trainer, `self.log` does nothing
