"""Sheets that show what the model is fed."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from lightning.pytorch import LightningModule, Trainer

from lit_aug.callbacks import arguments, step_tensors
from lit_aug.callbacks.base import PredictionObserver
from lit_aug.callbacks.context import class_names, datamodule_of, our_datamodule, stage_of
from lit_aug.callbacks.previews.comparison import Comparison, Statistic, normalization
from lit_aug.callbacks.previews.page import Page, Samples, names_in
from lit_aug.compat.trainer import running_loaders
from lit_aug.core import checks
from lit_aug.datamodules.envelope import Envelope
from lit_aug.datamodules.loaders.indexed import IndexedLoader
from lit_aug.transforms._ahead import is_pure


class BatchPreview(PredictionObserver):
    """Shows an epoch's first batch before and after augmentation, in the loggers and as PNG, from rank 0.

    Each sample has its file, its class and its draws. Normalisation is undone. For colorization the rows are grey,
    hints, prediction and truth. Without a lit_aug data module there is one row: the batch as the model gets it.

    Args:
        samples: How many columns, at most.
        every_n_epochs: The epochs from one preview to the next, starting with the first.
        stages: Those of `"train"`, `"val"` and `"test"` to show.
        dirpath: Where the files go; by default `previews/` in the run's folder.
        mean: With `std`, the normalisation that the dataset itself applies: one value, or one per channel. A
            pipeline's `Normalize` is undone without it.
        std: The standard deviation that goes with `mean`.
        source: The submodule whose output is the predicted colour, as for `MetricTracker`.

    Examples:
        >>> import os
        >>> import lightning as L
        >>> import lit_aug
        >>> data = lit_aug.ClassificationDataModule(image_size=16, batch_size=8)  # the built-in demo pictures
        >>> model = lit_aug.Classifier(num_classes=data.num_classes)
        >>> preview = lit_aug.BatchPreview(samples=4, dirpath="previews")
        >>> trainer = L.Trainer(devices=1, callbacks=[preview], limit_val_batches=1, enable_progress_bar=False)
        >>> _ = trainer.validate(model, data, verbose=False)
        >>> os.listdir("previews")
        ['val_epoch_000.png']
    """

    def __init__(
        self,
        *,
        samples: int = 8,
        every_n_epochs: int = 1,
        stages: Sequence[str] = ("train", "val", "test"),
        dirpath: str | Path | None = None,
        mean: Statistic = None,
        std: Statistic = None,
        source: str | None = None,
    ) -> None:
        super().__init__()
        self.samples = checks.integer("samples", samples, 1)
        self.every_n_epochs = checks.integer("every_n_epochs", every_n_epochs, 1)
        self.stages = arguments.stages(stages)
        self.dirpath = dirpath
        self.source = arguments.source(source)
        self._normalize = normalization(mean, std)
        self._shown: set[tuple[str, int, int]] = set()
        self._envelopes: list[Envelope] = []  # one from each of the step's loaders
        self._pending: Comparison | None = None
        self._samples = Samples()

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._shown.clear()
        if trainer.is_global_zero and stage != "predict" and (datamodule := our_datamodule(trainer)) is not None:
            datamodule.observers.append(self._keep)
            datamodule.originals = max(datamodule.originals, self.samples)
            self._on_leaving(lambda: setattr(datamodule, "originals", 0))
            self._on_leaving(lambda: datamodule.observers.remove(self._keep))

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        super().teardown(trainer, pl_module, stage)
        self._envelopes, self._pending = [], None

    @contextlib.contextmanager
    def _keep(self, envelope: Envelope) -> Iterator[None]:
        if envelope.contents is not None:  # else the step is skipped, and no hook would take it
            self._envelopes.append(envelope)
        yield

    def _on_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        envelopes, self._envelopes = self._envelopes, []
        stage, epoch = stage_of(trainer), trainer.current_epoch
        is_wanted = stage in self.stages and (trainer.state.fn != "fit" or epoch % self.every_n_epochs == 0)
        occasion = stage, dataloader_idx, epoch
        if not is_wanted or occasion in self._shown or trainer.sanity_checking or not trainer.is_global_zero:
            return
        self._shown.add(occasion)
        with self._or_warning():
            task = getattr(pl_module, "task", None)
            envelope = envelopes[0] if envelopes else None
            self._pending = Comparison.of(
                _of_first_loader(batch, trainer), envelope, our_datamodule(trainer), self.samples, task, epoch
            )
            self._samples = _samples(trainer, envelope, dataloader_idx)
            if self._pending.is_colorization:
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
        comparison, self._pending, calls = self._pending, None, self._recorder.stop()
        if comparison is None:
            return
        preds = None
        if comparison.is_colorization:
            try:
                preds = step_tensors.predictions_of(outputs if self.source is None else None, calls)
            except step_tensors.NotFound as reason:
                self._say_once("preds", f"shows no prediction for a step, since {reason}; name its maker with source=")
        name = stage_of(trainer) + (f"_{dataloader_idx}" if dataloader_idx else "")
        with self._or_warning():
            classes = class_names(datamodule_of(trainer))
            page = Page(f"{name}, epoch {trainer.current_epoch}")
            page.add(comparison.rows(self._normalize, preds), comparison.after.captions(classes), self._samples)
            file = f"{name}_epoch_{trainer.current_epoch:03}.png"
            folder = None if self.dirpath is None else str(self.dirpath)
            self._publish(trainer, page.picture(), f"preview/{name}", f"previews/{file}", folder)

    on_train_batch_start = on_validation_batch_start = on_test_batch_start = _on_batch_start
    on_train_batch_end = on_validation_batch_end = on_test_batch_end = _on_batch_end

    @contextlib.contextmanager
    def _or_warning(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # a batch can hold anything, and a picture is not worth the run
            self._say_once("batch", f"cannot show a batch: {error}")


def _samples(trainer: Trainer, envelope: Envelope | None, dataloader_idx: int) -> Samples:
    if envelope is None or (datamodule := our_datamodule(trainer)) is None:
        return Samples()
    loader = running_loaders(trainer)[dataloader_idx]
    names = names_in(envelope, loader.sample_names() if isinstance(loader, IndexedLoader) else None)
    # A user's code may keep a state, which a second call would change for the run.
    may_draw = envelope.pipeline is not None and is_pure(envelope.pipeline)
    return Samples(names, datamodule.draws(envelope, trainer.current_epoch) if may_draw else None)


def _of_first_loader(batch: Any, trainer: Trainer) -> Any:
    """Combined loaders give their batches in the lists and dicts that they came in."""
    loaders = trainer.train_dataloader if trainer.training else None
    while isinstance(loaders, dict | list | tuple) and loaders is not running_loaders(trainer)[0]:
        key = next(iter(loaders)) if isinstance(loaders, dict) else 0
        loaders, batch = loaders[key], batch[key]
    return batch
