"""Finds the places where a network's own code needs real numbers."""

import copy
import re
from typing import Any

import torch
from torch import Tensor, fx, nn

from lit_aug.core.errors import InputTypeError
from lit_aug.core.random import preserved_rng

_REAL_ONLY = re.compile(
    r"(leaky_|p|r)?relu6?|[cgs]?elu|silu|mish|hard(tanh|swish|sigmoid)|softplus|(log_)?softmax|clamp(_min|_max)?|clip"
    r"|(adaptive_)?max_pool\dd|avg_pool\dd|interpolate|grid_sample|dropout(\dd)?|stochastic_depth|a?(max|min)"
    r"|(batch|group|instance|layer)_norm|scaled_dot_product_attention"
)
_MAKES_REAL = {"abs", "angle", "real", "imag", "view_as_real", "size", "shape", "dim", "ndim", "dtype", "device"}


class _OwnCode(fx.Tracer):
    def is_leaf_module(self, module: nn.Module, path: str) -> bool:
        return True


def described(layer: nn.Module, path: str) -> str:
    return f"{repr(path) if path else 'the model'} ({type(layer).__name__})"


def real_only_calls(layer: nn.Module) -> list[str]:
    """The functions that `layer.forward` itself would call on complex tensors, and that refuse them."""
    try:
        nodes = _OwnCode().trace(copy.deepcopy(layer)).nodes  # a copy, since a forward may store what it sees
    except Exception:  # the tracer cannot follow a branch on a shape, and user code can raise anything
        return []
    complex_nodes: set[fx.Node] = set()
    found = []
    for node in nodes:
        name = node.args[1] if node.target is getattr else getattr(node.target, "__name__", node.target)
        if node.op in ("placeholder", "call_module"):
            complex_nodes.add(node)
        elif node.op != "output" and name not in _MAKES_REAL and complex_nodes.intersection(node.all_input_nodes):
            complex_nodes.add(node)
            found += [name] if _REAL_ONLY.fullmatch(name.rstrip("_")) else []
    return list(dict.fromkeys(found))


def failure_on(model: nn.Module, arguments: tuple[Any, ...]) -> list[str]:
    """Run a copy of `model`, and name the innermost layer that fails, if one does."""
    tensors = [each for each in arguments if isinstance(each, Tensor)]
    if tensors and not any(each.is_complex() for each in tensors):
        raise InputTypeError(f"example must be complex, got {tensors[0].dtype}; use example.to(torch.complex64)")
    trial = copy.deepcopy(model)
    running: list[str] = []

    def leave(*_: Any) -> None:
        running.pop()

    for path, layer in trial.named_modules():
        # A batch of one is a fair example, though a batch norm could not train on it.
        layer.training = not hasattr(layer, "running_mean")
        layer.register_forward_pre_hook(lambda layer, _, path=path: running.append(described(layer, path)))
        layer.register_forward_hook(leave)
    try:
        with torch.no_grad(), preserved_rng(tensors[0].device if tensors else torch.device("cpu")):
            trial(*arguments)
    except (RuntimeError, TypeError, ValueError) as error:
        return [f"{running[-1]} fails on the example: {error}"]
    return []
