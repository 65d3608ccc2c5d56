"""The tasks' own schedule, and what a scheduler of the user's needs to run as it is meant to."""

import math
from collections.abc import Sequence
from typing import Any

from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from lit_aug.compat.schedulers import counts_steps, last_rates
from lit_aug.core.errors import InputError

_WARMUP_SHARE = 0.1
_WARMUP_WITHOUT_END = 500  # steps, when the run's length is unknown


class WarmupCosine(LRScheduler):
    """A linear warm-up, then a cosine to zero. A group that a callback adds or sets goes on from the rate it got."""

    def __init__(self, optimizer: Optimizer, total_steps: float) -> None:
        self.total_steps = total_steps
        super().__init__(optimizer)

    def get_lr(self) -> list[Any]:
        if self.last_epoch > 0:
            self._follow_groups(self._share(self.last_epoch - 1))
        return [peak * self._share(self.last_epoch) for peak in self.base_lrs]

    def stretch(self, total_steps: float) -> None:
        """Go on as in a run of another length."""
        if total_steps == self.total_steps:
            return
        self._follow_groups(self._share(self.last_epoch))
        self.total_steps = total_steps
        for place, group in enumerate(self.optimizer.param_groups):
            group["lr"] = last_rates(self)[place] = self.base_lrs[place] * self._share(self.last_epoch)

    def state_dict(self) -> dict[str, Any]:
        """The length is that of the run that resumes."""
        return {name: each for name, each in super().state_dict().items() if name != "total_steps"}

    def _follow_groups(self, share: float) -> None:
        known = last_rates(self)
        for place, group in enumerate(self.optimizer.param_groups):
            if known[place : place + 1] != [group["lr"]]:
                group["initial_lr"] = group["lr"] / (share or 1)
                self.base_lrs[place : place + 1] = [group["initial_lr"]]
                known[place : place + 1] = [group["lr"]]

    def _share(self, step: int) -> float:
        if not 0 < self.total_steps < math.inf:
            return min(1, (step + 1) / _WARMUP_WITHOUT_END)
        warmup = math.ceil(_WARMUP_SHARE * self.total_steps)
        if step < warmup:
            return (step + 1) / warmup
        return (1 + math.cos(math.pi * min(1, (step + 1 - warmup) / (self.total_steps + 1 - warmup)))) / 2


def interval_of(scheduler: Any, steps: float, epochs: int | None) -> str:
    """`"step"` or `"epoch"`: the unit that torch documents for it, or the one in which its length is the run's."""
    length = getattr(scheduler, "T_max", None) or getattr(scheduler, "total_iters", None)
    if counts_steps(scheduler) or (length == steps and length != epochs):
        return "step"
    if length and epochs and length > epochs > 0 and length**2 > steps * epochs > 0:  # nearer to the steps
        raise InputError(
            f"{type(scheduler).__name__} lasts {length} steps or epochs, and the run has {steps} steps in {epochs} "
            "epochs; say which with scheduler_interval='step' or 'epoch'"
        )
    return "epoch"


def own_peak(scheduler: Any) -> float | None:
    """The highest rate of a scheduler that ignores the optimizer's."""
    if not counts_steps(scheduler):
        return None
    return scheduler.max_lrs[0] if hasattr(scheduler, "max_lrs") else scheduler.optimizer.param_groups[0]["max_lr"]


def scale_groups(groups: Sequence[dict[str, Any]], factors: Sequence[float]) -> None:
    for group, factor in zip(groups, factors, strict=True):
        group.update({key: group[key] * factor for key in ("lr", "initial_lr", "max_lr", "min_lr") if key in group})
