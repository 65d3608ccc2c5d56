"""Where torch's schedulers keep their rates."""

from collections.abc import Sequence
from typing import Any

from torch.optim.lr_scheduler import CyclicLR, OneCycleLR


def counts_steps(scheduler: Any) -> bool:
    """Whether it must be stepped after every batch. These also set the rate themselves."""
    return isinstance(scheduler, OneCycleLR | CyclicLR)


def last_rates(scheduler: Any) -> list[Any]:
    """The list itself, of what it last gave each group."""
    return scheduler._last_lr


def scale_scheduler(scheduler: Any, factors: Sequence[float]) -> None:
    """Multiply each group's rates in a scheduler, or in its state dict."""
    state = scheduler if isinstance(scheduler, dict) else vars(scheduler)
    for key in state.keys() & {"base_lrs", "max_lrs", "_last_lr"}:
        state[key] = [rate * factor for rate, factor in zip(state[key], factors, strict=False)]
    for inner in state.get("_schedulers", ()):
        scale_scheduler(inner, factors)
