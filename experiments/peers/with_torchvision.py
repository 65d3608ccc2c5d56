"""torchvision draws once per call, so it goes image by image, in uint8 for as long as it can."""

from collections.abc import Callable

import torch
from torchvision.transforms import v2
from workloads import MEAN, STANDARD, STD

from lit_aug.cli.subcommands.doctor.peers import with_torchvision


def build(workload: str, images: torch.Tensor) -> Callable | None:
    if workload in STANDARD:
        return with_torchvision(workload, images)
    crop, flip = v2.RandomResizedCrop(224), v2.RandomHorizontalFlip()
    affine = v2.RandomAffine(30, (0.1, 0.1), shear=10, interpolation=v2.InterpolationMode.BILINEAR)
    policy = v2.RandAugment(2, 9, interpolation=v2.InterpolationMode.BILINEAR)
    steps = {
        "small-crop": [v2.RandomCrop(32, padding=4), flip],
        "small-randaug": [v2.RandomCrop(32, padding=4), flip, policy],
        "crop-randaug": [crop, flip, policy],
        "crop-jitter": [crop, flip, v2.ColorJitter(0.4, 0.4, 0.4, 0.1)],
        "fixed-crop": [affine, v2.RandomCrop(224), flip, v2.ColorJitter(0.4, 0.4, 0.4)],
        "crop-affine": [crop, affine, flip, v2.ColorJitter(0.4, 0.4, 0.4)],
    }
    if workload not in steps:
        return None
    each = v2.Compose(steps[workload])
    finish = v2.Compose([v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD, inplace=True)])
    return lambda: finish(torch.stack([each(image) for image in images]))
