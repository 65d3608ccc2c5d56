"""albumentations goes image by image, channels last, and its result stays channels last.

It writes into the same arrays again and again, since lit_aug reuses freed memory too.
"""

import os
from collections.abc import Callable

import numpy as np
import torch
from workloads import MEAN, STD, WORKLOADS

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # or the import asks the internet for a newer version

import albumentations as A
import cv2


def build(workload: str, images: torch.Tensor) -> Callable | None:
    cv2.setNumThreads(torch.get_num_threads())
    crop, flip = A.RandomResizedCrop((224, 224)), A.HorizontalFlip()
    affine = A.Affine(rotate=(-30, 30), translate_percent=(-0.1, 0.1), shear={"x": (-10, 10), "y": (0, 0)}, p=1)
    cubic, jitter = A.RandomResizedCrop((224, 224), interpolation=cv2.INTER_CUBIC), A.ColorJitter(0.4, 0.4, 0.4, 0, p=1)
    view = [flip, A.ColorJitter(0.8, 0.8, 0.8, 0.2, p=0.8), A.ToGray(p=0.2), A.GaussianBlur((23, 23), (0.1, 2), p=0.5)]
    steps = {
        "small-crop": [A.Pad(4), A.RandomCrop(32, 32), flip],
        "crop-jitter": [crop, flip, A.ColorJitter(0.4, 0.4, 0.4, 0.1, p=1)],
        "crop-affine": [crop, affine, flip, jitter],
        "imagenet": [crop, flip],
        "simclr": [crop, *view],
        "recipes.simclr": [cubic, *view],
        "masks": [crop, A.Rotate(15, p=1), flip, jitter],
    }
    if workload not in steps:
        return None
    pipeline, batch = A.Compose([*steps[workload], A.Normalize(MEAN, STD)]), WORKLOADS[workload].inputs(images)
    samples = [{"image": array} for array in images.permute(0, 2, 3, 1).contiguous().numpy()]
    if workload == "masks":
        samples = [sample | {"mask": mask} for sample, mask in zip(samples, batch["mask"].numpy(), strict=True)]
    views = [
        {key: np.empty((len(samples), *each.shape), each.dtype) for key, each in pipeline(**samples[0]).items()}
        for _ in range(2 if workload.endswith("simclr") else 1)
    ]

    def run() -> object:
        for row, sample in enumerate(samples):
            for kept in views:
                for key, result in pipeline(**sample).items():
                    kept[key][row] = result
        return (views, batch[1]) if isinstance(batch, tuple) else views

    return run
