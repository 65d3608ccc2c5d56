"""Small reference LightningModules."""

from lit_aug.tasks.classifier import Classifier

__all__ = ["Classifier"]
