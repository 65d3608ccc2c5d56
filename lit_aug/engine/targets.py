"""Moves masks, boxes and keypoints with the image."""

import dataclasses
import itertools

import numpy as np
import torch
from torch import Tensor

from lit_aug.core.batch import SPATIAL_TARGETS, Parts
from lit_aug.core.errors import InputError, InputTypeError
from lit_aug.core.images import plain
from lit_aug.engine import torch_backend
from lit_aug.engine.fusion import Stage
from lit_aug.engine.geometry import Filter, invert
from lit_aug.engine.mapping import Mapping, Move, fold
from lit_aug.engine.passes import plan_routes
from lit_aug.engine.transfer import send
from lit_aug.functional._arrays import real_dtype


def check_targets(parts: Parts) -> None:
    """Refuse targets that do not fit the image, and tensors that would be left behind."""
    parts.check_nothing_left_behind()
    count, _, *spatial = parts.image.shape
    for key in parts.keys(*SPATIAL_TARGETS):
        role, target = parts.roles[key], parts.items[key]
        if not isinstance(target, Tensor):
            raise InputTypeError(f"the {role} at {key!r} must be a tensor, got {type(target).__name__}")
        last = spatial if role == "mask" else [len(spatial) * (2 if role == "boxes" else 1)]
        if target.ndim <= len(last) or len(target) != count or list(target.shape[-len(last) :]) != last:
            raise InputError(
                f"the {role} at {key!r} must have shape ({count}, ..., {', '.join(map(str, last))}) to go with "
                f"an image of shape {tuple(parts.image.shape)}, got {tuple(target.shape)}"
            )


def move_targets(parts: Parts, stage: Stage) -> None:
    """Replace every spatial target in `parts` by its moved self."""
    movers = {"mask": _move_mask, "keypoints": _move_points, "boxes": _move_boxes}
    for key in parts.keys(*SPATIAL_TARGETS):
        parts.items[key] = movers[parts.roles[key]](plain(parts.items[key]), stage)


def _nearest_mapping(stage: Stage) -> Mapping:
    def nearest(move: Move) -> Move:
        if move.step.filter is None:
            return move
        return move._replace(step=dataclasses.replace(move.step, interpolation="nearest"))  # type: ignore[call-arg]

    mapping = fold([nearest(move) for move in stage.moves], stage.frame.sizes)
    assert mapping.filter in (None, Filter("nearest", False))
    return mapping


def _move_mask(mask: Tensor, stage: Stage) -> Tensor:
    dims = stage.frame.spatial_dims
    stacked = mask.reshape(len(mask), -1, *mask.shape[-dims:])
    routes = torch_backend.device_routes(plan_routes(_nearest_mapping(stage)), stacked)
    fill = None
    if stage.border is not None and stage.border.mode == "constant":
        fill = _mask_fill(stage.border.mask_fill, mask)
    moved = torch_backend.follow_routes(stacked, send(routes, mask.device, torch.float32), fill, labels=True)
    return moved.reshape(*mask.shape[:-dims], *moved.shape[2:])


def _mask_fill(value: float, mask: Tensor) -> Tensor:
    if not (mask.is_floating_point() or mask.is_complex()):
        low, high = (0, 1) if mask.dtype == torch.bool else (torch.iinfo(mask.dtype).min, torch.iinfo(mask.dtype).max)
        if value % 1 or not low <= value <= high:
            raise InputError(f"mask_fill must be a whole number in {low}..{high} for {mask.dtype}, got {value}")
    return torch.full((), value, dtype=mask.dtype, device=mask.device)


def _move_points(points: Tensor, stage: Stage) -> Tensor:
    real = real_dtype(points)
    matrix = send(invert(stage.mapping.matrix)[:, :-1], points.device, real)
    matrix = matrix.view(len(points), *[1] * (points.ndim - 2), *matrix.shape[1:])
    return (matrix[..., :-1] * points.to(real)[..., None, :]).sum(-1) + matrix[..., -1]


def _move_boxes(boxes: Tensor, stage: Stage) -> Tensor:
    """The upright box around each moved box, cut to the picture."""
    dims = stage.frame.spatial_dims
    picks = np.array(list(itertools.product((0, dims), repeat=dims))) + np.arange(dims)
    picks, sizes = send((picks, stage.sizes.astype(float)), boxes.device, real_dtype(boxes))
    corners = _move_points(boxes[..., picks], stage)
    corners = corners.clamp(min=0).minimum(sizes.view(len(boxes), *[1] * (corners.ndim - 2), dims))
    return torch.cat(corners.aminmax(dim=-2), dim=-1)
