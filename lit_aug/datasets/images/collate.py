"""Stacks samples into a batch, also when their images differ in size."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import default_collate

from lit_aug.compat.tv_tensors import as_kind, box_format, kind_of, wrapped_like
from lit_aug.core.batch import Parts
from lit_aug.core.errors import InputError
from lit_aug.core.images import bits_of
from lit_aug.core.nested import Key, fields_of, rebuilt, with_leaves
from lit_aug.core.pickling import is_plain_data
from lit_aug.core.ragged import Picture, Ragged
from lit_aug.core.roles import NAMED_ROLES, Roles, is_image_size, names_instances
from lit_aug.datasets.images.arrays import Size, as_tensor, clip_tensor, image_tensor, is_deep, mask_tensor, scale_of
from lit_aug.datasets.images.decode import to_rgb
from lit_aug.datasets.images.objects import with_empty_objects
from lit_aug.datasets.images.unread import Unread, read_pictures

InColour = Callable[[bool], bool]


def collate(samples: Sequence[Any], roles: Roles | None = None, flat: bool = False) -> tuple[Any, Any]:
    """`gather` with the pictures copied. Those of mixed sizes are `flat`, or else at the top left of zeros."""
    batch, sizes = gather(samples, roles)
    batch = read_pictures(batch)
    return batch if flat else with_leaves(batch, Ragged, Ragged.padded), sizes


def gather(samples: Sequence[Any], roles: Roles | None, in_colour: InColour = bool) -> tuple[Any, Any]:
    """The batch with `Unread` pictures, and each image's `(height, width)` if they differ.

    Under `PerItem`, the sizes are a dict with those of each item whose pictures differ.

    Items that differ in length come as lists.

    Args:
        samples: Images, or tuples or dicts that hold them.
        roles: As for `Compose`.
        in_colour: Whether grey images get three channels, given whether any of their batch is in colour.
    """
    samples, fullest = with_empty_objects(samples, roles)
    parts = Parts(fullest, roles, is_sample=True)
    own = [Parts(sample, parts.exact_roles, is_sample=True) for sample in samples] if parts.is_nested else []
    rows: list[dict[Any, Any]] = [each.items for each in own] or [
        {0: sample} if parts.container is None else fields_of(sample) or {} for sample in samples
    ]
    if odd := next((row for row in rows if row.keys() != rows[0].keys()), None):
        raise InputError(f"every sample must have the same items, got {list(rows[0])} and {list(odd)}")
    image_keys = parts.images or {parts.image_key: parts.image_key}  # under PerItem, each has sizes of its own
    images = {
        owner: _images([row[key] for row in rows], key in parts.clips, in_colour if key == parts.image_key else bool)
        for owner, key in image_keys.items()
    }
    all_sizes = {
        owner: [tuple(image.shape[1 + (key in parts.clips) :]) for image in images[owner]]
        for owner, key in image_keys.items()
    }
    # As torchvision's detection models take them, a nested target with objects stays a dict for each sample.
    objects = [*parts.keys("boxes", "keypoints"), *filter(names_instances, parts.keys("mask"))]
    listed = {parts.field_of(key) for key in objects} - {*parts.items, *map(parts.field_of, image_keys.values())}
    batch: dict[Any, Any] = {}
    for key in parts.items:
        column, role = [row[key] for row in rows], parts.roles.get(key) if rows[0][key] is not None else None
        owner = parts.owners.get(key, next(iter(image_keys)))
        sizes = all_sizes[owner]
        stack = partial(unread, spatial_dims=len(sizes[0]))
        tensors: list[Tensor] | None
        if key == image_keys[owner]:
            tensors, role = images[owner], "image"
        elif key in parts.clips or (role == "paired" and parts.clips and _is_clip(column[0])):
            tensors = _with_one_scale(_clips(column, sizes), sizes, "paired image")
        else:
            as_image = in_colour if key in parts.variants and len(images[owner][0]) == 3 else bool
            tensors = _tensors(column, role, sizes, as_image)
        if parts.field_of(key) in listed:
            for sample, given, tensor in zip(own, column, tensors or map(_numbers_as_tensor, column), strict=True):
                sample.items[key] = wrapped_like(tensor, given) if tensors else tensor
        elif tensors is None:
            batch[key] = list(map(list, column)) if _lists_objects(key, rows, parts) else stacked_if_alike(column)
        elif role in ("image", "paired"):
            batch[key] = stack(tensors, "image" if role == "image" else "paired image")
            if kind_of(column[0]) == "Video" and key not in parts.given:
                batch[key] = _as_kind(batch[key], "Video")
        else:
            stacked = _masks(key, tensors, stack) if role == "mask" else stacked_if_alike(tensors)
            batch[key] = _with_its_type(stacked, tensors, column, needs_type=key not in (*NAMED_ROLES, *parts.given))
    parts.items |= batch
    result = parts.rebuild()
    if listed:
        result = rebuilt(result, (fields_of(result) or {}) | {key: [each.field(key) for each in own] for key in listed})
    mixed = {owner: torch.tensor(sizes) for owner, sizes in all_sizes.items() if len(set(sizes)) > 1}
    return result, (mixed or None) if parts.images else mixed.get(parts.image_key)


def _images(column: list[Any], are_clips: bool, in_colour: InColour) -> list[Tensor]:
    return _clips(column, [None] * len(column)) if are_clips else _pictures(column, in_colour)


def _clips(column: list[Any], sizes: Sequence[Size | None]) -> list[Tensor]:
    clips = list(map(clip_tensor, column, sizes))
    if len(lengths := sorted({len(clip) for clip in clips})) > 1:
        raise InputError(
            f"the clips of a batch must have one length, got {lengths} frames; sample or pad them in the dataset"
        )
    return clips


def _is_clip(item: Any) -> bool:
    return isinstance(item, list | tuple) or getattr(item, "ndim", 0) == 4


def _tensors(column: list[Any], role: str | None, sizes: list[Size], in_colour: InColour) -> list[Tensor] | None:
    """A spatial target of each sample, or None for anything else."""
    if role in ("boxes", "keypoints"):
        return _coordinates(column, len(sizes[0]) * (2 if role == "boxes" else 1))
    if role not in ("mask", "paired"):
        return None
    tensors = list(map(mask_tensor, column, sizes)) if role == "mask" else _pictures(column, in_colour, sizes)
    return _with_one_scale(tensors, sizes, "mask" if role == "mask" else "paired image")


def _with_one_scale(tensors: list[Tensor], sizes: list[Size], name: str) -> list[Tensor]:
    scales = {scale_of(tensor.shape[-len(size) :], size, name) for tensor, size in zip(tensors, sizes, strict=True)}
    if len(scales) > 1:
        raise InputError(f"every {name} must be the same multiple of its image's size, got {sorted(scales)} times")
    dtype = next((each.dtype for each in tensors if each.numel()), tensors[0].dtype)
    return [each if each.numel() else each.to(dtype) for each in tensors]


def _pictures(column: list[Any], in_colour: InColour, sizes: Sequence[Size | None] = ()) -> list[Tensor]:
    images = list(map(image_tensor, column, sizes or [None] * len(column)))
    channels = {len(image) for image in images}
    if channels in ({1}, {1, 3}) and images[0].ndim == 3 and in_colour(3 in channels):
        # A few grey photographs among colour ones, and deep ones come down to their 8 bits.
        images = [
            image_tensor(to_rgb(given)) if is_deep(given) else each for given, each in zip(column, images, strict=True)
        ]
        images = [image.expand(3, *image.shape[1:]) for image in images]
    if {image.dtype for image in images} == {torch.uint8, torch.uint16} and not sizes:
        images = [(image.int() * 257).to(torch.uint16) if image.dtype == torch.uint8 else image for image in images]
    return images


def _coordinates(column: list[Any], width: int) -> list[Tensor]:
    tensors = [as_tensor(each) if hasattr(each, "dtype") else as_tensor(each).float() for each in column]
    shape = next((each.shape[1:] for each in tensors if each.ndim > 1), (width,))
    return [each.reshape(0, *shape) if each.shape == (0,) else each for each in tensors]


def _masks(key: Key, masks: list[Tensor], stack: Any) -> Picture | list[Tensor]:
    """A list, if samples have their own numbers of them."""
    dims = stack.keywords["spatial_dims"]
    counts = {each.shape[:-dims] for each in masks}
    is_listed = names_instances(key) or not masks[0].numel() or (len(counts) > 1 and () not in counts)
    return masks if is_listed else stack(masks, "mask")


def _with_its_type(stacked: Any, tensors: list[Tensor], column: list[Any], needs_type: bool) -> Any:
    """torchvision's types stay wherever they are all that tells the role, or the format."""
    if kind_of(column[0]) is None or not (needs_type or {*map(box_format, column)} - {"XYXY", None}):
        return stacked
    if isinstance(stacked, Picture) and kind_of(column[0]) == "Mask":
        return _as_kind(stacked, "Mask")
    return stacked if isinstance(stacked, Ragged) else list(map(wrapped_like, tensors, column))


def _as_kind(picture: Picture, kind: str) -> Picture:
    if isinstance(picture, Tensor):
        return as_kind(picture, kind)
    picture.kind = kind
    return picture


def _lists_objects(key: Key, rows: list[dict[Any, Any]], parts: Parts) -> bool:
    """Whether it is a Python list with an entry for each box. torch would stack those inside out."""
    if not parts.keys("boxes") or is_image_size(key) or not all(isinstance(row[key], list | tuple) for row in rows):
        return False
    return any(all(len(row[key]) == len(row[boxes]) for row in rows) for boxes in parts.keys("boxes"))


def _numbers_as_tensor(item: Any) -> Any:
    return as_tensor(item) if isinstance(item, np.ndarray) and item.dtype.kind in "biuf" else item


def stacked_if_alike(column: list[Any]) -> Any:
    are_arrays = all(isinstance(each, Tensor | np.ndarray) for each in column)
    try:
        if are_arrays and len({each.shape for each in column}) > 1:
            return [as_tensor(each) for each in column]
        return default_collate(column) if are_arrays or _have_the_same_keys(column) else column
    except (RuntimeError, TypeError, KeyError):  # lists of different lengths, None, text, or the user's objects
        return column


def _have_the_same_keys(column: list[Any]) -> bool:
    """At any depth. torch takes the first sample's, and drops the others' in silence."""
    fields = [fields_of(each) or {} for each in column] if fields_of(column[0]) is not None else [{}]
    return all(each.keys() == fields[0].keys() for each in fields) and all(
        _have_the_same_keys([each[key] for each in fields]) for key in fields[0]
    )


def unread(tensors: list[Tensor], role: str, spatial_dims: int) -> Picture:
    """One picture of each sample. Those that need a gradient or are on a device are stacked at once."""
    kinds = {(tuple(tensor.shape[:-spatial_dims]), tensor.ndim, tensor.dtype) for tensor in tensors}
    if len(kinds) > 1:
        found = " and ".join(sorted(f"{channels} {dtype}" for channels, _, dtype in kinds))
        raise InputError(f"every {role} in a batch must have the same channels and dtype, got {found}")
    if all(map(is_plain_data, tensors)):
        return Unread(list(map(bits_of, tensors)), tensors[0].dtype, spatial_dims)
    if len({tensor.shape for tensor in tensors}) == 1:
        return torch.stack(tensors)
    sizes = np.array([tensor.shape[: -spatial_dims - 1 : -1] for tensor in tensors], np.int64)
    return Ragged(torch.cat([tensor.flatten() for tensor in tensors]), tensors[0].shape[:-spatial_dims], sizes)
