"""What lit_aug knows of the transforms of kornia, torchvision, albumentations and MONAI, without importing them."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lit_aug.core.errors import InputError
from lit_aug.core.images import is_unit_range, plain, to_working
from lit_aug.core.nested import leaves_in
from lit_aug.engine.frame import Frame

ADVICE = "Use lit_aug's transform of that kind, or leave this one in the dataset"

# The libraries whose transforms take one sample, by the start of their modules' names.
_PREFIXES = {
    "albumentations": "albumentations.",
    "monai": "monai.transforms.",
    "torchvision": "torchvision.transforms.",
}
# Base classes and modules whose transforms leave pixels in place.
_INTENSITY = {
    "kornia.IntensityAugmentationBase2D",
    "kornia.IntensityAugmentationBase3D",
    "albumentations.ImageOnlyTransform",
    "monai.transforms.intensity.array",
    "torchvision.transforms.v2._color",
    *(f"torchvision.{name}" for name in ("ColorJitter", "GaussianBlur", "GaussianNoise", "JPEG", "Normalize")),
}
_CONTAINERS = {"kornia.ImageSequential", "kornia.AugmentationSequential", "torch.Sequential", "monai.Compose"}
_CONTAINERS |= {"albumentations.BaseCompose"}
_CONTAINERS |= {f"torchvision.{name}" for name in ("Compose", "RandomApply", "RandomChoice", "RandomOrder")}


def library_of(function: Any) -> str | None:
    """The library, if `function` or one of its members is a transform that draws once for all that it is given."""
    kinds = {kind for each in (function, *_leaves(function)) for kind in _kinds(each)}
    return next((name for name, prefix in _PREFIXES.items() if any(kind.startswith(prefix) for kind in kinds)), None)


def is_kornia(function: Any) -> bool:
    return any(kind.startswith("kornia.") for kind in _kinds(function))


def only_changes_values(function: Any) -> bool:
    return all(_kinds(each) & _INTENSITY for each in _leaves(function))


def mixes_samples(function: Any) -> bool:
    """kornia files its jigsaw with the mixes, but the pieces stay in their own image."""
    kinds = map(_kinds, _leaves(function))
    return any("kornia.MixAugmentationBaseV2" in each and "kornia.RandomJigsaw" not in each for each in kinds)


def check_usable(function: Any) -> None:
    for leaf in _leaves(function):
        kinds, name = _kinds(leaf), type(leaf).__name__
        if kinds & {"torchvision.MixUp", "torchvision.CutMix", "torchvision.SanitizeBoundingBoxes"}:
            raise InputError(f"torchvision's {name} needs more of the batch than its images; use T.{name}")
        if "monai.MapTransform" in kinds:
            raise InputError(
                f"MONAI's {name} takes a dict, but a pipeline gives it the image alone; use {name.removesuffix('d')}, "
                "or leave it in the dataset"
            )


def check_scale(function: Any, frame: Frame, as_bytes: bool) -> None:
    """Refuse arguments that are meant for whole numbers, where the transform gets floats in 0..1."""
    for leaf in _leaves(function) if frame.value_scale > 1 and not as_bytes else ():
        start = f"{library_of(leaf)}'s {type(leaf).__name__} gets images in 0..1, but"
        for name in ("fill", "value", "mean", "max_pixel_value", "max_value"):
            given = getattr(leaf, name, 0) if library_of(leaf) in ("torchvision", "albumentations") else 0
            if max((number for _, number in leaves_in(given, int | float)), default=0) > 1:
                raise InputError(f"{start} has {name}={given}; divide that by {frame.value_scale:g}. {ADVICE}")
        keeps_numbers = "torchvision.ToDtype" in _kinds(leaf) and not leaf.scale and not frame.converted
        if keeps_numbers and leaf.dtype not in (torch.float16, torch.bfloat16):
            raise InputError(f"{start} without scale=True it expects 0..{frame.value_scale:g}; use T.ToDtype")


def takes_bytes(library: str | None, images: Tensor, frame: Frame) -> bool:
    """albumentations' defaults are meant for bytes. Earlier foreign code may have left their range, though."""
    return library == "albumentations" and frame.value_scale == 255 and is_unit_range(images)


def call_on_sample(function: Any, call: Callable[[Tensor], Any], image: Tensor, seed: int, as_bytes: bool) -> Tensor:
    """One `(C, ...)` float image through `function`, whose own generator gets `seed`. `call` is the plain call."""
    library = library_of(function)
    if set_seed := getattr(function, "set_random_seed" if library == "albumentations" else "set_random_state", None):
        set_seed(seed)
    if library != "albumentations":
        result = call(image)
    else:
        given = (image * 255).round().clamp(0, 255).byte() if as_bytes else image.float()
        result = function(image=np.ascontiguousarray(given.movedim(0, -1).numpy(force=True)))["image"]
        if isinstance(result, np.ndarray):
            result = torch.from_numpy(np.atleast_3d(result).copy()).movedim(-1, 0)
    if not isinstance(result, Tensor):
        raise TypeError(f"it returned a {type(result).__name__}")
    return to_working(plain(result).to(image.device))


def _kinds(function: Any) -> set[str]:
    """For each base class: its module, and its name after that of its library."""
    classes = type(function).__mro__
    return {each.__module__ for each in classes} | {
        f"{each.__module__.split('.')[0]}.{each.__name__}" for each in classes
    }


def _leaves(function: Any) -> Iterator[Any]:
    if not _kinds(function) & _CONTAINERS:
        yield function
        return
    for member in function.children() if isinstance(function, nn.Sequential) else function.transforms:
        yield from _leaves(member)
