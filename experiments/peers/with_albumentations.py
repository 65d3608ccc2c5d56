"""albumentations goes image by image, channels last, and its result stays channels last."""

import os
from collections.abc import Callable

import numpy as np
import torch
from workloads import MEAN, STD

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # or the import asks the internet for a newer version

import albumentations as A
import cv2


def build(workload: str, images: torch.Tensor) -> Callable | None:
    cv2.setNumThreads(torch.get_num_threads())
    crop, flip = A.RandomResizedCrop((224, 224)), A.HorizontalFlip()
    affine = A.Affine(rotate=(-30, 30), translate_percent=(-0.1, 0.1), shear={"x": (-10, 10), "y": (0, 0)}, p=1)
    steps = {
        "small-crop": [A.Pad(4), A.RandomCrop(32, 32), flip],
        "crop-jitter": [crop, flip, A.ColorJitter(0.4, 0.4, 0.4, 0.1, p=1)],
        "crop-affine": [crop, affine, flip, A.ColorJitter(0.4, 0.4, 0.4, 0, p=1)],
    }
    if workload not in steps:
        return None
    pipeline = A.Compose([*steps[workload], A.Normalize(MEAN, STD)])
    arrays = images.permute(0, 2, 3, 1).contiguous().numpy()
    return lambda: np.stack([pipeline(image=array)["image"] for array in arrays])
