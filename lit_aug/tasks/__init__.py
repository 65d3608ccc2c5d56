"""Small reference LightningModules."""

from lit_aug.tasks.classifier import Classifier
from lit_aug.tasks.colorizer import Colorizer

__all__ = ["Classifier", "Colorizer"]
