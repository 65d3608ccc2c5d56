"""DeiT's own code path: timm's transform on Pillow images, and its Mixup on the batch."""

from collections.abc import Callable

import torch
from PIL import Image
from timm.data import Mixup, create_transform
from workloads import WORKLOADS

from lit_aug.cli.subcommands.doctor.recipes import CLASSES


def build(workload: str, images: torch.Tensor) -> Callable | None:
    if workload != "recipes.deit":
        return None
    options = {"auto_augment": "rand-m9-mstd0.5-inc1", "interpolation": "bicubic", "re_prob": 0.25, "re_mode": "pixel"}
    each, mix = create_transform(224, is_training=True, **options), Mixup(0.8, 1.0, num_classes=CLASSES)
    pictures = [Image.fromarray(image.permute(1, 2, 0).numpy()) for image in images]
    _, labels = WORKLOADS[workload].inputs(images)
    return lambda: mix(torch.stack([each(picture) for picture in pictures]), labels)
