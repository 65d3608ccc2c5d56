"""Sheets that show what the model is fed."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import LightningDataModule, LightningModule, Trainer

from lit_aug import transforms as T
from lit_aug.callbacks import arguments, step_tensors
from lit_aug.callbacks.base import PredictionObserver
from lit_aug.callbacks.context import class_names, datamodule_of, our_datamodule, stage_of
from lit_aug.callbacks.loggers import save_png
from lit_aug.callbacks.previews.comparison import Comparison
from lit_aug.callbacks.previews.sheet import sheet
from lit_aug.compat.lightning import flat_loaders, is_a, is_overridden
from lit_aug.compat.trainer import running_loaders
from lit_aug.core import checks
from lit_aug.core.errors import DataError, InputError, InputTypeError
from lit_aug.core.files import as_path, is_folder
from lit_aug.core.random import preserved_rng
from lit_aug.datamodules.augmenter import SPLITS
from lit_aug.datamodules.base import DataModule
from lit_aug.datamodules.envelope import Envelope, envelopes_in

Statistic = float | Sequence[float] | None

_SETUP_STAGES = {"train": "fit", "val": "validate", "test": "test", "predict": "predict"}


class BatchPreview(PredictionObserver):
    """Shows an epoch's first batch before and after augmentation, in the loggers and as PNG, from rank 0.

    Normalisation is undone. For colorization the rows are grey, hints, prediction and truth. Without a lit_aug
    data module there is one row: the batch as the model gets it.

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
        self._normalize = _normalization(mean, std)
        self._shown: set[tuple[str, int, int]] = set()
        self._envelopes: list[Envelope] = []  # one from each of the step's loaders
        self._pending: Comparison | None = None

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
            picture = sheet(comparison.rows(self._normalize, preds), comparison.after.captions(classes))
            file = f"{name}_epoch_{trainer.current_epoch:03}.png"
            folder = None if self.dirpath is None else str(self.dirpath)
            self._publish(trainer, picture, f"preview/{name}", f"previews/{file}", folder)

    on_train_batch_start = on_validation_batch_start = on_test_batch_start = _on_batch_start
    on_train_batch_end = on_validation_batch_end = on_test_batch_end = _on_batch_end

    @contextlib.contextmanager
    def _or_warning(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # a batch can hold anything, and a picture is not worth the run
            self._say_once("batch", f"cannot show a batch: {error}")


def write_preview(
    datamodule: LightningDataModule,
    path: str | Path,
    *,
    split: str = "train",
    samples: int = 8,
    epoch: int = 0,
    mean: Statistic = None,
    std: Statistic = None,
) -> Path | str:
    """Write `BatchPreview`'s sheet for the first batch of `split` as a PNG, without a Trainer or a model.

    With a lit_aug data module these are the very samples and draws that a run on one device gets in `epoch`.

    Args:
        datamodule: Any Lightning data module. One that is not lit_aug's gives a single row.
        path: The `.png` file to write, as a path or a URL.
        split: `"train"`, `"val"`, `"test"` or `"predict"`.
        samples: How many columns, at most.
        epoch: The epoch whose order and random draws to show.
        mean: With `std`, the normalisation that the dataset itself applies: one value, or one per channel. A
            pipeline's `Normalize` is undone without it.
        std: The standard deviation that goes with `mean`.

    Returns:
        The path of the file, or its URL if it is remote.

    Examples:
        >>> import lit_aug
        >>> data = lit_aug.ClassificationDataModule(image_size=16, batch_size=4)  # the built-in demo pictures
        >>> lit_aug.write_preview(data, "preview.png").is_file()
        True
    """
    if not is_a(datamodule, "LightningDataModule"):
        raise InputTypeError(f"datamodule must be a LightningDataModule, got {type(datamodule).__name__}")
    path, normalize = as_path(path), _normalization(mean, std)
    if Path(path).suffix.lower() != ".png" or is_folder(path):
        raise InputError(f"the preview's path must be a .png file, got {path}")
    split, samples = checks.one_of("split", split, SPLITS), checks.integer("samples", samples, 1)
    with preserved_rng(torch.device("cpu")), torch.no_grad():
        batch, envelope = _first_batch(datamodule, split, checks.integer("epoch", epoch, 0), samples)
        comparison = Comparison.of(batch, envelope, datamodule, samples, epoch=epoch)
    save_png(sheet(comparison.rows(normalize), comparison.after.captions(class_names(datamodule))), path)
    return path


def _of_first_loader(batch: Any, trainer: Trainer) -> Any:
    """Combined loaders give their batches in the lists and dicts that they came in."""
    loaders = trainer.train_dataloader if trainer.training else None
    while isinstance(loaders, dict | list | tuple) and loaders is not running_loaders(trainer)[0]:
        key = next(iter(loaders)) if isinstance(loaders, dict) else 0
        loaders, batch = loaders[key], batch[key]
    return batch


def _first_batch(datamodule: LightningDataModule, split: str, epoch: int, samples: int) -> tuple[Any, Envelope | None]:
    batches: Iterable[Any]
    if isinstance(datamodule, DataModule):
        usual, datamodule.originals = datamodule.originals, samples
        try:
            batches = list(itertools.islice(datamodule.raw_batches(split, epoch), 1))
        finally:
            datamodule.originals = usual
    elif is_overridden(f"{split}_dataloader", datamodule):
        datamodule.prepare_data()
        datamodule.setup(_SETUP_STAGES[split])
        loaders = getattr(datamodule, f"{split}_dataloader")()
        batches = flat_loaders(loaders)[0]
    else:
        raise DataError(f"{type(datamodule).__name__} has no {split}_dataloader")
    if (batch := next(iter(batches), None)) is None:
        raise DataError(f"there is no {split} batch to show")
    batch = datamodule.transfer_batch_to_device(datamodule.on_before_batch_transfer(batch, 0), torch.device("cpu"), 0)
    if isinstance(datamodule, DataModule) and (envelopes := envelopes_in(batch)):
        return datamodule.finish(envelopes[0], epoch), envelopes[0]
    return datamodule.on_after_batch_transfer(batch, 0), None


def _normalization(mean: Statistic, std: Statistic) -> T.Normalize | None:
    if mean is None and std is None:
        return None
    if mean is None or std is None:
        raise InputError(f"mean and std must be given together, got mean={mean!r} and std={std!r}")
    return T.Normalize(mean, std)
