"""Refuses targets that do not fit the image."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lit_aug.compat.tv_tensors import canvas_size
from lit_aug.core.batch import Parts
from lit_aug.core.errors import InputError, InputTypeError
from lit_aug.core.images import can_read, plain
from lit_aug.core.left_behind import check_nothing_left_behind
from lit_aug.core.nested import Key
from lit_aug.core.ragged import Ragged
from lit_aug.engine.frame import size_text
from lit_aug.engine.targets.formats import box_format, to_corners

_MAX_OVERHANG = 0.25  # of the image's side, by which a box may reach beyond it
_MAX_SHARE = 1.5  # coordinates in 0..1 may overhang too


def check_targets(parts: Parts, sizes: NDArray, flip_pairs: Any, may_read: bool, moves: bool) -> dict[Key, int]:
    """Refuse what does not fit the image or would be left behind. Returns the scale of each larger picture."""
    shape = parts.shape
    check_values(parts, sizes, may_read, moves)
    for key in parts.keys("keypoints"):
        if flip_pairs:
            _check_joints(f"the keypoints at {key!r}", parts.items[key], flip_pairs)
    scales = {}
    for key in parts.keys("mask", "paired"):
        name, target = f"the {parts.roles[key]} at {key!r}", parts.items[key]
        if isinstance(target, list | tuple):
            scales[key] = _scale_of_list(name, target, sizes)
        else:
            scales[key] = _scale(name, parts.roles[key], target, shape, bool(parts.clips))
    return {key: scale for key, scale in scales.items() if scale > 1}


def check_values(parts: Parts, sizes: NDArray, may_read: bool = False, moves: bool = True) -> None:
    """The checks that look at values: on the host always, and on a device if `may_read`. They need no pixel."""
    shape = parts.shape
    for key in parts.keys("boxes", "keypoints"):
        check_points(parts, key, sizes, may_read)
    check_nothing_left_behind(parts, tuple(shape[2:]), shape[0], may_read, moves)
    parts.is_checked = True


def check_points(parts: Parts, key: Key, sizes: NDArray, may_read: bool) -> None:
    """Refuse boxes or keypoints in another shape, format or scale than their role says."""
    name, target = f"the {parts.roles[key]} at {key!r}", parts.items[key]
    role = parts.variants.get(key, parts.roles[key])
    check_coordinates(name, role, target, parts.shape)
    _check_canvas(name, target, sizes)
    if can_read(target if isinstance(target, Tensor) else target[0], may_read):
        _check_units(name, role, target, sizes)


def check_second_image(key: Key, second: Any, image: Any, dims: int) -> None:
    """It takes values that were made for the first image's channels and scale."""
    found, channels = second.shape[-dims - 1], image.shape[-dims - 1]
    if (found, second.dtype) != (channels, image.dtype):
        raise InputError(
            f"the image at {key!r} must have the first one's {channels} channels of {image.dtype}, got "
            f"{found} of {second.dtype}; with the role 'paired' it takes only the geometry"
        )


def _scale(name: str, role: str, target: Any, shape: torch.Size, has_clips: bool) -> int:
    if not isinstance(target, Tensor | Ragged):
        raise InputTypeError(f"{name} must be a tensor, got {type(target).__name__}")
    ranked = target.ndim - len(shape) in (0, has_clips) if role == "paired" else target.ndim >= len(shape) - 1
    scale = target.shape[-1] // shape[-1] if ranked else 0
    if (
        not scale
        or len(target) != shape[0]
        or target.shape[2 - len(shape) :] != tuple(scale * each for each in shape[2:])
    ):
        middle = "C" if role == "paired" else "..."
        raise InputError(
            f"{name} must have shape ({shape[0]}, {middle}, {', '.join(map(str, shape[2:]))}), or a whole multiple "
            f"of that size, to go with an image of shape {tuple(shape)}, got {tuple(target.shape)}; resize it in the "
            "dataset, or make the smaller picture the image"
        )
    return scale


def _scale_of_list(name: str, masks: Sequence[Any], sizes: NDArray) -> int:
    dims = sizes.shape[1]
    if len(masks) != len(sizes) or not all(isinstance(each, Tensor) and each.ndim >= dims for each in masks):
        got = [tuple(each.shape) if isinstance(each, Tensor) else type(each).__name__ for each in masks]
        raise InputError(f"{name} must be a tensor, or {len(sizes)} tensors of shape (N, H, W), got {got!r:.200}")
    if len(dtypes := {each.dtype for each in masks}) > 1:
        raise InputError(f"{name} must have one dtype, got {' and '.join(sorted(map(str, dtypes)))}")
    own = np.array([each.shape[: -dims - 1 : -1] for each in masks])
    scale = max(1, int(own[0, 0] // sizes[0, 0]))
    if len(wrong := np.flatnonzero((own != scale * sizes).any(axis=1))):
        expected, found = size_text(scale * sizes[wrong[0]]), size_text(own[wrong[0]])
        raise InputError(f"{name} must have each image's size or one whole multiple of it: {expected}, got {found}")
    return scale


def _check_canvas(name: str, target: Any, sizes: NDArray) -> None:
    """torchvision's coordinates say which picture they count in."""
    for each, size in zip(target if isinstance(target, list | tuple) else [target], sizes, strict=False):
        if (canvas := canvas_size(each)) and each.numel() and canvas != tuple(size[::-1]):
            raise InputError(
                f"{name} have canvas_size={canvas}, but their image has {size_text(size)}; resize them with the image"
            )


def _check_units(name: str, role: str, target: Any, sizes: NDArray) -> None:
    dims = sizes.shape[1]
    if isinstance(target, Tensor):
        values, counts = plain(target), [math.prod(target.shape[1:-1])] * len(target)
    else:
        values = torch.cat([plain(each).flatten(0, -2) for each in target])
        counts = [math.prod(each.shape[:-1]) for each in target]
    if not values.numel():
        return
    values = values.detach().flatten(0, -2)[:, : dims if role == "keypoints" else 2 * dims].cpu().float()
    if values.max() < _MAX_SHARE and sizes.min() > 4 and (values.frac() > 0).any():
        raise InputError(f"{name} all lie in 0..1, but must be pixels; multiply them by the image's width and height")
    if role == "keypoints":  # which keep their place outside the picture
        return
    layout, sides = box_format(target, role), torch.from_numpy(sizes.repeat(counts, axis=0))
    low, high = to_corners(values, layout, 1).chunk(2, 1)
    is_reversed, overhang = high < low, torch.maximum(-low, high - sides)
    wrong = is_reversed | (overhang > _MAX_OVERHANG * sides)
    if not wrong.any():
        return
    is_padding = (values == values[:, :1]).all(1)  # such as a row of -1
    if len(rows := (wrong.any(1) & ~is_padding).nonzero()):
        row = int(rows[0])
        fault = f"reaches far beyond its image of size {size_text(np.array(sides[row].tolist()))}"
        raise InputError(
            f"{name} are taken as {layout.lower()} in pixels, but {[round(each, 2) for each in values[row].tolist()]} "
            f"{'ends before it begins' if is_reversed[row].any() else fault}. The roles 'boxes', 'boxes_xywh' and "
            "'boxes_cxcywh' name their format. If it is right, scale them with the image, and in the dataset clamp "
            "them to it and drop the broken ones"
        )


def _check_joints(name: str, keypoints: Any, flip_pairs: Sequence[tuple[int, int]]) -> None:
    samples = [keypoints[0]] if isinstance(keypoints, Tensor) else keypoints
    counts = sorted({each.shape[-2] if each.ndim > 1 else 1 for each in samples if each.numel()})
    if len(counts) > 1 or any(count <= max(map(max, flip_pairs)) for count in counts):
        raise InputError(
            f"flip_pairs counts up to joint {max(map(max, flip_pairs))}, but {name} have {counts} joints. Give each "
            "sample's as (joints, 2), or with several objects as (objects, joints, 2)"
        )


def check_coordinates(name: str, role: str, target: Any, shape: torch.Size) -> None:
    """`shape` is the image's."""
    axes = "xyz"[: len(shape) - 2]
    form = axes if role == "keypoints" else axes * 2
    if role != "keypoints":
        box_format(target, role)
    listed = isinstance(target, list | tuple)
    # Any of the axes before these may count the objects, since a clip's frames may come first.
    shapes = [tuple(getattr(each, "shape", ())) for each in target] if listed else []
    forms = {(len(each), each[-2:] if role == "keypoints" and len(each) > 2 else each[-1:]) for each in shapes}
    if listed and (len(target) != shape[0] or len(forms) > 1):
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


def checked_mask_fill(value: float, dtype: torch.dtype) -> float:
    if dtype.is_floating_point or dtype.is_complex:
        return value
    low, high = (0, 1) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    if value % 1 or not low <= value <= high:
        raise InputError(f"mask_fill must be a whole number in {low}..{high} for {dtype}, got {value}")
    return int(value)
