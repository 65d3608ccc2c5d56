"""Refuses targets that do not fit the image."""

from typing import Any

import torch
from torch import Tensor

from lit_aug.core.batch import SPATIAL_TARGETS, Parts
from lit_aug.core.errors import InputError, InputTypeError
from lit_aug.core.ragged import Ragged


def check_targets(parts: Parts) -> None:
    """Refuse targets that do not fit the image, and tensors that would be left behind."""
    parts.check_nothing_left_behind()
    for key in parts.keys(*SPATIAL_TARGETS):
        role, target = parts.roles[key], parts.items[key]
        check = _check_picture if role in ("mask", "paired") else check_coordinates
        check(f"the {role} at {key!r}", role, target, parts.image.shape)


def _check_picture(name: str, role: str, target: Any, shape: torch.Size) -> None:
    if not isinstance(target, Tensor | Ragged):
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


def checked_mask_fill(value: float, dtype: torch.dtype) -> float:
    if dtype.is_floating_point or dtype.is_complex:
        return value
    low, high = (0, 1) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    if value % 1 or not low <= value <= high:
        raise InputError(f"mask_fill must be a whole number in {low}..{high} for {dtype}, got {value}")
    return int(value)
