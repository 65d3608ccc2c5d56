"""Transforms that mark a place in a pipeline and change no pixel: a barrier, the target, the dtype, and no-ops."""

import dataclasses

import torch

from lit_aug.core.errors import InputError
from lit_aug.engine import Draw, Frame, Rescale, Step
from lit_aug.engine.steps import base
from lit_aug.transforms._base import Context, Transform

_NO_CHANCE = (("p", "it applies to the whole batch"),)


class Barrier(Transform):
    """Stop fusion here: what comes after works on finished pixels."""

    _fixed = _NO_CHANCE

    def __init__(self) -> None:
        super().__init__()

    def describe(self, draw: Draw, frame: Frame) -> Step:
        return base.Barrier()


class Identity(Transform):
    """Do nothing."""

    _fixed = _NO_CHANCE

    def __init__(self) -> None:
        super().__init__()

    def describe(self, draw: Draw, frame: Frame) -> list[Step]:
        return []


class ToImage(Identity):
    """Accepted so that torchvision pipelines move over. The batch is a tensor already."""


class ToTensor(Identity):
    """Accepted so that torchvision pipelines move over. uint8 becomes float32 in 0..1 anyway."""

    def extend(self, context: Context) -> None:
        context.description.frame = dataclasses.replace(context.description.frame, converted=True)


class InputAndTarget(Transform):
    """Keep the image as it is here as the target, so that what follows degrades only the input.

    A tensor or a tuple becomes `(input, target)`, and a dict gains `target`. Later geometry moves both.
    """

    makes_target = True
    _fixed = _NO_CHANCE

    def __init__(self) -> None:
        super().__init__()

    def describe(self, draw: Draw, frame: Frame) -> Step:
        return base.Pair()


class ToDtype(Transform):
    """Choose the floating dtype that the pipeline returns. The steps still compute in float32 or better.

    Args:
        dtype: A floating dtype or its name. `torch.uint8` is accepted, and does nothing.
        scale: As in torchvision: with False, uint8 values that nothing has scaled yet stay on their 0..255 scale.
    """

    _fixed = _NO_CHANCE

    def __init__(self, dtype: torch.dtype | str, scale: bool = False) -> None:
        super().__init__()
        found = getattr(torch, dtype.removeprefix("torch."), None) if isinstance(dtype, str) else dtype
        if not isinstance(found, torch.dtype) or not (found.is_floating_point or found == torch.uint8):
            raise InputError(f"dtype must be a floating dtype or torch.uint8, got {dtype!r}")
        self.dtype = found
        self.scale = bool(scale)

    def extend(self, context: Context) -> None:
        if not self.dtype.is_floating_point:
            return
        description = context.description
        if not (self.scale or description.frame.converted) and description.frame.value_scale > 1:
            description.add(Rescale(description.frame.value_scale), "ToDtype(scale=False)")
        description.frame = dataclasses.replace(description.frame, converted=True)
        description.chosen_dtype = self.dtype
