"""Walks the NumPy arrays inside steps and passes: to pick rows, or to send them all in one copy."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lit_aug.compat.tensors import is_under_func
from lit_aug.core.batch import Parts
from lit_aug.core.errors import InputTypeError
from lit_aug.core.nested import with_leaves
from lit_aug.core.ragged import Ragged
from lit_aug.engine.frame import changed

Tree = TypeVar("Tree")

BITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}  # kernels copy a mask of any dtype as these

_ALIGNMENT = 16
_PLAIN = frozenset((type(None), bool, int, float, str))
_SINGLE = {"b": torch.bool, "i": torch.int64, "u": torch.int64, "f": torch.float32, "c": torch.complex64}
_DOUBLE = _SINGLE | {"f": torch.float64, "c": torch.complex128}
_HOST_DTYPES = {
    dtype: np.dtype(str(dtype).removeprefix("torch.")) for dtype in {*_SINGLE.values(), *_DOUBLE.values(), torch.int32}
}


def map_arrays(function: Callable[[NDArray], Any], tree: Any) -> Any:
    """A copy of nested tuples, lists and dataclasses with `function` applied to every array."""
    kind = type(tree)
    if issubclass(kind, np.ndarray):
        return function(tree)
    if issubclass(kind, (tuple, list)):
        items = [item if type(item) in _PLAIN else map_arrays(function, item) for item in tree]
        return getattr(kind, "_make", kind)(items)
    if hasattr(kind, "__dataclass_fields__"):
        fields = {name: map_arrays(function, item) for name, item in vars(tree).items() if type(item) not in _PLAIN}
        return changed(tree, **fields)
    return tree


def take_rows(tree: Tree, rows: NDArray | None) -> Tree:
    """`tree` for some samples only."""
    return tree if rows is None else map_arrays(lambda array: array[rows], tree)


def tap_dtype(device: torch.device) -> torch.dtype:
    """The precision of coordinates along one axis. They are few, so doubles cost little where there are any."""
    return torch.float32 if device.type == "mps" else torch.float64


def upload(array: NDArray, device: torch.device, dtype: torch.dtype) -> Tensor:
    """`send` for one array, with less work for the host."""
    if device.type != "cuda" or _is_recorded():
        return torch.from_numpy(array.astype(_HOST_DTYPES[dtype], order="C")).to(device)
    host = torch.empty(array.shape, dtype=dtype, device="cpu", pin_memory=True)
    host.numpy()[...] = array
    return host.to(device, non_blocking=True)


def send(tree: Any, device: torch.device, real: torch.dtype) -> Any:
    """`tree` with tensors on `device` for its arrays: floats as `real`, integers as int64."""
    dtypes = _DOUBLE if real == torch.float64 else _SINGLE
    arrays: list[NDArray] = []
    map_arrays(arrays.append, tree)
    places, total = [], 0
    for array in arrays:
        if (dtype := dtypes.get(array.dtype.kind)) is None:
            raise InputTypeError(f"a step's arrays must hold numbers, got {array.dtype}")
        places.append((dtype, total))
        total += -(-array.size * dtype.itemsize // _ALIGNMENT) * _ALIGNMENT

    if _is_recorded():
        return map_arrays(lambda array: upload(array, device, dtypes[array.dtype.kind]), tree)
    # From pinned memory the copy does not wait, and torch keeps the block until it is done.
    pinned = device.type == "cuda"
    length = max(total, _ALIGNMENT)
    host = torch.empty(length, dtype=torch.uint8, device="cpu", pin_memory=True) if pinned else None
    buffer = np.empty(length, np.uint8) if host is None else host.numpy()
    views = []
    for array, (dtype, start) in zip(arrays, places, strict=True):
        view = np.ndarray(array.shape, _HOST_DTYPES[dtype], buffer, start)
        view[...] = array
        views.append((dtype, [stride // view.itemsize for stride in view.strides], start // view.itemsize))
    parcel = (torch.from_numpy(buffer) if host is None else host).to(device, non_blocking=pinned)
    typed = {dtype: parcel.view(dtype) for dtype in {dtype for dtype, _ in places}}
    remaining = iter(views)

    def unpack(array: NDArray) -> Tensor:
        dtype, strides, offset = next(remaining)
        return typed[dtype].as_strided(array.shape, strides, offset)

    return map_arrays(unpack, tree)


def send_targets(parts: Parts, role: str, device: torch.device) -> None:
    """Those that had stayed on the host to be looked at."""
    for key in parts.keys(role):
        parts.items[key] = with_leaves(
            parts.items[key], Tensor | Ragged, lambda each: each.to(device, non_blocking=device.type == "cuda")
        )


def _is_recorded() -> bool:
    """A tracer would miss what NumPy writes into a tensor, and under `torch.func` a new tensor has no memory."""
    return torch.compiler.is_exporting() or torch.jit.is_tracing() or is_under_func()
