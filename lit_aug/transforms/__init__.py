"""Batch transforms with the names and arguments of `torchvision.transforms.v2`, drawn per sample.

A transform takes images `(B, C, H, W)`, volumes `(B, C, D, H, W)` or clips `(B, T, C, H, W)`, alone or in a batch with
their labels, masks, boxes and keypoints; see `Transform.forward`. Unsigned images (uint8 and uint16) come out as
float32 in 0..1, and floating dtypes are kept. A `fill` or a threshold is on the scale of the pipeline's input: 128 is
grey for uint8.
"""

import sys

from lit_aug.functional._options import InterpolationMode
from lit_aug.transforms._augmix import AugMix
from lit_aug.transforms._base import Transform
from lit_aug.transforms._channels import Grayscale, RandomChannelPermutation
from lit_aug.transforms._color import ColorJitter, RandomBrightnessContrast, RandomGrayscale, RandomPhotometricDistort
from lit_aug.transforms._colorization import ColorHints, LabToRGB, RGBToLab
from lit_aug.transforms._complex import (
    CenteredFFT,
    CenteredIFFT,
    ComplexNoise,
    Magnitude,
    NormalizeMagnitude,
    RandomPhase,
    RandomUndersample,
)
from lit_aug.transforms._compose import Compose
from lit_aug.transforms._containers import MultiView, RandomApply, RandomChoice
from lit_aug.transforms._crops import CenterCrop, Pad, RandomCrop, RandomResizedCrop, Resize, ResizeToFit
from lit_aug.transforms._deform import ElasticTransform, RandomPerspective
from lit_aug.transforms._degrade import JPEG, CoarseDropout, MotionBlur
from lit_aug.transforms._filters import GaussianBlur, GaussianNoise, RandomLowResolution
from lit_aug.transforms._fixed_crops import FiveCrop, TenCrop
from lit_aug.transforms._foreign import Lambda
from lit_aug.transforms._intensity import (
    RandomIntensityGamma,
    RandomIntensityScale,
    RandomIntensityShift,
    ScaleByPercentiles,
)
from lit_aug.transforms._iou_crop import RandomIoUCrop
from lit_aug.transforms._learnable import LearnablePolicy, WeightedPolicy
from lit_aug.transforms._loading import load_transform
from lit_aug.transforms._markers import Barrier, Identity, InputAndTarget, ToDtype, ToImage, ToTensor
from lit_aug.transforms._mixing import CutMix, MixUp
from lit_aug.transforms._policies import (
    OP_NAMES,
    AutoAugment,
    AutoAugmentPolicy,
    NamedOp,
    RandAugment,
    TrivialAugmentWide,
)
from lit_aug.transforms._sanitize import SanitizeBoundingBoxes
from lit_aug.transforms._separately import PerChannel, PerItem
from lit_aug.transforms._sizes import (
    PadIfNeeded,
    PadToLargest,
    RandomResize,
    RandomShortestSize,
    RandomZoomOut,
    ScaleJitter,
)
from lit_aug.transforms._timm import TimmAugment
from lit_aug.transforms._tones import (
    CLAHE,
    RandomAdjustSharpness,
    RandomAutocontrast,
    RandomEqualize,
    RandomGamma,
    RandomInvert,
    RandomPosterize,
    RandomSolarize,
)
from lit_aug.transforms._values import (
    IMAGENET_MEAN,
    IMAGENET_STD,
    Denormalize,
    IntensityWindow,
    Normalize,
    RandomErasing,
    RepeatChannels,
    Standardize,
)
from lit_aug.transforms._warps import (
    RandomAffine,
    RandomFlip,
    RandomHorizontalFlip,
    RandomQuarterTurn,
    RandomRotation,
    RandomVerticalFlip,
)

# Pickles name this module as it was called in the first release.
sys.modules[f"{__name__}._plumbing"] = sys.modules[Identity.__module__]

__all__ = [
    "CLAHE",
    "IMAGENET_MEAN",
    "IMAGENET_STD",
    "JPEG",
    "OP_NAMES",
    "AugMix",
    "AutoAugment",
    "AutoAugmentPolicy",
    "Barrier",
    "CenterCrop",
    "CenteredFFT",
    "CenteredIFFT",
    "CoarseDropout",
    "ColorHints",
    "ColorJitter",
    "ComplexNoise",
    "Compose",
    "CutMix",
    "Denormalize",
    "ElasticTransform",
    "FiveCrop",
    "GaussianBlur",
    "GaussianNoise",
    "Grayscale",
    "Identity",
    "InputAndTarget",
    "IntensityWindow",
    "InterpolationMode",
    "LabToRGB",
    "Lambda",
    "LearnablePolicy",
    "Magnitude",
    "MixUp",
    "MotionBlur",
    "MultiView",
    "NamedOp",
    "Normalize",
    "NormalizeMagnitude",
    "Pad",
    "PadIfNeeded",
    "PadToLargest",
    "PerChannel",
    "PerItem",
    "RGBToLab",
    "RandAugment",
    "RandomAdjustSharpness",
    "RandomAffine",
    "RandomApply",
    "RandomAutocontrast",
    "RandomBrightnessContrast",
    "RandomChannelPermutation",
    "RandomChoice",
    "RandomCrop",
    "RandomEqualize",
    "RandomErasing",
    "RandomFlip",
    "RandomGamma",
    "RandomGrayscale",
    "RandomHorizontalFlip",
    "RandomIntensityGamma",
    "RandomIntensityScale",
    "RandomIntensityShift",
    "RandomInvert",
    "RandomIoUCrop",
    "RandomLowResolution",
    "RandomPerspective",
    "RandomPhase",
    "RandomPhotometricDistort",
    "RandomPosterize",
    "RandomQuarterTurn",
    "RandomResize",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomShortestSize",
    "RandomSolarize",
    "RandomUndersample",
    "RandomVerticalFlip",
    "RandomZoomOut",
    "RepeatChannels",
    "Resize",
    "ResizeToFit",
    "SanitizeBoundingBoxes",
    "ScaleByPercentiles",
    "ScaleJitter",
    "Standardize",
    "TenCrop",
    "TimmAugment",
    "ToDtype",
    "ToImage",
    "ToTensor",
    "Transform",
    "TrivialAugmentWide",
    "WeightedPolicy",
    "load_transform",
]
