"""A model's graph, taken from a copy so that the run cannot notice."""

from lit_aug.callbacks.graphs.callback import GraphLogger, log_graph

__all__ = ["GraphLogger", "log_graph"]
