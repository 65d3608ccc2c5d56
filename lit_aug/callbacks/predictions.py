"""Writes a classifier's predictions as a CSV."""

import csv
import os
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor

from lit_aug.core.errors import DataError, InputError
from lit_aug.core.files import replacing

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

    def on_predict_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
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
        else:
            done = sum(len(rows) for loader, rows, *_ in self._rows if loader == dataloader_idx)
            index = [(done + row) * trainer.world_size + trainer.global_rank for row in range(len(outputs))]
        self._rows.append((dataloader_idx, index, *outputs.float().softmax(1).max(1)))

    def on_predict_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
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
            self._write(sorted(rows), getattr(trainer, "datamodule", None))

    def _write(self, rows: list[Any], datamodule: Any) -> None:
        classes = getattr(datamodule, "classes", None)
        source = datamodule.source("predict") if hasattr(datamodule, "source") else None
        name_of = source.name if callable(getattr(source, "name", None)) else str  # type: ignore[union-attr]
        with (
            replacing(self.path) as draft,
            draft.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file,
        ):
            writer = csv.writer(file, lineterminator=os.linesep)
            writer.writerow(["file", "class", "probability"])
            for _, index, label, probability in rows:
                name = classes[label] if classes and label < len(classes) else str(label)
                writer.writerow([_as_text(name_of(index)), _as_text(name), f"{probability:.6f}"])


def _as_text(cell: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running the cell as a formula."""
    return f"'{cell}" if cell.startswith(_FORMULA_STARTS) else cell
