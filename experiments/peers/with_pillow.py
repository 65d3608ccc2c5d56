"""torchvision on Pillow images, as its own training scripts run it. Only Pillow warps with a bicubic filter."""

from collections.abc import Callable

import torch
from torchvision.transforms import v2
from workloads import MEAN, STD, WORKLOADS

from lit_aug.cli.subcommands.doctor.recipes import CLASSES


def build(workload: str, images: torch.Tensor) -> Callable | None:
    linear, cubic, flip = v2.InterpolationMode.BILINEAR, v2.InterpolationMode.BICUBIC, v2.RandomHorizontalFlip()
    finish = [v2.PILToTensor(), v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD, inplace=True)]
    steps = {
        "imagenet": [v2.RandomResizedCrop(224), flip, *finish],
        "imagenet-v2": [
            *(v2.RandomResizedCrop(176), flip, v2.TrivialAugmentWide(interpolation=linear)),
            *(*finish, v2.RandomErasing(0.1, inplace=True)),
        ],
        "bicubic-randaug": [
            *(v2.RandomResizedCrop(224, interpolation=cubic), flip, v2.RandAugment(2, 9, interpolation=cubic)),
            *(*finish, v2.RandomErasing(0.25, value="random", inplace=True)),
        ],
    }
    if workload not in steps:
        return None
    each, (_, labels) = v2.Compose(steps[workload]), WORKLOADS[workload].inputs(images)
    mixes = [v2.MixUp(alpha=0.2, num_classes=CLASSES), v2.CutMix(num_classes=CLASSES)]
    last = v2.Identity() if workload == "imagenet" else v2.RandomChoice(mixes)
    pictures = [v2.functional.to_pil_image(image) for image in images]
    return lambda: last(torch.stack([each(picture) for picture in pictures]), labels)
