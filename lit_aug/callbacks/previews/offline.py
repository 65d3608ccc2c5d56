"""Previews without a Trainer: of an epoch's first batch, of a training step, or of one file."""

import contextlib
import dataclasses
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
from lightning.pytorch import LightningDataModule

from lit_aug import transforms as T
from lit_aug.callbacks.context import class_names
from lit_aug.callbacks.loggers import save_png
from lit_aug.callbacks.previews.comparison import Comparison, Statistic, normalization
from lit_aug.callbacks.previews.page import Page, Samples, names_in
from lit_aug.compat.lightning import flat_loaders, is_a, is_overridden
from lit_aug.core import checks
from lit_aug.core.errors import DataError, InputError, InputTypeError, MissingDataError
from lit_aug.core.files import as_path, is_folder
from lit_aug.core.random import preserved_rng
from lit_aug.datamodules.augmenter import SPLITS
from lit_aug.datamodules.base import DataModule
from lit_aug.datamodules.envelope import envelopes_in
from lit_aug.datamodules.loaders.standalone import RawEpoch
from lit_aug.datasets.metadata import file_of

_SETUP_STAGES = {"train": "fit", "val": "validate", "test": "test", "predict": "predict"}
_SAMPLES = 8
_STEP_CELL, _FILE_CELL = 192, 384
_CPU = torch.device("cpu")


class Pace(NamedTuple):
    """What decides the batches of a Trainer's step, by the names of its arguments."""

    world_size: int = 1
    accumulate_grad_batches: int = 1
    limit_train_batches: int | float | None = None

    def batches(self, data: DataModule) -> int | None:
        """Of one rank in an epoch. None if a stream does not tell."""
        length, limit = data.raw_epoch("train", 0, 0, self.world_size).length(), self.limit_train_batches
        if isinstance(limit, int):
            return limit if length is None else min(length, limit)
        return length if length is None or limit is None else int(length * limit)

    def steps(self, data: DataModule) -> int | None:
        """In an epoch."""
        return None if (batches := self.batches(data)) is None else math.ceil(batches / self.accumulate_grad_batches)


def write_preview(
    datamodule: LightningDataModule,
    path: str | Path,
    *,
    split: str | None = None,
    samples: int | None = None,
    epoch: int | None = None,
    step: int | None = None,
    file: str | Path | None = None,
    mean: Statistic = None,
    std: Statistic = None,
) -> Path | str:
    """Write `BatchPreview`'s sheet as a PNG, without a Trainer or a model: of a first batch, a `step` or a `file`.

    With a lit_aug data module these are the very samples and draws that a run on one device gets.

    Args:
        datamodule: Any Lightning data module. One that is not lit_aug's gives a single row.
        path: The `.png` file to write, as a path or a URL.
        split: `"train"`, `"val"`, `"test"` or `"predict"`. By default training, or the split that has `file`.
        samples: How many columns, at most. By default 8, or all those of a `step`.
        epoch: The epoch whose order and random draws to show; by default 0.
        step: Show the batch of this training step, counted from 0 through all epochs.
        file: Show this one file of the data, as `epoch` draws it.
        mean: With `std`, the normalisation that the dataset itself applies: one value, or one per channel. A
            pipeline's `Normalize` is undone without it.
        std: The standard deviation that goes with `mean`.

    Returns:
        The path of the file, or its URL if it is remote.

    Examples:
        >>> import lit_aug
        >>> data = lit_aug.ClassificationDataModule(image_size=16, batch_size=4)  # the built-in demo pictures
        >>> lit_aug.write_preview(data, "preview.png", step=200).is_file()
        True
    """
    path, request = checked_path(path), Request(split, samples, epoch, step, file, normalization(mean, std))
    save_png(request.page(datamodule).picture(), path)
    return path


def checked_path(path: str | Path) -> Path | str:
    if Path(path := as_path(path)).suffix.lower() != ".png" or is_folder(path):
        raise InputError(f"the preview's path must be a .png file, got {path}")
    return path


@dataclasses.dataclass
class Request:
    """What to show, as `write_preview` takes it."""

    split: str | None
    samples: int | None
    epoch: int | None
    step: int | None
    file: str | Path | None
    normalize: T.Normalize | None = None

    def __post_init__(self) -> None:
        for name, low in (("samples", 1), ("epoch", 0), ("step", 0)):
            if getattr(self, name) is not None:
                setattr(self, name, checks.integer(name, getattr(self, name), low))
        if self.split is not None:
            checks.one_of("split", self.split, SPLITS)
        if self.step is not None and (self.epoch is not None or self.file is not None):
            raise InputError("step counts through all epochs and shows a whole batch, so it takes no epoch and no file")
        if self.step is not None and self.split not in (None, "train"):
            raise InputError(f"step is a step of training, but split is {self.split!r}")

    def page(self, datamodule: LightningDataModule, pace: Pace = Pace()) -> Page:  # noqa: B008
        if not is_a(datamodule, "LightningDataModule"):
            raise InputTypeError(f"datamodule must be a LightningDataModule, got {type(datamodule).__name__}")
        split, epoch, is_first = self.split or "train", self.epoch or 0, self.step is None and self.file is None
        with preserved_rng(_CPU), torch.no_grad():
            if isinstance(datamodule, DataModule) and self.step is not None:
                return self._of_step(datamodule, self.step, pace)
            if isinstance(datamodule, DataModule) and self.file is not None:
                return self._of_file(datamodule, Path(self.file).expanduser(), epoch, pace.world_size)
            if not is_first:
                raise InputError(f"step and file need one of lit_aug's data modules, got a {type(datamodule).__name__}")
            page, count = Page(f"{split}, epoch {epoch}"), self.samples or _SAMPLES
            if isinstance(datamodule, DataModule):
                self._add(page, datamodule, datamodule.raw_epoch(split, epoch), 0, count)
            else:
                comparison = Comparison.of(_first_batch(datamodule, split), None, datamodule, count)
                page.add(comparison.rows(self.normalize), comparison.after.captions(class_names(datamodule)), Samples())
            return page

    def _of_step(self, data: DataModule, step: int, pace: Pace) -> Page:
        """Every rank's batches whose gradients are summed in it."""
        if (batches := pace.batches(data)) == 0:
            raise InputError(f"limit_train_batches={pace.limit_train_batches} leaves no training step to show")
        each = pace.accumulate_grad_batches
        epoch, within = (0, step) if batches is None else divmod(step, math.ceil(batches / each))
        numbers = range(within * each, min((within + 1) * each, batches or (within + 1) * each))
        place = f"batch {numbers[0]}" if len(numbers) == 1 else f"batches {numbers[0]} to {numbers[-1]}"
        ranks = f", on each of {pace.world_size} ranks" if pace.world_size > 1 else ""
        page = Page(f"train, step {step}: epoch {epoch}, {place}{ranks}", _STEP_CELL)
        for rank in range(pace.world_size):
            raw = data.raw_epoch("train", epoch, rank, pace.world_size)
            if raw.indexed is None and pace.world_size > 1:
                raise InputError("the ranks of a run share a stream out themselves, so its steps cannot be shown")
            for number in numbers:
                if (room := (self.samples or checks.MAX_SIDE) - len(page)) > 0:
                    self._add(page, data, raw, number, room)
        return page

    def _of_file(self, data: DataModule, file: Path, epoch: int, world_size: int) -> Page:
        """In its batch, which has its partner in mixing."""
        split, index = _find(data, file, [self.split] if self.split else ["train", "val", "test"])
        ranks = world_size if split == "train" else 1
        for rank in range(ranks):
            raw = data.raw_epoch(split, epoch, rank, ranks)
            if (number := raw.batch_with(index)) is not None:
                page = Page(f"{split}, epoch {epoch}, batch {number}" + (f" of rank {rank}" * (ranks > 1)), _FILE_CELL)
                self._add(page, data, raw, number, checks.MAX_SIDE, index)
                return page
        raise DataError(f"epoch {epoch} does not draw {file}, because of the sampler or drop_last; try another epoch")

    def _add(
        self, page: Page, data: DataModule, raw: RawEpoch, number: int, count: int, index: int | None = None
    ) -> None:
        """At most `count` samples of a batch, or the one with `index`."""
        with _whole_pictures(data, count):
            if (batch := raw.batch(number)) is None:
                raise DataError(f"there is no {raw.split} batch {number} to show")
        batch = data.transfer_batch_to_device(data.on_before_batch_transfer(batch, 0), _CPU, 0)
        envelope = envelopes_in(batch)[0]
        envelope = envelope.with_an_id_for_each_row(data.roles_for(envelope.split, envelope.loader))
        samples = Samples(
            names_in(envelope, raw.indexed.sample_names() if raw.indexed is not None else None),
            data.draws(envelope, raw.epoch),
        )
        only = None
        if index is not None:
            indices = [] if envelope.ids is None else envelope.ids.index.tolist()
            if index not in indices:
                raise DataError(f"{self.file} is damaged, or a collate_fn or a hook has changed the rows of its batch")
            only = indices.index(index)
            count = only + 1
        comparison = Comparison.of(data.finish(envelope, raw.epoch), envelope, data, count, epoch=raw.epoch)
        page.add(comparison.rows(self.normalize), comparison.after.captions(class_names(data)), samples, only)


@contextlib.contextmanager
def _whole_pictures(data: DataModule, count: int) -> Iterator[None]:
    usual, data.originals = data.originals, count
    try:
        yield
    finally:
        data.originals = usual


def _find(data: DataModule, file: Path, splits: list[str]) -> tuple[str, int]:
    """The split and the index of a file, by its path or by the name that the sheets show."""
    problems = []
    for split in splits:
        try:
            loader = data.raw_epoch(split, 0).indexed
        except DataError as error:  # another split may have it
            problems.append(error)
            continue
        for index, name in enumerate((loader is not None and loader.sample_names()) or ()):
            assert loader is not None
            if name == file.as_posix() or _is_same(file, name, file_of(loader.data.spec.dataset, index)):
                return split, index
    if len(problems) == len(splits):
        raise problems[0]
    if not file.is_file():
        raise MissingDataError(f"the file {file} does not exist, and no {' or '.join(splits)} file has that name")
    raise DataError(f"{file} is not among the {' or '.join(splits)} files of the data")


def _is_same(file: Path, name: str, path: str | None) -> bool:
    """The name is compared first, which spares the disk."""
    if path is None or os.path.basename(name).casefold() != file.name.casefold():  # noqa: PTH119
        return False
    return file.is_file() and Path(path).is_file() and file.samefile(path)


def _first_batch(datamodule: LightningDataModule, split: str) -> Any:
    if not is_overridden(f"{split}_dataloader", datamodule):
        raise DataError(f"{type(datamodule).__name__} has no {split}_dataloader")
    datamodule.prepare_data()
    datamodule.setup(_SETUP_STAGES[split])
    if (batch := next(iter(flat_loaders(getattr(datamodule, f"{split}_dataloader")())[0]), None)) is None:
        raise DataError(f"there is no {split} batch to show")
    batch = datamodule.transfer_batch_to_device(datamodule.on_before_batch_transfer(batch, 0), _CPU, 0)
    return datamodule.on_after_batch_transfer(batch, 0)
