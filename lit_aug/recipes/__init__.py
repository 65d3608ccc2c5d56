"""Training pipelines as published. Each function returns a `Compose`, and is a `class_path` in YAML too."""

from lit_aug.recipes._detection import large_scale_jitter, ssd
from lit_aug.recipes._segmentation import nnunet, segmentation
from lit_aug.recipes._self_supervised import byol, dino, fixmatch, simclr
from lit_aug.recipes._supervised import deit, deit3, evaluation, imagenet, imagenet_v2, videomae
from lit_aug.recipes._timm import from_timm

__all__ = [
    "byol",
    "deit",
    "deit3",
    "dino",
    "evaluation",
    "fixmatch",
    "from_timm",
    "imagenet",
    "imagenet_v2",
    "large_scale_jitter",
    "nnunet",
    "segmentation",
    "simclr",
    "ssd",
    "videomae",
]
