"""Scores a network's maps against masks."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import interpolate
from torchmetrics import Metric

from lit_aug.callbacks.tracker.scoring import Score, Scorer, family_of, names_in_logs
from lit_aug.callbacks.tracker.sync import computed
from lit_aug.core.errors import InputError
from lit_aug.core.logits import Outputs, probabilities
from lit_aug.metrics._classification import read_labels
from lit_aug.metrics._segmentation import SegmentationScores


class SegmentationScorer(Scorer):
    """Takes scores for each class, one score for two classes, or class numbers; of pictures or volumes."""

    def __init__(
        self,
        metrics: dict[str, Metric],
        preds: Tensor,
        num_classes: int | None,
        outputs: Outputs,
        ignore_index: int,
        classes: Sequence[str],
    ) -> None:
        super().__init__(metrics, preds.device, outputs)
        if preds.is_floating_point():
            num_classes = preds.shape[1] if preds.ndim > 3 else 2
        elif preds.dtype == torch.bool:
            num_classes = 2
        elif num_classes is None:
            raise InputError("MetricTracker cannot count the classes from class numbers; pass num_classes= or classes=")
        num_classes = max(2, num_classes)
        if classes and len(classes) != num_classes:
            raise InputError(
                f"MetricTracker finds {num_classes} classes, but {len(classes)} names; pass classes= with a name for "
                "each, the background too"
            )
        for name, metric in self.metrics.items():
            if getattr(metric, "input_format", "index") != "index":
                raise InputError(f"metric {name!r} gets maps of class numbers; build it with input_format='index'")
        self.names = names_in_logs(classes or [str(number) for number in range(num_classes)])
        self.preset = SegmentationScores(num_classes, ignore_index).to(preds.device)
        self._of_pixels = [metric for metric in self.metrics.values() if family_of(metric)]
        self._of_maps = [metric for metric in self.metrics.values() if not family_of(metric)]

    def update(self, preds: Tensor, target: Tensor, inputs: Tensor | None) -> None:
        preds, mask = _aligned(preds, target)
        labels = read_labels(mask.flatten(), self.preset.num_classes, self.preset.ignore_index)
        counts = labels.counts.view(mask.shape)
        predicted = preds
        if preds.is_floating_point():
            preds = _upsampled(preds, mask.shape[1:])
            if preds.shape[1] == 1:
                best = self.outputs.logits(preds)[:, 0]
                predicted = (best > 0).long()
            else:
                best, predicted = preds.max(1)
            self._note_nan(best, counts)
        self.preset.update(predicted.flatten(), labels)
        if self._of_pixels:
            self._backlog.add(self._of_pixels, self._shares(preds), labels.numbers.view(mask.shape), counts)
        if self._of_maps:
            self._backlog.add(self._of_maps, predicted, mask.long())

    def compute(self, across_ranks: bool) -> dict[str, Score]:
        values = computed(self.preset, across_ranks)
        self.confusion = values.pop("confusion")
        named = {"miou": values["iou"].nanmean(), "mean_dice": values["dice"].nanmean()}
        for kind, by_class in values.items():
            named |= {f"{kind}/{name}": value for name, value in zip(self.names, by_class, strict=True)}
        return self._preset_scores(named, across_ranks) | super().compute(across_ranks)

    def _shares(self, preds: Tensor) -> Tensor:
        """As torchmetrics' classification metrics take them."""
        if not preds.is_floating_point():
            return preds
        shares = probabilities(self.outputs.logits(preds)).nan_to_num()
        return shares[:, 1] if preds.shape[1] == 1 else shares


def _aligned(preds: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """Scores `(B, classes, ...)` or class numbers `(B, ...)`, and a mask `(B, ...)` that they fit."""
    shapes = f"{preds.dtype} {tuple(preds.shape)} and {target.dtype} {tuple(target.shape)}"
    if not target.is_floating_point():
        target = target.long()  # uint16 takes part in no comparison
    if preds.is_floating_point():
        if preds.ndim == 3:  # the one channel of two classes was squeezed
            preds = preds[:, None]
        if target.ndim == preds.ndim > 3:
            target = target.squeeze(1)
        fits = target.ndim == preds.ndim - 1
        fits = fits and all(side <= full for side, full in zip(preds.shape[2:], target.shape[1:], strict=True))
    else:
        preds, target = (each.squeeze(1) if each.ndim > 3 else each for each in (preds.long(), target))
        fits = preds.shape == target.shape
    if not fits or target.ndim not in (3, 4) or len(preds) != len(target):
        raise InputError(
            "segmentation needs scores (B, classes, H, W) no larger than the masks, or class numbers of the masks' "
            f"size, and masks (B, H, W) or (B, 1, H, W) of class numbers; with D before H for volumes. Got {shapes}"
        )
    return preds, target


def _upsampled(scores: Tensor, size: torch.Size) -> Tensor:
    if scores.shape[2:] == size:
        return scores
    large = interpolate(scores, size, mode="bilinear" if len(size) == 2 else "trilinear", align_corners=False)
    # A probability that is rounded to just above 1 would be taken for a logit.
    return large.clamp_(*scores.nan_to_num().aminmax())
