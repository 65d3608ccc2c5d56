"""The metrics of one loader for one epoch: a task's preset, and the user's own."""

import copy
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torchmetrics import MaxMetric, Metric, MetricCollection

from lit_aug import functional as F
from lit_aug.callbacks.scores import are_probabilities, is_single_score, two_classes
from lit_aug.callbacks.tracker.sync import computed
from lit_aug.core import checks
from lit_aug.core.errors import InputError, InputTypeError
from lit_aug.metrics import CIEDE2000, PSNR, SSIM
from lit_aug.metrics._classification import ClassificationScores
from lit_aug.metrics._fidelity import WINDOW_SIDES
from lit_aug.metrics._multilabel import MultilabelScores

TASKS = ("classification", "colorization", "multilabel")


class Score(NamedTuple):
    value: Tensor
    higher_is_better: bool | None


def named_metrics(metrics: Any) -> dict[str, Metric]:
    """A metric, a list or a dict of them, or a collection, by the names they are logged under."""
    if isinstance(metrics, Mapping | MetricCollection):
        pairs = list(metrics.items())
    else:
        listed = [] if metrics is None else checks.items(metrics)
        pairs = [(re.sub("(?<=[a-z0-9])(?=[A-Z])", "_", type(each).__name__).lower(), each) for each in listed]
    for _, metric in pairs:
        if not isinstance(metric, Metric):
            raise InputTypeError(f"metrics must be torchmetrics Metric instances, got {metric!r}")
    if len(dict(pairs)) < len(pairs):
        raise InputError(f"metrics must have different names, got {[name for name, _ in pairs]}; pass a dict")
    return dict(pairs)


def looks_like_hints(inputs: Tensor | None, target: Tensor | None) -> bool:
    """Whether these could be `ColorHints`' pair. A two-channel target alone may be optical flow, or MRI."""
    if inputs is None or target is None or inputs.ndim != 4 or inputs.shape[1] != 4:
        return False
    has_ab = target.is_floating_point() and target.shape == (len(inputs), 2, *inputs.shape[2:])
    return has_ab and (inputs.is_meta or bool(((inputs[:, 3] == 0) | (inputs[:, 3] == 1)).all()))


def guess_task(preds: Tensor, target: Tensor, inputs: Tensor | None) -> str:
    if looks_like_hints(inputs, target):
        return "colorization"
    if preds.ndim == 2 and preds.shape == target.shape and preds.shape[1] > 1 and _is_multi_hot(target):
        return "multilabel"
    if preds.ndim <= 2 and not target.is_floating_point():
        return "classification"
    if preds.ndim == 2 and preds.shape == target.shape and (target.is_meta or are_probabilities(target)):
        return "classification"
    raise InputError(
        f"MetricTracker cannot tell the task from predictions {tuple(preds.shape)} and a {target.dtype} target "
        f"{tuple(target.shape)}; pass task= (one of {TASKS}) or metrics="
    )


class Scorer:
    """Holds copies of the user's metrics. A subclass adds a preset, and brings the tensors into its form."""

    def __init__(self, metrics: dict[str, Metric], device: torch.device) -> None:
        self.metrics = {name: copy.deepcopy(metric).to(device) for name, metric in metrics.items()}
        for metric in self.metrics.values():
            metric.reset()
        self.confusion: Tensor | None = None

    def update(self, preds: Tensor, target: Tensor, inputs: Tensor | None) -> None:
        for metric in self.metrics.values():
            metric.update(preds, target)

    def compute(self, across_ranks: bool) -> dict[str, Score]:
        """Every rank must call this."""
        scores: dict[str, Score] = {}
        for name, metric in self.metrics.items():
            values = _scalars(name, computed(metric, across_ranks))
            scores |= {key: Score(value, metric.higher_is_better) for key, value in values}
        return scores


class ClassificationScorer(Scorer):
    """Takes logits, probabilities, one score for two classes, or class numbers; with pixels, each counts."""

    def __init__(self, metrics: dict[str, Metric], preds: Tensor, num_classes: int | None, ignore_index: int) -> None:
        super().__init__(metrics, preds.device)
        if preds.is_floating_point():
            num_classes = 2 if preds.ndim == 1 else max(2, preds.shape[1])
        elif preds.dtype == torch.bool:
            num_classes = 2
        elif num_classes is None:
            raise InputError("MetricTracker cannot count the classes from class numbers; pass num_classes=")
        self.preset = ClassificationScores(num_classes, ignore_index=ignore_index).to(preds.device)
        self.preset.has_scores = preds.is_floating_point()
        # Only the whole epoch tells whether a single score is a logit, so it is counted both ways.
        is_single = preds.is_floating_point() and is_single_score(preds)
        self._if_probability = copy.deepcopy(self.preset) if is_single else None
        self._saw_logit = MaxMetric(nan_strategy="disable").to(preds.device)

    def update(self, preds: Tensor, target: Tensor, inputs: Tensor | None) -> None:
        shapes = f"{preds.dtype} {tuple(preds.shape)} and {target.dtype} {tuple(target.shape)}"
        scores = _probabilities(preds) if preds.is_floating_point() else preds
        label_shape = scores.shape[:1] + scores.shape[2:] if scores.is_floating_point() else scores.shape
        is_soft = target.shape == (*label_shape[:1], self.preset.num_classes, *label_shape[1:])
        if not is_soft and target.shape not in (label_shape, (*label_shape[:1], 1, *label_shape[1:])):
            raise InputError(
                f"classification needs scores (B, classes) with labels (B,) or soft labels (B, classes), got {shapes}"
            )
        labels = target if is_soft else target.reshape(label_shape)
        labels = _by_sample(labels) if is_soft else labels.flatten()
        self.preset.update(_by_sample(scores) if scores.is_floating_point() else scores.flatten(), labels)
        if self._if_probability is not None:
            self._if_probability.update(_by_sample(two_classes(preds)), labels)
            self._saw_logit.update(((preds < 0) | (preds > 1)).any().float())
        super().update(preds, target.argmax(1) if is_soft else target, inputs)

    def compute(self, across_ranks: bool) -> dict[str, Score]:
        preset = self.preset
        if self._if_probability is not None and computed(self._saw_logit, across_ranks) < 1:
            preset = self._if_probability
        values = computed(preset, across_ranks)
        self.confusion = values.pop("confusion")
        lower = self.preset.lower_is_better
        return {name: Score(value, name not in lower) for name, value in values.items()} | super().compute(across_ranks)


class MultilabelScorer(Scorer):
    """Takes logits or probabilities, and a row of 0 and 1 for each sample."""

    def __init__(self, metrics: dict[str, Metric], device: torch.device) -> None:
        super().__init__(metrics, device)
        self.preset = MultilabelScores().to(device)

    def update(self, preds: Tensor, target: Tensor, inputs: Tensor | None) -> None:
        if preds.ndim != 2 or preds.shape != target.shape:
            shapes = f"{tuple(preds.shape)} and {tuple(target.shape)}"
            raise InputError(f"multilabel needs scores and labels of one shape (B, classes), got {shapes}")
        self.preset.update(preds, target)
        super().update(preds, (target >= 0.5).long(), inputs)

    def compute(self, across_ranks: bool) -> dict[str, Score]:
        values = computed(self.preset, across_ranks)
        return {name: Score(value, True) for name, value in values.items()} | super().compute(across_ranks)


class ColorizationScorer(Scorer):
    """Takes ab/110, which joins the lightness of the batch's inputs, or RGB."""

    def __init__(self, metrics: dict[str, Metric], preds: Tensor) -> None:
        preset: dict[str, Metric] = {"psnr": PSNR(), "ssim": SSIM(), "ciede2000": CIEDE2000()}
        if min(preds.shape[-2:]) < WINDOW_SIDES["gaussian"]:
            del preset["ssim"]
        super().__init__(preset | metrics, preds.device)

    def update(self, preds: Tensor, target: Tensor, inputs: Tensor | None) -> None:
        super().update(as_rgb(preds, inputs), as_rgb(target, inputs), inputs)


class ScorerSpec(NamedTuple):
    """What a loader's scorer is made from. A rank that has scored nothing takes another rank's."""

    task: str | None
    preds: Tensor  # without rows, on the host
    num_classes: int | None

    def scorer(self, metrics: dict[str, Metric], ignore_index: int, device: torch.device) -> Scorer:
        if self.task == "multilabel":
            return MultilabelScorer(metrics, device)
        if self.task == "classification":
            return ClassificationScorer(metrics, self.preds.to(device), self.num_classes, ignore_index)
        return ColorizationScorer(metrics, self.preds.to(device)) if self.task else Scorer(metrics, device)


def as_rgb(colors: Tensor, inputs: Tensor | None) -> Tensor:
    if colors.ndim != 4 or colors.shape[1] not in (2, 3):
        raise InputError(f"colorization needs ab (B, 2, H, W) or RGB (B, 3, H, W), got {tuple(colors.shape)}")
    if colors.shape[1] == 3:
        return colors
    if inputs is None:
        raise InputError("colorization needs the lightness, and the batch has no image; pass extract= that gives RGB")
    return F.colorized(inputs, colors)


def _is_multi_hot(target: Tensor) -> bool:
    return not target.is_meta and bool(((target == 0) | (target == 1)).all() & (target.sum(1) != 1).any())


def _probabilities(preds: Tensor) -> Tensor:
    """A single score is taken for a logit."""
    if is_single_score(preds):
        return two_classes(preds.sigmoid())
    return preds.where(are_probabilities(preds), preds.softmax(1))


def _by_sample(scores: Tensor) -> Tensor:
    return scores.movedim(1, -1).flatten(0, -2)


def _scalars(name: str, value: Any) -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, Tensor) and value.numel() == 1:
        yield name, value.reshape(())
    elif isinstance(value, Mapping | tuple | list) or (isinstance(value, Tensor) and value.ndim == 1):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _scalars(f"{name}/{key}", item)
    else:
        got = f"shape {tuple(value.shape)}" if isinstance(value, Tensor) else repr(value)
        raise InputError(f"metric {name!r} must compute a number, a vector or a dict of them, got {got}")
