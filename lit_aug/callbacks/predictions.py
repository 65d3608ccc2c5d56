"""Writes a classifier's predictions as a CSV."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from lightning.pytorch import LightningModule, Trainer
from torch import Tensor

from lit_aug.callbacks.context import datamodule_of, is_multilabel, known_classes, repeats_another_rank
from lit_aug.callbacks.outputs import OutputReader, check_outputs, outputs_of
from lit_aug.callbacks.scores import Backlog
from lit_aug.callbacks.tables import write_csv
from lit_aug.compat.lightning import Callback, flat_loaders
from lit_aug.core import checks
from lit_aug.core.errors import DataError, InputError
from lit_aug.core.files import as_path, is_folder
from lit_aug.core.logits import OutputKind, checked_kind, probabilities, refuse_nan
from lit_aug.datamodules.envelope import UNKNOWN
from lit_aug.datamodules.loaders.indexed import IndexedLoader
from lit_aug.datamodules.loaders.sampling import Shard
from lit_aug.datamodules.ranks import from_all_ranks
from lit_aug.metrics._thresholds import named


class _Row(NamedTuple):
    loader: int
    sample: int
    classes: list[tuple[int, float]]  # each with its probability
    is_nan: bool


class PredictionWriter(Callback, OutputReader):
    """During `predict`, writes `file,class,probability` for each sample once, in order, on any number of ranks.

    `predict_step` must return scores `(B, classes)`, or `(B, 1)` for two classes. Samples that are not files, and
    classes without names, appear as numbers. With several labels, the cells list all above their thresholds, as `a;b`.

    Args:
        path: The CSV. It is replaced only once the new one is complete.
        top_k: Write that many classes, likeliest first; from the second on as `class_2,probability_2`.
        outputs: Whether the scores are `"logits"` or `"probabilities"`. By default a `Classifier` gives logits, and of
            any other module the first batch tells.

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

    def __init__(
        self, path: str | Path = "predictions.csv", top_k: int | None = None, *, outputs: OutputKind | None = None
    ) -> None:
        self.outputs = checked_kind(outputs)
        self.top_k = None if top_k is None else checks.integer("top_k", top_k, 1)
        self.path = as_path(path)
        self.count = 0
        self._rows: list[_Row] = []
        self._done: Counter[int] = Counter()  # by loader

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage != "predict":
            return
        self._rows, self._done = [], Counter()
        self._outputs, self._backlog = outputs_of(trainer), Backlog(self._keep)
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
            raise InputError(
                f"predict_step must return logits or probabilities of shape (B, classes) for the CSV, got {got}"
            )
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
        multilabel = is_multilabel(trainer)
        logits = self._outputs.logits(outputs.float(), multilabel)
        shares = probabilities(logits, multilabel, len(known_classes(trainer)) if logits.shape[1] == 1 else None)
        count = None if self._lists_all(trainer) else self.top_k or 1
        self._backlog.add(dataloader_idx, index, shares, count, getattr(pl_module, "class_thresholds", None))

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        # Not in `on_predict_end`, which Lightning skips on a rank that has no sample.
        if stage != "predict" or trainer.predict_dataloaders is None:
            return
        self._backlog.flush()
        rows, self._rows = self._rows, []
        if trainer.world_size > 1:
            rows = [row for theirs in from_all_ranks([] if repeats_another_rank(trainer) else rows) for row in theirs]
        check_outputs(self._outputs, trainer)
        refuse_nan(sum(row.is_nan for row in rows))
        self.count = len(rows)
        if trainer.is_global_zero:
            write_csv(self.path, self._table(sorted(rows), trainer))

    def _reads_model(self, trainer: Trainer) -> bool:
        return trainer.state.fn == "predict"

    def _keep(self, loader: int, samples: list[int], shares: Tensor, count: int | None, thresholds: Any) -> None:
        """Only what will be written."""
        columns = samples, named(shares, count, thresholds), shares.isnan().any(1).tolist()
        self._rows += [_Row(loader, *row) for row in zip(*columns, strict=True)]

    def _table(self, rows: list[_Row], trainer: Trainer) -> Iterator[list[Any]]:
        classes, lists_all = known_classes(trainer), self._lists_all(trainer)
        count = 1 if lists_all or not rows else len(rows[0].classes)
        ends = ["", *(f"_{place}" for place in range(2, count + 1))]
        yield ["file", *(name + end for end in ends for name in ("class", "probability"))]
        # Only the loaders whose samples have numbers say which file a row is.
        loaders = flat_loaders(trainer.predict_dataloaders)
        files = [each.sample_names() if isinstance(each, IndexedLoader) else None for each in loaders]
        for row in rows:
            names = [classes[label] if label < len(classes) else str(label) for label, _ in row.classes]
            shares = [f"{share:.6f}" for _, share in row.classes]
            if lists_all:
                names, shares = [";".join(names)], [";".join(shares)]
            sample = own[row.sample] if (own := files[row.loader]) else row.sample
            yield [sample, *(cell for pair in zip(names, shares, strict=True) for cell in pair)]

    def _lists_all(self, trainer: Trainer) -> bool:
        return self.top_k is None and is_multilabel(trainer)
