"""Readies one sample of any dataset for stacking: decodes a file's bytes, and shrinks it with its targets."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageOps
from torch import Tensor
from torch.nn.functional import interpolate

from lit_aug.compat.tv_tensors import wrapped_like
from lit_aug.core import checks
from lit_aug.core.batch import Parts
from lit_aug.core.errors import InputError
from lit_aug.core.left_behind import check_nothing_left_behind
from lit_aug.core.nested import fields_of
from lit_aug.core.roles import SPATIAL_TARGETS, Roles
from lit_aug.datasets.images import decode
from lit_aug.datasets.images.arrays import image_tensor, is_channels_last, is_deep, is_grey, mask_tensor, scale_of
from lit_aug.engine.targets.formats import box_format

Size = tuple[int, int]  # width and height


def holds_encoded(sample: Any) -> bool:
    """Whether an item of `sample` may be a file's bytes."""
    return any(map(_is_encoded, (fields_of(sample) or {0: sample}).values()))


def loaded(sample: Any, roles: Roles | None, load_size: int | None) -> Any:
    """`sample` with its pictures decoded, and at most `load_size` on their short side. Each item keeps its type."""
    parts = Parts(sample, roles, is_sample=True)
    for item in parts.images:
        sample = loaded(sample, parts.roles_of(item), load_size)
    if parts.images:
        return sample
    if parts.clips and load_size is not None:
        raise InputError("load_size shrinks pictures, but a sample is a clip; leave it out, and decode smaller frames")
    for key in parts.keys("mask", "paired", "label"):
        parts.items[key] = _decoded(parts.items[key], parts.roles[key])
    if _is_encoded(parts.image):
        has_targets = bool(parts.keys(*SPATIAL_TARGETS))
        parts.image, full = decode.read_with_size(_source(parts.image), load_size, has_targets=has_targets)
        _shrink(parts, full, parts.image.size)
    elif load_size is not None:
        full = _size_of(parts.image)
        _shrink(parts, full, decode.loaded_size(full, load_size))
    return parts.rebuild()


def class_number(label: Any) -> Any:
    """WebDataset stores it as text."""
    return int(label) if isinstance(label, bytes) and label.strip().removeprefix(b"-").isdigit() else label


def _is_encoded(item: Any) -> bool:
    """Hugging Face gives a picture that it has not decoded as a dict."""
    return isinstance(item, bytes | bytearray | memoryview) or (type(item) is dict and item.keys() == {"bytes", "path"})


def _source(item: Any) -> decode.Source:
    if isinstance(item, Mapping):
        return item["path"] if item["bytes"] is None else item["bytes"]
    return bytes(item)


def _decoded(item: Any, role: str) -> Any:
    if role == "label" or not _is_encoded(item):
        return class_number(item)
    with decode.opened(_source(item)) as stored:
        if role == "mask" or is_deep(stored):  # upright, as its image is
            return np.array(ImageOps.exif_transpose(stored)) if role == "mask" else ImageOps.exif_transpose(stored)
    return decode.read_with_size(_source(item), None)[0]


def _size_of(picture: Any, beside: Size | None = None) -> Size:
    if isinstance(picture, Image.Image):
        return picture.size
    if len(shape := tuple(image_tensor(picture, beside and beside[::-1]).shape)) > 3:
        raise InputError(f"load_size shrinks pictures, but a sample is a volume of shape {shape}; leave it out")
    return shape[-1], shape[-2]


def _shrink(parts: Parts, full: Size, size: Size) -> None:
    if size == full:
        return
    check_nothing_left_behind(parts, full[::-1], None)  # later, an item would no longer show that it had this size
    scale = np.divide(size, full)
    factors = {"boxes": np.tile(scale, 2), "keypoints": scale, "spacing": 1 / scale[::-1]}
    for key in parts.keys("boxes"):
        box_format(parts.items[key], parts.variants.get(key, "boxes"))  # refuses rotated ones
    for key in parts.keys(*factors):
        parts.items[key] = _scaled(parts.items[key], factors[parts.roles[key]], size)
    for key in parts.keys("sizes"):
        parts.items[key] = torch.from_numpy(np.rint(checks.items(parts.items[key]) * scale[::-1]).astype(np.int64))
    if _size_of(parts.image) == full:  # it may have been decoded small
        parts.image = _smooth(parts.image, size, full)
    for key in parts.keys("paired"):
        times = scale_of(_size_of(parts.items[key], full)[::-1], full[::-1], "paired image")
        parts.items[key] = _smooth(parts.items[key], (times * size[0], times * size[1]), full)
    for key in parts.keys("mask"):
        parts.items[key] = _nearest(parts.items[key], size, full)


def _scaled(coordinates: Any, factors: NDArray, size: Size) -> Any:
    """Further columns, such as a keypoint's visibility, stay as they are."""
    values = np.array(coordinates.tolist() if isinstance(coordinates, Tensor) else coordinates, np.float64)
    values = values.reshape(coordinates.shape) if hasattr(coordinates, "shape") else values
    if values.size:
        values[..., : len(factors)] *= factors
    if isinstance(coordinates, Tensor):
        scaled = torch.from_numpy(values).to(torch.promote_types(coordinates.dtype, torch.float32))
        return wrapped_like(scaled, coordinates, size[::-1])
    if isinstance(coordinates, np.ndarray):
        return values.astype(coordinates.dtype if coordinates.dtype.kind == "f" else np.float32)
    return values.tolist()


def _nearest(mask: Any, size: Size, full: Size) -> Any:
    values = mask_tensor(mask, full[::-1])
    times = scale_of(values.shape[-2:], full[::-1], "mask")
    if isinstance(mask, Image.Image):
        return mask.resize((times * size[0], times * size[1]), Image.Resampling.NEAREST)
    rows, columns = (
        (2 * np.arange(times * new) + 1) * old // (2 * new) for old, new in zip(full[::-1], size[::-1], strict=True)
    )
    small = values.numpy(force=True)[..., rows[:, None], columns]
    return wrapped_like(torch.from_numpy(small), mask) if isinstance(mask, Tensor) else small


def _smooth(picture: Any, size: Size, full: Size) -> Any:
    if isinstance(picture, Image.Image) and not is_deep(picture):
        plain = picture.convert("L") if is_grey(picture) else decode.to_rgb(picture)
        return plain.resize(size, Image.Resampling.BILINEAR)
    small = _resized(image_tensor(picture, full[::-1]), size)
    if isinstance(picture, Image.Image):
        return Image.fromarray(small[0].numpy())
    small = small[0] if picture.ndim == 2 else small
    if isinstance(picture, Tensor) or (picture.ndim > 2 and len(small) > 4):  # a smaller array might hide its layout
        return small
    return (small.movedim(0, -1) if is_channels_last(picture, full[::-1]) else small).numpy()


def _resized(image: Tensor, size: Size) -> Tensor:
    if image.is_complex():
        return torch.complex(_resized(image.real, size), _resized(image.imag, size))
    is_native = image.dtype in (torch.uint8, torch.float32, torch.float64)
    small = interpolate((image if is_native else image.float())[None], size[::-1], mode="bilinear", antialias=True)[0]
    return (small if is_native or image.is_floating_point() else small.round()).to(image.dtype).contiguous()
