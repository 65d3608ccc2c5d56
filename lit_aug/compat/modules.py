"""The private tables of `torch.nn.Module`."""

import copy
from collections.abc import Callable
from typing import Any, Self, TypeVar

from torch import Tensor, nn

Module = TypeVar("Module", bound=nn.Module)


def has_forward_hooks(module: nn.Module) -> bool:
    """Whether a hook of its own runs before or after `forward`."""
    return bool(module._forward_pre_hooks or module._forward_hooks)


def shallow_copy(module: Module) -> Module:
    """A copy that shares its children and tensors, in tables of its own: replacing one leaves `module` alone."""
    other = copy.copy(module)
    for table in ("_modules", "_parameters", "_buffers", "_non_persistent_buffers_set"):
        vars(other)[table] = vars(module)[table].copy()
    return other


def children_by_name(module: nn.Module) -> dict[str, nn.Module]:
    """Unlike `named_children()`, with every name of a child that is used twice."""
    return {name: child for name, child in module._modules.items() if child is not None}


def own_tensors(module: nn.Module) -> dict[str, Tensor]:
    """Its parameters, its buffers and the tensors that are plain attributes, without those of its children."""
    attributes = vars(module) | module._parameters | module._buffers
    return {name: value for name, value in attributes.items() if isinstance(value, Tensor)}


# What `sync_batchnorm`, weight averaging and code that freezes batch norms look for.
BatchNormBase = nn.modules.batchnorm._BatchNorm


def overrides_computation(layer: nn.Module, base: type) -> bool:
    """Whether `layer` or its class replaces a method that torch's layer `base` computes with."""
    return any(
        getattr(type(layer), method, None) is not getattr(base, method, None) or method in vars(layer)
        for method in ("forward", "_conv_forward")
    )


class Unmoved(nn.Module):
    """A module that `.to()`, `.half()` and their like leave as it is, also when they are called on a parent."""

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        return self


class KeepsDtypes(nn.Module):
    """A module whose tensors follow `.to()` to a device, but never to another dtype. List it before other bases."""

    def _apply(self, fn: Callable[[Tensor], Tensor], *others: Any, **options: Any) -> Self:
        def move(before: Tensor) -> Tensor:
            after = fn(before)
            return after if after.dtype == before.dtype else before.to(after.device)

        return super()._apply(move, *others, **options)
