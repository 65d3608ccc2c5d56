"""Callbacks."""

from lit_aug.callbacks.predictions import PredictionWriter
from lit_aug.callbacks.tracker import MetricTracker

__all__ = ["MetricTracker", "PredictionWriter"]
