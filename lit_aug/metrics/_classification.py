"""A classifier's scores, from counts that need no read from the device."""

from typing import Any, NamedTuple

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
IGNORE_INDEX = -100  # that of torch's losses


class Labels(NamedTuple):
    """Each `(N,)`. A label that neither counts nor is bad is the ignored one."""

    numbers: Tensor  # 0 where it does not count
    counts: Tensor
    is_bad: Tensor


def read_labels(target: Tensor, num_classes: int, ignore_index: int) -> Labels:
    """From class numbers `(N,)`, the second of two classes' shares `(N,)`, or soft labels `(N, classes)`."""
    if target.ndim == 2:
        rows = target.float()
        numbers = rows.argmax(1)
        is_valid = ((rows.sum(1) - 1).abs() < SOFT_LABEL_TOLERANCE) & (rows.amin(1) > -SOFT_LABEL_TOLERANCE)
        is_ignored = is_valid & (numbers == ignore_index)
    elif target.is_floating_point() and num_classes == 2:
        numbers = (target >= 0.5).long()
        is_valid, is_ignored = is_share(target), target == ignore_index
    else:
        numbers = target.long()
        is_valid = (numbers >= 0) & (numbers < num_classes) & (numbers == target)
        is_ignored = numbers == ignore_index
    counts = is_valid & ~is_ignored
    return Labels(numbers * counts, counts, ~is_valid & ~is_ignored)


def is_share(target: Tensor) -> Tensor:
    return (target.float() - 0.5).abs() < 0.5 + SOFT_LABEL_TOLERANCE


def refuse_bad_labels(count: int, num_classes: int, multilabel: bool = False) -> None:
    if count and multilabel:
        raise InputError(f"several labels for a sample must be rows of 0 and 1, but {count} rows lie outside 0..1")
    if count:
        raise InputError(
            f"labels must lie in 0..{num_classes - 1} and soft labels must sum to 1, but {count} are not so. A label "
            f"that does not count must be {IGNORE_INDEX}; MetricTracker's ignore_index= changes that, except for "
            "a Classifier's training loss. For several labels per sample, pass task='multilabel'"
        )


class ClassificationScores(Metric):
    """Accuracy, top-5 accuracy, macro F1 and the expected calibration error over 15 bins.

    torchmetrics' own versions wait for the device at every step (`bincount`, `unique`), and its calibration
    error keeps every sample. If the prediction for a sample that counts is NaN, so is every score.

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

    def __init__(self, num_classes: int, *, ignore_index: int = IGNORE_INDEX, **options: Any) -> None:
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
        labels, counts, is_bad = read_labels(target, self.num_classes, self.ignore_index)
        self.has_scores = preds.ndim == 2
        predicted = preds.argmax(1) if self.has_scores else preds.long()
        is_class = (predicted >= 0) & (predicted < self.num_classes)
        self.bad_labels += (is_bad | (counts & ~is_class)).sum()
        counts = (counts & is_class).long()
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
            self.bad_scores += (preds.isnan().any(1) * counts).sum()
            confidence = confidence.nan_to_num().clamp(0, 1)
            bins = (confidence * _BINS).long().clamp(max=_BINS - 1)
            self.by_bin.index_add_(0, bins, (confidence * _UNIT).round().long() * counts - right * _UNIT)

    def compute(self) -> dict[str, Tensor]:
        refuse_bad_labels(int(self.bad_labels), self.num_classes)
        true, predicted, right = self.by_class
        count = true.sum()
        scores = {"accuracy": right.sum() / count}
        if self.has_scores and self.num_classes > _TOP:
            scores["top5_accuracy"] = self.in_top / count
        scores["macro_f1"] = (2 * right / (true + predicted)).nanmean()
        if self.has_scores:
            scores["calibration_error"] = self.by_bin.abs().sum() / count / _UNIT
        scores = {name: score.where(self.bad_scores == 0, torch.nan) for name, score in scores.items()}
        return scores | {"confusion": self.confusion.clone()}
