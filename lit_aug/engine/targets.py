"""Moves masks, paired images, boxes and keypoints with the image."""

import dataclasses
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_aug.core.batch import SPATIAL_TARGETS, Parts
from lit_aug.core.errors import InputError, InputTypeError
from lit_aug.core.images import check_images, plain, value_scale
from lit_aug.core.nested import Key
from lit_aug.engine import backends, points
from lit_aug.engine.deform import Deform
from lit_aug.engine.fills import fill_of, with_fill
from lit_aug.engine.frame import Frame
from lit_aug.engine.fusion import Stage
from lit_aug.engine.mapping import Move, fold
from lit_aug.engine.passes import plan_routes
from lit_aug.engine.torch_routes import device_routes, follow_routes
from lit_aug.engine.transfer import send
from lit_aug.functional import _options


def check_targets(parts: Parts) -> None:
    """Refuse targets that do not fit the image, and tensors that would be left behind."""
    parts.check_nothing_left_behind()
    for key in parts.keys(*SPATIAL_TARGETS):
        role, target = parts.roles[key], parts.items[key]
        check = _check_picture if role in ("mask", "paired") else check_coordinates
        check(f"the {role} at {key!r}", role, target, parts.image.shape)


def _check_picture(name: str, role: str, target: Any, shape: torch.Size) -> None:
    if not isinstance(target, Tensor):
        raise InputTypeError(f"{name} must be a tensor, got {type(target).__name__}")
    ranked = target.ndim == len(shape) if role == "paired" else target.ndim >= len(shape) - 1
    if not ranked or len(target) != shape[0] or target.shape[2 - len(shape) :] != shape[2:]:
        middle = "C" if role == "paired" else "..."
        raise InputError(
            f"{name} must have shape ({shape[0]}, {middle}, {', '.join(map(str, shape[2:]))}) to go with an image "
            f"of shape {tuple(shape)}, got {tuple(target.shape)}; resize it to the image in the dataset"
        )


def check_coordinates(name: str, role: str, target: Any, shape: torch.Size) -> None:
    """`shape` is the image's."""
    axes = "xyz"[: len(shape) - 2]
    form = axes * 2 if role == "boxes" else axes
    listed = isinstance(target, list | tuple)
    if listed and (len(target) != shape[0] or len({getattr(each, "shape", ())[1:] for each in target}) > 1):
        shapes = [tuple(getattr(each, "shape", ())) for each in target]
        raise InputError(f"{name} must be {shape[0]} tensors that differ only in length, got shapes {shapes!r:.200}")
    for each in target if listed else [target]:
        if not isinstance(each, Tensor):
            raise InputTypeError(f"{name} must be a tensor, or a list of them, got {type(each).__name__}")
        if len(target) != shape[0] or each.ndim < 2 or each.shape[-1] not in (len(form), len(form) + 1):
            got = f"{len(target)} of shape {tuple(each.shape)}" if listed else tuple(each.shape)
            raise InputError(
                f"{name} must have shape ({shape[0]}, N, {len(form)}), or be {shape[0]} tensors of shape "
                f"(N, {len(form)}), holding {form} and at most one more column, got {got}"
            )
        if (layout := getattr(getattr(each, "format", None), "name", "XYXY")) != "XYXY":
            raise InputError(f"{name} must be in the format XYXY, got {layout}; convert it in the dataset")


def move_targets(parts: Parts, stage: Stage, backend: str, unlike: set[Key]) -> None:
    """Replace every spatial target in `parts` by its moved self. Paired images `unlike` the image get zero fill."""
    for key in parts.keys(*SPATIAL_TARGETS):
        role, target = parts.roles[key], parts.items[key]
        if role == "mask":
            parts.items[key] = _move_mask(plain(target), stage)
        elif role == "paired":
            moves = [move._replace(step=_for_paired(move.step, target, key in unlike)) for move in stage.moves]
            own = Stage(_frame_of_paired(target, stage.frame), moves, fill_scale=stage.frame.value_scale)
            parts.items[key] = backends.run_stage(check_images(target), own, backend)
        else:
            plan = points.through_stage(stage)
            parts.items[key] = points.move_coordinates(target, role, stage.frame.spatial_dims, plan)


def deform_all(parts: Parts, step: Deform, frame: Frame, unlike: set[Key]) -> None:
    """Replace the image and every spatial target in `parts` by its deformed self."""
    dims = frame.spatial_dims
    for key in parts.keys("image", *SPATIAL_TARGETS):
        role, item = parts.roles[key], parts.items[key]
        if role == "mask":
            fill = np.array([_checked_mask_fill(step.padding.mask_fill, item)])
            parts.items[key] = _unstacked(step.resample(_stacked(plain(item), dims), frame, fill, labels=True), item)
        elif role in ("image", "paired"):
            values = fill_of(step if role == "image" else _for_paired(step, item, key in unlike))
            fill = _options.scaled_fill(values, item.shape[1], frame.value_scale)
            own = frame if role == "image" else _frame_of_paired(item, frame)
            parts.items[key] = step.resample(check_images(item), own, fill)
        else:
            plan = points.through_deformation(step, frame.sizes)
            parts.items[key] = points.move_coordinates(item, role, dims, plan)


def _for_paired(step: Any, image: Tensor, has_other_dtype: bool) -> Any:
    """The image's fill means nothing on another scale, or in other channels."""
    return with_fill(step, 0) if has_other_dtype or len(fill_of(step)) not in (1, image.shape[1]) else step


def _frame_of_paired(image: Tensor, frame: Frame) -> Frame:
    return Frame(frame.sizes, image.shape[1], value_scale(image.dtype), image.is_complex())


def _stacked(mask: Tensor, dims: int) -> Tensor:
    mask = mask.long() if mask.dtype in (torch.uint16, torch.uint32) else mask  # few ops take those
    return mask.reshape(len(mask), mask.shape[1:-dims].numel(), *mask.shape[-dims:])


def _unstacked(moved: Tensor, mask: Tensor) -> Tensor:
    return moved.reshape(*mask.shape[: 2 - moved.ndim], *moved.shape[2:]).to(mask.dtype)


def _as_nearest(move: Move) -> Move:
    if move.step.filter is None:
        return move
    return move._replace(step=dataclasses.replace(move.step, interpolation="nearest"))  # type: ignore[call-arg]


def _move_mask(mask: Tensor, stage: Stage) -> Tensor:
    stacked = _stacked(mask, stage.frame.spatial_dims)
    mapping = fold([_as_nearest(move) for move in stage.moves], stage.frame.sizes)
    routes = send(device_routes(plan_routes(mapping), stacked), mask.device, torch.float32)
    fill = None
    if stage.border is not None and stage.border.mode == "constant":
        fill = torch.full((), _checked_mask_fill(stage.border.mask_fill, mask), dtype=stacked.dtype, device=mask.device)
    return _unstacked(follow_routes(stacked, routes, fill, labels=True), mask)


def _checked_mask_fill(value: float, mask: Tensor) -> float:
    if mask.is_floating_point() or mask.is_complex():
        return value
    low, high = (0, 1) if mask.dtype == torch.bool else (torch.iinfo(mask.dtype).min, torch.iinfo(mask.dtype).max)
    if value % 1 or not low <= value <= high:
        raise InputError(f"mask_fill must be a whole number in {low}..{high} for {mask.dtype}, got {value}")
    return int(value)
