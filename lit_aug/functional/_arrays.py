"""Lets one formula serve NumPy arrays (the engine's, on the host) and tensors (differentiable, anywhere)."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_aug.core import checks
from lit_aug.core.errors import InputError

Array = Any  # a NumPy array or a tensor
PerSample = float | Tensor
Check = Callable[[str, Any], Any]  # given an argument's name and one of its numbers, as in `core.checks`


def namespace(array: Array) -> Any:
    """`torch` for a tensor, else `numpy`."""
    return torch if isinstance(array, Tensor) else np


def arange(count: int, like: Array) -> Array:
    return namespace(like).arange(count, dtype=like.dtype, device=like.device)


def real_dtype(image: Tensor) -> torch.dtype:
    """The precision of coordinates and parameters for `image`: never less than float32."""
    return torch.promote_types(image.dtype, torch.float32).to_real()


def tensor_like(image: Tensor, value: Any, dtype: torch.dtype | None = None) -> Tensor:
    """`value` as a tensor on the device of `image`, by default of its real dtype. An upload does not wait."""
    dtype = dtype or real_dtype(image)
    tensor = value.to(dtype) if isinstance(value, Tensor) else torch.as_tensor(value, dtype=dtype, device="cpu")
    return tensor.to(image.device, non_blocking=image.is_cuda)


def within(low: float, high: float = math.inf) -> Check:
    return functools.partial(checks.number, low=low, high=high)


def per_sample(name: str, value: Any, image: Tensor, *shape: int, check: Check = checks.number) -> Tensor:
    """`value` as a `(batch, *shape)` tensor beside `image`; a shared value is repeated.

    Plain numbers must pass `check`. Those in a tensor are never read.
    """
    wanted = len(image), *shape
    if shape and isinstance(value, list | tuple) and any(isinstance(item, Tensor) for item in value):
        value = torch.stack([per_sample(name, item, image, *shape[1:], check=check) for item in value], dim=1)
    _check_numbers(name, value, check)
    tensor = tensor_like(image, value)
    if tensor.shape not in ((), shape, (1, *shape), wanted):
        raise InputError(
            f"{name} must be one value for all samples or one per sample, shape {wanted}, "
            f"got shape {tuple(tensor.shape)}"
        )
    return tensor.expand(wanted)


def _check_numbers(name: str, value: Any, check: Check) -> None:
    if isinstance(value, np.ndarray):
        value = [value.min().item(), value.max().item()] if value.size else []
    if isinstance(value, list | tuple):
        for item in value:
            _check_numbers(name, item, check)
    elif not isinstance(value, Tensor):
        check(name, value)


def unsqueeze_like(values: Tensor, image: Tensor) -> Tensor:
    """Give `values` trailing axes, so that its leading ones line up with those of `image`."""
    return values.reshape(*values.shape, *[1] * (image.ndim - values.ndim))
