"""torchtransform takes whole batches. It gives uint8 back as uint8, so `Normalize` needs floats."""

from collections.abc import Callable

import torch
import torchtransform as tt
from workloads import MEAN, STD


def build(workload: str, images: torch.Tensor) -> Callable | None:
    crop, flip = tt.RandomResizedCrop(224), tt.HorizontalFlip()
    affine = tt.Affine(rotation=30, translation=0.1, shear=10)
    steps = {
        "small-crop": [tt.Pad(4), tt.RandomCrop((32, 32)), flip],
        "crop-jitter": [crop, flip, tt.ColorJitter(0.4, 0.4, 0.4, 0.1)],
        "crop-affine": [crop, affine, flip, tt.ColorJitter(0.4, 0.4, 0.4, 0)],
    }
    if workload not in steps:
        return None
    pipeline = tt.Compose(*steps[workload], tt.Normalize(MEAN, STD))
    return lambda: pipeline(images / 255).contiguous()
