"""Who reads a loader."""

import os
from typing import NamedTuple

import torch
from lightning.pytorch import Trainer

from lit_aug.datamodules.loaders.sampling import Shard


class Consumer(NamedTuple):
    """A Trainer's loop, or without `trainer` one of the user's."""

    device: torch.device
    shard: Shard = Shard()
    epoch: int = 0
    trainer: Trainer | None = None
    reads_once: bool = False  # so that nothing is gained by keeping what it reads

    @classmethod
    def of(cls, trainer: Trainer | None) -> "Consumer":
        if trainer is None:
            return cls(torch.device("cpu"))
        reads_once = trainer.state.fn != "fit" or trainer.max_epochs == 1
        return cls(trainer.strategy.root_device, Shard.of(trainer), trainer.current_epoch, trainer, reads_once)

    @property
    def ranks_on_node(self) -> int:
        """How many processes share this machine's cores."""
        if self.trainer is not None:
            return self.trainer.num_devices
        ranks = self.shard.world_size
        return int(os.environ.get("LOCAL_WORLD_SIZE", min(ranks, torch.cuda.device_count() or ranks)))
