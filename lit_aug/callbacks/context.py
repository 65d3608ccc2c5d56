"""What a callback asks the Trainer and its data module."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from lightning.pytorch import Trainer

from lit_aug.compat.lightning import is_a
from lit_aug.core.roles import Roles
from lit_aug.datamodules.base import DataModule
from lit_aug.datamodules.classification import ClassificationDataModule
from lit_aug.datamodules.loaders.sampling import Shard
from lit_aug.datamodules.ranks import from_all_ranks


def stage_of(trainer: Trainer) -> str:
    return "train" if trainer.training else "test" if trainer.testing else "val"


def is_sharded(trainer: Trainer) -> bool:
    names = "FSDPStrategy", "DeepSpeedStrategy", "ModelParallelStrategy"
    return is_a(trainer.strategy, *(f"strategies.{name}" for name in names))


def repeats_another_rank(trainer: Trainer) -> bool:
    """Tensor-parallel ranks all see the same samples, and only the first of them counts. Every rank must ask."""
    shard = Shard.of(trainer)
    if shard.world_size == trainer.world_size:
        return False
    return from_all_ranks(shard.rank).index(shard.rank) != trainer.global_rank


def datamodule_of(trainer: Trainer) -> Any:
    return getattr(trainer, "datamodule", None)


def our_datamodule(trainer: Trainer) -> DataModule | None:
    datamodule = datamodule_of(trainer)
    return datamodule if isinstance(datamodule, DataModule) else None


def class_names(datamodule: Any) -> Sequence[str]:
    """Empty unless the data module lists its `classes`."""
    names = getattr(datamodule, "classes", None)
    is_list = isinstance(names, Sequence | np.ndarray) and not isinstance(names, str)
    return [str(name) for name in names] if is_list else []  # type: ignore[union-attr]


def known_classes(trainer: Trainer) -> Sequence[str]:
    """The data module's class names, or else the module's."""
    return class_names(datamodule_of(trainer)) or class_names(trainer.lightning_module)


def is_multilabel(trainer: Trainer) -> bool:
    """Whether the module or its data says that a sample has any number of labels."""
    datamodule = datamodule_of(trainer)
    if getattr(trainer.lightning_module, "task", None) == "multilabel":
        return True
    if not isinstance(datamodule, ClassificationDataModule):
        return False
    return bool(datamodule.multilabel) if trainer.state.fn == "predict" else datamodule.has_several_labels()


def roles_of(trainer: Trainer, split: str) -> Roles | None:
    datamodule = our_datamodule(trainer)
    return None if datamodule is None else datamodule.roles_for(split, datamodule.current_loader)
