"""Takes one picture through an instruction. For the back ends, frames, channels or instances become samples."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_aug.core.batch import Parts
from lit_aug.core.errors import InputError
from lit_aug.core.images import check_images, plain, to_working
from lit_aug.core.ragged import Picture, Ragged, regrouped
from lit_aug.engine.backends import dispatch
from lit_aug.engine.frame import canvas_of
from lit_aug.engine.plan import Plan
from lit_aug.engine.program import Chain, FinalForm, PaintHints, RunNested
from lit_aug.engine.steps.base import Call
from lit_aug.engine.targets.enlarged import as_seen_by
from lit_aug.engine.targets.instances import Instances
from lit_aug.engine.transfer import send


def run_chain(chain: Chain, source: Picture, plan: Plan, is_owned: bool, on_trial: bool) -> tuple[Picture, bool]:
    """As `dispatch.run`. A mask's frames are like its channels, and need no rows of their own."""
    if chain.role == "mask" or not _has_frames(source, plan.dims):
        return dispatch.run(chain, source, plan, is_owned, on_trial)
    result, is_new = dispatch.run(chain, _frames_of(source), plan.for_frames(source.shape[1]), is_owned, on_trial)
    return _as_clips(result, source), is_new


def run_nested(nested: RunNested, source: Picture, plan: Plan, is_owned: bool, on_trial: bool) -> tuple[Picture, bool]:
    """As `dispatch.run`."""
    dims, own = plan.dims, plan.nested[nested.step]
    if _has_frames(source, dims):
        own = own.for_frames(source.shape[1], len(own.table) // len(source))
    leading = source.shape[1:-dims]
    picture = regrouped(source, len(own.table), [leading.numel() * len(source) // len(own.table)], dims)
    for instruction in own.program.instructions:
        if isinstance(instruction, Chain):
            picture, is_new = dispatch.run(instruction, picture, own, is_owned, on_trial)
        elif isinstance(instruction, RunNested):
            picture, is_new = run_nested(instruction, picture, own, is_owned, on_trial)
        else:
            continue
        is_owned |= is_new
    return regrouped(picture, len(source), leading, dims), is_owned


def paint_hints(instruction: PaintHints, image: Any, plan: Plan, on_trial: bool) -> tuple[Any, Any]:
    if not _has_frames(image, plan.dims):
        return dispatch.paint_hints(instruction, image, plan, on_trial)
    inputs, target = dispatch.paint_hints(instruction, _frames_of(image), plan.for_frames(image.shape[1]), on_trial)
    return _as_clips(inputs, image), _as_clips(target, image)


def plan_for(chain: Chain, plan: Plan, scale: int, rows: np.ndarray | None) -> Plan:
    return Plan(plan.program, [as_seen_by(entry, scale, rows) for entry in plan.entries], only=chain)


def run_on_instances(chain: Chain, masks: Any, plan: Plan, scale: int, on_trial: bool) -> Any:
    sizes = plan.layouts[chain.kernels[-1].target_at].sizes * scale
    if isinstance(masks, Tensor):
        return plain(masks).new_empty(*masks.shape[: -plan.dims], *canvas_of(sizes)[::-1])
    if any(kernel.mixes for kernel in chain.kernels):
        raise InputError(f"the masks at {chain.key!r} are a list of instances, which cannot be mixed")
    instances = Instances(masks, plan.dims)
    moved, _ = dispatch.run(chain, instances.planes, plan_for(chain, plan, scale, instances.rows), True, on_trial)
    return instances.split(moved, sizes)


def called(step: Call, name: str, parts: Parts, whole: Tensor) -> Tensor:
    """The images after opaque code. It gets clips a frame at a time, so that it draws the same for each."""
    if parts.clips and whole.ndim == 5:
        return torch.stack([called(step, name, parts, frame) for frame in whole.unbind(1)], 1)
    if step.rows is None:
        return check_images(step.function(whole, np.arange(len(whole)), parts))
    if not step.rows.any():
        return whole
    rows = send(np.flatnonzero(step.rows), whole.device, torch.float32)
    part = whole.index_select(0, rows)
    result = step.function(part, np.flatnonzero(step.rows), parts)
    if result.shape != part.shape:
        raise InputError(
            f"{name} is applied to some samples only, so it must keep their shape {tuple(part.shape[1:])}, "
            f"got {tuple(result.shape[1:])}"
        )
    return whole.index_copy(0, rows, to_working(result).to(whole.dtype))


def in_final_form(image: Any, form: FinalForm, dims: int) -> Any:
    """A step may have made complex values real, or the reverse; the precision still holds."""
    dtype, layout = form
    if isinstance(image, Ragged):
        return image.holding(in_final_form(image.pixels, (dtype, None), dims))
    if layout is not None and _has_frames(image, dims):
        return _as_clips(in_final_form(_frames_of(image), form, dims), image)
    if image.dtype != dtype:
        image = to_working(image)
        dtype = torch.promote_types(dtype, torch.complex64) if image.is_complex() else dtype.to_real()
    if layout is None and 0 in image.stride():  # repeated channels share their memory until here
        layout = torch.contiguous_format
    if layout is None or image.is_contiguous(memory_format=layout):
        return image if image.dtype == dtype else image.to(dtype)
    return image.to(dtype, memory_format=layout, copy=True)


def _has_frames(image: Picture, dims: int) -> bool:
    return image.ndim == dims + 3


def _frames_of(clips: Picture) -> Any:
    return regrouped(clips, clips.shape[:2].numel(), clips.shape[2:3], 2)


def _as_clips(frames: Picture, like: Picture) -> Picture:
    return regrouped(frames, len(like), (like.shape[1], frames.shape[1]), 2)
