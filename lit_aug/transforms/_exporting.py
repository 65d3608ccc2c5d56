"""Runs a deterministic pipeline on images whose sizes are symbols. See `engine.export`."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_aug import transforms as T
from lit_aug.core.errors import InputError, LitAugError
from lit_aug.core.images import result_dtype, to_working, value_scale
from lit_aug.core.random import Draw, sample_keys
from lit_aug.engine import Border, Frame
from lit_aug.engine.describe import Description
from lit_aug.engine.export import LazyResize, NotExportable, as_number, with_values
from lit_aug.engine.steps.base import Barrier
from lit_aug.engine.steps.values import PixelStep
from lit_aug.functional import _options
from lit_aug.transforms import _libraries as libraries
from lit_aug.transforms._context import Context
from lit_aug.transforms._fixed_crops import PLACES

_SAMPLES, _SIDE = 16, 64  # of the stand-in batch that value steps are described for


def exported(pipeline: T.Transform, images: Tensor | LazyResize, dtype: torch.dtype) -> Tensor | tuple[Tensor, ...]:
    """What `pipeline` gives for images that came in as `dtype`: a batch, or a tuple of views."""
    picture = images if isinstance(images, LazyResize) else LazyResize(to_working(images))
    if picture.pixels.ndim != 4 or picture.pixels.is_complex():
        raise InputError("only real pictures (B, C, H, W) can be exported with free sizes; export fixed ones")
    frame = Frame(np.full((_SAMPLES, 2), _SIDE), int(picture.pixels.shape[1]), value_scale(dtype))
    views = _Exporter(frame, result_dtype(dtype)).views([pipeline], picture)
    has_views = any(getattr(each, "makes_views", False) for each in pipeline.modules())
    return tuple(views) if has_views else views[0]


class _Exporter:
    """Follows the scale of the values through the transforms, as a call's `Description` does."""

    def __init__(self, frame: Frame, dtype: torch.dtype) -> None:
        self.frame, self.dtype, self.resized_by = frame, dtype, ""

    def views(self, transforms: list[Any], picture: LazyResize) -> list[Tensor]:
        if not transforms:
            return [self._finished(picture).to(self.dtype)]
        first, *rest = transforms
        if first.p == 0 and not (first.sizing == "random" or first.makes_hints):  # those act on skipped samples too
            return self.views(rest, picture)
        if (members := first.unrolled()) != [first]:
            return self.views([*members, *rest], picture)
        if isinstance(first, T.FiveCrop | T.TenCrop):
            return [self._fixed_crop(first, view, picture).to(self.dtype) for view in range(first.views)]
        if first.makes_views:
            members, pixels = list(first) * (first.views // len(first.transforms)), self._finished(picture)
            return [
                view for each in members for view in _Exporter(self.frame, self.dtype).views([each], LazyResize(pixels))
            ]
        try:
            picture = self._after(first, picture)
        except NotExportable as reason:
            raise _refusal(first.name, reason) from None
        return self.views(rest, picture)

    def _after(self, transform: Any, picture: LazyResize) -> LazyResize:
        if transform.p != 1 or transform.sizing == "random":
            raise NotExportable("it is random")
        if isinstance(transform, T.Resize | T.ResizeToFit):
            own, self.resized_by = LazyResize(self._finished(picture)), transform.name
            size = _resized(transform, own) if isinstance(transform, T.Resize) else _fitted(transform, own)
            return own.resized(
                size, transform.interpolation, getattr(transform, "antialias", True), self.frame.value_scale > 1
            )
        if isinstance(transform, T.CenterCrop):
            sides = self.frame.sides("size", transform.size)[::-1]
            return picture.cropped(picture.centred(sides), sides, self._border(transform))
        if isinstance(transform, T.Pad):
            before, after = _options.padding_sides(transform.padding)[:, ::-1].tolist()
            own = LazyResize(self._finished(picture))
            size = [side + first + last for side, first, last in zip(own.size, before, after, strict=True)]
            return own.cropped([-each for each in before], size, self._border(transform))
        if isinstance(transform, T.RandomHorizontalFlip | T.RandomVerticalFlip):
            return LazyResize(self._finished(picture).flip(3 if isinstance(transform, T.RandomHorizontalFlip) else 2))
        if isinstance(transform, T.Lambda):
            return LazyResize(self._called(transform, self._finished(picture)))
        return self._with_values(transform, picture)

    def _with_values(self, transform: T.Transform, picture: LazyResize) -> LazyResize:
        description = Description(self.frame)
        transform.extend(Context(description, Draw(sample_keys(0, _SAMPLES))))
        for entry, signature in zip(description.entries, description.signatures, strict=True):
            if signature.kind is not Barrier:
                if not isinstance(entry.step, PixelStep):
                    raise NotExportable("it is random, or no exported op does it")
                picture = LazyResize(with_values(self._finished(picture), entry.step, _SAMPLES))
        self.frame, self.dtype = description.frame, description.chosen_dtype or self.dtype
        return picture

    def _called(self, transform: T.Lambda, images: Tensor) -> Tensor:
        if libraries.library_of(transform.lambd) not in (None, "torchvision"):
            raise NotExportable("it takes one sample at a time")
        try:
            return transform.lambd(images.clone())
        except LitAugError:
            raise
        except Exception as error:  # the tracer has many kinds
            raise NotExportable(f"it cannot be traced ({str(error).partition(chr(10))[0]})") from error

    def _fixed_crop(self, transform: Any, view: int, picture: LazyResize) -> Tensor:
        pixels, size = self._finished(picture), self.frame.sides("size", transform.size)[::-1]
        own = LazyResize(pixels.flip(2 if transform.vertical_flip else 3) if view >= len(PLACES) else pixels)
        if (place := PLACES[view % len(PLACES)]) is None:
            return own.cropped(own.centred(size), size).pixels
        return own.cropped([(own.size[axis] - size[axis]) * place[1 - axis] for axis in (0, 1)], size).pixels

    def _border(self, transform: Any) -> Border:
        frame = self.frame
        fill = _options.scaled_fill(
            frame.on_input_scale(*_options.fill_values(transform.fill)), frame.channels, frame.value_scale
        )
        return Border(fill.tolist(), mode=getattr(transform, "padding_mode", "constant"))

    def _finished(self, picture: LazyResize) -> Tensor:
        try:
            return picture.finished()
        except NotExportable as reason:
            raise _refusal(self.resized_by, reason) from None


def _refusal(name: str, reason: Exception) -> InputError:
    return InputError(f"{name} cannot be exported: {reason}. Give a pipeline without it")


def _resized(transform: T.Resize, picture: LazyResize) -> list[Any]:
    """As `functional._options.resized_sizes`, without a branch on a size."""
    size, limit, sides = transform.size, transform.max_size, list(picture.size)
    if isinstance(size, tuple):
        return list(size)
    if size is not None:
        sides = [size * side // torch.sym_min(*sides) for side in sides]
    if limit is not None:
        longest = torch.sym_max(*sides) if size is None else torch.sym_max(torch.sym_max(*sides), limit)
        sides = [torch.sym_max(limit * side // longest, 1) for side in sides]
    return sides


def _fitted(transform: T.ResizeToFit, picture: LazyResize) -> list[Tensor]:
    sides = torch.stack([as_number(side, picture.pixels) for side in picture.size]).double()
    excess = sides / sides.new_tensor(transform.size)
    return list((sides / (excess.min() if transform.cover else excess.max())).round().long().clamp(min=1).unbind())
