"""Where a training step's time goes, and what to do about it."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from torch import Tensor

from lit_aug.callbacks.base import Observer
from lit_aug.callbacks.context import our_datamodule
from lit_aug.callbacks.profiler.advice import advice_for
from lit_aug.callbacks.profiler.timeline import Timeline
from lit_aug.core import checks
from lit_aug.core.nested import fields_of, leaves_in
from lit_aug.datamodules.ranks import from_all_ranks

_PHASES = {
    "data": "waiting for data",
    "copy": "copying to the device",
    "augment": "augmenting",
    "model": "model",
    "other": "logging and callbacks",
}
_PHASE_OF_ACTION = {
    "train_dataloader_next": "data",
    "transfer_batch_to_device": "copy",
    "on_after_batch_transfer": "augment",
    "on_train_batch_start": "other",
    "run_training_batch": "model",
    "on_train_batch_end": "other",
}


class PipelineProfiler(Observer):
    """Prints the images a second, whether the workers, the copy or the model set the pace, and what to change.

    On a GPU it uses CUDA events, and waits for the device only once, for the report. With several ranks, the
    report is that of the one that waits longest for data.

    Args:
        warmup: How many first steps to leave out; they start workers and compile kernels.
        steps: Report after measuring so many, and stop measuring. By default the report comes when training ends.

    Attributes:
        milliseconds: Once reported, a mean step's `"data"`, `"augment"`, `"model"` and `"other"`. Off the CPU
            there is `"copy"` too: the part of the copy that the model had to wait for.
        images_per_second: Once reported, of all ranks together.
        report: The printed text.

    Examples:
        >>> import lightning as L
        >>> import lit_aug
        >>> data = lit_aug.ClassificationDataModule(image_size=16, batch_size=8)  # the built-in demo pictures
        >>> model = lit_aug.Classifier(num_classes=data.num_classes)
        >>> quiet = {"enable_progress_bar": False, "enable_model_summary": False, "limit_val_batches": 0}
        >>> profiler = lit_aug.PipelineProfiler(warmup=1)
        >>> L.Trainer(devices=1, callbacks=[profiler], max_steps=3, **quiet).fit(model, data)  # doctest: +ELLIPSIS
        A training step, over 2 steps, at ... images a second:
          waiting for data ... ms ...
          augmenting ... ms ...
          model ... ms ...
          logging and callbacks ... ms ...
    """

    def __init__(self, *, warmup: int = 3, steps: int | None = None) -> None:
        super().__init__()
        self.warmup = checks.integer("warmup", warmup, 0)
        self.steps = None if steps is None else checks.integer("steps", steps, 1)
        self.milliseconds: dict[str, float] = {}
        self.images_per_second = 0.0
        self.report = ""
        self._timeline: Timeline | None = None
        self._phase: str | None = None
        self._count = 0
        self._images: Counter[bool] = Counter()  # by whether the warm-up was over
        self._unprinted = False

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._timeline, self._count = Timeline(trainer.strategy.root_device), 0
        self._phase, self._images = None, Counter()
        self._follow_actions(trainer)

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._mark("data")  # workers may have to start

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        _outputs, batch, *_rest = _
        self._images[self._count >= self.warmup] += _image_count(batch, trainer)
        self._count += 1
        if self.steps is not None and self._count == self.warmup + self.steps:
            self._make_report(trainer)
            self._print()

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._mark(None)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._mark(None)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._make_report(trainer)

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._print()  # not earlier, into the progress bar's line

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        super().teardown(trainer, pl_module, stage)
        self._timeline = None

    def _mark(self, phase: str | None) -> None:
        if self._timeline is not None and phase != self._phase:
            self._timeline.mark(phase and (phase, self._count >= self.warmup))
        self._phase = phase

    def _follow_actions(self, trainer: Trainer) -> None:
        """Callback hooks do not mark these moments, but Lightning announces each to its own profiler."""
        profiler = trainer.profiler  # type: ignore[attr-defined]
        start, phases = profiler.start, _phases_of(trainer)

        def following(action_name: str) -> None:
            if trainer.training and (phase := _PHASE_OF_ACTION.get(action_name.rpartition(".")[2])) in phases:
                self._mark(phase)
            start(action_name)

        profiler.start = following
        self._on_leaving(lambda: vars(profiler).pop("start", None))

    def _make_report(self, trainer: Trainer) -> None:
        timeline, self._timeline = self._timeline, None
        if timeline is None:
            return
        timeline.finish()
        is_warm = self._count > self.warmup
        count = self._count - self.warmup * is_warm
        mine = {phase: timeline.milliseconds[phase, is_warm] / max(1, count) for phase in _phases_of(trainer)}
        own = mine, 1000 * self._images[is_warm] / (count * sum(mine.values()) or math.inf)
        ranks, rates = zip(*from_all_ranks(own) if trainer.world_size > 1 else [own], strict=True)
        if not count:
            return
        self.milliseconds = max(ranks, key=lambda each: each["data"])
        self.images_per_second = sum(rates)
        heading = (
            f"A training step, over {count} step{'s' * (count > 1)}, at {self.images_per_second:,.0f} images a second"
        )
        heading += f", on rank {ranks.index(self.milliseconds)}, which waits longest" if len(ranks) > 1 else ""
        too_short = [f"These were all warm-up. Train for more than {self.warmup} steps to get advice."]
        advice = advice_for(self.milliseconds, trainer) if is_warm else too_short
        self.report = "\n".join([f"{heading}:", *_table(self.milliseconds), *advice])
        self._unprinted = trainer.is_global_zero
        figures = {f"profile/{key}_ms": each for key, each in self.milliseconds.items()}
        for logger in trainer.loggers:
            logger.log_metrics(figures | {"profile/images_per_second": self.images_per_second}, trainer.global_step)

    def _print(self) -> None:
        if self._unprinted:
            print(self.report)
        self._unprinted = False


def _phases_of(trainer: Trainer) -> list[str]:
    return [phase for phase in _PHASES if phase != "copy" or trainer.strategy.root_device.type != "cpu"]


def _image_count(batch: Any, trainer: Trainer) -> int:
    """Of several loaders' batches, the first counts."""
    if (ids := getattr(our_datamodule(trainer), "tickets", None)) is not None:
        return len(ids.index)
    keys, first = next(((keys, each) for keys, each in leaves_in(batch, Tensor) if each.ndim), ((), ()))
    if len(keys) == 2 and keys[1] == 0 and getattr(first, "ndim", 0) == 3:  # a list, as detection models take it
        return len((fields_of(batch) or {})[keys[0]])
    return len(first)


def _table(milliseconds: dict[str, float]) -> Iterator[str]:
    total = sum(milliseconds.values()) or 1
    for phase, each in milliseconds.items():
        yield f"  {_PHASES[phase]:<22}{each:>9.1f} ms {each / total:>5.0%}"
