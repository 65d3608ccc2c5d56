"""The scores of a classifier that gives an image any number of labels."""

from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from lit_aug.core.errors import InputError


class MultilabelScores(Metric):
    """The share of wholly right samples, the mean average precision, and macro and micro F1, as in scikit-learn.

    Average precision needs the order of all scores, so they are kept until the epoch ends. As in scikit-learn, a class
    that never occurs counts as 0.
    """

    full_state_update = False
    scores: list[Tensor]
    labels: list[Tensor]

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.add_state("scores", [], dist_reduce_fx="cat")
        self.add_state("labels", [], dist_reduce_fx="cat")

    def update(self, preds: Tensor, target: Tensor) -> None:
        """Add logits or probabilities `(N, classes)`, and labels of that shape. A mixed label counts from a half."""
        self.scores.append(preds.float())
        self.labels.append(target.half())

    def compute(self) -> dict[str, Tensor]:
        scores, labels = dim_zero_cat(self.scores), dim_zero_cat(self.labels)
        if ((labels < 0) | (labels > 1) | labels.isnan()).any():
            raise InputError("several labels for a sample must be rows of 0 and 1, but some lie outside 0..1")
        true, predicted = labels >= 0.5, scores > (0.5 if ((scores >= 0) & (scores <= 1)).all() else 0)
        both, either = 2 * (true & predicted).sum(0), true.sum(0) + predicted.sum(0)
        return {
            "accuracy": (true == predicted).all(1).float().mean(),
            "mean_average_precision": average_precision(scores, true).mean(),
            "macro_f1": (both / either.clamp(min=1)).mean(),
            "micro_f1": both.sum() / either.sum().clamp(min=1),
        }


def average_precision(scores: Tensor, true: Tensor) -> Tensor:
    """For each column: the mean precision at its positives. Equal scores share the last one's."""
    falling, order = (-scores.T.contiguous()).sort(1)
    hits = true.T.gather(1, order)
    reached = torch.searchsorted(falling, falling, right=True).clamp(1, len(scores))
    precision = hits.cumsum(1).gather(1, reached - 1) / reached
    return ((precision * hits).sum(1) / hits.sum(1).clamp(min=1)).where(~scores.isnan().any(0), torch.nan)
