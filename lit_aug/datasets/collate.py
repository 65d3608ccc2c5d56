"""Stacks samples into a batch, also when their images differ in size."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import default_collate, get_worker_info

from lit_aug.core.batch import Parts, Roles, fields_of
from lit_aug.core.errors import InputError, InputTypeError
from lit_aug.core.images import plain
from lit_aug.datasets.decode import to_rgb, to_tensor


def collate(samples: Sequence[Any], roles: Roles | None = None) -> tuple[Any, Tensor | None]:
    """The batch, and each image's `(height, width)` if they differ. Smaller images sit top left in zeros."""
    parts = Parts(samples[0], roles)
    rows: list[dict[Any, Any]] = [
        {0: sample} if parts.container is None else fields_of(sample) or {} for sample in samples
    ]
    images = [image_tensor(row[parts.image_key]) for row in rows]
    if len({len(image) for image in images}) > 1 and {len(image) for image in images} == {1, 3}:
        images = [image.expand(3, *image.shape[1:]) for image in images]  # grey photographs among colour ones
    for key in parts.items:
        column = [row[key] for row in rows]
        if key == parts.image_key:
            parts.items[key] = _stack(images, "image", images[0].ndim - 1)
        elif key in parts.keys("mask"):
            parts.items[key] = _stack(_masks(column, images), "mask", images[0].ndim - 1)
        else:
            parts.items[key] = column if column[0] is None else default_collate(column)
    sizes = [image.shape[1:] for image in images]
    return parts.rebuild(), torch.tensor(sizes) if len(set(sizes)) > 1 else None


def image_tensor(image: Any) -> Tensor:
    """One sample's image with its channels first. Arrays and PIL images have theirs last."""
    if isinstance(image, Image.Image):
        if image.mode in ("L", "1"):
            return torch.from_numpy(np.array(image.convert("L")))[None]
        return to_tensor(to_rgb(image))
    if isinstance(image, np.ndarray):
        channels_last = image.ndim == 3 and image.shape[2] <= 4 and image.shape[2] < image.shape[0]
        image = torch.from_numpy(np.array(image.transpose(2, 0, 1) if channels_last else image, order="C"))
    if not isinstance(image, Tensor):
        raise InputTypeError(f"a sample's image must be a tensor, array or PIL image, got {type(image).__name__}")
    if image.ndim < 2:
        raise InputError(f"a sample's image must have shape (C, H, W), got {tuple(image.shape)}")
    return plain(image)[None] if image.ndim == 2 else plain(image)


def _masks(column: list[Any], images: list[Tensor]) -> list[Tensor]:
    masks = [plain(each) if isinstance(each, Tensor) else torch.from_numpy(np.array(each)) for each in column]
    for mask, image in zip(masks, images, strict=True):
        if mask.shape[1 - image.ndim :] != image.shape[1:]:
            raise InputError(f"a mask must have its image's size {tuple(image.shape[1:])}, got {tuple(mask.shape)}")
    return masks


def _stack(tensors: list[Tensor], role: str, spatial_dims: int) -> Tensor:
    kinds = {(tuple(tensor.shape[:-spatial_dims]), tensor.ndim, tensor.dtype) for tensor in tensors}
    if len(kinds) > 1:
        found = " and ".join(sorted(f"{channels} {dtype}" for channels, _, dtype in kinds))
        raise InputError(f"every {role} in a batch must have the same channels and dtype, got {found}")
    if len({tensor.shape for tensor in tensors}) == 1:
        return default_collate(tensors)
    canvas = tensors[0].new_empty(len(tensors), *np.max([tensor.shape for tensor in tensors], axis=0))
    if get_worker_info() is not None:
        canvas = _in_shared_memory(canvas)
    canvas.zero_()
    for row, tensor in zip(canvas, tensors, strict=True):
        row[tuple(map(slice, tensor.shape))] = tensor
    return canvas


def _in_shared_memory(like: Tensor) -> Tensor:
    """Built where the main process can see it, as `default_collate` does, to save a copy."""
    return like.new_empty(0).set_(torch.UntypedStorage._new_shared(like.nbytes), 0, like.shape, like.stride())
