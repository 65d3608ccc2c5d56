"""With several labels: the probability above which each class is named."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from lit_aug.core.logits import likeliest


def best_thresholds(shares: NDArray, true: NDArray) -> list[float]:
    """For each column the one with the best F1, midway between two probabilities. Without a positive it is a half."""
    chosen = []
    for own, flags in zip(shares.T, true.T, strict=True):
        if not flags.any() or np.isnan(own).any():
            chosen.append(0.5)
            continue
        order = np.argsort(-own)
        falling = np.append(own[order], own.dtype.type(0))
        f1 = 2 * flags[order].cumsum() / (flags.sum() + np.arange(1, len(own) + 1))
        last = np.where(falling[:-1] > falling[1:], f1, -1).argmax()  # no threshold parts equal probabilities
        middle = (falling[last] + falling[last + 1]) / 2
        chosen.append(float(middle if middle < falling[last] else falling[last + 1]))
    return chosen


def are_named(logits: Tensor, thresholds: Tensor | None) -> Tensor:
    """Flags `(B, classes)`. Without thresholds, for a probability above a half."""
    return logits > 0 if thresholds is None else logits.float().sigmoid() > thresholds


def named(shares: Tensor, count: int | None, thresholds: Sequence[float] | None) -> list[list[tuple[int, float]]]:
    """As `likeliest`, but for None all classes above their thresholds."""
    if count is not None or thresholds is None:
        return likeliest(shares, count)
    is_above = shares > shares.new_tensor(thresholds)
    counts = is_above.sum(1).tolist()
    rows = likeliest(shares.where(is_above, -1), max(counts, default=0))
    return [row[:own] for row, own in zip(rows, counts, strict=True)]
