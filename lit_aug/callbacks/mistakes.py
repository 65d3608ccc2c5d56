"""Reports where a classifier is wrong: by class, by sample, and in pictures."""

import itertools
import math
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
from lit_aug.callbacks.outputs import OutputReader, check_outputs, ignore_index_of, outputs_of, thresholds_of
from lit_aug.callbacks.previews.sheet import contact_sheet, image_rows
from lit_aug.callbacks.scores import Backlog
from lit_aug.callbacks.tables import write_csv
from lit_aug.callbacks.tracker.extraction import for_metrics, preds_and_target, was_skipped
from lit_aug.compat.lightning import flat_loaders
from lit_aug.core import checks
from lit_aug.core.batch import Parts
from lit_aug.core.errors import InputError
from lit_aug.core.files import as_path, is_file
from lit_aug.core.images import to_working
from lit_aug.core.logits import OutputKind, checked_kind, probabilities, refuse_nan
from lit_aug.datamodules.envelope import UNKNOWN
from lit_aug.datamodules.loaders.indexed import IndexedLoader
from lit_aug.datamodules.ranks import from_all_ranks
from lit_aug.datasets.images.arrays import picture_tensor
from lit_aug.datasets.images.samples import loaded
from lit_aug.metrics._classification import is_share, read_labels, refuse_bad_labels
from lit_aug.metrics._thresholds import are_named

_SHOWN_CLASSES = 30
_LARGEST_LOSS = 87.5  # of a probability that float32 can barely tell from 0


class _Sample(NamedTuple):
    loader: int
    number: int
    labels: list[int]
    predicted: list[int]
    confidence: float  # in the prediction; with several labels, in its worst mistake or else its weakest part
    loss: float
    has_bad_label: bool


class MistakeReport(PredictionObserver, OutputReader):
    """After `validate` and `test`, writes three files that count each sample once on any number of ranks.

    `<stage>_classes.csv` has each class's precision, recall and F1; `<stage>_samples.csv` each sample's label,
    prediction and cross-entropy; and `<stage>_mistakes.png` shows the most confident mistakes. It needs one of
    lit_aug's data modules, and finds the predictions as `MetricTracker` does. With up to 30 classes it also
    prints their table.

    Args:
        folder: Where the files go; by default the run's folder.
        pictures: How many mistakes to show, at most. With 0 there is no PNG.
        outputs: Whether the predictions are `"logits"` or `"probabilities"`. By default a `Classifier` gives logits,
            and of any other module the first batch tells.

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

    def __init__(
        self, folder: str | Path | None = None, pictures: int = 24, *, outputs: OutputKind | None = None
    ) -> None:
        super().__init__()
        self.outputs = checked_kind(outputs)
        self.folder = None if folder is None else str(as_path(folder))
        self.pictures = checks.integer("pictures", pictures, 0)
        self.written: list[str] = []

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if self.folder is not None and is_file(self.folder):
            raise InputError(f"the output must be a folder, but {self.folder} is a file")
        self.written = []
        self._outputs, self._backlog = outputs_of(trainer), Backlog(self._keep)
        self._samples: list[_Sample] = []
        self._count = 0  # of classes
        self._problem: str | None = None  # why a batch could not be scored

    def _reads_model(self, trainer: Trainer) -> bool:
        return trainer.state.fn in ("validate", "test")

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
        if trainer.state.fn == "fit" or was_skipped(outputs, calls):
            return
        try:
            roles = roles_of(trainer, stage_of(trainer))
            found = preds_and_target(outputs, batch, calls, roles, None, None, "classification")
            scores, target = (for_metrics(each, pl_module.device) for each in found)
            if ids is None or UNKNOWN in ids.index or len(ids.index) != len(scores):
                raise InputError("the rows cannot be matched with the samples of a lit_aug data module")
            columns = self._scored(trainer, scores, target)
        except InputError as reason:
            self._problem = str(reason)
        else:
            self._backlog.add(dataloader_idx, ids.index, ids.real, *columns)

    def _on_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn == "fit":
            return
        self._backlog.flush()
        check_outputs(self._outputs, trainer)
        ranks, self._samples = [(self._samples, self._count, self._problem)], []
        if trainer.world_size > 1:
            ranks = from_all_ranks(([], 0, None) if repeats_another_rank(trainer) else ranks[0])
        samples, count = sorted(each for rank in ranks for each in rank[0]), max(rank[1] for rank in ranks)
        problem = next((rank[2] for rank in ranks if rank[2]), None)
        if not samples:
            self._say_once("predictions", f"writes no report: {problem or 'no sample has a prediction and a label'}")
        elif problem:
            raise InputError(f"MistakeReport cannot score some of the batches: {problem}")
        refuse_bad_labels(sum(each.has_bad_label for each in samples), count, is_multilabel(trainer))
        refuse_nan(sum(math.isnan(each.loss) for each in samples))
        if not trainer.is_global_zero:
            return
        stage, known = stage_of(trainer), known_classes(trainer)
        loaders = flat_loaders(getattr(trainer, f"{stage}_dataloaders"))
        for loader, own in itertools.groupby(samples, lambda sample: sample.loader):
            start = f"{self.folder or run_folder(trainer)}/{stage}{f'_{loader}' * (len(loaders) > 1)}"
            self._write(trainer, start, list(own), [*known, *map(str, range(len(known), count))], loaders[loader])

    on_validation_batch_start = on_test_batch_start = _on_batch_start
    on_validation_batch_end = on_test_batch_end = _on_batch_end
    on_validation_epoch_end = on_test_epoch_end = _on_end

    def _scored(self, trainer: Trainer, scores: Tensor, target: Tensor) -> tuple[Tensor, ...]:
        """Which rows to keep, and the columns of `_Sample`. Labels are class numbers, or else rows of flags."""
        if not scores.is_floating_point() or scores.ndim > 2:
            raise InputError(f"the predictions must be scores (B, classes), got {scores.dtype} {tuple(scores.shape)}")
        scores, target = scores.reshape(len(scores), -1), target.reshape(len(scores), -1)
        logits = self._outputs.logits(scores, multilabel := is_multilabel(trainer))
        if multilabel:
            self._count, true, is_bad = logits.shape[1], target >= 0.5, (~is_share(target)).any(1)
            losses = torch.nn.functional.softplus(logits.where(~true, -logits)).clamp(max=_LARGEST_LOSS)
            worst = -(-losses.amax(1)).expm1()
            predicted = are_named(logits, thresholds_of(trainer))
            return torch.ones_like(is_bad), true, predicted, worst.maximum(1 - worst), losses.mean(1), is_bad
        shares = probabilities(logits, num_classes=len(class_names(datamodule_of(trainer))))
        self._count, (confidence, predicted) = shares.shape[1], shares.max(1)
        labels, counts, is_bad = read_labels(target.squeeze(1), self._count, ignore_index_of(trainer))
        losses = (-shares.gather(1, labels[:, None])[:, 0].log()).clamp(max=_LARGEST_LOSS)
        return counts | is_bad, labels, predicted, confidence, losses, is_bad

    def _keep(self, loader: int, index: NDArray, real: NDArray, is_kept: Tensor, *columns: Tensor) -> None:
        """Only what will be written."""
        true, predicted, confidence, loss, is_bad = (each.cpu().numpy() for each in columns)
        for row in np.flatnonzero(real & is_kept.cpu().numpy()):
            numbers = float(confidence[row]), float(loss[row]), bool(is_bad[row])
            self._samples.append(
                _Sample(loader, int(index[row]), _listed(true[row]), _listed(predicted[row]), *numbers)
            )

    def _write(self, trainer: Trainer, start: str, samples: list[_Sample], names: list[str], loader: Any) -> None:
        def named(labels: list[int]) -> str:
            return ";".join(names[label] for label in labels)

        files = loader.sample_names() if isinstance(loader, IndexedLoader) else None
        rows = (
            [
                files[each.number] if files else each.number,
                *(named(each.labels), named(each.predicted)),
                *(f"{each.confidence:.6f}", f"{abs(each.loss):.6f}"),
            ]
            for each in samples
        )
        self._save(f"{start}_samples.csv", [["file", "label", "prediction", "probability", "loss"], *rows])
        by_class = [["class", "precision", "recall", "f1", "samples"], *_by_class(samples, names)]
        self._save(f"{start}_classes.csv", by_class)
        if len(names) <= _SHOWN_CLASSES:
            width = max(len(row[0]) for row in by_class)
            print("\n".join(f"{name:<{width}}" + "".join(f"{cell:>11}" for cell in rest) for name, *rest in by_class))
        wrong = sorted((each for each in samples if each.labels != each.predicted), key=lambda each: -each.confidence)
        if isinstance(loader, IndexedLoader) and self.pictures:
            dataset, roles = loader.data.spec.dataset, roles_of(trainer, stage_of(trainer))
            pictures = [_picture(dataset[each.number], roles) for each in wrong[: self.pictures]]
            captions = [
                [
                    f"said {named(each.predicted) or 'none'} ({each.confidence:.0%})",
                    f"is {named(each.labels) or 'none'}",
                    Path(files[each.number]).name if files else f"sample {each.number}",
                ]
                for each in wrong[: self.pictures]
            ]
            title = (
                f"{len(wrong)} of {len(samples)} {stage_of(trainer)} samples are wrong; the most confident come first"
            )
            save_png(contact_sheet(title, pictures, captions), f"{start}_mistakes.png")
            self.written.append(f"{start}_mistakes.png")

    def _save(self, path: str, rows: Iterable[Sequence[Any]]) -> None:
        write_csv(path, rows)
        self.written.append(path)


def _listed(label: NDArray) -> list[int]:
    return np.flatnonzero(label).tolist() if label.ndim else [int(label)]


def _by_class(samples: list[_Sample], names: list[str]) -> list[list[str]]:
    """As in scikit-learn, a share of nothing is 0."""
    true, said, both = np.zeros((3, len(names)), np.int64)
    for each in samples:
        true[each.labels] += 1
        said[each.predicted] += 1
        both[list({*each.labels} & {*each.predicted})] += 1
    shares = np.stack([both / said.clip(1), both / true.clip(1), 2 * both / (true + said).clip(1)], 1)
    return [
        [name, *(f"{each:.4f}" for each in row), str(count)]
        for name, row, count in zip(names, shares, true, strict=True)
    ]


def _picture(sample: Any, roles: Any) -> Image.Image:
    """Of a clip the middle frame, and of a volume the middle slice."""
    parts = Parts(loaded(sample, roles, None), roles, is_sample=True)
    image, axis = to_working(picture_tensor(parts)).cpu(), 0 if parts.is_clip else 1
    rows = image_rows("", [image.select(axis, image.shape[axis] // 2) if image.ndim == 4 else image])
    return next(iter(rows.values()))[0]
