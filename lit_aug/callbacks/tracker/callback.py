"""Keeps metrics for a module that has none of its own."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from torch import Tensor
from torchmetrics import Metric

from lit_aug.callbacks import arguments, step_tensors
from lit_aug.callbacks.base import PredictionObserver
from lit_aug.callbacks.calls import ModuleCall
from lit_aug.callbacks.context import (
    class_names,
    datamodule_of,
    is_multilabel,
    repeats_another_rank,
    roles_of,
    stage_of,
)
from lit_aug.callbacks.outputs import OutputReader, check_outputs, ignore_index_of, outputs_of, thresholds_of
from lit_aug.callbacks.previews.chart import titled
from lit_aug.callbacks.tracker.confusion import draw_confusion
from lit_aug.callbacks.tracker.detection import coco_backend
from lit_aug.callbacks.tracker.extraction import for_metrics, no_predictions, preds_and_target, was_skipped
from lit_aug.callbacks.tracker.records import layout_for, records_in, tidied
from lit_aug.callbacks.tracker.scoring import TASKS, Score, Scorer, guess_task, named_metrics
from lit_aug.callbacks.tracker.spec import ScorerSpec
from lit_aug.compat.trainer import log_unless_taken
from lit_aug.core import checks
from lit_aug.core.errors import InputError
from lit_aug.core.logits import OutputKind, Outputs, checked_kind
from lit_aug.core.random import preserved_rng
from lit_aug.core.roles import Roles
from lit_aug.datamodules.padding import EVERY_ROW, real_rows
from lit_aug.datamodules.ranks import from_all_ranks

_PATIENCE = 10  # first steps that may be skipped, before the predictions are given up for lost
_MOST_DRAWN = 1000  # classes in a picture of the confusion matrix


class MetricTracker(PredictionObserver, OutputReader):
    """Logs `<stage>/<name>` for each loader at the end of an epoch, counting each sample once on any number of ranks.

    Predictions are `preds` in the step's output, else what the module's own forward returned, else what the one
    child network that the step called returned. A name that the module logs itself is left to the module.

    Args:
        task: `"classification"`, `"multilabel"`, `"colorization"`, `"segmentation"` or `"detection"` selects a preset.
            The first becomes the second for a module or data with several labels. With neither this nor `metrics`,
            one of the first three is inferred.
        metrics: torchmetrics metrics: one, a list, a dict by name, or a collection. They add to a preset, and
            may take tensors or lists with a dict for each sample.
        source: The dotted name of the submodule whose output is the predictions.
        extract: Maps `(output, batch)` to `(preds, target)`. `output` is that of `source`; else the step's, if it
            holds more than single numbers; else the network's.
        prefix: Goes before each name, as in `val/<prefix>accuracy`, to tell two trackers apart.
        stages: Those of `"train"`, `"val"` and `"test"` to track.
        classes: The names of the labels from 0 on, for the confusion matrix and each class's scores; by default the
            data module's `classes`.
        num_classes: Needed only if the predictions are class numbers and nothing else tells.
        outputs: Whether the predictions are `"logits"` or `"probabilities"`. By default a `Classifier` gives logits,
            and of any other module the first batch tells.
        ignore_index: The label of samples or pixels that classification and segmentation leave out, such as 255.
        summary: Print a table of last and best values when `fit` ends.

    Attributes:
        last: The latest value under each logged name.
        best: For each name, the best `{"value", "epoch"}` of `fit` so far. Both are kept in checkpoints.

    Examples:
        >>> import lightning as L
        >>> import lit_aug
        >>> data = lit_aug.ClassificationDataModule(image_size=16, batch_size=8)  # the built-in demo pictures
        >>> model = lit_aug.Classifier(num_classes=data.num_classes)
        >>> tracker = lit_aug.MetricTracker()
        >>> trainer = L.Trainer(devices=1, callbacks=[tracker], limit_val_batches=1, enable_progress_bar=False)
        >>> _ = trainer.validate(model, data, verbose=False)
        >>> list(tracker.last)
        ['val/accuracy', 'val/top5_accuracy', 'val/macro_f1', 'val/calibration_error']
    """

    def __init__(
        self,
        task: str | None = None,
        metrics: Metric | dict[str, Metric] | list[Metric] | None = None,
        *,
        source: str | None = None,
        extract: Callable | None = None,
        prefix: str = "",
        stages: Sequence[str] = ("train", "val", "test"),
        classes: Sequence[str] | None = None,
        num_classes: int | None = None,
        outputs: OutputKind | None = None,
        ignore_index: int = -100,
        summary: bool = True,
    ) -> None:
        super().__init__()
        self.task = None if task is None else checks.one_of("task", task, TASKS)
        if task == "detection":
            coco_backend()  # a package that is missing should not cost an epoch
        self.metrics = named_metrics(metrics)
        self.source = arguments.source(source)
        self.extract = arguments.function("extract", extract, "output, batch")
        self.prefix = arguments.text("prefix", prefix, "a string")
        self.stages = arguments.stages(stages)
        self.classes = None if classes is None else [str(name) for name in checks.items(classes)]
        self.num_classes = checks.class_count(num_classes)
        self.outputs = checked_kind(outputs)
        self.ignore_index = checks.integer("ignore_index", ignore_index)
        self.summary = summary
        self.last: dict[str, float] = {}
        self.best: dict[str, dict[str, float]] = {}
        self._scorers: dict[str, dict[int, tuple[ScorerSpec, Scorer]]] = {}
        self._scored: set[str] = set()  # the stages that have shown predictions
        self._skipped: Counter[str] = Counter()
        self._logged: set[str] = set()
        self._only_evaluates = False

    @property
    def state_key(self) -> str:
        settings = {"task": self.task, "metrics": list(self.metrics), "stages": self.stages}
        return f"{self.prefix}{type(self).__qualname__}{settings!r}"

    def state_dict(self) -> dict[str, Any]:
        return {"last": dict(self.last), "best": dict(self.best)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if not (self._only_evaluates and self.best):  # testing the best checkpoint does not undo the later epochs
            self.last, self.best = dict(state_dict["last"]), dict(state_dict["best"])

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._only_evaluates = stage != "fit"
        declared = outputs_of(trainer).declared if self._reads_model(trainer) else self.outputs
        # Some networks add their softmax only in evaluation mode, and some steps do.
        self._outputs = {each: Outputs(declared) for each in self.stages}

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.global_step == 0:
            self.last, self.best = {}, {}

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.summary and self.last and trainer.is_global_zero:
            print(_table(self.last, self.best))

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        super().teardown(trainer, pl_module, stage)
        for kept in (self._scorers, self._scored, self._skipped, self._logged):
            kept.clear()
        self._only_evaluates = False

    def _reads_model(self, trainer: Trainer) -> bool:
        return self.source is None and self.extract is None and trainer.state.fn != "predict"

    def _on_batch_start(self, trainer: Trainer, pl_module: LightningModule, *_: Any, **__: Any) -> None:
        if stage_of(trainer) in self.stages:
            self._recorder.start(step_tensors.watched(pl_module, self.source))

    def _on_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        calls, stage = self._recorder.stop(), stage_of(trainer)
        if stage not in self.stages:
            return
        task = self._declared_task(trainer)
        # Most detectors give only losses in training.
        is_optional = task == "detection" and stage == "train" and len(self.stages) > 1
        if was_skipped(outputs, calls) and not is_optional:
            self._skipped[stage] += 1
            if stage in self._scored or self._skipped[stage] <= _PATIENCE:
                return
        roles = roles_of(trainer, stage)
        with torch.no_grad(), preserved_rng(pl_module.device):
            try:
                found = preds_and_target(outputs, batch, calls, roles, self.source, self.extract, task)
            except step_tensors.NotFound as reason:
                if is_optional:
                    return
                raise no_predictions(stage, str(reason)) from None
            preds, target = self._for_metrics(found, batch, roles, pl_module.device)
            inputs = step_tensors.input_of(batch, roles)
            scorers = self._scorers.setdefault(stage, {})
            self._scored.add(stage)
            if dataloader_idx not in scorers:
                spec = self._spec(trainer, preds, target, inputs, calls)
                scorers[dataloader_idx] = spec, spec.scorer(self.metrics, self._outputs[stage], pl_module.device)
            rows = real_rows(trainer, dataloader_idx, batch_idx, len(preds))
            if rows is not EVERY_ROW:
                inputs = inputs[rows] if inputs is not None and len(inputs) == len(preds) else None
                preds, target = _picked(preds, rows), _picked(target, rows)
            size = preds.numel() if isinstance(preds, Tensor) else len(preds)
            if size:
                scorers[dataloader_idx][1].update(preds, target, inputs)

    def _on_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._recorder.stop()
        if (stage := stage_of(trainer)) not in self.stages:
            return
        check_outputs(self._outputs[stage], trainer, self._outputs.values())
        scorers = self._finished_scorers(trainer, stage)
        if scorers:
            self._scored.add(stage)
        elif self._skipped[stage] and stage not in self._scored:
            raise no_predictions(stage, step_tensors.NO_NETWORK)
        batch_counts = [] if stage == "train" else checks.items(getattr(trainer, f"num_{stage}_batches"))
        for loader, scorer in sorted(scorers.items()):
            with preserved_rng(pl_module.device):
                scores = scorer.compute(trainer.world_size > 1)  # also in the sanity check, to fail early
            if trainer.sanity_checking:
                continue
            suffix = f"/dataloader_idx_{loader}" if len(batch_counts) > 1 else ""
            for name, score in scores.items():
                self._record(trainer, f"{stage}/{self.prefix}{name}{suffix}", score)
            if stage != "train" and trainer.is_global_zero:
                self._show_confusion(trainer, scorer.confusion, f"{stage}/{self.prefix}confusion{suffix}")

    on_train_batch_start = on_validation_batch_start = on_test_batch_start = _on_batch_start
    on_train_batch_end = on_validation_batch_end = on_test_batch_end = _on_batch_end
    on_train_epoch_end = on_validation_epoch_end = on_test_epoch_end = _on_epoch_end

    def _finished_scorers(self, trainer: Trainer, stage: str) -> dict[int, Scorer]:
        """One for each loader that any rank has scored, since all ranks compute together."""
        mine = self._scorers.pop(stage, {})
        specs = {loader: spec for loader, (spec, _) in mine.items()}
        if trainer.world_size > 1:
            specs = {loader: spec for theirs in from_all_ranks(specs) for loader, spec in theirs.items()}
        device, mine = trainer.lightning_module.device, {} if repeats_another_rank(trainer) else mine
        return {
            loader: mine[loader][1] if loader in mine else spec.scorer(self.metrics, self._outputs[stage], device)
            for loader, spec in specs.items()
        }

    def _declared_task(self, trainer: Trainer) -> str | None:
        """The tracker's, or else the module's."""
        if self.task is not None or self.metrics:
            return self.task
        own = getattr(trainer.lightning_module, "task", None)
        own = "classification" if own == "binary" else own
        return own if own in TASKS else None

    def _for_metrics(self, found: Sequence[Any], batch: Any, roles: Roles | None, device: torch.device) -> list[Any]:
        if isinstance(found[0], Tensor):
            return [for_metrics(each, device) for each in found]
        layout, of_batch = layout_for(self.metrics.values()), records_in(batch, roles)
        return [tidied(each, layout, *of_batch) for each in found]

    def _spec(
        self, trainer: Trainer, preds: Any, target: Any, inputs: Tensor | None, calls: list[ModuleCall]
    ) -> ScorerSpec:
        task, classes = self._declared_task(trainer), self._class_names(trainer)
        if not isinstance(preds, Tensor):
            if task is None and not self.metrics:
                raise InputError("MetricTracker finds lists of dicts; pass task='detection' or metrics=")
            return ScorerSpec(task, None, None, self.ignore_index, classes=classes)
        if (self.task == "classification" or (self.task is None and not self.metrics)) and is_multilabel(trainer):
            task = "multilabel"
        elif task is None and not self.metrics:
            task = guess_task(preds, target, inputs)
        count = self._class_count(trainer) if task in ("classification", "segmentation") else None
        if count and _has_class_axis(preds, task) and max(2, preds.shape[1]) != max(2, count):
            raise InputError(
                f"MetricTracker finds {preds.shape[1]} scores per sample, but there are {count} classes. If these are "
                f"features, point at the predictions with source= or extract=; else pass num_classes={preds.shape[1]}"
            )
        if count is None and task == "segmentation" and _has_frames_first(preds, target, inputs):
            raise InputError(
                f"the scores {tuple(preds.shape)} of a clip look like (B, T, classes, H, W). Give MetricTracker "
                f"scores.transpose(1, 2), or pass num_classes={preds.shape[1]} if the classes come first"
            )
        if count is None and calls and isinstance(logits := calls[-1].output, Tensor) and _has_class_axis(logits, task):
            count = max(2, logits.shape[1])
        ignore_index = ignore_index_of(trainer) if self._reads_model(trainer) else self.ignore_index
        has_thresholds = task == "multilabel" and self._reads_model(trainer) and thresholds_of(trainer) is not None
        thresholds: Any = trainer.lightning_module.class_thresholds if has_thresholds else None
        form = torch.empty(0, *preds.shape[1:], dtype=preds.dtype, device="cpu")
        return ScorerSpec(task, form, count, ignore_index, thresholds, classes)

    def _class_count(self, trainer: Trainer) -> int | None:
        owners = self, trainer.lightning_module, datamodule_of(trainer)
        counts = [getattr(owner, "num_classes", None) for owner in owners] + [len(self._class_names(trainer))]
        return next((count for count in counts if isinstance(count, int) and count), None)

    def _class_names(self, trainer: Trainer) -> Sequence[str]:
        return self.classes or class_names(datamodule_of(trainer))

    def _record(self, trainer: Trainer, name: str, score: Score) -> None:
        trackers = [each for each in trainer.callbacks if isinstance(each, MetricTracker)]  # type: ignore[attr-defined]
        if any(name in each._logged for each in trackers if each is not self):
            raise InputError(f"two MetricTrackers log {name!r}; give each its own prefix=")
        self._logged.add(name)
        log_unless_taken(trainer, MetricTracker.__name__, name, score.value.float())
        value = self.last[name] = float(score.value)
        if trainer.state.fn != "fit" or score.higher_is_better is None or math.isnan(value):
            return
        sign = 1 if score.higher_is_better else -1
        if name not in self.best or sign * value > sign * self.best[name]["value"]:
            self.best[name] = {"value": value, "epoch": trainer.current_epoch}

    def _show_confusion(self, trainer: Trainer, counts: Tensor | None, tag: str) -> None:
        if counts is not None and 0 < len(counts) <= _MOST_DRAWN:
            picture = titled(f"{tag} matrix", draw_confusion(counts.cpu().numpy(), self._class_names(trainer)))
            self._publish(trainer, picture, tag, f"{tag.replace('/', '_')}.png")


def _has_class_axis(preds: Tensor, task: str | None) -> bool:
    return preds.is_floating_point() and preds.ndim > (3 if task == "segmentation" else 1)


def _has_frames_first(preds: Tensor, target: Tensor, inputs: Tensor | None) -> bool:
    if inputs is None or not (preds.is_floating_point() and preds.ndim == inputs.ndim == 5 and target.ndim > 3):
        return False
    return preds.shape[1] == inputs.shape[1] == target.shape[-3] > 1


def _picked(values: Any, rows: Any) -> Any:
    return values[rows] if isinstance(values, Tensor) else list(compress(values, rows.tolist()))


def _table(last: dict[str, float], best: dict[str, dict[str, float]]) -> str:
    width = max(map(len, ["metric", *last]))
    lines = [f"{'metric':<{width}}  {'last':>9}  {'best':>9}  epoch"]
    for name in sorted(last, key=lambda name: arguments.STAGES.index(name.split("/")[0])):
        top = f"  {best[name]['value']:>9.4f}  {best[name]['epoch']:>5}" if name in best else ""
        lines.append(f"{name:<{width}}  {last[name]:>9.4f}{top}")
    return "\n".join(lines)
