"""Transforms that mark a place in a pipeline and change no pixel: a barrier, the target, the dtype, and no-ops."""

import dataclasses

import torch

from lit_aug.core.errors import InputError
from lit_aug.engine import Draw, Frame, Rescale, Step
from lit_aug.engine.steps import base
from lit_aug.transforms._base import Transform
from lit_aug.transforms._context import Context

NO_PROBABILITY = (("p", "it applies to the whole batch"),)


class Barrier(Transform):
    """Stop fusion here: what comes after works on finished pixels.

    Examples:
        >>> import lit_aug.transforms as T
        >>> print(T.Compose([T.Resize(16), T.Barrier(), T.RandomRotation(10)]).explain(device="cpu"))
        stage 1  one bilinear resampling: Resize
                 kernel 1 on numba: resample
                 (fusion stops: Barrier)
        stage 2  one bilinear resampling: RandomRotation
                 kernel 2 on numba: resample
    """

    is_preprocessing = False
    _fixed = NO_PROBABILITY

    def __init__(self) -> None:
        super().__init__()

    def describe(self, draw: Draw, frame: Frame) -> Step:
        return base.Barrier()


class Identity(Transform):
    """Do nothing. As from any transform, unsigned images come out as float32 in 0..1.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> T.Identity()(torch.tensor([[[[0, 255]]]], dtype=torch.uint8))
        tensor([[[[0., 1.]]]])
    """

    is_preprocessing = False
    counts_pixels = False
    _fixed = NO_PROBABILITY

    def __init__(self) -> None:
        super().__init__()

    def describe(self, draw: Draw, frame: Frame) -> list[Step]:
        return []


class ToImage(Identity):
    """Do nothing, since the batch is a tensor already. It lets a torchvision pipeline move over unchanged.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> T.ToImage()(torch.tensor([[[[0.25, 0.5]]]]))
        tensor([[[[0.2500, 0.5000]]]])
    """


class ToTensor(Identity):
    """Mark where a torchvision pipeline converts to 0..1. uint8 becomes float32 in 0..1 with or without it.

    After it, fills and thresholds up to 1 are on the 0..1 scale, as in torchvision.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> T.Compose([T.ToTensor(), T.Pad((1, 0), fill=0.5)])(torch.tensor([[[[255]]]], dtype=torch.uint8))
        tensor([[[[0.5000, 1.0000, 0.5000]]]])
    """

    is_preprocessing = True
    only_converts = True

    def extend(self, context: Context) -> None:
        context.description.frame = dataclasses.replace(context.description.frame, converted=True)


class InputAndTarget(Transform):
    """Keep the image as it is here as the target, so that what follows degrades only the input.

    A tensor or a tuple becomes `(input, target)`, and a dict gains `target`. Later geometry moves both.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> degraded, clean = T.Compose([T.InputAndTarget(), T.RandomInvert(p=1)])(torch.full((1, 1, 1, 1), 0.25))
        >>> float(degraded), float(clean)
        (0.75, 0.25)
    """

    is_preprocessing = False
    makes_target = True
    _fixed = NO_PROBABILITY

    def __init__(self) -> None:
        super().__init__()

    def describe(self, draw: Draw, frame: Frame) -> Step:
        return base.Pair()


class ToDtype(Transform):
    """Choose the floating dtype that the pipeline returns. The steps still compute in float32 or better.

    Args:
        dtype: A floating dtype or its name. `torch.uint8` is accepted, and does nothing.
        scale: As in torchvision: with False, uint8 values that nothing has scaled yet stay on their 0..255 scale.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> T.ToDtype(torch.float16, scale=True)(torch.tensor([[[[0, 255]]]], dtype=torch.uint8))
        tensor([[[[0., 1.]]]], dtype=torch.float16)
    """

    is_preprocessing = True
    counts_pixels = False
    _fixed = NO_PROBABILITY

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
            context.add(Rescale(description.frame.value_scale), "ToDtype(scale=False)")
        description.frame = dataclasses.replace(description.frame, converted=True)
        description.chosen_dtype = self.dtype

    @property
    def only_converts(self) -> bool:
        return self.scale
