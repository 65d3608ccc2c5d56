"""Networks for the reference tasks."""

from lit_aug.nn.resnet import SmallResNet

__all__ = ["SmallResNet"]
