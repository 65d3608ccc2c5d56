"""Networks, complex layers and losses."""

from lit_aug.nn import complex as _complex
from lit_aug.nn.color_bins import ColorBins
from lit_aug.nn.complex import *  # noqa: F403
from lit_aug.nn.perceptual import PerceptualLoss
from lit_aug.nn.propagation import PropagationNet
from lit_aug.nn.resnet import SmallResNet
from lit_aug.nn.unet import HintUNet

__all__ = ["ColorBins", "HintUNet", "PerceptualLoss", "PropagationNet", "SmallResNet"]
__all__ += _complex.__all__
