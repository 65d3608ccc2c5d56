"""The standard training recipes, as `lit-aug doctor`, the benchmark and the tests run them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

import lit_aug.transforms as T

CLASSES = 1000


class Recipe(NamedTuple):
    make: Callable[[int], list[T.Transform]]  # given the side of the result
    size: int = 224
    has_mask: bool = False

    def transforms(self, size: int | None = None) -> list[Any]:
        return self.make(size or self.size)

    def batch(self, images: Tensor) -> Any:
        """uint8 `images` with labels, or with a mask."""
        if self.has_mask:
            return {"image": images, "mask": images[:, 1] // 32}
        return images, torch.arange(len(images), device=images.device) % CLASSES


def _crop(size: int, interpolation: str = "bilinear") -> list[T.Transform]:
    return [T.RandomResizedCrop(size, interpolation=interpolation), T.RandomHorizontalFlip()]


def _normalize() -> T.Transform:
    return T.Normalize(T.IMAGENET_MEAN, T.IMAGENET_STD)


def _mix() -> T.Transform:
    return T.RandomChoice([T.MixUp(alpha=0.2, num_classes=CLASSES), T.CutMix(num_classes=CLASSES)])


def _imagenet_v2(size: int) -> list[T.Transform]:
    return [*_crop(size), T.TrivialAugmentWide(), _normalize(), T.RandomErasing(0.1), _mix()]


def _bicubic_randaug(size: int) -> list[T.Transform]:
    policy = T.RandAugment(2, 9, interpolation="bicubic")
    return [*_crop(size, "bicubic"), policy, _normalize(), T.RandomErasing(0.25, value="random"), _mix()]


def _simclr(size: int) -> list[T.Transform]:
    colours = T.ColorJitter(0.8, 0.8, 0.8, 0.2, p=0.8), T.RandomGrayscale(0.2)
    return [T.MultiView(T.Compose([*_crop(size), *colours, T.GaussianBlur(23, p=0.5), _normalize()]))]


def _warped(size: int, warp: T.Transform) -> list[T.Transform]:
    crop, flip = _crop(size)
    return [crop, warp, flip, T.ColorJitter(0.4, 0.4, 0.4), _normalize()]


RECIPES = {
    "imagenet": Recipe(lambda size: [*_crop(size), _normalize()]),
    "imagenet-v2": Recipe(_imagenet_v2, size=176),
    "bicubic-randaug": Recipe(_bicubic_randaug),
    "simclr": Recipe(_simclr),
    "masks": Recipe(lambda size: _warped(size, T.RandomRotation(15)), has_mask=True),
    "crop-hints": Recipe(lambda size: [*_crop(size), T.ColorHints()]),
    "crop-affine": Recipe(lambda size: _warped(size, T.RandomAffine(30, translate=(0.1, 0.1), shear=10))),
}
