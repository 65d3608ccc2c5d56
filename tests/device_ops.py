"""Counts what a call asks of a device, on the meta device, where any read of a value is an error."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class DeviceOps(TorchDispatchMode):
    """Collects the ops that produce a tensor on meta. Views launch nothing, and are left out."""

    def __init__(self):
        super().__init__()
        self.names, self.elements = [], 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        on_device = any(isinstance(leaf, torch.Tensor) and leaf.is_meta for leaf in tree_leaves(result))
        if on_device and not func.is_view and func is not torch.ops.aten._unsafe_view.default:
            self.names.append(str(func))
            self.elements += sum(leaf.numel() for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor))
        return result


def device_ops(function, *arguments, **options):
    with DeviceOps() as ops:
        function(*arguments, **options)
    return ops.names
