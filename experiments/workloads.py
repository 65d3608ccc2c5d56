"""The benchmark's inputs, and lit_aug's pipeline for each workload."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import skimage.data
import torch
from PIL import Image

import lit_aug.transforms as T
from lit_aug import recipes
from lit_aug.cli.subcommands.doctor.recipes import RECIPES

MEAN, STD = T.IMAGENET_MEAN, T.IMAGENET_STD


class Workload(NamedTuple):
    count: int
    side: int
    transforms: list[T.Transform]
    is_volume: bool = False
    inputs: Callable[[torch.Tensor], Any] = lambda images: images  # what a pipeline gets, with any labels or masks

    def batch(self) -> torch.Tensor:
        if not self.is_volume:
            return photographs(self.count, self.side)
        slices = photographs(self.count * self.side, self.side)[:, 1] / 255
        return slices.view(self.count, 1, *[self.side] * 3)


_PADDED, _RESIZED, _FLIP = T.RandomCrop(32, padding=4), T.RandomResizedCrop(224), T.RandomHorizontalFlip()
_AFFINE, _NORMALIZE = T.RandomAffine(30, translate=(0.1, 0.1), shear=10), T.Normalize(MEAN, STD)

WORKLOADS = {
    "small-crop": Workload(512, 32, [_PADDED, _FLIP, _NORMALIZE]),
    "small-randaug": Workload(512, 32, [_PADDED, _FLIP, T.RandAugment(2, 9), _NORMALIZE]),
    "crop-jitter": Workload(64, 256, [_RESIZED, _FLIP, T.ColorJitter(0.4, 0.4, 0.4, 0.1), _NORMALIZE]),
    "crop-affine": Workload(64, 256, [_RESIZED, _AFFINE, _FLIP, T.ColorJitter(0.4, 0.4, 0.4), _NORMALIZE]),
    "crop-randaug": Workload(64, 256, [_RESIZED, _FLIP, T.RandAugment(2, 9), _NORMALIZE]),
    "lab-hints": Workload(64, 256, [T.ColorHints()]),
    "volume": Workload(4, 96, [T.RandomAffine(17, scale=(0.9, 1.1)), _FLIP, T.Normalize(0.5, 0.25)], is_volume=True),
}
COSTED = tuple(WORKLOADS)  # whose device costs on the torch back end are counted
WORKLOADS["fixed-crop"] = Workload(
    64, 256, [_AFFINE, T.RandomCrop(224), _FLIP, T.ColorJitter(0.4, 0.4, 0.4), _NORMALIZE]
)
STANDARD = tuple(name for name in RECIPES if name not in WORKLOADS)
WORKLOADS |= {name: Workload(64, 256, RECIPES[name].transforms(), inputs=RECIPES[name].batch) for name in STANDARD}
WORKLOADS |= {
    f"recipes.{recipe.__name__}": Workload(64, 256, list(recipe()), inputs=RECIPES["imagenet"].batch)
    for recipe in (recipes.deit, recipes.simclr)
}
# Those that a run without names takes. On a GPU it takes all.
ON_CPU = (
    *("imagenet", "imagenet-v2", "bicubic-randaug", "simclr", "masks", "crop-affine", "recipes.deit", "recipes.simclr"),
    *("small-crop", "small-randaug", "lab-hints", "volume"),
)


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
