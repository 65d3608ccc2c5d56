"""The scores of a classifier that gives an image any number of labels."""

from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from lit_aug.metrics._classification import is_share, refuse_bad_labels
from lit_aug.metrics._thresholds import are_named

_CLASSES_AT_ONCE = 256  # sorting takes many times the scores' memory


class MultilabelScores(Metric):
    """The share of wholly right samples, the mean average precision, and macro and micro F1, as in scikit-learn.

    Average precision needs the order of all scores, so they are kept until the epoch ends. Its mean is over the classes
    that occur, and macro F1 over those that occur or are predicted. If a prediction is NaN, so is every score.
    """

    full_state_update = False
    scores: list[Tensor]
    labels: list[Tensor]
    bad_labels: Tensor

    def __init__(self, thresholds: list[float] | None = None, **options: Any) -> None:
        super().__init__(**options)
        self.thresholds = thresholds
        self.add_state("scores", [], dist_reduce_fx="cat")
        self.add_state("labels", [], dist_reduce_fx="cat")
        self.add_state("bad_labels", torch.zeros((), dtype=torch.int64), dist_reduce_fx="sum")

    def update(self, preds: Tensor, target: Tensor) -> None:
        """Add logits `(N, classes)`, and labels of that shape. A mixed label counts from a half."""
        self.scores.append(preds.to(torch.float32, copy=True))
        self.labels.append(target >= 0.5)
        self.bad_labels += (~is_share(target)).any(1).sum()

    def compute(self) -> dict[str, Tensor]:
        scores, true = dim_zero_cat(self.scores), dim_zero_cat(self.labels)
        refuse_bad_labels(int(self.bad_labels), scores.shape[1], multilabel=True)
        predicted = are_named(scores, None if self.thresholds is None else scores.new_tensor(self.thresholds))
        both, either = 2 * (true & predicted).sum(0), true.sum(0) + predicted.sum(0)
        precisions = map(average_precision, scores.split(_CLASSES_AT_ONCE, 1), true.split(_CLASSES_AT_ONCE, 1))
        values = {
            "accuracy": (true == predicted).all(1).float().mean(),
            "mean_average_precision": torch.cat(list(precisions)).nanmean(),
            "macro_f1": (both / either).nanmean(),
            "micro_f1": both.sum() / either.sum(),
        }
        has_nan = scores.isnan().any()
        return {name: value.where(~has_nan, torch.nan) for name, value in values.items()}


def average_precision(scores: Tensor, true: Tensor) -> Tensor:
    """For each column: the mean precision at its positives, or NaN without any. Equal scores share the last one's."""
    falling, order = (-scores.T.contiguous()).sort(1)
    hits = true.T.gather(1, order)
    reached = torch.searchsorted(falling, falling, right=True).clamp(1, len(scores))
    precision = hits.cumsum(1).gather(1, reached - 1) / reached
    return (precision * hits).sum(1) / hits.sum(1)
