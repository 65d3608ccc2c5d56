"""The recipes in torchvision and kornia. Each builder gives a call that makes one batch, or None."""

import functools
import importlib
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from lit_aug.cli.subcommands.doctor.recipes import CLASSES, RECIPES
from lit_aug.transforms import IMAGENET_MEAN, IMAGENET_STD

Builder = Callable[[str, Tensor], Callable[[], Any] | None]


@functools.cache
def installed() -> dict[str, Builder]:
    found: dict[str, Builder] = {}
    for name, builder in (("torchvision", with_torchvision), ("kornia", with_kornia)):
        try:
            importlib.import_module(name)
        except (ImportError, RuntimeError):  # torchvision raises the latter beside another version of torch
            continue
        found[name] = builder
    return found


def with_torchvision(name: str, images: Tensor) -> Callable[[], Any] | None:
    """It draws once per call, so it goes image by image, in uint8 for as long as it can."""
    from torchvision import tv_tensors
    from torchvision.transforms import v2

    size, batch = RECIPES[name].size, RECIPES[name].batch(images)
    # It cannot warp tensors with a bicubic filter.
    linear, cubic = v2.InterpolationMode.BILINEAR, v2.InterpolationMode.BICUBIC
    crop, flip = (
        v2.RandomResizedCrop(size, interpolation=cubic if "bicubic" in name else linear),
        v2.RandomHorizontalFlip(),
    )
    finish = v2.Compose(
        [v2.ToDtype(torch.float32, scale=True), v2.Normalize(IMAGENET_MEAN, IMAGENET_STD, inplace=True)]
    )
    jitter, colours = v2.ColorJitter(0.4, 0.4, 0.4), v2.RandomApply([v2.ColorJitter(0.8, 0.8, 0.8, 0.2)], 0.8)
    steps = {
        "imagenet": [crop, flip],
        "imagenet-v2": [crop, flip, v2.TrivialAugmentWide(interpolation=linear), finish, v2.RandomErasing(0.1)],
        "bicubic-randaug": [
            crop,
            flip,
            v2.RandAugment(2, 9, interpolation=linear),
            finish,
            v2.RandomErasing(0.25, value="random"),
        ],
        "simclr": [crop, flip, colours, v2.RandomGrayscale(0.2), v2.RandomApply([v2.GaussianBlur(23)])],
        "masks": [crop, v2.RandomRotation(15, linear), flip, jitter],
        "crop-affine": [crop, v2.RandomAffine(30, (0.1, 0.1), shear=10, interpolation=linear), flip, jitter],
    }
    if name not in steps:
        return None
    each = v2.Compose(steps[name])
    mix = v2.RandomChoice([v2.MixUp(alpha=0.2, num_classes=CLASSES), v2.CutMix(num_classes=CLASSES)])

    def stacked() -> Tensor:
        return torch.stack([each(image) for image in images])

    def with_masks() -> dict[str, Tensor]:
        pairs = [each(image, tv_tensors.Mask(mask)) for image, mask in zip(images, batch["mask"], strict=True)]
        pictures, masks = map(torch.stack, zip(*pairs, strict=True))
        return {"image": finish(pictures), "mask": masks}

    if name == "simclr":
        return lambda: ((finish(stacked()), finish(stacked())), batch[1])
    if finish in steps[name]:
        return lambda: mix(stacked(), batch[1])
    return with_masks if name == "masks" else lambda: (finish(stacked()), batch[1])


def with_kornia(name: str, images: Tensor) -> Callable[[], Any] | None:
    """It takes whole float batches. Its own mixing gives other labels, so MixUp is written out."""
    import kornia.augmentation as K

    size, batch = RECIPES[name].size, RECIPES[name].batch(images)
    crop = K.RandomResizedCrop((size, size), resample="bicubic" if "bicubic" in name else "bilinear")
    flip, jitter, normalize = (
        K.RandomHorizontalFlip(),
        K.ColorJitter(0.4, 0.4, 0.4),
        K.Normalize(IMAGENET_MEAN, IMAGENET_STD),
    )
    colours = K.ColorJitter(0.8, 0.8, 0.8, 0.2, p=0.8), K.RandomGrayscale(p=0.2)
    steps: dict[str, list[Any]] = {
        "imagenet": [crop, flip, normalize],
        "imagenet-v2": [crop, flip, K.auto.TrivialAugment(), normalize, K.RandomErasing(p=0.1)],
        "bicubic-randaug": [crop, flip, K.auto.RandAugment(2, 9), normalize, K.RandomErasing(p=0.25)],
        "simclr": [crop, flip, *colours, K.RandomGaussianBlur(23, (0.1, 2), p=0.5), normalize],
        "masks": [crop, K.RandomRotation(15, p=1), flip, jitter, normalize],
        "crop-affine": [crop, K.RandomAffine(30, (0.1, 0.1), shear=10, p=1), flip, jitter, normalize],
    }
    if name not in steps:
        return None
    pipeline = (
        K.AugmentationSequential(*steps[name], data_keys=["input", "mask"])
        if name == "masks"
        else torch.nn.Sequential(*steps[name])
    )

    def mixed() -> tuple[Tensor, ...]:
        share, soft = (
            float(torch.distributions.Beta(0.2, 0.2).sample()),
            torch.nn.functional.one_hot(batch[1], CLASSES).float(),
        )
        return tuple(each.lerp(each.roll(1, 0), share) for each in (pipeline(images / 255), soft))

    def with_masks() -> dict[str, Tensor]:
        pictures, masks = pipeline(images / 255, batch["mask"][:, None].float())
        return {"image": pictures, "mask": masks[:, 0].to(torch.uint8)}

    if name == "simclr":
        return lambda: ((pipeline(images / 255), pipeline(images / 255)), batch[1])
    if name in ("imagenet-v2", "bicubic-randaug"):
        return mixed
    return with_masks if name == "masks" else lambda: (pipeline(images / 255), batch[1])
