"""Describe: the steps of one call, checked against the frame that each one meets. No pixel is touched here."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from lit_aug.core.errors import InputError, InputTypeError
from lit_aug.engine.frame import Frame, changed, size_text
from lit_aug.engine.ops import Op
from lit_aug.engine.steps.base import Barrier, Call, Finish, JoinViews, Nested, OpenView, Pair, Step
from lit_aug.engine.steps.batches import Hints, Mix
from lit_aug.engine.steps.deformations import Deform
from lit_aug.engine.steps.fills import fill_of, with_fill
from lit_aug.engine.steps.geometry import Border, Filter, Geometric, Move, PadToCanvas, Warp
from lit_aug.engine.steps.values import NormalizeUnit, PixelStep, Rescale, Slot
from lit_aug.functional._options import MAX_PIXELS

Branch = tuple[tuple[str, int], ...]  # for each enclosing RandomChoice: its name in the call, and the choice taken

_SAFE_SIDE = 1024  # up to which not even a volume has too many pixels


class Signature(NamedTuple):
    """What the schedule knows of a step: all that is the same from batch to batch."""

    kind: type[Step]
    name: str
    value_scale: float = 1  # of the frame before the step
    # Of a step that moves pixels:
    filter: Filter | None = None
    border: tuple[str, int] | None = None  # its mode, and a number that it shares with equal borders
    axis: int = 0
    keeps_size: bool = True
    has_kernel: bool = True
    # Of a step that changes values:
    ops: tuple[Op, ...] = ()  # none if it is a `TorchStep`
    needs_unit_range: bool = False
    gives_unit_range: bool = False
    normalizes: bool = False
    needs_unit_input: bool = False  # of the call, whose scale nothing has changed yet
    channels: int = 0  # of its result
    is_complex: bool = False
    branch: Branch = ()
    # Of `Nested`:
    inner: tuple[Any, ...] = ()  # its signatures
    by_channel: bool = False
    # Of `Finish`:
    form: tuple[torch.dtype | None, bool] = (None, False)

    @property
    def is_geometry(self) -> bool:
        return issubclass(self.kind, Geometric | Deform)


class Entry(NamedTuple):
    """A step with its drawn numbers."""

    step: Any
    frame: Frame  # that it meets
    sizes: NDArray  # that it leaves


class Description:
    """Takes steps one at a time, and follows the frame through them.

    Args:
        frame: Of the input.
        run: For opaque code: runs the steps so far, and returns their frame. Without it this is a dry run, which
            takes such code to change nothing.
    """

    def __init__(self, frame: Frame, run: Callable[["Description"], Frame] | None = None) -> None:
        self.frame = frame
        self.entries: list[Entry] = []
        self.signatures: list[Signature] = []
        self.chosen_dtype: torch.dtype | None = None  # of the result, if not that of the input
        self.ended_by: str | None = None
        self.moved_by: str | None = None  # a transform whose geometry cannot be told
        self.run = run
        self._borders: list[tuple] = []
        self._outer: list[tuple[Frame, torch.dtype | None]] = []  # from which the open views began

    def add(self, step: Step, name: str, branch: Branch = ()) -> None:
        """Append the step of the transform called `name`."""
        self._check_open(name)
        if (self.frame.converted or self.frame.split_by) and any(fill := fill_of(step)):
            step = with_fill(step, self.frame.on_input_scale(*fill))
        if self.frame.unpadded is not None and isinstance(step, Geometric | Deform):
            raise InputError(f"{name} would move the pictures out of PadToLargest's corner; put it before that")
        if isinstance(step, Geometric):
            self._add_move(step, name)
        elif isinstance(step, PixelStep):
            self._add_pixel_step(step, name, branch)
        elif isinstance(step, Deform):
            self._check_bicubic(step.interpolation, name, self.frame.is_mixed)
            self._check_fill(step.padding, name)
            filter = Filter(step.interpolation, False)
            self._append(step, Signature(type(step), name, self.frame.value_scale, filter, has_kernel=step.has_kernel))
        elif isinstance(step, Barrier):
            self.stop_fusion(name)
        elif isinstance(step, Call):
            self._add_call(step, name)
        elif isinstance(step, Pair | Hints):
            self._add_target(step, name)
        elif isinstance(step, Nested):
            self._add_nested(step, name)
        else:
            raise InputTypeError(
                f"{name} gave a {type(step).__name__}, which is no kind of step that the engine can run"
            )
        if self.frame.targets is not None:
            self.frame = changed(self.frame, targets=self.frame.targets.after(step))

    def stop_fusion(self, reason: str) -> None:
        self._append(None, Signature(Barrier, reason))
        if self.frame.targets is not None:
            self.frame = changed(self.frame, targets=self.frame.targets.after(Barrier()))

    def open_view(self, name: str) -> None:
        """What follows, up to `finish`, happens to a copy of the batch."""
        self._check_open(name)
        self._outer.append((self.frame, self.chosen_dtype))
        self._append(None, Signature(OpenView, name))

    def join_views(self, name: str) -> None:
        self._append(None, Signature(JoinViews, name))
        self.ended_by = name

    def finish(self, channels_last: bool, takes_mixed_sizes: bool = False) -> None:
        """End the open view, or else the call."""
        if not (self.ended_by or takes_mixed_sizes):
            self._require_one_size("the pipeline must end with images of one size")
        self._append(None, Signature(Finish, self.ended_by or "", form=(self.chosen_dtype, channels_last)))
        if self._outer:
            (self.frame, self.chosen_dtype), self.ended_by = self._outer.pop(), None

    def _append(self, step: Step | None, signature: Signature, sizes: NDArray | None = None) -> None:
        # A job leaves its worker without the masks, and a plan must not keep the batch alive.
        frame = self.frame if self.frame.targets is None else changed(self.frame, targets=None)
        self.entries.append(Entry(step, frame, frame.sizes if sizes is None else sizes))
        self.signatures.append(signature)

    def _add_move(self, step: Geometric, name: str) -> None:
        frame, border = self.frame, step.border
        if isinstance(step, Warp):
            self._check_bicubic(step.interpolation, name, False)
        self._check_fill(border, name)
        move = Move.of(step, frame.sizes)
        if move.sizes is not frame.sizes and np.count_nonzero((move.sizes < 1) | (move.sizes > _SAFE_SIDE)):
            self._check_sizes(move.sizes, name)
        padding, axis = (border.mode, self._number_of(border)) if border else None, getattr(step, "axis", 0)
        signature = Signature(type(step), name, frame.value_scale, step.filter, padding, axis, step.keeps_size)
        self._append(step, signature, move.sizes)
        spacing = frame.spacing
        if spacing is not None and not isinstance(step, Warp):  # a warp moves the subject through a fixed grid
            spacing = np.einsum("bi,bij->bj", spacing, np.abs(move.matrix[:, :-1, :-1]))
        if spacing is not None or move.sizes is not frame.sizes:
            self.frame = changed(frame, sizes=move.sizes, spacing=spacing)
        if isinstance(step, PadToCanvas):
            step.require_all_rows(name)
            self.frame = changed(self.frame, unpadded=frame.sizes)

    def nested(self, by_channel: bool) -> "Description":
        """For the steps of a `Nested`. With `by_channel`, each channel is a sample."""
        frame = changed(self.frame, targets=None, unpadded=None)
        if by_channel:
            rows = np.arange(frame.batch_size).repeat(frame.channels)
            spacing = None if frame.spacing is None else frame.spacing[rows]
            frame = changed(frame, sizes=frame.sizes[rows], spacing=spacing, channels=1)
        return Description(frame)

    def as_step(self) -> Nested:
        """Ends a description that `nested` gave."""
        self._append(None, Signature(Finish, ""))
        return Nested(self.entries, tuple(self.signatures))

    def _add_nested(self, step: Nested, name: str) -> None:
        frame, inner = self.frame, step.signatures
        signature = Signature(
            Nested,
            name,
            needs_unit_range=any(each.needs_unit_range for each in inner),
            gives_unit_range=any(each.gives_unit_range for each in inner),
            normalizes=any(each.normalizes for each in inner),
            needs_unit_input=any(each.needs_unit_input for each in inner) and self._has_input_scale(),
            inner=inner,
            by_channel=step.entries[0].frame.batch_size > frame.batch_size,
        )
        self._append(_at_sizes(step, frame.sizes), signature)
        self.frame = frame.with_values_of(step.entries[-1].frame)

    def _check_sizes(self, sizes: NDArray, name: str) -> None:
        before = self.frame.sizes
        if sizes.min() < 1:
            raise InputError(f"{name} leaves nothing of an image of size {size_text(before[0])}")
        pixels = sizes.prod(axis=1, dtype=float)
        # A dry run's sizes may be made up.
        if self.run is not None and pixels.max() > max(MAX_PIXELS, before.prod(axis=1).max()):
            raise InputError(
                f"{name} would make an image of size {size_text(sizes[pixels.argmax()])}, which has more than "
                f"{MAX_PIXELS:,} pixels; give it a smaller size"
            )

    def _number_of(self, border: Border) -> int:
        """A fill may be drawn, so only whether it equals another belongs to the signature."""
        look = border.mode, border.mask_fill, border.fill[:1] if len(set(border.fill)) == 1 else border.fill
        if look not in self._borders:
            self._borders.append(look)
        return self._borders.index(look)

    def _add_pixel_step(self, step: PixelStep, name: str, branch: Branch) -> None:
        frame, needs_unit_range = self.frame, step.needs_unit_range
        if needs_unit_range:
            self._check_order(name)
        if isinstance(step, NormalizeUnit) and frame.rescaled_by == name:
            raise InputError(f"{name} would normalize a second time; leave one out, or pass it any_range=True")
        if isinstance(step, Mix):
            self._require_one_size(f"{name} needs images of one size")
        prepared, after = step.prepare(frame, name), step.after(frame, name)
        signature = Signature(
            type(prepared),
            name,
            frame.value_scale,
            ops=prepared.ops if isinstance(prepared, Slot) else (),
            needs_unit_range=needs_unit_range,
            gives_unit_range=step.gives_unit_range and step.rows is None,
            normalizes=isinstance(step, Rescale),
            needs_unit_input=isinstance(step, NormalizeUnit) and self._has_input_scale(),
            channels=after.channels,
            is_complex=after.is_complex,
            branch=branch,
        )
        self._append(prepared, signature)
        self.frame = after
        if isinstance(step, Mix) and (own := after.unpadded) is not None:  # the partner may show in the padding
            partners = own[np.asarray(step.parameters[0])] * (step.share > 0)[:, None]
            self.frame = changed(after, unpadded=np.maximum(own, partners))

    def _has_input_scale(self) -> bool:
        frame = self.frame
        is_changed = frame.rescaled_by or frame.windowed_by or frame.split_by
        return not (is_changed or any(each.gives_unit_range or each.normalizes for each in self.signatures))

    def _add_target(self, step: Pair | Hints, name: str) -> None:
        if isinstance(step, Hints):
            self._check_order(name)
        self._require_one_size(f"{name} needs images of one size")
        step.require_all_rows(name)
        channels = 3 + step.mask if isinstance(step, Hints) else self.frame.channels
        self._append(step, Signature(type(step), name, channels=channels))
        if isinstance(step, Hints):
            self.frame = changed(self.frame, channels=channels, value_scale=1, rescaled_by=name)

    def _add_call(self, step: Call, name: str) -> None:
        self._require_one_size(f"{name} needs images of one size")
        self._append(step, Signature(Call, name))
        self.frame, self.moved_by = changed(self.frame, rescaled_by=None), name if step.moves_pixels else self.moved_by
        if self.run is not None:
            found = self.run(self)
            spacing = self.frame.spacing if found.sizes.shape == self.frame.sizes.shape else None
            self.frame = changed(
                self.frame, sizes=found.sizes, channels=found.channels, is_complex=found.is_complex, spacing=spacing
            )
            self.entries, self.signatures = [], []

    def _check_open(self, name: str) -> None:
        if self.ended_by:
            raise InputError(f"{self.ended_by} must end the pipeline, but {name} follows it; move {name} inside it")

    def _check_fill(self, border: Border | None, name: str) -> None:
        window = None if self.frame.rescaled_by else self.frame.windowed_by
        if window and border and not all(0 <= value <= 1 for value in border.fill):
            raise InputError(f"{name}'s fill must be in 0..1 after {window}, got {border.fill}; or move it before")

    def _check_bicubic(self, interpolation: str, name: str, is_mixed: bool) -> None:
        if interpolation == "bicubic" and (is_mixed or self.frame.spatial_dims > 2):
            raise InputError(f"{name} cannot be bicubic on {'mixed sizes' if is_mixed else 'volumes'}; use 'bilinear'")

    def _check_order(self, name: str) -> None:
        if self.frame.rescaled_by:
            raise InputError(
                f"{name} expects values in 0..1, but comes after {self.frame.rescaled_by}; "
                f"move {self.frame.rescaled_by} to the end of the pipeline"
            )

    def _require_one_size(self, requirement: str) -> None:
        """A dry run may follow one branch of a choice, whose other samples have other sizes."""
        sizes = self.frame.sizes
        if self.run is not None and self.frame.is_mixed:
            other = sizes[(sizes != sizes[0]).any(axis=1)][0]
            raise InputError(
                f"{requirement}, got {size_text(sizes[0])} and {size_text(other)}; "
                "add CenterCrop, RandomResizedCrop, Resize((height, width)) or PadToLargest"
            )


def _at_sizes(step: Nested, sizes: NDArray) -> Nested:
    """Since it was described, another branch of a choice may have resized the samples that do not take it."""
    described = step.entries[0].frame.sizes
    sizes = sizes.repeat(len(described) // len(sizes), axis=0)
    is_resized = (sizes != described).any(axis=1, keepdims=True)
    if not is_resized.any():
        return step
    entries = []
    for inner, frame, after in step.entries:
        frame = changed(frame, sizes=np.where(is_resized, sizes, frame.sizes))
        if isinstance(inner, Nested):
            inner = _at_sizes(inner, frame.sizes)
        entries.append(Entry(inner, frame, np.where(is_resized, sizes, after)))
    return changed(step, entries=entries)
