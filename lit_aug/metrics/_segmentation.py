"""IoU and Dice over a whole dataset, from a confusion matrix that needs no read from the device."""

from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric

from lit_aug.core.errors import InputError
from lit_aug.metrics._classification import Labels


class SegmentationScores(Metric):
    """The IoU and Dice of each class. They are NaN for one that is ignored, or neither true nor predicted."""

    full_state_update = False
    confusion: Tensor  # true by predicted
    bad_labels: Tensor
    bad_predictions: Tensor

    def __init__(self, num_classes: int, ignore_index: int, **options: Any) -> None:
        super().__init__(**options)
        self.num_classes, self.ignore_index = num_classes, ignore_index
        for name, shape in {"confusion": (num_classes, num_classes), "bad_labels": (), "bad_predictions": ()}.items():
            self.add_state(name, torch.zeros(shape, dtype=torch.int64), dist_reduce_fx="sum")

    def update(self, predicted: Tensor, labels: Labels) -> None:
        """Add the class numbers `(N,)` of pixels, and their labels."""
        is_class = (predicted >= 0) & (predicted < self.num_classes)
        self.bad_labels += labels.is_bad.sum()
        self.bad_predictions += (labels.counts & ~is_class).sum()
        cells = labels.numbers * self.num_classes + predicted * is_class
        self.confusion.view(-1).index_add_(0, cells, labels.counts.long())  # `bincount` would wait for the device

    def compute(self) -> dict[str, Tensor]:
        classes = f"0..{self.num_classes - 1}"
        if self.bad_labels:
            raise InputError(
                f"masks must hold the classes {classes} or the ignore_index {self.ignore_index}, but "
                f"{int(self.bad_labels)} pixels do not. If those are void or padding, give MetricTracker their "
                "label, as in ignore_index=255"
            )
        if self.bad_predictions:
            raise InputError(f"predicted classes must lie in {classes}, but {int(self.bad_predictions)} pixels do not")
        right, total = self.confusion.diagonal(), self.confusion.sum(0) + self.confusion.sum(1)
        iou, dice = right / (total - right), 2 * right / total
        if 0 <= self.ignore_index < self.num_classes:  # it is never true, so one prediction would make it score 0
            iou[self.ignore_index] = dice[self.ignore_index] = torch.nan
        return {"iou": iou, "dice": dice, "confusion": self.confusion.clone()}
