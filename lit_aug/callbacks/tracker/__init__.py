"""Metrics for a module that has none of its own."""

from lit_aug.callbacks.tracker.callback import MetricTracker

__all__ = ["MetricTracker"]
