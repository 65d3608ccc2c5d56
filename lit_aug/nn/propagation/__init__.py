"""A colorizer's network that spreads hints by Gaussian-process regression."""

from lit_aug.nn.propagation.network import PropagationNet

__all__ = ["PropagationNet"]
