"""Callbacks."""

from lit_aug.callbacks.predictions import PredictionWriter

__all__ = ["PredictionWriter"]
