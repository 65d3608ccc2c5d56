"""Writes a classifier's predictions as a CSV."""

import csv
import os
import warnings
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

from lightning.pytorch import LightningModule, Trainer
from torch import Tensor

from lit_aug.callbacks.context import datamodule_of, is_multilabel, known_classes, repeats_another_rank
from lit_aug.callbacks.scores import are_probabilities, two_classes
from lit_aug.compat.lightning import Callback, flat_loaders
from lit_aug.core import checks
from lit_aug.core.errors import DataError, InputError
from lit_aug.core.files import as_path, is_folder, replacing
from lit_aug.core.logits import probabilities
from lit_aug.datamodules.envelope import UNKNOWN
from lit_aug.datamodules.loaders.indexed import IndexedLoader
from lit_aug.datamodules.loaders.sampling import Shard
from lit_aug.datamodules.ranks import from_all_ranks

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


class _Batch(NamedTuple):
    """Its tensors stay on the device until the run ends."""

    loader: int
    samples: list[int]
    probability: Tensor
    label: Tensor
    had_probabilities: Tensor


class PredictionWriter(Callback):
    """During `predict`, writes `file,class,probability` for each sample once, in order, on any number of ranks.

    `predict_step` must return logits `(B, classes)`, or `(B, 1)` for two classes. Samples that are not files, and
    classes without names, appear as numbers. With several labels, the cells list all that are above a half, as `a;b`.

    Args:
        path: The CSV. It is replaced only once the new one is complete.
        top_k: Write that many classes, likeliest first; from the second on as `class_2,probability_2`.

    Attributes:
        count: How many rows the last run wrote.

    Examples:
        >>> from pathlib import Path
        >>> import lightning as L
        >>> import torch
        >>> import lit_aug
        >>> logits = torch.utils.data.DataLoader(torch.tensor([[2.0, 0.0], [0.0, 3.0]]))
        >>> trainer = L.Trainer(devices=1, callbacks=[lit_aug.PredictionWriter("out.csv")], enable_progress_bar=False)
        >>> _ = trainer.predict(lit_aug.Classifier(torch.nn.Identity()), logits)
        >>> print(Path("out.csv").read_text(), end="")
        file,class,probability
        0,0,0.880797
        1,1,0.952574
    """

    def __init__(self, path: str | Path = "predictions.csv", top_k: int | None = None) -> None:
        self.top_k = None if top_k is None else checks.integer("top_k", top_k, 1)
        self.path = as_path(path)
        self.count = 0
        self._batches: list[_Batch] = []
        self._done: Counter[int] = Counter()  # by loader

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage != "predict":
            return
        self._batches, self._done = [], Counter()
        if is_folder(self.path) or Path(self.path).suffix.lower() not in (".csv", ".txt", ""):
            raise InputError(f"the output path must be a .csv file, got {self.path}")
        try:
            if isinstance(self.path, Path):
                self.path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise DataError(f"{self.path} cannot be written: {error.strerror}") from error

    def on_predict_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        if not (isinstance(outputs, Tensor) and outputs.ndim == 2):
            got = tuple(outputs.shape) if isinstance(outputs, Tensor) else type(outputs).__name__
            raise InputError(f"predict_step must return logits of shape (B, classes) for the CSV, got {got}")
        ids = getattr(datamodule_of(trainer), "tickets", None)
        if ids is not None:
            index = ids.index.tolist()
            if len(index) != len(outputs) or UNKNOWN in index:
                raise InputError(
                    f"the CSV needs one prediction for each sample, but the batch's {len(outputs)} rows cannot be "
                    "matched with its samples; a collate_fn, a hook or predict_step drops or adds rows"
                )
            if not ids.real.any():  # stands in for a batch of damaged files
                return
        else:
            done, shard = self._done[dataloader_idx], Shard.of(trainer)
            index = [(done + row) * shard.world_size + shard.rank for row in range(len(outputs))]
        self._done[dataloader_idx] += len(outputs)
        logits = outputs.float()
        shares = probabilities(logits, is_multilabel(trainer), len(known_classes(trainer)))
        as_given = logits if shares.shape == logits.shape else two_classes(logits)
        had_probabilities = (
            ((logits >= 0) & (logits <= 1)).all() if is_multilabel(trainer) else are_probabilities(as_given)
        )
        count = None if self._lists_all(trainer) else self.top_k or 1
        probability, label = (each[:, :count].clone() for each in shares.sort(dim=1, descending=True, stable=True))
        self._batches.append(_Batch(dataloader_idx, index, probability, label, had_probabilities))

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        # Not in `on_predict_end`, which Lightning skips on a rank that has no sample.
        if stage != "predict" or trainer.predict_dataloaders is None:
            return
        batches, self._batches = self._batches, []
        rows = [
            (batch.loader, *row)
            for batch in batches
            for row in zip(batch.samples, batch.label.tolist(), batch.probability.tolist(), strict=True)
        ]
        if trainer.world_size > 1:
            rows = [row for theirs in from_all_ranks([] if repeats_another_rank(trainer) else rows) for row in theirs]
        self.count = len(rows)
        if not trainer.is_global_zero:
            return
        self._write(sorted(rows), trainer)
        if batches and all(batch.had_probabilities for batch in batches):
            warnings.warn(
                "PredictionWriter takes predict_step's results for logits, but they all look like probabilities. "
                f"If they are, {self.path} is wrong; return the logits",
                stacklevel=2,
            )

    def _write(self, rows: list[Any], trainer: Trainer) -> None:
        classes, lists_all = known_classes(trainer), self._lists_all(trainer)
        count = 1 if lists_all or not rows else len(rows[0][2])
        # Only the loaders whose samples have numbers say which file a row is.
        loaders = flat_loaders(trainer.predict_dataloaders)
        files = [each.sample_names() if isinstance(each, IndexedLoader) else None for each in loaders]
        with (
            replacing(self.path) as draft,
            draft.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file,
        ):
            writer = csv.writer(file, lineterminator=os.linesep)
            ends = ["", *(f"_{place}" for place in range(2, count + 1))]
            writer.writerow(["file", *(name + end for end in ends for name in ("class", "probability"))])
            for loader, index, labels, shares in rows:
                pairs = [
                    (classes[label] if label < len(classes) else str(label), f"{share:.6f}")
                    for label, share in zip(labels, shares, strict=True)
                    if share > 0.5 or not lists_all
                ]
                pairs = (
                    [(";".join(name for name, _ in pairs), ";".join(share for _, share in pairs))]
                    if lists_all
                    else pairs
                )
                sample = names[index] if (names := files[loader]) else str(index)
                writer.writerow([as_text(sample), *(as_text(cell) for pair in pairs for cell in pair)])

    def _lists_all(self, trainer: Trainer) -> bool:
        return self.top_k is None and is_multilabel(trainer)


def as_text(cell: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running the cell as a formula."""
    return f"'{cell}" if cell.startswith(_FORMULA_STARTS) else cell
