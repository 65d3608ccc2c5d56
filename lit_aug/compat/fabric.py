"""Fabric's helpers for a loader's sampler."""

from typing import Any

from lightning.fabric.utilities import data, distributed
from lightning_fabric.utilities import distributed as old_distributed
from torch.utils.data import DataLoader, DistributedSampler

_PADDING_LAST = (
    DistributedSampler.__iter__,
    distributed.DistributedSamplerWrapper.__iter__,
    old_distributed.DistributedSamplerWrapper.__iter__,
)


def set_sampler_epoch(loader: Any, epoch: int) -> None:
    data._set_sampler_epoch(loader, epoch)


def pads_at_the_end(sampler: Any) -> bool:
    """Whether `sampler` is one that Lightning gives to a loader on several ranks."""
    return getattr(type(sampler), "__iter__", None) in _PADDING_LAST


def sharded(loader: Any, rank: int, world_size: int) -> Any:
    """A map-style DataLoader, made anew to read one rank's share. Anything else must shard itself."""
    if not isinstance(loader, DataLoader) or data.has_iterable_dataset(loader):
        return loader
    sampler = getattr(loader.batch_sampler, "sampler", loader.sampler)
    if isinstance(sampler, DistributedSampler):
        return loader
    share = distributed.DistributedSamplerWrapper(sampler, num_replicas=world_size, rank=rank, shuffle=False)
    return data._update_dataloader(loader, share)
