"""Execute: one batch's way through the programs of a call."""

from collections.abc import Collection, Set
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_aug.core.batch import Parts
from lit_aug.core.errors import InputError
from lit_aug.core.images import check_unit_range, plain, to_working, without_autocast
from lit_aug.core.ragged import Picture, Ragged
from lit_aug.engine import pictures
from lit_aug.engine.backends import choice, trial
from lit_aug.engine.describe import Description, Entry
from lit_aug.engine.frame import Frame, canvas_of, changed, checked_sizes, frame_of
from lit_aug.engine.plan import Plan
from lit_aug.engine.prepare import program_for
from lit_aug.engine.program import (
    Chain,
    Control,
    Finalize,
    MixLabels,
    MovePoints,
    PaintHints,
    RunNested,
)
from lit_aug.engine.steps.base import Call, OpenView, Pair
from lit_aug.engine.steps.geometry import Crop
from lit_aug.engine.targets.checks import check_targets
from lit_aug.engine.targets.labels import mix_labels
from lit_aug.engine.targets.on_host import HostTargets
from lit_aug.engine.targets.points import Leg
from lit_aug.engine.transfer import send_targets
from lit_aug.engine.view import View, are_instances

ALL_CHECKS = frozenset({"range", "targets"})
_FOR_NORMALIZE = (
    "If the dataset normalizes, leave one of the two out; if it gives 0..255, keep it uint8. If the statistics are "
    "meant for such values, pass Normalize(..., any_range=True)"
)


class Run:
    """Prepares and executes what is described for one batch: at the end, and before any opaque code.

    Args:
        parts: The batch. Its items are replaced.
        backend: As for `Compose`.
        checked: Checks that read from the device are made once, and noted here: `"range"`, that colour ops and
            `Normalize` get values in 0..1, and `"targets"`, that labels are labels and coordinates are pixels. Targets
            on the host are checked in every batch.
        flip_pairs: As for `Compose`.
    """

    def __init__(self, parts: Parts, backend: str, checked: Set[str] = ALL_CHECKS, flip_pairs: Any = None) -> None:
        self.checked = set(checked)
        self._views, self._backend, self._flip_pairs = [View.of(parts)], backend, flip_pairs
        has_values = parts.image.device.type != "meta" and not torch.compiler.is_exporting()
        self._may_read = ALL_CHECKS - checked if has_values else frozenset()
        self._targets_checked = self._moves_checked = False
        self.done: list[Plan] = []

    def begin(self, sizes: Any = None, spacing: Any = None, reads: Collection[str] = ()) -> Description:
        """The description to add steps to. Its transforms may look at the targets with the roles `reads`."""
        view, parts = self._views[0], self._views[0].parts
        declared = view.declared_sizes()
        if sizes is None and isinstance(parts.image, Tensor):
            sizes, declared = declared, None
        frame = view.frame(sizes, spacing)
        if reads:
            items, check = {key: parts.items[key] for key in parts.keys(*reads)}, partial(self._check_once, frame.sizes)
            frame = changed(frame, targets=HostTargets(parts, items, frame, check))
        if "mask" in reads:
            send_targets(parts, "mask", parts.image.device)
        description = Description(frame, self._run_so_far)
        if sizes is not None and not frame.is_mixed and canvas_of(frame.sizes) != parts.shape[:1:-1]:
            description.add(Crop(0, frame.sizes), "sizes")  # from here on, only mixed sizes mean padding
        if declared is not None and ((own := checked_sizes(declared, frame.sizes)) != frame.sizes).any():
            description.add(Crop(0, own), "sizes")  # the dataset has padded them
        return description

    def prepare(self, description: Description, device: torch.device | None = None) -> Plan:
        """For the batch where it is, or once it is on `device`."""
        image, forms = self._views[-1].parts.image, [view.form() for view in self._views]
        return Plan(program_for(description, forms, self._backend, image, device), description.entries)

    def execute(self, plan: Plan) -> None:
        image, program, entries = self._views[-1].parts.image, plan.program, plan.entries
        signatures, last = program.key.signatures, entries[-1].step
        moves = program.has_geometry or (isinstance(last, Call) and last.moves_pixels)
        if (moves and not self._moves_checked) or (program.moves_targets and not self._targets_checked):
            self._check_targets(entries[0].frame.sizes, moves)
        if program.unit_input_for and not self.done:
            self._check_values(image, program.unit_input_for, entries[0].frame.sizes, _FOR_NORMALIZE)
        if program.layouts:
            choice.require_usable(self._backend, image)
        on_trial = self._backend == "auto" and trial.is_new(program, image.device)
        for instruction in program.instructions:
            view = self._views[-1]
            match instruction:
                case Chain():
                    self._run_chain(view, instruction, plan, on_trial)
                case RunNested():
                    self._run_nested(view, instruction, plan, on_trial)
                case PaintHints():
                    self._paint_hints(view, instruction, plan, on_trial, signatures[instruction.step].name)
                case MovePoints(steps):
                    leg = Leg.of([entries[step] for step in steps])
                    with without_autocast(image.device):
                        for key in view.parts.keys("boxes", "keypoints"):
                            role = view.parts.variants.get(key, view.parts.roles[key])
                            view.parts.items[key] = leg.move(view.parts.items[key], role, self._flip_pairs)
                case MixLabels(steps):
                    mix_labels(view.parts, [entries[step].step for step in steps], self.checked)
                case Finalize():
                    self._finalize(view, instruction, entries[instruction.step])
                case Control(step):
                    self._control(view, signatures[step].kind, signatures[step].name, entries[step].step)
        if on_trial:
            trial.note_as_tried(program, image.device)
        self.done.append(plan)

    def _check_once(self, sizes: np.ndarray) -> None:
        if not self._moves_checked:
            self._check_targets(sizes, moves=True)

    def _check_targets(self, sizes: np.ndarray, moves: bool) -> None:
        scales = check_targets(self._views[-1].parts, sizes, self._flip_pairs, "targets" in self._may_read, moves)
        for view in self._views:
            view.scales = scales
        self._targets_checked, self._moves_checked = True, moves
        self.checked |= self._may_read & {"targets"}

    def _run_so_far(self, description: Description) -> Frame:
        self.execute(self.prepare(description))
        parts = self._views[-1].parts
        return frame_of(parts.image, None, dims=2 if parts.clips else None)

    def _run_chain(self, view: View, chain: Chain, plan: Plan, on_trial: bool) -> None:
        source, scale = view.parts.items[chain.key], view.scales.get(chain.key, 1)
        if chain.role == "mask" and are_instances(source, plan.dims):
            view.parts.items[chain.key] = pictures.run_on_instances(chain, source, plan, scale, on_trial)
            return
        source = plain(source) if isinstance(source, Tensor) else source
        plan = plan if scale == 1 else pictures.plan_for(chain, plan, scale, None)
        self._check_values(source, chain.range_for, plan.layouts[chain.kernels[0].source_at].sizes)
        view.update(chain.key, *pictures.run_chain(chain, source, plan, chain.key in view.owned, on_trial))

    def _run_nested(self, view: View, nested: RunNested, plan: Plan, on_trial: bool) -> None:
        source = view.parts.items[nested.key]
        self._check_values(source, nested.range_for, plan.entries[nested.step].sizes)
        view.update(nested.key, *pictures.run_nested(nested, source, plan, nested.key in view.owned, on_trial))

    def _check_values(self, image: Picture, name: str | None, sizes: np.ndarray, *advice: str) -> None:
        if name and "range" in self._may_read and image.dtype != torch.uint8 and not image.is_complex():
            # Only the part that every sample has is sure to be free of padding.
            shared: Any = ..., *map(slice, sizes.min(axis=0)[::-1])
            check_unit_range(image.pixels if isinstance(image, Ragged) else image[shared], name, *advice)
            self.checked.add("range")

    def _paint_hints(self, view: View, instruction: PaintHints, plan: Plan, on_trial: bool, name: str) -> None:
        self._check_values(view.parts.image, instruction.range_for, plan.entries[instruction.step].sizes)
        inputs, target = pictures.paint_hints(instruction, view.parts.image, plan, on_trial)
        if view.clean_key is not None:  # only the lightness is degraded; the hints and the target are true
            clean = view.parts.items[view.clean_key]
            hinted, target = pictures.paint_hints(instruction, clean, plan, on_trial)
            inputs = torch.cat([inputs[..., :1, :, :], hinted[..., 1:, :, :]], dim=-3)
        view.become_pair(inputs, target, name)

    def _control(self, view: View, kind: type, name: str, step: Any) -> None:
        parts = view.parts
        if issubclass(kind, Call):
            for key in parts.image_keys():
                parts.items[key] = pictures.called(step, name, parts, to_working(parts.items[key]))
                view.owned.discard(key)
        elif kind is Pair:
            if view.clean_key is not None:
                raise InputError(f"a second {name} would replace the target by the degraded input; leave one out")
            view.become_pair(parts.image, parts.image, name)
        elif kind is OpenView:
            self._views.append(view.opened())
        else:
            view.join(name)

    def _finalize(self, view: View, instruction: Finalize, entry: Entry) -> None:
        items = view.parts.items
        for key, form in instruction.forms:
            items[key] = pictures.in_final_form(items[key], form, entry.frame.spatial_dims)
        if (spacing := entry.frame.spacing) is not None and instruction.forms:
            for key in view.parts.keys("spacing"):
                items[key] = torch.from_numpy(spacing[:, ::-1].astype(np.float32))
        if instruction.forms:
            view.write_sizes(entry.frame.sizes if entry.frame.unpadded is None else entry.frame.unpadded)
        if len(self._views) > 1:
            self._views[-2].finished.append(self._views.pop().parts)
