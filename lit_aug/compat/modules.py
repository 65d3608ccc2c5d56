"""The private tables of `torch.nn.Module`."""

import copy
from typing import TypeVar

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
