"""Readies one sample of any dataset for stacking: decodes a file's bytes, and shrinks it with its targets."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from torch.nn.functional import interpolate

from lit_aug.core.batch import Parts, Roles
from lit_aug.core.errors import InputError
from lit_aug.core.nested import fields_of
from lit_aug.datasets.images import decode
from lit_aug.datasets.images.collate import has_channels_last, image_tensor

Size = tuple[int, int]  # width and height


def holds_encoded(sample: Any) -> bool:
    """Whether an item of `sample` may be a file's bytes."""
    return any(map(_is_encoded, (fields_of(sample) or {0: sample}).values()))


def loaded(sample: Any, roles: Roles | None, load_size: int | None) -> Any:
    """`sample` with its pictures decoded, and at most `load_size` on their short side. Each item keeps its type."""
    parts = Parts(sample, roles)
    for key in parts.keys("mask", "paired", "label"):
        parts.items[key] = _decoded(parts.items[key], parts.roles[key])
    if _is_encoded(parts.image):
        parts.image, full = decode.read_with_size(_source(parts.image), load_size)
        _shrink(parts, full, parts.image.size)
    elif load_size is not None:
        full = _size_of(parts.image, "image")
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
    if role == "paired":
        return decode.read_with_size(_source(item), None)[0]
    with decode.opened(_source(item)) as mask:
        return np.array(mask)


def _size_of(picture: Any, role: str) -> Size:
    if isinstance(picture, Image.Image):
        return picture.size
    if role == "mask":
        shape = tuple(np.shape(picture))
    elif isinstance(picture, np.ndarray) and has_channels_last(picture):
        shape = picture.shape[:2]
    elif len(shape := tuple(image_tensor(picture).shape)) > 3:
        raise InputError(f"load_size shrinks pictures, but a sample is a volume of shape {shape}; leave it out")
    return shape[-1], shape[-2]


def _shrink(parts: Parts, full: Size, size: Size) -> None:
    if size == full:
        return
    _check_nothing_left_behind(parts, full)
    scale = np.divide(size, full)
    factors = {"boxes": np.tile(scale, 2), "keypoints": scale, "spacing": 1 / scale[::-1]}
    for key in parts.keys(*factors):
        parts.items[key] = _scaled(parts.items[key], factors[parts.roles[key]])
    for key in parts.keys("image", "paired", "mask"):
        item, role = parts.items[key], parts.roles[key]
        if (own := _size_of(item, role)) == full:
            parts.items[key] = _nearest(item, size) if role == "mask" else _smooth(item, size)
        elif role != "image":  # which may have been decoded small
            raise InputError(f"a {role} must have its image's size {full[::-1]}, got {own[::-1]}")


def _check_nothing_left_behind(parts: Parts, full: Size) -> None:
    """Once the image is smaller, the pipeline could no longer tell that an item had its size."""

    def as_batch(item: Any) -> Any:
        if isinstance(item, Image.Image):
            return torch.empty(1, item.height, item.width, device="meta")
        return item.unsqueeze(0) if type(item) is Tensor else item[None] if isinstance(item, np.ndarray) else [item]

    batch = {key: as_batch(item) for key, item in parts.items.items()}
    batch[parts.image_key] = torch.empty(1, 1, *full[::-1], device="meta")
    Parts(batch, parts.roles).check_nothing_left_behind()


def _scaled(coordinates: Any, factors: NDArray) -> Any:
    """Further columns, such as a keypoint's visibility, stay as they are."""
    if getattr(getattr(coordinates, "format", None), "name", "XYXY") != "XYXY":
        return coordinates  # the pipeline refuses it
    values = np.array(coordinates.tolist() if isinstance(coordinates, Tensor) else coordinates, np.float64)
    values = values.reshape(coordinates.shape) if hasattr(coordinates, "shape") else values
    if values.size:
        values[..., : len(factors)] *= factors
    if isinstance(coordinates, Tensor):
        return torch.from_numpy(values).to(torch.promote_types(coordinates.dtype, torch.float32))
    if isinstance(coordinates, np.ndarray):
        return values.astype(coordinates.dtype if coordinates.dtype.kind == "f" else np.float32)
    return values.tolist()


def _nearest(mask: Any, size: Size) -> Any:
    if isinstance(mask, Image.Image):
        return mask.resize(size, Image.Resampling.NEAREST)
    mask = mask if isinstance(mask, Tensor) else np.asarray(mask)
    rows, columns = (
        (2 * np.arange(new) + 1) * old // (2 * new) for old, new in zip(mask.shape[-2:], size[::-1], strict=True)
    )
    return mask[..., rows[:, None], columns]


def _smooth(picture: Any, size: Size) -> Any:
    if isinstance(picture, Image.Image):
        plain = picture.convert("L") if picture.mode in ("L", "1") else decode.to_rgb(picture)
        return plain.resize(size, Image.Resampling.BILINEAR)
    small = _resized(image_tensor(picture), size)
    small = small[0] if picture.ndim == 2 else small
    if isinstance(picture, Tensor):
        return small
    return (small.movedim(0, -1) if has_channels_last(picture) else small).numpy()


def _resized(image: Tensor, size: Size) -> Tensor:
    if image.is_complex():
        return torch.complex(_resized(image.real, size), _resized(image.imag, size))
    is_native = image.dtype in (torch.uint8, torch.float32, torch.float64)
    small = interpolate((image if is_native else image.float())[None], size[::-1], mode="bilinear", antialias=True)[0]
    return (small if is_native or image.is_floating_point() else small.round()).to(image.dtype).contiguous()
