"""Tensors that a loader's worker hands over without a copy."""

import torch
from torch import Tensor


def new_shared(count: int, like: Tensor) -> Tensor:
    """`count` unset values in shared memory. `share_memory_` would copy them there."""
    return like.new_empty(0).set_(torch.UntypedStorage._new_shared(count * like.element_size()), 0, (count,), (1,))
