"""Data modules: loaders, and the hook that augments on the device."""

from lit_aug.datamodules.augmented import AugmentedDataModule
from lit_aug.datamodules.classification import ClassificationDataModule
from lit_aug.datamodules.hooks import valid_rows

__all__ = ["AugmentedDataModule", "ClassificationDataModule", "valid_rows"]
