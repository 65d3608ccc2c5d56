"""Walks the NumPy arrays inside steps and passes: to pick rows, or to send them all in one copy."""

import copy
import dataclasses
import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Tree = TypeVar("Tree")

_ALIGNMENT = 16


def map_arrays(function: Callable[[NDArray], Any], tree: Any) -> Any:
    """A copy of nested tuples, lists and dataclasses with `function` applied to every array."""
    if isinstance(tree, np.ndarray):
        return function(tree)
    if isinstance(tree, tuple | list):
        return getattr(type(tree), "_make", type(tree))([map_arrays(function, item) for item in tree])
    if dataclasses.is_dataclass(tree) and not isinstance(tree, type):
        mapped = copy.copy(tree)
        vars(mapped).update({name: map_arrays(function, item) for name, item in vars(tree).items()})
        return mapped
    return tree


def take_rows(tree: Tree, rows: NDArray | None) -> Tree:
    """`tree` for some samples only."""
    return tree if rows is None else map_arrays(lambda array: array[rows], tree)


def send(tree: Any, device: torch.device, real: torch.dtype) -> Any:
    """`tree` with tensors on `device` for its arrays: floats as `real`, integers as int64."""
    formats = {
        "f": (np.float64 if real == torch.float64 else np.float32, real),
        "i": (np.int64, torch.int64),
        "u": (np.int64, torch.int64),
        "b": (np.bool_, torch.bool),
    }
    arrays: list[NDArray] = []
    map_arrays(arrays.append, tree)
    starts, total = [], 0
    for array in arrays:
        starts.append(total)
        size = array.size * np.dtype(formats[array.dtype.kind][0]).itemsize
        total += -(-size // _ALIGNMENT) * _ALIGNMENT

    # From pinned memory the copy does not wait, and torch keeps the block until it is done.
    pinned = device.type == "cuda" and not torch.compiler.is_exporting()
    length = max(total, _ALIGNMENT)
    host = torch.empty(length, dtype=torch.uint8, device="cpu", pin_memory=True) if pinned else None
    buffer = np.empty(length, np.uint8) if host is None else host.numpy()
    for array, start in zip(arrays, starts, strict=True):
        np.ndarray(array.shape, formats[array.dtype.kind][0], buffer, start)[...] = array
    parcel = (torch.from_numpy(buffer) if host is None else host).to(device, non_blocking=pinned)
    typed = {dtype: parcel.view(dtype) for dtype in {formats[array.dtype.kind][1] for array in arrays}}
    places = iter(starts)

    def unpack(array: NDArray) -> Tensor:
        dtype = formats[array.dtype.kind][1]
        strides = [math.prod(array.shape[axis + 1 :]) for axis in range(array.ndim)]
        return typed[dtype].as_strided(array.shape, strides, next(places) // dtype.itemsize)

    return map_arrays(unpack, tree)
