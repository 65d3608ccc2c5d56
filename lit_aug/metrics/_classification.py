"""A classifier's scores, from counts that need no read from the device."""

from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric

from lit_aug.core import checks
from lit_aug.core.errors import InputError

_TOP = 5
_BINS = 15
_UNIT = 2**24  # confidence is summed in whole numbers: over millions of pixels, a float32 sum loses the small terms
_MAX_CONFUSION_CLASSES = 1000
SOFT_LABEL_TOLERANCE = 0.02  # bfloat16 rounds each probability by up to 0.4%


class ClassificationScores(Metric):
    """Accuracy, top-5 accuracy, macro F1 and the expected calibration error over 15 bins.

    torchmetrics' own versions wait for the device at every step (`bincount`, `unique`), and its calibration
    error keeps every sample.

    Args:
        num_classes: With five or fewer there is no top-5 accuracy.
        ignore_index: The label of samples that do not count.
    """

    full_state_update = False
    lower_is_better = ("calibration_error",)
    by_class: Tensor  # how often each class was true, predicted, and both
    by_bin: Tensor  # the confidence less the correctness, summed
    confusion: Tensor  # true by predicted; empty for very many classes
    in_top: Tensor
    bad_labels: Tensor
    bad_scores: Tensor

    def __init__(self, num_classes: int, *, ignore_index: int = -100, **options: Any) -> None:
        super().__init__(**options)
        self.num_classes = checks.integer("num_classes", num_classes, 1)
        self.ignore_index = ignore_index
        self.has_scores = True
        side = num_classes if num_classes <= _MAX_CONFUSION_CLASSES else 0
        shapes = {"by_class": (3, num_classes), "by_bin": (_BINS,), "confusion": (side, side)}
        for name, shape in (shapes | dict.fromkeys(["in_top", "bad_labels", "bad_scores"], ())).items():
            self.add_state(name, torch.zeros(shape, dtype=torch.int64), dist_reduce_fx="sum")

    def update(self, preds: Tensor, target: Tensor) -> None:
        """Add probabilities `(N, classes)` or class numbers `(N,)`, and labels `(N,)` or soft ones like `preds`."""
        if target.ndim == 2:
            whole = (target.float().sum(1) - 1).abs() < SOFT_LABEL_TOLERANCE
            target = target.argmax(1).where(whole, self.num_classes)
        labels = target.long()
        self.has_scores = preds.ndim == 2
        predicted = preds.argmax(1) if self.has_scores else preds.long()
        known = (labels >= 0) & (labels < self.num_classes) & (labels == target)
        known &= (predicted >= 0) & (predicted < self.num_classes)
        wanted = labels != self.ignore_index
        self.bad_labels += (wanted & ~known).sum()
        counts = (wanted & known).long()
        labels, predicted = labels * counts, predicted * counts
        right = (predicted == labels) * counts
        for row, (index, amount) in enumerate([(labels, counts), (predicted, counts), (labels, right)]):
            self.by_class[row].index_add_(0, index, amount)
        if self.confusion.numel():
            self.confusion.view(-1).index_add_(0, labels * self.num_classes + predicted, counts)
        if self.has_scores:
            best = preds.topk(min(_TOP, self.num_classes))
            self.in_top += ((best.indices == labels[:, None]).any(1) * counts).sum()
            confidence = best.values[:, 0].float()
            self.bad_scores += (confidence.isnan() * counts).sum()
            confidence = confidence.nan_to_num().clamp(0, 1)
            bins = (confidence * _BINS).long().clamp(max=_BINS - 1)
            self.by_bin.index_add_(0, bins, (confidence * _UNIT).round().long() * counts - right * _UNIT)

    def compute(self) -> dict[str, Tensor]:
        if self.bad_labels:
            raise InputError(
                f"classes must be whole numbers in 0..{self.num_classes - 1} and soft labels must sum to 1, but "
                f"{int(self.bad_labels)} are not so. Pass ignore_index= for a label that does not count, or "
                "task='multilabel' for several labels per sample"
            )
        true, predicted, right = self.by_class
        count = true.sum()
        scores = {"accuracy": right.sum() / count}
        if self.has_scores and self.num_classes > _TOP:
            scores["top5_accuracy"] = self.in_top / count
        scores["macro_f1"] = (2 * right / (true + predicted)).nanmean()
        if self.has_scores:
            error = self.by_bin.abs().sum() / count / _UNIT
            scores["calibration_error"] = error.where(self.bad_scores == 0, torch.nan)
        return scores | {"confusion": self.confusion.clone()}
