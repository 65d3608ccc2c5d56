"""Networks for the reference tasks."""

from lit_aug.nn.resnet import SmallResNet
from lit_aug.nn.unet import HintUNet

__all__ = ["HintUNet", "SmallResNet"]
