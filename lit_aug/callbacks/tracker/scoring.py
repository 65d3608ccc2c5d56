"""The metrics of one loader for one epoch: a task's preset, and the user's own."""

import copy
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torchmetrics import Metric, MetricCollection

from lit_aug import functional as F
from lit_aug.callbacks.scores import Backlog, are_soft_labels
from lit_aug.callbacks.tracker.sync import computed
from lit_aug.core import checks
from lit_aug.core.errors import InputError, InputTypeError
from lit_aug.core.logits import Outputs, probabilities
from lit_aug.datamodules.ranks import from_all_ranks
from lit_aug.metrics import CIEDE2000, PSNR, SSIM, ImageMetric
from lit_aug.metrics._classification import ClassificationScores, read_labels
from lit_aug.metrics._color import has_colour
from lit_aug.metrics._fidelity import WINDOW_SIDES
from lit_aug.metrics._multilabel import MultilabelScores

TASKS = ("classification", "colorization", "detection", "multilabel", "segmentation")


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


def names_in_logs(classes: Sequence[str]) -> list[str]:
    """A name that several classes share, such as COCO's "N/A", gets each one's number."""
    counts = Counter(classes)
    return [name if counts[name] == 1 else f"{name}_{number}" for number, name in enumerate(classes)]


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
    if preds.ndim == 2 and preds.shape == target.shape and (target.is_meta or are_soft_labels(target)):
        return "classification"
    raise InputError(
        f"MetricTracker cannot tell the task from predictions {tuple(preds.shape)} and a {target.dtype} target "
        f"{tuple(target.shape)}; pass task= (one of {TASKS}) or metrics="
    )


class Scorer:
    """Holds copies of the user's metrics. A subclass brings the tensors into their form, and may add a preset."""

    def __init__(self, metrics: dict[str, Metric], device: torch.device, outputs: Outputs) -> None:
        self.metrics = {name: copy.deepcopy(metric).to(device) for name, metric in metrics.items()}
        for metric in self.metrics.values():
            metric.reset()
        self.device, self.outputs = device, outputs
        self.confusion: Tensor | None = None
        self._backlog = Backlog(_update_with_rows)
        self._has_nan = torch.zeros((), dtype=torch.bool, device=device)

    def update(self, preds: Tensor, target: Tensor, inputs: Tensor | None) -> None:
        raise NotImplementedError

    def compute(self, across_ranks: bool) -> dict[str, Score]:
        """Every rank must call this."""
        self._backlog.flush()
        has_nan = self._met_nan(across_ranks)
        scores: dict[str, Score] = {}
        for name, metric in self.metrics.items():
            is_fed = any(from_all_ranks(metric.update_called)) if across_ranks else metric.update_called
            result = self._result(metric, across_ranks) if is_fed else torch.tensor(torch.nan, device=self.device)
            for key, value in _scalars(name, result):
                scores[key] = Score(value * torch.nan if has_nan else value, metric.higher_is_better)
        return scores

    def _preset_scores(self, values: dict[str, Tensor], across_ranks: bool) -> dict[str, Score]:
        """Higher is better for all of them."""
        has_nan = self._met_nan(across_ranks)
        return {name: Score(value * torch.nan if has_nan else value, True) for name, value in values.items()}

    def _result(self, metric: Metric, across_ranks: bool) -> Any:
        return computed(metric, across_ranks)

    def _note_nan(self, preds: Tensor, counts: Tensor | bool = True) -> None:
        """A metric would take NaN for a prediction, so the result is made NaN instead."""
        self._has_nan = self._has_nan | (preds.isnan() & counts).any()

    def _met_nan(self, across_ranks: bool) -> bool:
        return any(from_all_ranks(bool(self._has_nan))) if across_ranks else bool(self._has_nan)

    def _without_nan(self, shares: Tensor, counts: Tensor | bool = True) -> Tensor:
        self._note_nan(shares, counts)
        return shares.nan_to_num()


class PlainScorer(Scorer):
    """Passes the tensors on as they are, but does not leave torchmetrics to guess in each batch what scores are."""

    def __init__(self, metrics: dict[str, Metric], device: torch.device, outputs: Outputs, ignore_index: int) -> None:
        super().__init__(metrics, device, outputs)
        self._families = {name: family_of(metric) for name, metric in self.metrics.items()}
        for metric in self.metrics.values():
            for part in metric.modules():
                if family_of(part) and getattr(part, "ignore_index", ignore_index) is None:
                    part.ignore_index = ignore_index  # type: ignore[assignment]

    def update(self, preds: Tensor, target: Tensor, inputs: Tensor | None) -> None:
        forms = {family: self._for_family(family, preds, target) for family in set(self._families.values())}
        for name, metric in self.metrics.items():
            metric.update(*forms[self._families[name]])

    def _for_family(self, family: str | None, preds: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        if family is None or not preds.is_floating_point():
            return preds, target
        if family == "Multiclass":
            if preds.ndim <= target.ndim:  # no scores beside class numbers, which the metric judges
                return preds, target
            return self._without_nan(self.outputs.logits(preds).softmax(1)), target
        shares = self._without_nan(self.outputs.logits(preds, multilabel=True).sigmoid())
        return shares, target.round().long() if target.is_floating_point() else target


class ClassificationScorer(Scorer):
    """Takes logits, probabilities, one score for two classes, or class numbers; with pixels, each counts."""

    def __init__(
        self, metrics: dict[str, Metric], preds: Tensor, num_classes: int | None, outputs: Outputs, ignore_index: int
    ) -> None:
        super().__init__(metrics, preds.device, outputs)
        if preds.is_floating_point():
            num_classes = 2 if preds.ndim == 1 else max(2, preds.shape[1])
        elif preds.dtype == torch.bool:
            num_classes = 2
        elif num_classes is None:
            raise InputError("MetricTracker cannot count the classes from class numbers; pass num_classes=")
        self.preset = ClassificationScores(num_classes, ignore_index=ignore_index).to(preds.device)
        self.preset.has_scores = preds.is_floating_point()

    def update(self, preds: Tensor, target: Tensor, inputs: Tensor | None) -> None:
        shapes = f"{preds.dtype} {tuple(preds.shape)} and {target.dtype} {tuple(target.shape)}"
        has_scores, classes = preds.is_floating_point(), self.preset.num_classes
        label_shape = preds.shape[:1] + preds.shape[2:] if has_scores else preds.shape
        is_soft = target.shape == (*label_shape[:1], classes, *label_shape[1:])
        if not is_soft and target.shape not in (label_shape, (*label_shape[:1], 1, *label_shape[1:])):
            raise InputError(
                f"classification needs scores (B, classes) with labels (B,) or soft labels (B, classes), got {shapes}"
            )
        target = _by_sample(target) if is_soft else target.flatten()
        scores = preds
        if has_scores:
            scores = probabilities(self.outputs.logits(preds[:, None] if preds.ndim == 1 else preds))
        self.preset.update(_by_sample(scores) if has_scores else scores.flatten(), target)
        if not self.metrics:
            return
        labels, counts, _ = (each.view(label_shape) for each in read_labels(target, classes, self.preset.ignore_index))
        if has_scores:
            scores = self._without_nan(scores, counts[:, None])
        if has_scores and preds.shape[1:2] in ((), (1,)):
            scores = scores[:, 1]
        self._backlog.add(list(self.metrics.values()), scores, labels, counts)

    def compute(self, across_ranks: bool) -> dict[str, Score]:
        values = computed(self.preset, across_ranks)
        self.confusion = values.pop("confusion")
        lower = self.preset.lower_is_better
        return {name: Score(value, name not in lower) for name, value in values.items()} | super().compute(across_ranks)


class MultilabelScorer(Scorer):
    """Takes logits, probabilities or flags, and a row of 0 and 1 for each sample."""

    def __init__(
        self, metrics: dict[str, Metric], device: torch.device, outputs: Outputs, thresholds: list[float] | None
    ) -> None:
        super().__init__(metrics, device, outputs)
        self.preset = MultilabelScores(thresholds).to(device)

    def update(self, preds: Tensor, target: Tensor, inputs: Tensor | None) -> None:
        if preds.ndim != 2 or preds.shape != target.shape:
            shapes = f"{tuple(preds.shape)} and {tuple(target.shape)}"
            raise InputError(f"multilabel needs scores and labels of one shape (B, classes), got {shapes}")
        logits = self.outputs.logits(preds if preds.is_floating_point() else preds.float(), multilabel=True)
        self.preset.update(logits, target)
        if self.metrics:
            self._backlog.add(list(self.metrics.values()), self._without_nan(logits.sigmoid()), (target >= 0.5).long())

    def compute(self, across_ranks: bool) -> dict[str, Score]:
        values = computed(self.preset, across_ranks)
        return {name: Score(value, True) for name, value in values.items()} | super().compute(across_ranks)


class ColorizationScorer(Scorer):
    """Takes ab/110, which joins the lightness of the batch's inputs, or RGB. Grey truths do not count."""

    def __init__(self, metrics: dict[str, Metric], preds: Tensor, outputs: Outputs) -> None:
        preset: dict[str, Metric] = {"psnr": PSNR(), "ssim": SSIM(), "ciede2000": CIEDE2000()}
        if min(preds.shape[-2:]) < WINDOW_SIDES["gaussian"]:
            del preset["ssim"]
        super().__init__(preset | metrics, preds.device, outputs)

    def update(self, preds: Tensor, target: Tensor, inputs: Tensor | None) -> None:
        preds, target = as_rgb(preds, inputs), as_rgb(target, inputs)
        counts, others = has_colour(target), []
        for metric in self.metrics.values():
            if isinstance(metric, ImageMetric):
                metric.update(preds, target, counts)
            else:
                others.append(metric)
        if others:
            self._backlog.add(others, preds, target, counts)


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


def family_of(metric: nn.Module) -> str | None:
    """`"Binary"`, `"Multiclass"` or `"Multilabel"` for torchmetrics' classification metrics and their wrappers."""
    for kind in (kind for part in metric.modules() for kind in type(part).__mro__):
        found = re.match("Binary|Multiclass|Multilabel", kind.__name__)
        if found and kind.__module__.startswith("torchmetrics.classification"):
            return found[0]
    return None


def _update_with_rows(metrics: list[Metric], preds: Tensor, target: Tensor, counts: Tensor | None = None) -> None:
    """`counts` has a flag for each sample or pixel. Picking them waits for the device."""
    if counts is not None and not counts.all():
        has_pixels = counts.ndim > 1 and preds.ndim > counts.ndim
        preds, target = (preds.movedim(1, -1) if has_pixels else preds)[counts], target[counts]
    if len(target):
        for metric in metrics:
            metric.update(preds, target)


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
