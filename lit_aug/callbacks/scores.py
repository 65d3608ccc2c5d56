"""What the tensors of a step hold, and the forms that the callbacks need them in."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from lit_aug.core.images import to_working
from lit_aug.core.nested import tensors_in
from lit_aug.metrics._classification import SOFT_LABEL_TOLERANCE

_BACKLOG_VALUES = 2**23


def widened(tensor: Tensor) -> Tensor:
    """Half precision as float32, and anything else as it is."""
    return to_working(tensor) if tensor.is_floating_point() else tensor


def holds_rows(value: Any) -> bool:
    """Whether there is more in `value` than losses and other single numbers."""
    return any(tensor.ndim for tensor in tensors_in(value))


def are_soft_labels(target: Tensor) -> Tensor:
    """Whether all labels `(B, classes, ...)` are non-negative and add up to 1. The answer stays on the device."""
    return (target >= 0).all() & ((target.sum(1) - 1).abs() < SOFT_LABEL_TOLERANCE).all()


class Backlog:
    """Puts off work that must wait for the device until `flush`, or until so much is held that memory matters more."""

    def __init__(self, work: Callable[..., None]) -> None:
        self._work = work
        self._held: list[tuple[Any, ...]] = []
        self._values = 0

    def add(self, *arguments: Any) -> None:
        """Tensors are copied, since a loader or a CUDA graph may write to their memory again."""
        self._held.append(tuple(each.clone() if isinstance(each, Tensor) else each for each in arguments))
        self._values += sum(each.numel() for each in arguments if isinstance(each, Tensor))
        if self._values > _BACKLOG_VALUES:
            self.flush()

    def flush(self) -> None:
        held, self._held, self._values = self._held, [], 0
        for arguments in held:
            self._work(*arguments)
