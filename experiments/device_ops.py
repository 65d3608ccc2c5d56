"""Counts what a call asks of a device, on the meta device, where any read of a value is an error."""

import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class DeviceOps(TorchDispatchMode):
    """Collects the ops that write a tensor on meta. Views launch nothing, and are left out."""

    def __init__(self) -> None:
        super().__init__()
        self.names: list[str] = []
        self.sizes: list[int] = []  # the bytes that each writes
        self.peak_bytes = 0
        self._alive: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        written = [leaf for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor) and leaf.is_meta]
        if written and not func.is_view and func is not torch.ops.aten._unsafe_view.default:
            self.names.append(str(func))
            self.sizes.append(sum(each.nbytes for each in written))
            self._alive.update(each.untyped_storage() for each in written)
            self.peak_bytes = max(self.peak_bytes, sum(storage.nbytes() for storage in self._alive))
        return result

    def on_pixels(self, output_bytes: int) -> list[int]:
        """The bytes of the ops that write a twentieth of the output or more. The others make taps and parameters."""
        return [size for size in self.sizes if size >= output_bytes / 20]


def device_ops(function: Callable[..., Any], *arguments: Any, **options: Any) -> list[str]:
    with DeviceOps() as ops:
        function(*arguments, **options)
    return ops.names
