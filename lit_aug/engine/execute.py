"""Execute: one batch's way through the programs of a call."""

import copy
import dataclasses
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_aug.core.batch import SPATIAL_TARGETS, Parts
from lit_aug.core.errors import InputError
from lit_aug.core.images import check_images, check_picture, check_unit_range, plain, to_working, without_autocast
from lit_aug.core.nested import Key
from lit_aug.core.ragged import Picture, Ragged
from lit_aug.engine.backends import choice, dispatch, trial
from lit_aug.engine.describe import Description, Entry
from lit_aug.engine.frame import canvas_of, frame_of
from lit_aug.engine.plan import Plan
from lit_aug.engine.program import (
    BatchForm,
    Chain,
    FinalForm,
    Finalize,
    ItemForm,
    MixLabels,
    MovePoints,
    PaintHints,
    Program,
    Steer,
)
from lit_aug.engine.schedule import schedule
from lit_aug.engine.steps.base import Call, OpenView, Pair
from lit_aug.engine.steps.deformations import Deform
from lit_aug.engine.steps.geometry import Crop
from lit_aug.engine.targets.checks import check_targets
from lit_aug.engine.targets.labels import mix_labels
from lit_aug.engine.targets.points import Leg
from lit_aug.engine.transfer import send


@dataclasses.dataclass
class View:
    """The batch, or one view of it, while a call runs."""

    parts: Parts
    given_dtypes: dict[Key, torch.dtype]  # of the images, as they came into the call
    owned: set[Key] = dataclasses.field(default_factory=set)  # the pictures that nobody else has
    finished: list[Parts] = dataclasses.field(default_factory=list)  # its own views

    @classmethod
    def of(cls, parts: Parts) -> "View":
        for key in parts.keys("image", "paired"):
            parts.items[key] = check_picture(parts.items[key])
        return cls(parts, {key: parts.items[key].dtype for key in parts.keys("image", "paired")})

    def form(self) -> BatchForm:
        parts, dims, items = self.parts, self.parts.image.ndim - 2, []
        for key in parts.keys("image", *SPATIAL_TARGETS):
            role, item = parts.roles[key], parts.items[key]
            if role in ("boxes", "keypoints") or not isinstance(item, Tensor | Ragged):  # `check_targets` refuses those
                items.append(ItemForm(key, role if role != "mask" else "ignore"))
            else:
                items.append(
                    ItemForm(key, role, item.dtype, math.prod(item.shape[1:-dims]), self.given_dtypes.get(key))
                )
        return BatchForm(tuple(items), dims, parts.has_names)


class Run:
    """Runs what is described for one batch: at the end, and before any opaque code.

    Args:
        parts: The batch. Its items are replaced.
        backend: As for `Compose`.
        check_range: Whether to read float images from the device, to see that colour ops get values in 0..1.
    """

    def __init__(self, parts: Parts, backend: str, check_range: bool) -> None:
        self.checked_range = False
        self._views, self._backend = [View.of(parts)], backend
        self._check_range = check_range and parts.image.device.type != "meta" and not torch.compiler.is_exporting()
        self._targets_checked = False
        self._done: list[tuple[Program, list[Entry]]] = []

    def begin(self, sizes: Any = None, spacing: Any = None) -> Description:
        """The description to add steps to. Finishing it runs them."""
        image = self._views[0].parts.image
        description = Description(frame := frame_of(image, sizes, spacing), self._run)
        if sizes is not None and not frame.is_mixed and canvas_of(frame.sizes) != image.shape[:1:-1]:
            description.add(Crop(0, frame.sizes), "sizes")  # from here on, only mixed sizes mean padding
        return description

    def legs(self) -> list[Leg]:
        """Every resampling so far."""
        return [
            Leg.of([entries[step] for step in stage.moves or (stage.alone,)])  # type: ignore[index]
            for program, entries in self._done
            for stage in program.stages
            if stage.moves or (stage.alone is not None and isinstance(entries[stage.alone].step, Deform))
        ]

    def _run(self, description: Description) -> Picture:
        image, entries = self._views[-1].parts.image, description.entries
        forms = [view.form() for view in self._views]
        program = program_for(description, forms, self._backend, image)
        if program.moves_targets and not self._targets_checked:
            check_targets(self._views[-1].parts)
            self._targets_checked = True
        if program.layouts:
            choice.require_usable(self._backend, image)
        plan = Plan(program, entries)
        on_trial = self._backend == "auto" and trial.is_new(program, image.device)
        for instruction in program.instructions:
            view = self._views[-1]
            match instruction:
                case Chain():
                    self._run_chain(view, instruction, plan, on_trial)
                case PaintHints():
                    self._check_values(view.parts.image, instruction.range_for, entries[instruction.step].sizes)
                    self._become_pair(view, *dispatch.paint_hints(instruction, view.parts.image, plan, on_trial))
                case MovePoints(steps):
                    leg = Leg.of([entries[step] for step in steps])
                    with without_autocast(image.device):
                        for key in view.parts.keys("boxes", "keypoints"):
                            view.parts.items[key] = leg.move(view.parts.items[key], view.parts.roles[key])
                case MixLabels(steps):
                    mix_labels(view.parts, [entries[step].step for step in steps])
                case Finalize():
                    self._finalize(view, instruction, entries[instruction.step])
                case Steer(step):
                    self._steer(
                        view, description.signatures[step].kind, description.signatures[step].name, entries[step].step
                    )
        if on_trial:
            trial.note_as_tried(program, image.device)
        self._done.append((program, entries))
        return self._views[-1].parts.image

    def _run_chain(self, view: View, chain: Chain, plan: Plan, on_trial: bool) -> None:
        source = view.parts.items[chain.key]
        source = plain(source) if isinstance(source, Tensor) else source
        self._check_values(source, chain.range_for, plan.layouts[chain.kernels[0].source_at].sizes)
        view.parts.items[chain.key], is_new = dispatch.run(chain, source, plan, chain.key in view.owned, on_trial)
        if is_new:
            view.owned.add(chain.key)

    def _check_values(self, image: Picture, name: str | None, sizes: np.ndarray) -> None:
        if name and self._check_range and image.dtype != torch.uint8 and not image.is_complex():
            # Only the part that every sample has is sure to be free of padding.
            shared = tuple(map(slice, (None, None, *sizes.min(axis=0)[::-1])))
            check_unit_range(image.pixels if isinstance(image, Ragged) else image[shared], name)
            self.checked_range = True

    def _become_pair(self, view: View, inputs: Picture, target: Picture) -> None:
        dtype = view.given_dtypes[view.parts.image_key]
        kept = view.given_dtypes if view.parts.has_names else {}
        view.parts.become_pair(inputs, target)
        view.given_dtypes = {key: each for key, each in kept.items() if key != "target"} | {view.parts.image_key: dtype}
        view.owned = set() if inputs is target else {view.parts.image_key}

    def _steer(self, view: View, kind: type, name: str, step: Any) -> None:
        parts = view.parts
        if issubclass(kind, Call):
            parts.image = _called(step, name, parts)
            view.owned.discard(parts.image_key)
        elif kind is Pair:
            self._become_pair(view, parts.image, parts.image)
        elif kind is OpenView:
            own = copy.copy(parts)
            own.items, own.roles = dict(parts.items), dict(parts.roles)
            self._views.append(View(own, view.given_dtypes))
        else:
            _join(parts, view.finished, name)

    def _finalize(self, view: View, instruction: Finalize, entry: Entry) -> None:
        items = view.parts.items
        for key, form in instruction.forms:
            items[key] = _in_final_form(items[key], form)
        if (spacing := entry.frame.spacing) is not None and instruction.forms:
            for key in view.parts.keys("spacing"):
                items[key] = torch.from_numpy(spacing[:, ::-1].astype(np.float32))
        if len(self._views) > 1:
            self._views[-2].finished.append(self._views.pop().parts)


def program_for(
    description: Description, forms: list[BatchForm], backend: str, image: Picture, device: torch.device | None = None
) -> Program:
    """On the back end that `backend` stands for, with `image` where it is or on `device`."""
    program = schedule(description.signatures, forms, choice.choose(backend, image, device))
    if backend == "auto" and (reason := trial.failure(program)):
        return schedule(description.signatures, forms, choice.Choice("torch", reason))
    return program


def _called(step: Call, name: str, parts: Parts) -> Tensor:
    """The image after opaque code."""
    whole = parts.image = to_working(parts.image)
    if step.rows is None:
        step.function(parts)
        return check_images(parts.image)
    if not step.rows.any():
        return whole
    if step.moves_pixels and parts.keys(*SPATIAL_TARGETS):
        step.require_all_rows(name)
    rows = send(np.flatnonzero(step.rows), whole.device, torch.float32)
    parts.image = part = whole.index_select(0, rows)
    step.function(parts)
    if parts.image.shape != part.shape:
        raise InputError(
            f"{name} is applied to some samples only, so it must keep their shape {tuple(part.shape[1:])}, "
            f"got {tuple(parts.image.shape[1:])}"
        )
    return whole.index_copy(0, rows, to_working(parts.image).to(whole.dtype))


def _join(parts: Parts, views: list[Parts], name: str) -> None:
    for view in views:
        if any(view.items[key] is not parts.items.get(key) for key in view.keys("label")):
            raise InputError(f"the views of {name} share their label, so they cannot be mixed")
        if list(view.items) != list(parts.items) or type(view.container) is not type(parts.container):
            raise InputError(f"the transforms in {name} must keep the structure of the batch")
    for key in parts.keys("image", *SPATIAL_TARGETS):
        parts.items[key] = tuple(view.items[key] for view in views)


def _in_final_form(image: Tensor, form: FinalForm) -> Tensor:
    """A step may have made complex values real, or the reverse; the precision still holds."""
    dtype, layout = form
    if image.dtype != dtype:
        image = to_working(image)
        dtype = torch.promote_types(dtype, torch.complex64) if image.is_complex() else dtype.to_real()
    if layout is None and 0 in image.stride():  # repeated channels share their memory until here
        layout = torch.contiguous_format
    if layout is None or image.is_contiguous(memory_format=layout):
        return image if image.dtype == dtype else image.to(dtype)
    return image.to(dtype, memory_format=layout, copy=True)
