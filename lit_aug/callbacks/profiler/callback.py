"""Where a training step's time goes, and what to do about it."""

from collections.abc import Iterator
from typing import Any

from lightning.pytorch import LightningModule, Trainer

from lit_aug.callbacks.base import Observer
from lit_aug.callbacks.context import our_datamodule
from lit_aug.callbacks.profiler.timeline import Timeline
from lit_aug.compat.trainer import training_loaders
from lit_aug.core import checks
from lit_aug.datamodules.ranks import from_all_ranks
from lit_aug.datasets.parallel import usable_cores

_PHASES = {
    "data": "waiting for data",
    "augment": "augmenting",
    "model": "model",
    "other": "logging and callbacks",
}
_WORTH_ADVICE = 0.2  # of a step
_PHASE_OF_ACTION = {
    "train_dataloader_next": "data",
    "on_after_batch_transfer": "augment",
    "on_train_batch_start": "other",
    "run_training_batch": "model",
    "on_train_batch_end": "other",
}


class PipelineProfiler(Observer):
    """Prints how a training step divides between waiting for data, augmenting and the model, and what to change.

    On a GPU it uses CUDA events, and waits for the device only once, for the report. With several ranks, the
    report is that of the one that waits longest for data.

    Args:
        warmup: How many first steps to leave out; they start workers and compile kernels.
        steps: Report after measuring so many, and stop measuring. By default the report comes when training ends.

    Attributes:
        milliseconds: Once reported, a mean step's `"data"`, `"augment"`, `"model"` and `"other"`.
        report: The printed text.

    Examples:
        >>> import lightning as L
        >>> import lit_aug
        >>> data = lit_aug.ClassificationDataModule(image_size=16, batch_size=8)  # the built-in demo pictures
        >>> model = lit_aug.Classifier(num_classes=data.num_classes)
        >>> quiet = {"enable_progress_bar": False, "enable_model_summary": False, "limit_val_batches": 0}
        >>> profiler = lit_aug.PipelineProfiler(warmup=1)
        >>> L.Trainer(devices=1, callbacks=[profiler], max_steps=3, **quiet).fit(model, data)  # doctest: +ELLIPSIS
        A training step, over 2 steps:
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
        self.report = ""
        self._timeline: Timeline | None = None
        self._phase: str | None = None
        self._count = 0
        self._unprinted = False

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._timeline, self._count = Timeline(trainer.strategy.root_device), 0
        self._phase = None
        self._follow_actions(trainer)

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._mark("data")  # workers may have to start

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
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
        start = profiler.start

        def following(action_name: str) -> None:
            if trainer.training and (phase := _PHASE_OF_ACTION.get(action_name.rpartition(".")[2])):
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
        mine = {phase: timeline.milliseconds[phase, is_warm] / max(1, count) for phase in _PHASES}
        ranks = from_all_ranks(mine) if trainer.world_size > 1 else [mine]
        if not count:
            return
        self.milliseconds = max(ranks, key=lambda each: each["data"])
        heading = f"A training step, over {count} step{'s' * (count > 1)}"
        heading += f", on rank {ranks.index(self.milliseconds)}, which waits longest" if len(ranks) > 1 else ""
        too_short = [f"These were all warm-up. Train for more than {self.warmup} steps to get advice."]
        advice = _advice(self.milliseconds, trainer) if is_warm else too_short
        self.report = "\n".join([f"{heading}:", *_table(self.milliseconds), *advice])
        self._unprinted = trainer.is_global_zero
        for logger in trainer.loggers:
            logger.log_metrics(
                {f"profile/{key}_ms": each for key, each in self.milliseconds.items()}, trainer.global_step
            )

    def _print(self) -> None:
        if self._unprinted:
            print(self.report)
        self._unprinted = False


def _table(milliseconds: dict[str, float]) -> Iterator[str]:
    total = sum(milliseconds.values()) or 1
    for phase, title in _PHASES.items():
        yield f"  {title:<22}{milliseconds[phase]:>9.1f} ms {milliseconds[phase] / total:>5.0%}"


def _advice(milliseconds: dict[str, float], trainer: Trainer) -> Iterator[str]:
    large = {phase for phase, each in milliseconds.items() if each > _WORTH_ADVICE * sum(milliseconds.values())}
    on_cuda = trainer.strategy.root_device.type == "cuda"
    if "data" in large:
        yield from _data_advice(trainer, on_cuda)
    if "augment" in large and our_datamodule(trainer) is None:
        yield "on_after_batch_transfer takes long. A lit_aug Compose fuses its steps into one pass."
    elif "augment" in large:
        yield (
            "Augmenting takes long. Print datamodule.train_transform.explain() to see what does not fuse, crop or "
            "resize first, keep images uint8 until the pipeline, and leave fuse and backend at their defaults."
        )
    if "other" in large:
        yield "Logging and callbacks take long. Raise log_every_n_steps, and save checkpoints less often."
    if large <= {"model"}:
        has_full_precision = on_cuda and trainer.precision == "32-true"
        options = 'precision="bf16-mixed" or torch.compile' if has_full_precision else "torch.compile or smaller images"
        yield f"The model sets the pace, and faster data would gain little. Try {options}."


def _data_advice(trainer: Trainer, on_cuda: bool) -> Iterator[str]:
    loader = training_loaders(trainer)[0]
    workers = getattr(loader, "num_workers", 0)
    spare = usable_cores() // trainer.num_devices - 1
    if workers < spare:
        yield f"The model waits for data. Raise num_workers from {workers} toward {spare}."
    else:
        yield f"The model waits for data, and with num_workers={workers} no core is spare. Store smaller images."
    if workers and not getattr(loader, "persistent_workers", True):
        yield "Set persistent_workers=True, so that workers do not start again in every epoch."
    if on_cuda and not getattr(loader, "pin_memory", True):
        yield "Set pin_memory=True, so that copies to the GPU do not block."
    if our_datamodule(trainer) is None:
        yield "What the dataset augments counts as waiting. lit_aug.DataModuleWrapper does it on whole batches."
