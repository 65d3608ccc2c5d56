"""torchtransform takes whole batches. It gives uint8 back as uint8, so `Normalize` needs floats."""

from collections.abc import Callable

import torch
import torchtransform as tt
from workloads import MEAN, STD


def _slot() -> tt.Transform:
    """It has no RandAugment; this is one slot of it at magnitude 9, from its own parts."""
    factor, slant, share = (0.73, 1.27), (-5.1, 5.1), (-0.136, 0.136)
    moves = [tt.Rotate((-9, 9)), tt.Shear(xy=slant), tt.Shear(yx=slant)]
    moves += [tt.Translate(x=share, relative=True), tt.Translate(y=share, relative=True)]
    tones = [tt.Sharpen(0.27, 0.8), tt.Posterize(7), tt.Solarize(0.7), tt.AutoContrast(), tt.Equalize()]
    return tt.OneOf(tt.Identity(), *moves, *tones, tt.Brightness(factor), tt.Contrast(factor), tt.Saturation(factor))


def build(workload: str, images: torch.Tensor) -> Callable | None:
    if workload == "volume":
        moves = tt.Compose(tt.Affine(rotation=17, scale=(0.9, 1.1)), tt.HorizontalFlip(), tt.Normalize(0.5, 0.25))
        return lambda: moves(images).contiguous()
    crop, flip = tt.RandomResizedCrop(224), tt.HorizontalFlip()
    affine = tt.Affine(rotation=30, translation=0.1, shear=10)
    steps = {
        "small-crop": [tt.Pad(4), tt.RandomCrop((32, 32)), flip],
        "small-randaug": [tt.Pad(4), tt.RandomCrop((32, 32)), flip, _slot(), _slot()],
        "crop-randaug": [crop, flip, _slot(), _slot()],
        "crop-jitter": [crop, flip, tt.ColorJitter(0.4, 0.4, 0.4, 0.1)],
        "crop-affine": [crop, affine, flip, tt.ColorJitter(0.4, 0.4, 0.4, 0)],
    }
    if workload not in steps:
        return None
    pipeline = tt.Compose(*steps[workload], tt.Normalize(MEAN, STD))
    return lambda: pipeline(images / 255).contiguous()
