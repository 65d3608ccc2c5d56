"""Reports where a classifier is wrong: by class, by sample, and in pictures."""

import csv
import io
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from lightning.pytorch import LightningModule, Trainer
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from lit_aug.callbacks import step_tensors
from lit_aug.callbacks.base import PredictionObserver
from lit_aug.callbacks.context import (
    class_names,
    datamodule_of,
    is_multilabel,
    known_classes,
    repeats_another_rank,
    roles_of,
    stage_of,
)
from lit_aug.callbacks.loggers import run_folder, save_png
from lit_aug.callbacks.predictions import as_text
from lit_aug.callbacks.previews.sheet import contact_sheet, image_rows
from lit_aug.callbacks.scores import are_probabilities
from lit_aug.callbacks.tracker.extraction import for_metrics, preds_and_target
from lit_aug.compat.lightning import flat_loaders
from lit_aug.core import checks
from lit_aug.core.batch import Parts
from lit_aug.core.errors import InputError
from lit_aug.core.files import as_path, is_file, write_atomically
from lit_aug.core.images import to_working
from lit_aug.core.logits import probabilities
from lit_aug.datamodules.envelope import UNKNOWN
from lit_aug.datamodules.loaders.indexed import IndexedLoader
from lit_aug.datamodules.ranks import from_all_ranks
from lit_aug.datasets.images.arrays import image_tensor
from lit_aug.datasets.images.samples import loaded

_SHOWN_CLASSES = 30


class _Scored(NamedTuple):
    """A row for each sample. Labels are class numbers, or with several labels rows of flags."""

    sample: Any
    label: Any
    predicted: Any
    confidence: Any  # in the prediction; with several labels, in its worst mistake or else its weakest part
    loss: Any


class MistakeReport(PredictionObserver):
    """After `validate` and `test`, writes three files that count each sample once on any number of ranks.

    `<stage>_classes.csv` has each class's precision, recall and F1; `<stage>_samples.csv` each sample's label,
    prediction and cross-entropy; and `<stage>_mistakes.png` shows the most confident mistakes. It needs one of
    lit_aug's data modules, and finds the predictions as `MetricTracker` does. With up to 30 classes it also
    prints their table.

    Args:
        folder: Where the files go; by default the run's folder.
        pictures: How many mistakes to show, at most. With 0 there is no PNG.

    Attributes:
        written: The files of the last run.

    Examples:
        >>> import lightning as L
        >>> import torch
        >>> import lit_aug
        >>> images = torch.eye(2)[[0, 0, 1]].view(3, 2, 1, 1)  # flattened, they predict the classes 0, 0 and 1
        >>> data = lit_aug.AugmentedDataModule(val=torch.utils.data.TensorDataset(images, torch.tensor([0, 1, 1])))
        >>> trainer = L.Trainer(devices=1, callbacks=[lit_aug.MistakeReport("report")], enable_progress_bar=False)
        >>> _ = trainer.validate(lit_aug.Classifier(torch.nn.Flatten()), data, verbose=False)
        class  precision     recall         f1    samples
        0         0.5000     1.0000     0.6667          1
        1         1.0000     0.5000     0.6667          2
    """

    def __init__(self, folder: str | Path | None = None, pictures: int = 24) -> None:
        super().__init__()
        self.folder = None if folder is None else str(as_path(folder))
        self.pictures = checks.integer("pictures", pictures, 0)
        self.written: list[str] = []
        self._batches: dict[int, list[tuple[NDArray, _Scored]]] = {}  # by loader, with the rows that are real
        self._count = 0  # of classes

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if self.folder is not None and is_file(self.folder):
            raise InputError(f"the output must be a folder, but {self.folder} is a file")
        self.written, self._batches = [], {}

    def _on_batch_start(self, trainer: Trainer, pl_module: LightningModule, *_: Any, **__: Any) -> None:
        if trainer.state.fn != "fit":
            self._recorder.start(step_tensors.watched(pl_module, None))

    def _on_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        calls, ids = self._recorder.stop(), getattr(datamodule_of(trainer), "tickets", None)
        if trainer.state.fn == "fit":
            return
        try:
            found = preds_and_target(outputs, batch, calls, roles_of(trainer, stage_of(trainer)), None, None)
            scores, target = (for_metrics(each, pl_module.device) for each in found)
            if ids is None or UNKNOWN in ids.index or len(ids.index) != len(scores):
                raise InputError("the rows cannot be matched with the samples of a lit_aug data module")
            scored = self._scored(trainer, ids.index, scores, target)
        except InputError as reason:
            self._say_once("predictions", f"leaves batches out: {reason}")
        else:
            self._batches.setdefault(dataloader_idx, []).append((ids.real, scored))

    def _on_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn == "fit":
            return
        batches, self._batches = self._batches, {}
        own = [
            (loader, self._count, [torch.as_tensor(column).cpu().numpy()[real] for column in scored])
            for loader, each in batches.items()
            for real, scored in each
        ]
        if trainer.world_size > 1:
            own = [each for theirs in from_all_ranks([] if repeats_another_rank(trainer) else own) for each in theirs]
        stage = stage_of(trainer)
        loaders = flat_loaders(getattr(trainer, f"{stage}_dataloaders"))
        for loader in sorted({each[0] for each in own}) if trainer.is_global_zero else ():
            columns = [
                np.concatenate(each) for each in zip(*(each[2] for each in own if each[0] == loader), strict=True)
            ]
            scored = _Scored(*(column[columns[0].argsort(kind="stable")] for column in columns))
            start = f"{self.folder or run_folder(trainer)}/{stage}{f'_{loader}' * (len(loaders) > 1)}"
            known = known_classes(trainer)
            self._write(trainer, start, scored, [*known, *map(str, range(len(known), own[0][1]))], loaders[loader])

    on_validation_batch_start = on_test_batch_start = _on_batch_start
    on_validation_batch_end = on_test_batch_end = _on_batch_end
    on_validation_epoch_end = on_test_epoch_end = _on_end

    def _scored(self, trainer: Trainer, index: NDArray, scores: Tensor, target: Tensor) -> _Scored:
        if not scores.is_floating_point() or scores.ndim > 2:
            raise InputError(f"the predictions must be logits (B, classes), got {scores.dtype} {tuple(scores.shape)}")
        scores, target = scores.reshape(len(scores), -1), target.reshape(len(scores), -1)
        if is_multilabel(trainer):
            self._count, true = scores.shape[1], target >= 0.5
            losses = torch.nn.functional.softplus(scores.where(~true, -scores))
            worst = -(-losses.amax(1)).expm1()
            return _Scored(index, true, scores > 0, worst.where(worst > 0.5, 1 - worst), losses.mean(1))
        shares = probabilities(scores, num_classes=len(class_names(datamodule_of(trainer))))
        shares = shares if scores.shape[1] == 1 else scores.where(are_probabilities(scores), shares)
        self._count, (confidence, predicted) = shares.shape[1], shares.max(1)
        label = target.argmax(1) if target.shape[1] > 1 else target[:, 0].float().round().long()
        own = shares.gather(1, label.clamp(0, self._count - 1)[:, None])[:, 0]
        return _Scored(index, label, predicted, confidence, -own.clamp(min=1e-38).log())

    def _write(self, trainer: Trainer, start: str, scored: _Scored, names: list[str], loader: Any) -> None:
        if scored.label.ndim == 1:  # any other label is one that the loss ignores
            scored = _Scored(*(column[(scored.label >= 0) & (scored.label < len(names))] for column in scored))
        files = loader.sample_names() if isinstance(loader, IndexedLoader) else None
        labels, predicted = ([_named(row, names) for row in column] for column in (scored.label, scored.predicted))
        rows = (
            [files[sample] if files else str(sample), label, own, f"{confidence:.6f}", f"{abs(loss):.6f}"]
            for sample, label, own, confidence, loss in zip(scored.sample, labels, predicted, *scored[3:], strict=True)
        )
        self._save(f"{start}_samples.csv", [["file", "label", "prediction", "probability", "loss"], *rows])
        by_class = [["class", "precision", "recall", "f1", "samples"], *_by_class(scored, names)]
        self._save(f"{start}_classes.csv", by_class)
        if len(names) <= _SHOWN_CLASSES:
            width = max(len(row[0]) for row in by_class)
            print("\n".join(f"{name:<{width}}" + "".join(f"{cell:>11}" for cell in rest) for name, *rest in by_class))
        wrong = [row for row in (-scored.confidence).argsort(kind="stable") if labels[row] != predicted[row]]
        if isinstance(loader, IndexedLoader) and self.pictures:
            dataset, roles = loader.data.spec.dataset, roles_of(trainer, stage_of(trainer))
            pictures = [_picture(dataset[int(scored.sample[row])], roles) for row in wrong[: self.pictures]]
            captions = [
                [f"said {predicted[row] or 'none'} ({scored.confidence[row]:.0%})", f"is {labels[row] or 'none'}"]
                + ([Path(files[scored.sample[row]]).name] if files else [f"sample {scored.sample[row]}"])
                for row in wrong[: self.pictures]
            ]
            title = f"{len(wrong)} of {len(labels)} samples are wrong; the most confident come first"
            save_png(contact_sheet(title, pictures, captions), f"{start}_mistakes.png")
            self.written.append(f"{start}_mistakes.png")

    def _save(self, path: str, rows: Iterable[Sequence[str]]) -> None:
        csv.writer(text := io.StringIO(), lineterminator="\n").writerows(map(as_text, row) for row in rows)
        write_atomically(path, text.getvalue().encode(errors="backslashreplace"))
        self.written.append(path)


def _named(label: Any, names: list[str]) -> str:
    return ";".join(names[each] for each in label.nonzero()[0]) if label.ndim else names[label]


def _by_class(scored: _Scored, names: list[str]) -> list[list[str]]:
    """As in scikit-learn, a share of nothing is 0."""
    label, predicted = scored.label, scored.predicted
    if label.ndim == 1:
        true, said, both = (
            np.bincount(each, minlength=len(names)) for each in (label, predicted, label[label == predicted])
        )
    else:
        true, said, both = (each.sum(0) for each in (label, predicted, label & predicted))
    shares = np.stack([both / said.clip(1), both / true.clip(1), 2 * both / (true + said).clip(1)], 1)
    return [
        [name, *(f"{each:.4f}" for each in row), str(count)]
        for name, row, count in zip(names, shares, true, strict=False)
    ]


def _picture(sample: Any, roles: Any) -> Image.Image:
    image = to_working(image_tensor(Parts(loaded(sample, roles, None), roles, is_sample=True).image)).cpu()
    rows = image_rows("", [image[:, image.shape[1] // 2] if image.ndim == 4 else image])
    return next(iter(rows.values()))[0]
