"""Writes a classifier's predictions as a CSV."""

import csv
import os
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.utilities import CombinedLoader
from torch import Tensor

from lit_aug.core.errors import DataError, InputError
from lit_aug.core.files import replacing
from lit_aug.datamodules.envelope import UNKNOWN
from lit_aug.datamodules.indexed import IndexedLoader
from lit_aug.datamodules.inspection import file_names

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


class PredictionWriter(Callback):
    """Writes `file,class,probability` for each sample once, in order, on any number of ranks.

    `predict_step` must return logits `(B, classes)`. Samples that are not files, and classes without names,
    appear as numbers.

    Args:
        path: The CSV. It is replaced only once the new one is complete.
    """

    def __init__(self, path: str | Path = "predictions.csv") -> None:
        self.path = Path(path)
        self.count = 0
        self._rows: list[tuple[int, list[int], Tensor, Tensor]] = []

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage != "predict":
            return
        self._rows = []
        if self.path.is_dir() or self.path.suffix.lower() not in (".csv", ".txt", ""):
            raise InputError(f"the output must be a .csv file, got {self.path}")
        try:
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
        tickets = getattr(getattr(trainer, "datamodule", None), "tickets", None)
        if tickets is not None:
            index = tickets.index.tolist()
            if len(index) != len(outputs) or UNKNOWN in index:
                raise InputError(
                    f"the CSV needs one prediction for each sample, but the batch's {len(outputs)} rows cannot be "
                    "matched with its samples; a collate_fn, a hook or predict_step drops or adds rows"
                )
            if not tickets.real.any():  # stands in for a batch of damaged files
                return
        else:
            done = sum(len(rows) for loader, rows, *_ in self._rows if loader == dataloader_idx)
            index = [(done + row) * trainer.world_size + trainer.global_rank for row in range(len(outputs))]
        self._rows.append((dataloader_idx, index, *outputs.float().softmax(1).max(1)))

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        # Not in `on_predict_end`, which Lightning skips on a rank that has no sample.
        if stage != "predict" or trainer.predict_dataloaders is None:
            return
        rows = [
            (loader, *row)
            for loader, index, probability, label in self._rows
            for row in zip(index, label.tolist(), probability.tolist(), strict=True)
        ]
        if trainer.world_size > 1:
            gathered: list[Any] = [None] * trainer.world_size
            torch.distributed.all_gather_object(gathered, rows)
            rows = [row for part in gathered for row in part]
        self.count = len(rows)
        if trainer.is_global_zero:
            self._write(sorted(rows), trainer)

    def _write(self, rows: list[Any], trainer: Trainer) -> None:
        classes = getattr(getattr(trainer, "datamodule", None), "classes", None)
        # Only the loaders whose samples have numbers say which file a row is.
        loaders = CombinedLoader(trainer.predict_dataloaders).flattened
        files = [file_names(each.plan.recipe.dataset) if isinstance(each, IndexedLoader) else None for each in loaders]
        with (
            replacing(self.path) as draft,
            draft.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file,
        ):
            writer = csv.writer(file, lineterminator=os.linesep)
            writer.writerow(["file", "class", "probability"])
            for loader, index, label, probability in rows:
                name = classes[label] if classes and label < len(classes) else str(label)
                sample = names[index] if (names := files[loader]) else str(index)
                writer.writerow([_as_text(sample), _as_text(str(name)), f"{probability:.6f}"])


def _as_text(cell: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running the cell as a formula."""
    return f"'{cell}" if cell.startswith(_FORMULA_STARTS) else cell
