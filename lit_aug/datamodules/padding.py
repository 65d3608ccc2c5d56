"""Which rows of a step's batch are real, and which only keep the ranks in step."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from lightning.fabric.utilities.distributed import DistributedSamplerWrapper
from lightning.pytorch import Trainer
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import BatchSampler, DistributedSampler

from lit_aug.datamodules import counters
from lit_aug.datamodules.envelope import Tickets

EVERY_ROW = slice(None)

_PADDING_LAST = (DistributedSampler.__iter__, DistributedSamplerWrapper.__iter__)


def valid_rows(trainer: Trainer) -> Tensor | slice:
    """Which rows of the current batch are real, and not padding that keeps the ranks in step.

    A boolean tensor on the model's device. Without a lit_aug data module it is `slice(None)`: every row.
    """
    tickets = _tickets(trainer)
    return EVERY_ROW if tickets is None else _on_device(tickets.real, trainer)


def real_rows(
    trainer: Trainer, loader_index: int, batch_index: int, count: int, warn: Callable[[str], None]
) -> Tensor | slice:
    """An index for the real ones of a step's `count` results, also from a plain loader.

    It is `EVERY_ROW` unless some are padding, since a mask makes the host wait for the device. Where the padding
    cannot be told apart, `warn` is given the reason.
    """
    tickets = _tickets(trainer)
    if trainer.world_size == 1 and tickets is None:  # ours also pad for damaged files
        return EVERY_ROW
    real: NDArray | None
    if tickets is not None:
        real = tickets.real
    elif (real := real_samples(counters.running_loaders(trainer)[loader_index], batch_index)) is None:
        warn("counts the ranks' padding, since the loader's batch_sampler does not say where it is")
        return EVERY_ROW
    if real.all():
        return EVERY_ROW
    if len(real) != count and real.any():
        warn("counts the ranks' padding, since the predictions do not have a row per sample")
        return EVERY_ROW
    return _on_device(np.resize(real, count), trainer)


def real_samples(loader: Any, batch_index: int) -> NDArray | None:
    """A flag for each sample of a plain loader's batch; empty without padding, and None if that could be anywhere."""
    batches = getattr(loader, "batch_sampler", None)
    sampler: Any = getattr(loader if batches is None else batches, "sampler", None)
    if getattr(type(sampler), "__iter__", None) not in _PADDING_LAST:
        return np.ones(0, bool)
    real = len(range(sampler.rank, len(sampler.dataset), sampler.num_replicas))
    if real >= len(sampler):
        return np.ones(0, bool)
    if batches is not None and type(batches).__iter__ is not BatchSampler.__iter__:
        return None
    size = 1 if batches is None else batches.batch_size
    return np.arange(batch_index * size, min((batch_index + 1) * size, len(sampler))) < real


def _tickets(trainer: Trainer) -> Tickets | None:
    tickets = getattr(getattr(trainer, "datamodule", None), "tickets", None)
    return tickets if isinstance(tickets, Tickets) else None


def _on_device(real: NDArray, trainer: Trainer) -> Tensor:
    return torch.from_numpy(real).to(trainer.strategy.root_device, non_blocking=True)
