"""A model's graph for TensorBoard, taken from a copy so that the run cannot notice."""

from lit_aug.callbacks.graphs.logger import GraphLogger, log_graph

__all__ = ["GraphLogger", "log_graph"]
