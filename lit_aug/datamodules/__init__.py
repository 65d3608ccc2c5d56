"""Data modules: loaders, and the hook that augments on the device."""

from lit_aug.datamodules.augmented import AugmentedDataModule
from lit_aug.datamodules.classification import ClassificationDataModule
from lit_aug.datamodules.colorization import ColorizationDataModule
from lit_aug.datamodules.padding import valid_rows
from lit_aug.datamodules.schedule import Schedule
from lit_aug.datamodules.wrapper import DataModuleWrapper

__all__ = [
    "AugmentedDataModule",
    "ClassificationDataModule",
    "ColorizationDataModule",
    "DataModuleWrapper",
    "Schedule",
    "valid_rows",
]
