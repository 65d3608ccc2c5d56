"""Which rows of a step's batch only keep the ranks in step."""

from lightning.fabric.utilities.distributed import DistributedSamplerWrapper
from lightning.pytorch import Trainer
from torch import Tensor
from torch.utils._pytree import tree_leaves
from torch.utils.data import DistributedSampler

from lit_aug.datamodules import valid_rows

EVERY_ROW = slice(None)


def real_rows(trainer: Trainer, stage: str, loader_index: int, batch_index: int) -> Tensor | slice:
    """An index for the real rows, also of a plain loader. It is `EVERY_ROW` unless some are padding."""
    if trainer.world_size == 1:
        return EVERY_ROW
    if (tickets := getattr(getattr(trainer, "datamodule", None), "tickets", None)) is not None:
        # A mask makes the host wait for the device, so it is kept for the one step that needs it.
        return EVERY_ROW if tickets.real.all() else valid_rows(trainer)
    loaders = tree_leaves(trainer.train_dataloader if stage == "train" else getattr(trainer, f"{stage}_dataloaders"))
    loader = loaders[loader_index]
    sampler, size = getattr(loader, "sampler", None), getattr(loader, "batch_size", None)
    if type(sampler) in (DistributedSampler, DistributedSamplerWrapper) and size and sampler is not None:
        # These put the repeated samples last.
        real = len(range(sampler.rank, len(sampler.dataset), sampler.num_replicas))
        is_padded = real < len(sampler) and real < (batch_index + 1) * size
        return slice(max(0, real - batch_index * size)) if is_padded else EVERY_ROW
    return EVERY_ROW
