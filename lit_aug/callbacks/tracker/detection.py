"""Scores lists with a dict for each sample: by COCO's mean average precision, and by the user's metrics."""

from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric, detection

from lit_aug.callbacks.scores import widened
from lit_aug.callbacks.tracker.records import Records, layout_for
from lit_aug.callbacks.tracker.scoring import Score, Scorer, names_in_logs
from lit_aug.callbacks.tracker.sync import computed, join_states
from lit_aug.core.errors import InputError, InputTypeError, MissingDependencyError
from lit_aug.core.images import plain
from lit_aug.core.logits import Outputs
from lit_aug.core.nested import with_tensors

_HOST = torch.device("cpu")
_COCO_KEYS = ("boxes", "labels", "scores", "iscrowd", "area")


def coco_backend() -> str:
    """The package that torchmetrics' mean average precision can use."""
    backends = [name for name in ("pycocotools", "faster_coco_eval") if find_spec(name)]
    if not backends or not find_spec("torchvision"):
        raise MissingDependencyError(
            "task='detection' needs torchvision, and pycocotools or faster-coco-eval: "
            "pip install torchvision pycocotools"
        )
    return backends[0]


class ListScorer(Scorer):
    """Passes the lists on to metrics on the host, where COCO's evaluation reads every number by itself."""

    def __init__(self, metrics: dict[str, Metric], outputs: Outputs, classes: Sequence[str]) -> None:
        super().__init__(metrics, _HOST, outputs)
        self.names = names_in_logs(classes)

    def update(self, preds: Any, target: Any, inputs: Tensor | None) -> None:
        self._feed(list(self.metrics.values()), preds, target)

    def _feed(self, metrics: list[Metric], preds: Records, target: Records) -> None:
        if not metrics:
            return
        preds, target = ([with_tensors(dict(each), _on_host) for each in records] for records in (preds, target))
        for record in preds:
            for name in ("boxes", "scores"):
                if isinstance(record.get(name), Tensor):
                    self._note_nan(record[name])
        for metric in metrics:
            metric.update(preds, target)

    def _result(self, metric: Metric, across_ranks: bool) -> Any:
        if across_ranks:
            join_states(metric)
        result = computed(metric, across_ranks=False)
        is_coco = any(kind.__name__ == "MeanAveragePrecision" for kind in type(metric).__mro__)
        return dict(self._by_name(result, bool(metric.class_metrics))) if is_coco else result

    def _by_name(self, result: dict[str, Any], has_classes: bool) -> Iterator[tuple[str, Any]]:
        """COCO's results, with a class's name for its place in a vector, and NaN for -1: there was nothing to find."""
        names = [self._name_of(label) for label in result["classes"].flatten().tolist()]
        for key, value in result.items():
            if isinstance(value, Tensor) and value.is_floating_point():
                value = value.where(value != -1, torch.nan)
            if key.endswith("_per_class"):
                if has_classes:
                    for name, own in zip(names, value.flatten(), strict=False):  # without any image, it is one -1
                        yield f"{key.removesuffix('_per_class')}/{name}", own
            elif key != "classes":
                yield key, value

    def _name_of(self, label: int) -> str:
        if not self.names:
            return str(label)
        if not 0 <= label < len(self.names):
            raise InputError(
                f"a box has the label {label}, but the {len(self.names)} class names are for 0..{len(self.names) - 1}. "
                "If the labels count from 1, as torchvision's do, pass classes= that begins with 'background'"
            )
        return self.names[label]


class DetectionScorer(ListScorer):
    """Takes `boxes`, `scores` and `labels` for each picture, and the true `boxes` and `labels`."""

    def __init__(self, metrics: dict[str, Metric], outputs: Outputs, classes: Sequence[str]) -> None:
        super().__init__(metrics, outputs, classes)
        options: dict[str, Any] = {"box_format": layout_for(metrics.values()).lower(), "backend": coco_backend()}
        self.preset = detection.MeanAveragePrecision(class_metrics=True, **options)
        self.preset.warn_on_many_detections = False  # COCO counts the best 100, and most detectors give more

    def update(self, preds: Any, target: Any, inputs: Tensor | None) -> None:
        boxes = [_for_coco(each, "prediction", ("boxes", "labels", "scores")) for each in preds]
        self._feed([self.preset], boxes, [_for_coco(each, "target", ("boxes", "labels")) for each in target])
        super().update(preds, target, inputs)

    def compute(self, across_ranks: bool) -> dict[str, Score]:
        values = self._result(self.preset, across_ranks)
        return self._preset_scores(values, across_ranks) | super().compute(across_ranks)


def _for_coco(record: Any, kind: str, needed: Sequence[str]) -> dict[str, Tensor]:
    """Only what is scored, since copying an instance segmenter's masks to the host would take long."""
    found = {key: record[key] for key in _COCO_KEYS if key in record}
    if not found.keys() >= set(needed):
        raise InputError(
            f"detection needs the tensors {list(needed)} in each {kind}, got {list(record)}; "
            "map (output, batch) to two lists of such dicts with extract="
        )
    for key, item in found.items():
        if not isinstance(item, Tensor):
            raise InputTypeError(f"detection needs {key!r} of each {kind} as a tensor, got a {type(item).__name__}")
    boxes, labels = found["boxes"], found["labels"]
    fits = boxes.shape[1:] == (4,) or boxes.shape == (0,)
    fits = fits and all(item.shape == boxes.shape[:1] for key, item in found.items() if key != "boxes")
    if not fits or (len(labels) and labels.is_floating_point()):
        got = ", ".join(f"{key} {item.dtype} {tuple(item.shape)}" for key, item in found.items())
        raise InputError(f"detection needs boxes (N, 4), whole labels (N,) and (N,) of the rest; a {kind} has {got}")
    found |= {"boxes": boxes.reshape(-1, 4), "labels": labels.long()}
    if "scores" in found:
        found["scores"] = found["scores"].float()
    return found


def _on_host(tensor: Tensor) -> Tensor:
    """A copy, since metrics keep it, and a loader or a CUDA graph may write to its memory again."""
    return widened(plain(tensor).detach().to(_HOST, copy=True))
