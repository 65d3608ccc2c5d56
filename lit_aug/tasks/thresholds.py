"""A classifier's `thresholds`: given, or chosen by each validation."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_aug.core import checks
from lit_aug.core.errors import InputError
from lit_aug.datamodules.ranks import from_all_ranks
from lit_aug.metrics._thresholds import best_thresholds


class Thresholds:
    """Keeps a validation's probabilities on the device until it ends.

    Attributes:
        given: `"f1"`, one number, a number for each class, or None.
        chosen: By the latest validation.
    """

    def __init__(self, given: Any) -> None:
        if isinstance(given, str):
            given = checks.one_of("thresholds", given, ("f1",))
        elif given is not None:
            numbers = [checks.number("thresholds", each, 0, 1) for each in np.ravel(given).tolist()]
            given = numbers if np.ndim(given) else numbers[0]
        self.given: Any = given
        self.chosen: list[float] | None = None
        self._seen: list[tuple[Tensor, Tensor, Tensor]] = []

    def values(self, count: int | None) -> list[float] | None:
        if self.given is None or self.given == "f1":
            return self.chosen
        return self.given if isinstance(self.given, list) else [self.given] * (count or 1)

    def check(self, task: str, count: int) -> None:
        if self.given is not None and task != "multilabel":
            raise InputError(f"thresholds are for images with several labels, but the task is {task!r}")
        if isinstance(self.given, list) and len(self.given) != count:
            raise InputError(f"thresholds must be one number or {count}, got {len(self.given)}")

    def forget_scores(self) -> None:
        self._seen = []

    def add(self, logits: Tensor, target: Tensor, counts: Tensor) -> None:
        self._seen.append((logits.float().sigmoid(), target >= 0.5, counts))

    def choose(self, across_ranks: bool) -> None:
        """Every rank must call this."""
        own = []
        if self._seen:
            shares, true, counts = (torch.cat(each).cpu() for each in zip(*self._seen, strict=True))
            own.append((shares[counts].numpy(), true[counts].numpy()))
        self.forget_scores()
        if parts := [each for rank in from_all_ranks(own) for each in rank] if across_ranks else own:
            self.chosen = best_thresholds(*(np.concatenate(each) for each in zip(*parts, strict=True)))
