"""One batch's way through a pipeline."""

import dataclasses
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_aug.core.batch import SPATIAL_TARGETS, Parts
from lit_aug.core.errors import InputError
from lit_aug.core.images import check_images, check_unit_range, result_dtype, to_working, without_autocast
from lit_aug.core.nested import Key
from lit_aug.engine import backends
from lit_aug.engine.deform import Deform
from lit_aug.engine.frame import Frame, canvas_of, frame_of, size_text
from lit_aug.engine.fusion import Fuser, Stage
from lit_aug.engine.geometry import Crop
from lit_aug.engine.pixels import PixelStep
from lit_aug.engine.steps import Call
from lit_aug.engine.targets import check_targets, deform_all, move_targets
from lit_aug.engine.transfer import send

_CHANNELS_LAST = {2: torch.channels_last, 3: torch.channels_last_3d}


class Run(Fuser):
    """Runs each stage as soon as it is complete."""

    def __init__(self, parts: Parts, sizes: Any, backend: str, check_range: bool, spacing: Any = None) -> None:
        image = parts.image = check_images(parts.image)
        super().__init__(frame_of(image, sizes, spacing))
        self.parts = parts
        self.backend = backend
        self._input_dtype = image.dtype
        self.channels_last = False
        self.checked_range = False
        self.legs: list[tuple[Frame, Stage | Deform]] = []  # the geometry so far
        self.moved_by: str | None = None  # a call whose geometry is unknown
        self._paired_dtypes = {key: check_images(parts.items[key]).dtype for key in parts.keys("paired")}
        self._check_range = check_range and not (image.is_meta or torch.compiler.is_exporting())
        self._range_is_known = image.dtype == torch.uint8
        self._targets_checked = False
        self._owns_image = False
        if sizes is not None and not self.frame.is_mixed and canvas_of(self.frame.sizes) != image.shape[:1:-1]:
            self.add(Crop(0, self.frame.sizes), "sizes")  # from here on, only mixed sizes mean filler

    @property
    def _unlike(self) -> set[Key]:
        """The paired images that came in another dtype than the image."""
        return {key for key, dtype in self._paired_dtypes.items() if dtype != self._input_dtype}

    def watch_range(self, step: PixelStep, name: str) -> None:
        if step.needs_unit_range and self._check_range and not self._range_is_known:
            if self._stage.pixel_steps:  # they may change the range; values do not depend on where a stage ends
                self.flush(None)
            self._check_values(self._stage.frame, name)
        self._range_is_known |= step.gives_unit_range and step.rows is None

    def run_stage(self, stage: Stage, reason: str | None) -> None:
        image = self.parts.image
        stage.may_overwrite = self._owns_image and not image.requires_grad and image.is_contiguous()
        with without_autocast(image.device):
            if stage.moves:
                self._check_targets()
                move_targets(self.parts, stage, self.backend, self._unlike)
                self.legs.append((stage.frame, stage))
            self.parts.image = backends.run_stage(image, stage, self.backend)
        self._owns_image |= bool(stage.moves) or image.dtype == torch.uint8

    def run_deform(self, step: Deform, name: str) -> None:
        self._check_targets()
        with without_autocast(self.parts.image.device):
            deform_all(self.parts, step, self.frame, self._unlike)
        self.legs.append((self.frame, step))

    def run_call(self, step: Call, name: str) -> None:
        if not step.ends_pipeline:
            self._require_one_size(f"{name} needs images of one size")
        if step.needs_unit_range:
            self._check_values(self.frame, name)
        if not step.takes_bytes:
            self.parts.image = to_working(self.parts.image)
        self._owns_image, self.moved_by = False, name if step.moves_pixels else self.moved_by
        if step.rows is None:
            step.function(self.parts, self.backend)
        elif step.rows.any():
            self._call_on_rows(step, name)
        if step.ends_pipeline:
            return
        image = self.parts.image = check_images(self.parts.image)
        found = frame_of(image, None)
        spacing = self.frame.spacing if found.sizes.shape == self.frame.sizes.shape else None
        changes = {"sizes": found.sizes, "channels": found.channels, "is_complex": found.is_complex}
        self.frame = dataclasses.replace(self.frame, spacing=spacing, **changes)  # type: ignore[arg-type]
        if step.rescales is None:
            self._range_is_known = image.dtype == torch.uint8

    def branch(self, parts: Parts) -> "Run":
        """A run that takes its own way from here, with a copy of the parts."""
        other = Run(parts, self.frame.sizes[:, ::-1], self.backend, self._check_range)
        Fuser.__init__(other, self.frame)
        other.chosen_dtype, other.channels_last = self.chosen_dtype, self.channels_last
        other._input_dtype, other._paired_dtypes = self._input_dtype, self._paired_dtypes
        other._range_is_known = self._range_is_known
        return other

    def finish(self) -> None:
        """Run what is left, and give the images their final dtype."""
        if self.ended_by:
            return
        self._require_one_size("the pipeline must end with images of one size")
        layout = _CHANNELS_LAST[self.frame.spatial_dims] if self.channels_last else None
        final_dtype = self.chosen_dtype or result_dtype(self._input_dtype)
        self._stage.final_form = final_dtype, layout or torch.contiguous_format
        self.flush(None)
        if (spacing := self.frame.spacing) is not None:
            for key in self.parts.keys("spacing"):
                self.parts.items[key] = torch.from_numpy(spacing[:, ::-1].astype(np.float32))
        for key in self.parts.keys("image", "paired"):
            dtype = result_dtype(self._paired_dtypes.get(key, final_dtype))
            self.parts.items[key] = _in_final_form(self.parts.items[key], dtype, layout)

    def _call_on_rows(self, step: Call, name: str) -> None:
        if step.restructures or step.ends_pipeline or (step.moves_pixels and self.parts.keys(*SPATIAL_TARGETS)):
            step.require_all_rows(name)
        assert step.rows is not None
        whole = self.parts.image
        rows = send(np.flatnonzero(step.rows), whole.device, torch.float32)
        self.parts.image = part = whole.index_select(0, rows)
        step.function(self.parts, self.backend)
        if self.parts.image.shape != part.shape:
            raise InputError(
                f"{name} is applied to some samples only, so it must keep their shape {tuple(part.shape[1:])}, "
                f"got {tuple(self.parts.image.shape[1:])}"
            )
        self.parts.image = whole.index_copy(0, rows, to_working(self.parts.image).to(whole.dtype))

    def _require_one_size(self, requirement: str) -> None:
        sizes = self.frame.sizes
        if self.frame.is_mixed:
            other = sizes[(sizes != sizes[0]).any(axis=1)][0]
            raise InputError(
                f"{requirement}, got {size_text(sizes[0])} and {size_text(other)}; "
                "add CenterCrop, RandomResizedCrop or Resize((height, width))"
            )

    def _check_targets(self) -> None:
        if not self._targets_checked and len(self.parts.items) > 1:
            check_targets(self.parts)
            self._targets_checked = True

    def _check_values(self, frame: Frame, name: str) -> None:
        if self._check_range and not self._range_is_known and not self.parts.image.is_complex():
            # Only the part that every sample has is sure to be free of filler.
            shared = (slice(side) for side in frame.sizes.min(axis=0)[::-1])
            check_unit_range(self.parts.image[(..., *shared)], name)
            self._range_is_known = self.checked_range = True


def _in_final_form(image: Tensor, dtype: torch.dtype, layout: torch.memory_format | None) -> Tensor:
    """A step may have made complex values real, or the reverse; the precision still holds."""
    if image.dtype != dtype:
        image = to_working(image)
        dtype = torch.promote_types(dtype, torch.complex64) if image.is_complex() else dtype.to_real()
    if layout is None and 0 in image.stride():  # repeated channels share their memory until here
        layout = torch.contiguous_format
    if layout is None or image.is_contiguous(memory_format=layout):
        return image if image.dtype == dtype else image.to(dtype)
    return image.to(dtype, memory_format=layout, copy=True)
