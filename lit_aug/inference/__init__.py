"""A finished model without a Trainer: loading, predicting and exporting."""

from lit_aug.inference.loading import load
from lit_aug.inference.predictor import Prediction, Predictor

__all__ = ["Prediction", "Predictor", "load"]
