"""Which rows of a step's batch are real, and which only keep the ranks in step."""

from typing import Any

import numpy as np
import torch
from lightning.pytorch import Trainer
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import BatchSampler

from lit_aug.compat.fabric import pads_at_the_end
from lit_aug.compat.trainer import running_loaders
from lit_aug.core.errors import InputError
from lit_aug.datamodules.envelope import SampleIds

EVERY_ROW = slice(None)


def valid_rows(trainer: Trainer) -> Tensor | slice:
    """Which rows of the current batch are real samples, and not padding that keeps the ranks in step.

    Index a step's predictions and labels with it, so that a metric of your own counts each sample once.

    Args:
        trainer: The Trainer that is running the step.

    Returns:
        A `(B,)` boolean tensor on the model's device. Outside a run, or without a lit_aug data module, it is
            `slice(None)`: every row.

    Examples:
        >>> import lightning
        >>> import lit_aug
        >>> class Model(lightning.LightningModule):
        ...     def test_step(self, batch, batch_idx):
        ...         images, labels = batch
        ...         print(labels[lit_aug.valid_rows(self.trainer)].tolist())
        >>> trainer = lightning.Trainer(devices=1, logger=False, enable_progress_bar=False, limit_test_batches=1)
        >>> data = lit_aug.ClassificationDataModule(image_size=16, batch_size=4)
        >>> _ = trainer.test(Model(), data, verbose=False)  # one rank needs no padding
        [0, 1, 2, 3]
    """
    ids = _sample_ids(trainer)
    return EVERY_ROW if ids is None else _on_device(ids.real, trainer)


def real_rows(trainer: Trainer, loader_index: int, batch_index: int, count: int) -> Tensor | slice:
    """An index for the real ones of a step's `count` results, also from a plain loader.

    It is `EVERY_ROW` unless some are padding, since a mask makes the host wait for the device. Padding that cannot be
    told apart is an error in evaluation. In training it counts, as the model did train on it.
    """
    ids = _sample_ids(trainer)
    real: NDArray | None
    if ids is not None:
        real = ids.real  # ours also pad for damaged files
    elif trainer.world_size == 1:
        return EVERY_ROW
    elif (real := real_samples(running_loaders(trainer)[loader_index], batch_index)) is None:
        return _untold(trainer, "the loader's batch_sampler does not say where it is")
    if real.all():
        return EVERY_ROW
    if len(real) != count and real.any():
        return _untold(trainer, "the predictions do not have a row per sample")
    return _on_device(np.resize(real, count), trainer)


def _untold(trainer: Trainer, reason: str) -> slice:
    if trainer.training:
        return EVERY_ROW
    raise InputError(
        f"the scores would count the padding that keeps the ranks in step, since {reason}; evaluate with devices=1"
    )


def real_samples(loader: Any, batch_index: int) -> NDArray | None:
    """A flag for each sample of a plain loader's batch; empty without padding, and None if that could be anywhere."""
    batches = getattr(loader, "batch_sampler", None)
    sampler: Any = getattr(loader if batches is None else batches, "sampler", None)
    if not pads_at_the_end(sampler) or len(sampler) * sampler.num_replicas <= len(sampler.dataset):
        return np.ones(0, bool)
    if batches is not None and type(batches).__iter__ is not BatchSampler.__iter__:
        return None
    real = len(range(sampler.rank, len(sampler.dataset), sampler.num_replicas))
    size = 1 if batches is None else batches.batch_size
    return np.arange(batch_index * size, min((batch_index + 1) * size, len(sampler))) < real


def _sample_ids(trainer: Trainer) -> SampleIds | None:
    datamodule = getattr(trainer, "datamodule", None)
    if not isinstance(ids := getattr(datamodule, "tickets", None), SampleIds):
        return None
    if getattr(datamodule, "_hides_padding", False):
        _untold(trainer, "a collate_fn or a hook changes the number of rows")
    return ids


def _on_device(real: NDArray, trainer: Trainer) -> Tensor:
    return torch.from_numpy(real).to(trainer.strategy.root_device, non_blocking=True)
