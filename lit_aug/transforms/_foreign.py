"""Code that is not ours inside a pipeline: kornia augmentations and plain tensor functions."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from lit_aug.core.batch import SPATIAL_TARGETS, Parts
from lit_aug.core.errors import InputError, InputTypeError
from lit_aug.core.random import Draw, seeded_globally
from lit_aug.engine.frame import Frame
from lit_aug.engine.steps import Call
from lit_aug.transforms._base import Transform


class Lambda(Transform):
    """Call a tensor function on the whole batch of float images. `Compose` wraps bare functions in this.

    Whatever the function draws from the global generators is seeded from the batch, and those generators are
    left as they were. Nothing fuses across it.

    Args:
        lambd: Takes and returns `(B, C, H, W)`.
        moves_pixels: Say False to use the function on batches that have a mask, boxes or keypoints.
    """

    def __init__(self, lambd: Callable, *, moves_pixels: bool = True) -> None:
        super().__init__()
        if not callable(lambd):
            raise InputTypeError(f"lambd must be callable, got {lambd!r}")
        self.lambd = lambd
        self.moves_pixels = moves_pixels

    @property
    def name(self) -> str:
        return getattr(self.lambd, "__name__", type(self.lambd).__name__)

    def describe(self, draw: Draw, frame: Frame) -> Call:
        def call(parts: Parts, backend: str) -> None:
            if self.moves_pixels:
                self._refuse_targets(parts)
            with seeded_globally(draw.batch_seed(), parts.image.device):
                # A copy, because the function may work in place on what is still the caller's tensor.
                parts.image = self._checked(self.lambd(parts.image.clone()), len(parts.image))

        return Call(call)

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
