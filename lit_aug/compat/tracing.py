"""What taking a model's graph needs from inside torch and TensorBoard's writers."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode as TorchDispatchMode

Loss = nn.modules.loss._Loss  # the base of torch's loss modules
BatchOrInstanceNorm = nn.modules.batchnorm._NormBase


def holds_subgraphs(operation: Any) -> bool:
    return isinstance(operation, torch._ops.HigherOrderOperator)


def written_through(operation: Any, result: Tensor) -> Tensor | None:
    """The whole tensor, if `operation` wrote into `result` and that is a view."""
    return result._base if result._base is not None and operation._schema.is_mutable else None


def inside_compiled(module: nn.Module) -> nn.Module | None:
    """The module that `torch.compile` wrapped, if `module` is such a wrapper."""
    return dict(module.named_children()).get("_orig_mod")


def has_compiled_part(module: nn.Module) -> bool:
    return any(inside_compiled(each) is not None or each._compiled_call_impl is not None for each in module.modules())


def uncompile(module: nn.Module) -> None:
    """Undo `module.compile()`."""
    vars(module)["_compiled_call_impl"] = None


def is_summary_writer(writer: Any) -> bool:
    return hasattr(writer, "_get_file_writer")


def add_graph_def(writer: Any, graph: Any) -> None:
    # Despite its name this takes any GraphDef, and it is the same in torch and tensorboardX.
    writer._get_file_writer().add_onnx_graph(graph)
    writer.flush()


def renamed_for(module: nn.Module | None, weights: dict[str, Any]) -> dict[str, Any]:
    """A state dict with the keys of `module`, or of none that is compiled. torch.compile puts a word into each."""
    own = {} if module is None else {key.replace("_orig_mod.", ""): key for key in module.state_dict()}
    if not any("_orig_mod." in key for key in (*weights, *own.values())):
        return weights
    return {own.get(plain := key.replace("_orig_mod.", ""), plain): each for key, each in weights.items()}
