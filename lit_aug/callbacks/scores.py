"""What the tensors of a step hold, and the forms that the callbacks need them in."""

from typing import Any

import torch
from torch import Tensor

from lit_aug.core.images import to_working
from lit_aug.core.nested import tensors_in

_ROUNDING_TOLERANCE = 0.005  # half precision has rounded the probabilities before they arrive here


def widened(tensor: Tensor) -> Tensor:
    """Half precision as float32, and anything else as it is."""
    return to_working(tensor) if tensor.is_floating_point() else tensor


def holds_rows(value: Any) -> bool:
    """Whether there is more in `value` than losses and other single numbers."""
    return any(tensor.ndim for tensor in tensors_in(value))


def are_probabilities(scores: Tensor, tolerance: float = _ROUNDING_TOLERANCE) -> Tensor:
    """Whether all scores `(B, classes, ...)` are non-negative and add up to 1. The answer stays on the device."""
    return (scores >= 0).all() & ((scores.sum(1) - 1).abs() < tolerance).all()


def is_single_score(scores: Tensor) -> bool:
    return scores.shape[1:2] in ((), (1,))


def two_classes(positive: Tensor) -> Tensor:
    """From one probability for each sample to `(B, 2, ...)`."""
    positive = positive[:, None] if positive.ndim == 1 else positive
    return torch.cat([1 - positive, positive], 1)
