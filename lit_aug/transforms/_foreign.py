"""Code that is not ours inside a pipeline: kornia augmentations and plain tensor functions."""

import itertools
import re
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from lit_aug.core.batch import SPATIAL_TARGETS, Parts
from lit_aug.core.errors import InputError, InputTypeError
from lit_aug.core.random import Draw, seeded_globally
from lit_aug.engine.frame import Frame
from lit_aug.engine.steps.base import Call
from lit_aug.transforms._base import Transform


class Lambda(Transform):
    """Call a tensor function on the whole batch of float images. `Compose` wraps bare functions in this.

    Whatever the function draws from the global generators is seeded from the batch, and those generators are
    left as they were. Nothing fuses across it.

    Args:
        lambd: Takes and returns `(B, C, H, W)`.
        moves_pixels: Say False to use the function on batches that have a mask, boxes or keypoints. By default
            only kornia's intensity augmentations are trusted with those.
    """

    def __init__(self, lambd: Callable, *, moves_pixels: bool | None = None) -> None:
        super().__init__()
        if not callable(lambd):
            raise InputTypeError(f"lambd must be callable, got {lambd!r}")
        self.lambd = lambd
        self.moves_pixels = not _is_kornia_intensity(lambd) if moves_pixels is None else bool(moves_pixels)
        if type(lambd).__module__.startswith("torchvision.") and re.search("Rand|Augment|Jitter", repr(lambd)):
            warnings.warn(
                f"torchvision's {self.name} draws once for the whole batch; lit_aug's transforms draw per sample",
                stacklevel=3,  # past the wrapper that every constructor has
            )

    @property
    def name(self) -> str:
        return getattr(self.lambd, "__name__", type(self.lambd).__name__)

    def describe(self, draw: Draw, frame: Frame) -> Call:
        def call(parts: Parts) -> None:
            if self.moves_pixels:
                self._refuse_targets(parts)
            if parts.keys("label") and _mixes_samples(self.lambd):
                raise InputError(f"{self.name} would mix the images and not their labels; use T.MixUp or T.CutMix")
            with seeded_globally(draw.batch_seed(), parts.image.device):
                # A copy, because the function may work in place on what is still the caller's tensor.
                parts.image = self._checked(self._call(parts.image.clone()), len(parts.image))

        return Call(call, moves_pixels=self.moves_pixels)

    def _call(self, image: Tensor) -> Any:
        """A data module's transforms are never moved to the device, so a module's tensors follow the image."""
        if isinstance(self.lambd, nn.Module) and not any(_kornia_kinds(self.lambd)):
            tensors = itertools.chain(self.lambd.named_parameters(), self.lambd.named_buffers())
            if moved := {name: each.to(image.device) for name, each in tensors if each.device != image.device}:
                return torch.func.functional_call(self.lambd, moved, image)
        return self.lambd(image)

    def _refuse_targets(self, parts: Parts) -> None:
        parts.check_nothing_left_behind()
        if keys := parts.keys(*SPATIAL_TARGETS):
            raise InputError(
                f"{self.name} might move pixels, and cannot take the {parts.roles[keys[0]]} along. "
                "If it leaves pixels in place, wrap it: T.Lambda(function, moves_pixels=False)"
            )

    def _checked(self, result: Any, count: int) -> Tensor:
        if not torch.is_tensor(result) or result.shape[:1] != (count,):
            got = tuple(result.shape) if torch.is_tensor(result) else type(result).__name__
            raise InputError(f"{self.name} must return a batch of {count} images, got {got}")
        return result


def _kornia_kinds(function: Any) -> list[set[str]]:
    """For `function`, or each member of a kornia container: the names of its kornia base classes."""
    kinds = {cls.__name__ for cls in type(function).__mro__ if cls.__module__.startswith("kornia.")}
    if kinds & {"ImageSequential", "AugmentationSequential"}:
        return [each for member in function.children() for each in _kornia_kinds(member)]
    return [kinds]


def _mixes_samples(function: Any) -> bool:
    """kornia files its jigsaw with the mixes, but the pieces stay in their own image."""
    return any("MixAugmentationBaseV2" in kinds and "RandomJigsaw" not in kinds for kinds in _kornia_kinds(function))


def _is_kornia_intensity(function: Any) -> bool:
    return all(
        kinds & {"IntensityAugmentationBase2D", "IntensityAugmentationBase3D"} for kinds in _kornia_kinds(function)
    )
