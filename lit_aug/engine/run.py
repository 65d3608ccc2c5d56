"""One batch's way through a pipeline."""

import dataclasses
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lit_aug.core.batch import Parts
from lit_aug.core.errors import InputError
from lit_aug.core.images import check_images, check_unit_range, result_dtype, to_working, value_scale, without_autocast
from lit_aug.engine import backends
from lit_aug.engine.frame import Frame, canvas_of
from lit_aug.engine.fusion import Fuser, Stage, size_text
from lit_aug.engine.geometry import Crop
from lit_aug.engine.steps import Call
from lit_aug.engine.targets import check_targets, move_targets


class Run(Fuser):
    """Runs each stage as soon as it is complete."""

    def __init__(self, parts: Parts, sizes: Any, backend: str, check_range: bool) -> None:
        image = parts.image = check_images(parts.image)
        super().__init__(frame_of(image, sizes))
        self.parts = parts
        self.backend = backend
        self.dtype = result_dtype(image.dtype)
        self.checked_range = False
        self._check_range = check_range and not image.is_meta
        self._range_is_known = image.dtype == torch.uint8
        self._targets_checked = False

    def run_stage(self, stage: Stage, reason: str | None) -> None:
        image = self.parts.image
        for step, name in zip(stage.pixel_steps, stage.pixel_names, strict=True):
            if step.needs_unit_range:
                self._check_values(stage.frame, name)
            self._range_is_known |= step.gives_unit_range
        with without_autocast(image.device):
            if stage.moves:
                if not self._targets_checked:
                    check_targets(self.parts)
                    self._targets_checked = True
                move_targets(self.parts, stage)
            self.parts.image = backends.run_stage(image, stage, self.backend)

    def run_call(self, step: Call, name: str) -> None:
        self._settle(f"{name} needs images of one size")
        if step.needs_unit_range:
            self._check_values(self.frame, name)
        if not step.takes_bytes:
            self.parts.image = to_working(self.parts.image)
        step.function(self.parts, self.backend)
        image = self.parts.image = check_images(self.parts.image)
        found = frame_of(image, None)
        self.frame = dataclasses.replace(found, value_scale=self.frame.value_scale, rescaled_by=self.frame.rescaled_by)
        if step.rescales is None:
            self._range_is_known = image.dtype == torch.uint8

    def finish(self) -> None:
        """Run what is left, and give the images their final dtype."""
        self.flush(None)
        self._settle("the pipeline must end with images of one size")
        for key in self.parts.keys("image", "paired"):
            image = self.parts.items[key]
            if image.dtype != self.dtype:
                image = to_working(image)
                # A step may have made complex values real, or the reverse; the precision still holds.
                same_kind = image.is_complex() == self.dtype.is_complex
                self.parts.items[key] = image.to(self.dtype) if same_kind else image

    def _settle(self, requirement: str) -> None:
        """Leave no filler in the batch."""
        sizes = self.frame.sizes
        if self.frame.is_mixed:
            other = sizes[(sizes != sizes[0]).any(axis=1)][0]
            raise InputError(
                f"{requirement}, got {size_text(sizes[0])} and {size_text(other)}; "
                "add CenterCrop, RandomResizedCrop or Resize((height, width))"
            )
        if canvas_of(sizes) != self.parts.image.shape[:1:-1]:
            self.add(Crop(0, sizes), "sizes")
            self.flush(None)

    def _check_values(self, frame: Frame, name: str) -> None:
        if self._check_range and not self._range_is_known:
            # Only the part that every sample has is sure to be free of filler.
            shared = (slice(side) for side in frame.sizes.min(axis=0)[::-1])
            check_unit_range(self.parts.image[(..., *shared)], name)
            self._range_is_known = self.checked_range = True


def frame_of(image: Tensor, sizes: Any) -> Frame:
    """The frame of `image`, whose rows have the true `(height, width)` in `sizes` if that is given."""
    canvas = np.array(image.shape[:1:-1])
    true_sizes = canvas[None].repeat(len(image), axis=0) if sizes is None else _checked_sizes(sizes, image)
    return Frame(true_sizes, image.shape[1], value_scale(image.dtype), image.is_complex())


def _checked_sizes(sizes: Any, image: Tensor) -> NDArray:
    if isinstance(sizes, Tensor) and sizes.is_meta:
        raise InputError("sizes must stay on the host, got a tensor on meta")
    array = sizes.numpy(force=True) if isinstance(sizes, Tensor) else np.asarray(sizes)
    shape = len(image), image.ndim - 2
    if array.shape != shape or array.dtype.kind not in "iu":
        raise InputError(
            f"sizes must be whole (height, width) rows of shape {shape}, got {array.dtype} of shape {array.shape}"
        )
    wrong = ((array < 1) | (array > image.shape[2:])).any(axis=1)
    if wrong.any():
        raise InputError(
            f"sizes must lie between 1 and the tensor's {tuple(image.shape[2:])}, "
            f"got {size_text(array[wrong][0][::-1])}"
        )
    return array[:, ::-1].astype(np.int64)
