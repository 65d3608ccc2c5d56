"""albumentations goes image by image, channels last, and its result stays channels last.

It writes into one array again and again, since lit_aug reuses freed memory too. With `stacks` it makes a new batch,
as a program must that hands its batches on.
"""

import os
from collections.abc import Callable

import numpy as np
import torch
from workloads import MEAN, STD

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # or the import asks the internet for a newer version

import albumentations as A
import cv2


def build(workload: str, images: torch.Tensor, stacks: bool = False) -> Callable | None:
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
    if stacks:
        return lambda: np.stack([pipeline(image=array)["image"] for array in arrays])
    kept = np.empty((len(arrays), *pipeline(image=arrays[0])["image"].shape), np.float32)

    def run() -> np.ndarray:
        for row, array in zip(kept, arrays, strict=True):
            row[...] = pipeline(image=array)["image"]
        return kept

    return run
