"""Chooses a loader's scorer."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torchmetrics import Metric

from lit_aug.callbacks.tracker.detection import DetectionScorer, ListScorer
from lit_aug.callbacks.tracker.scoring import (
    ClassificationScorer,
    ColorizationScorer,
    MultilabelScorer,
    PlainScorer,
    Scorer,
)
from lit_aug.callbacks.tracker.segmentation import SegmentationScorer
from lit_aug.core.logits import Outputs


class ScorerSpec(NamedTuple):
    """What a loader's scorer is made from. A rank that has scored nothing takes another rank's."""

    task: str | None
    preds: Tensor | None  # without rows, on the host; None for lists of dicts
    num_classes: int | None
    ignore_index: int
    thresholds: list[float] | None = None
    classes: Sequence[str] = ()

    def scorer(self, metrics: dict[str, Metric], outputs: Outputs, device: torch.device) -> Scorer:
        if self.task == "detection":
            return DetectionScorer(metrics, outputs, self.classes)
        if self.preds is None:
            return ListScorer(metrics, outputs, self.classes)
        preds = self.preds.to(device)
        if self.task == "multilabel":
            return MultilabelScorer(metrics, device, outputs, self.thresholds)
        if self.task == "classification":
            return ClassificationScorer(metrics, preds, self.num_classes, outputs, self.ignore_index)
        if self.task == "segmentation":
            return SegmentationScorer(metrics, preds, self.num_classes, outputs, self.ignore_index, self.classes)
        if self.task == "colorization":
            return ColorizationScorer(metrics, preds, outputs)
        return PlainScorer(metrics, device, outputs, self.ignore_index)
