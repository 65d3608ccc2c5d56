"""kornia takes whole float batches."""

from collections.abc import Callable

import kornia.augmentation as K
import torch
from workloads import MEAN, STD


def build(workload: str, images: torch.Tensor) -> Callable | None:
    crop, flip = K.RandomResizedCrop((224, 224)), K.RandomHorizontalFlip()
    steps = {
        "small-crop": [K.RandomCrop((32, 32), padding=4), flip],
        "crop-jitter": [crop, flip, K.ColorJitter(0.4, 0.4, 0.4, 0.1)],
        "crop-affine": [crop, K.RandomAffine(30, (0.1, 0.1), shear=10, p=1), flip, K.ColorJitter(0.4, 0.4, 0.4)],
    }
    if workload not in steps:
        return None
    pipeline = torch.nn.Sequential(*steps[workload], K.Normalize(MEAN, STD))
    return lambda: pipeline(images / 255).contiguous()
