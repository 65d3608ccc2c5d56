"""The benchmark's inputs, and lit_aug's pipeline for each workload."""

from typing import NamedTuple

import numpy as np
import skimage.data
import torch
from PIL import Image

import lit_aug.transforms as T

MEAN, STD = T.IMAGENET_MEAN, T.IMAGENET_STD


class Workload(NamedTuple):
    count: int
    side: int
    transforms: list[T.Transform]


WORKLOADS = {
    "small-crop": Workload(512, 32, [T.RandomCrop(32, padding=4), T.RandomHorizontalFlip(), T.Normalize(MEAN, STD)]),
    "crop-jitter": Workload(
        64,
        256,
        [T.RandomResizedCrop(224), T.RandomHorizontalFlip(), T.ColorJitter(0.4, 0.4, 0.4, 0.1), T.Normalize(MEAN, STD)],
    ),
    "crop-affine": Workload(
        64,
        256,
        [
            T.RandomResizedCrop(224),
            T.RandomAffine(30, translate=(0.1, 0.1), shear=10),
            T.RandomHorizontalFlip(),
            T.ColorJitter(0.4, 0.4, 0.4),
            T.Normalize(MEAN, STD),
        ],
    ),
}


def photographs(count: int, side: int) -> torch.Tensor:
    """`(count, 3, side, side)` uint8: different square windows of scikit-image's photographs."""
    sources = [Image.fromarray(getattr(skimage.data, name)()) for name in ("astronaut", "chelsea", "coffee", "rocket")]
    rng, windows = np.random.default_rng(0), []
    for number in range(count):
        source = sources[number % len(sources)]
        span = rng.integers(256, min(source.size))
        left, top = (rng.integers(length - span) for length in source.size)
        windows.append(np.asarray(source.resize((side, side), box=(left, top, left + span, top + span))))
    return torch.from_numpy(np.stack(windows)).permute(0, 3, 1, 2).contiguous()
