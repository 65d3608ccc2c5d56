"""Stacks samples into a batch, also when their images differ in size."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from torch.utils.data import default_collate, get_worker_info

from lit_aug.compat.shared_memory import new_shared
from lit_aug.core.batch import Parts, Roles
from lit_aug.core.errors import InputError, InputTypeError
from lit_aug.core.images import plain
from lit_aug.core.nested import fields_of
from lit_aug.core.ragged import Picture, Ragged
from lit_aug.datasets.images.decode import to_rgb, to_tensor


def collate(
    samples: Sequence[Any],
    roles: Roles | None = None,
    in_colour: bool = False,
    flat: bool = False,
    pinned: bool = False,
) -> tuple[Any, Tensor | None]:
    """The batch, and each image's `(height, width)` if they differ. Items that differ in length come as lists.

    Args:
        samples: Images, or tuples or dicts that hold them.
        roles: As for `Compose`.
        in_colour: Give grey images three channels.
        flat: Pictures of mixed sizes come as a `Ragged`, and not at the top left of zeros.
        pinned: Put the pictures straight into pinned memory.
    """
    parts = Parts(samples[0], roles)
    rows: list[dict[Any, Any]] = [
        {0: sample} if parts.container is None else fields_of(sample) or {} for sample in samples
    ]
    if odd := next((row for row in rows if row.keys() != rows[0].keys()), None):
        raise InputError(f"every sample must have the same items, got {list(rows[0])} and {list(odd)}")
    images = _pictures([row[parts.image_key] for row in rows], in_colour)
    dims = images[0].ndim - 1
    stack = partial(_stack, spatial_dims=dims, flat=flat, pinned=pinned)
    for key in parts.items:
        column = [row[key] for row in rows]
        if key == parts.image_key:
            parts.items[key] = stack(images, "image")
        elif key in parts.keys("mask"):
            parts.items[key] = stack(_aligned([_tensor(each) for each in column], images, "mask"), "mask")
        elif key in parts.keys("paired"):
            parts.items[key] = stack(_aligned(_pictures(column), images, "paired image"), "paired image")
        elif key in parts.keys("boxes", "keypoints"):
            parts.items[key] = _coordinates(column, dims * (2 if parts.roles[key] == "boxes" else 1))
        else:
            parts.items[key] = stacked_if_alike(column)
    sizes = [image.shape[1:] for image in images]
    return parts.rebuild(), torch.tensor(sizes) if len(set(sizes)) > 1 else None


def image_tensor(image: Any) -> Tensor:
    """One sample's image with its channels first. Arrays and PIL images have theirs last."""
    if isinstance(image, Image.Image):
        if image.mode in ("L", "1"):
            return torch.from_numpy(np.array(image.convert("L")))[None]
        return to_tensor(to_rgb(image))
    if isinstance(image, np.ndarray):
        image = torch.from_numpy(np.array(image.transpose(2, 0, 1) if has_channels_last(image) else image, order="C"))
    if not isinstance(image, Tensor):
        raise InputTypeError(
            f"a sample's image must be a tensor, array, PIL image or a file's bytes, got {type(image).__name__}"
        )
    if image.ndim < 2:
        raise InputError(f"a sample's image must have shape (C, H, W), got {tuple(image.shape)}")
    return plain(image)[None] if image.ndim == 2 else plain(image)


def has_channels_last(image: NDArray) -> bool:
    return image.ndim == 3 and image.shape[2] <= 4 and image.shape[2] < image.shape[0]


def _pictures(column: list[Any], in_colour: bool = False) -> list[Tensor]:
    images = [image_tensor(each) for each in column]
    channels = {len(image) for image in images}
    if channels == {1, 3} or (in_colour and channels == {1}):  # grey photographs among colour ones
        return [image.expand(3, *image.shape[1:]) for image in images]
    return images


def _tensor(item: Any) -> Tensor:
    return plain(item) if isinstance(item, Tensor) else torch.from_numpy(np.array(item))


def _aligned(targets: list[Tensor], images: list[Tensor], role: str) -> list[Tensor]:
    for target, image in zip(targets, images, strict=True):
        if target.shape[1 - image.ndim :] != image.shape[1:]:
            raise InputError(f"a {role} must have its image's size {tuple(image.shape[1:])}, got {tuple(target.shape)}")
    return targets


def _coordinates(column: list[Any], width: int) -> Tensor | list[Tensor]:
    if any(getattr(getattr(each, "format", None), "name", "XYXY") != "XYXY" for each in column):
        return column  # stacking would lose the format, which the pipeline refuses
    tensors = [_tensor(each) if hasattr(each, "dtype") else torch.tensor(each, dtype=torch.float32) for each in column]
    width = next((each.shape[-1] for each in tensors if each.ndim > 1), width)
    return stacked_if_alike([each.reshape(0, width) if each.shape == (0,) else each for each in tensors])


def stacked_if_alike(column: list[Any]) -> Any:
    are_arrays = all(isinstance(each, Tensor | np.ndarray) for each in column)
    try:
        if are_arrays and len({each.shape for each in column}) > 1:
            return [_tensor(each) for each in column]
        return default_collate(column)
    except (RuntimeError, TypeError, KeyError):  # lists of different lengths, None, text, or the user's objects
        return column


def _stack(tensors: list[Tensor], role: str, spatial_dims: int, flat: bool, pinned: bool) -> Picture:
    kinds = {(tuple(tensor.shape[:-spatial_dims]), tensor.ndim, tensor.dtype) for tensor in tensors}
    if len(kinds) > 1:
        found = " and ".join(sorted(f"{channels} {dtype}" for channels, _, dtype in kinds))
        raise InputError(f"every {role} in a batch must have the same channels and dtype, got {found}")
    first, is_mixed = tensors[0], len({tensor.shape for tensor in tensors}) > 1
    if not is_mixed and (not pinned or first.requires_grad or not first.is_cpu):
        return default_collate(tensors)
    pixels, start = _new_buffer(sum(tensor.numel() for tensor in tensors), first, pinned), 0
    for tensor in tensors:
        pixels[start : (start := start + tensor.numel())].view(tensor.shape).copy_(tensor)
    if not is_mixed:
        return pixels.view(len(tensors), *first.shape)
    sizes = np.array([tensor.shape[: -spatial_dims - 1 : -1] for tensor in tensors], np.int64)
    ragged = Ragged(pixels, first.shape[:-spatial_dims], sizes)
    return ragged if flat else ragged.padded()


def _new_buffer(count: int, like: Tensor, pinned: bool) -> Tensor:
    """Unset. A worker's is made where the main process can see it, as in `default_collate`, to save a copy."""
    if get_worker_info() is not None and like.is_cpu:
        return new_shared(count, like)
    return like.new_empty(count, pin_memory=pinned and like.is_cpu)
