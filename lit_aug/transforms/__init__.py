"""Batch transforms with the names and arguments of `torchvision.transforms.v2`, drawn per sample."""

from lit_aug.functional._options import InterpolationMode
from lit_aug.transforms._base import Compose, Transform
from lit_aug.transforms._color import ColorJitter, RandomGrayscale
from lit_aug.transforms._colorization import ColorHints, LabToRGB, RGBToLab
from lit_aug.transforms._crops import CenterCrop, Pad, RandomCrop, RandomResizedCrop, Resize
from lit_aug.transforms._foreign import Lambda
from lit_aug.transforms._plumbing import Barrier, Identity, ToDtype, ToImage, ToTensor
from lit_aug.transforms._values import IMAGENET_MEAN, IMAGENET_STD, Normalize, RandomErasing
from lit_aug.transforms._warps import RandomAffine, RandomHorizontalFlip, RandomRotation, RandomVerticalFlip

__all__ = [
    "IMAGENET_MEAN",
    "IMAGENET_STD",
    "Barrier",
    "CenterCrop",
    "ColorHints",
    "ColorJitter",
    "Compose",
    "Identity",
    "InterpolationMode",
    "LabToRGB",
    "Lambda",
    "Normalize",
    "Pad",
    "RGBToLab",
    "RandomAffine",
    "RandomCrop",
    "RandomErasing",
    "RandomGrayscale",
    "RandomHorizontalFlip",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomVerticalFlip",
    "Resize",
    "ToDtype",
    "ToImage",
    "ToTensor",
    "Transform",
]
