"""kornia takes whole float batches."""

from collections.abc import Callable

import kornia.augmentation as K
import kornia.color
import torch
from workloads import MEAN, STANDARD, STD

from lit_aug.cli.subcommands.doctor.peers import with_kornia
from peers.hints import hinted


def build(workload: str, images: torch.Tensor) -> Callable | None:
    if workload in STANDARD:
        return with_kornia(workload, images)
    if workload == "lab-hints":
        return lambda: hinted(kornia.color.rgb_to_lab(images / 255), torch)
    if workload == "volume":
        moves = torch.nn.Sequential(K.RandomAffine3D(17, scale=(0.9, 1.1), p=1), K.RandomHorizontalFlip3D())
        return lambda: (moves(images) - 0.5) / 0.25
    crop, flip = K.RandomResizedCrop((224, 224)), K.RandomHorizontalFlip()
    affine = K.RandomAffine(30, (0.1, 0.1), shear=10, p=1)
    steps = {
        "small-crop": [K.RandomCrop((32, 32), padding=4), flip],
        "small-randaug": [K.RandomCrop((32, 32), padding=4), flip, K.auto.RandAugment(2, 9)],
        "crop-randaug": [crop, flip, K.auto.RandAugment(2, 9)],
        "crop-jitter": [crop, flip, K.ColorJitter(0.4, 0.4, 0.4, 0.1)],
        "fixed-crop": [affine, K.RandomCrop((224, 224)), flip, K.ColorJitter(0.4, 0.4, 0.4)],
        "crop-affine": [crop, affine, flip, K.ColorJitter(0.4, 0.4, 0.4)],
    }
    if workload not in steps:
        return None
    pipeline = torch.nn.Sequential(*steps[workload], K.Normalize(MEAN, STD))
    return lambda: pipeline(images / 255).contiguous()
