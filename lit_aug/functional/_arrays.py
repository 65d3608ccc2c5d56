"""Lets one formula serve NumPy arrays (the engine's, on the host) and tensors (differentiable, anywhere)."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_aug.core.errors import InputError

Array = Any  # a NumPy array or a tensor
PerSample = float | Tensor


def namespace(array: Array) -> Any:
    """`torch` for a tensor, else `numpy`."""
    return torch if isinstance(array, Tensor) else np


def cast(array: Array, dtype: Any) -> Array:
    return array.to(dtype) if isinstance(array, Tensor) else array.astype(dtype, copy=False)


def arange(count: int, like: Array) -> Array:
    return namespace(like).arange(count, dtype=like.dtype, device=like.device)


def real_dtype(image: Tensor) -> torch.dtype:
    """The precision of coordinates and parameters for `image`: never less than float32."""
    return torch.promote_types(image.dtype, torch.float32).to_real()


def beside(image: Tensor, value: Any, dtype: torch.dtype | None = None) -> Tensor:
    """`value` as a tensor on the device of `image`, by default of its real dtype. An upload does not wait."""
    dtype = dtype or real_dtype(image)
    tensor = value.to(dtype) if isinstance(value, Tensor) else torch.as_tensor(value, dtype=dtype, device="cpu")
    return tensor.to(image.device, non_blocking=image.is_cuda)


def per_sample(name: str, value: Any, image: Tensor, *shape: int) -> Tensor:
    """`value` as a `(batch, *shape)` tensor beside `image`; a shared value is repeated."""
    wanted = len(image), *shape
    if shape and isinstance(value, list | tuple) and any(isinstance(item, Tensor) for item in value):
        value = torch.stack([per_sample(name, item, image) for item in value], dim=-1)
    tensor = beside(image, value)
    if tensor.shape not in ((), shape, (1, *shape), wanted):
        raise InputError(
            f"{name} must be one value for all samples or one per sample, shape {wanted}, "
            f"got shape {tuple(tensor.shape)}"
        )
    return tensor.expand(wanted)


def spread(values: Tensor, image: Tensor) -> Tensor:
    """Give `values` trailing axes, so that its leading ones line up with those of `image`."""
    return values.reshape(*values.shape, *[1] * (image.ndim - values.ndim))
