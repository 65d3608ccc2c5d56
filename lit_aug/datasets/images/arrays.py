"""One sample's picture or mask, in whatever form a dataset gives it, as a tensor with its channels first."""

from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from lit_aug.core.batch import Parts
from lit_aug.core.errors import InputError, InputTypeError
from lit_aug.core.images import has_channels_last, plain
from lit_aug.datasets.images.decode import to_rgb, to_tensor

Size = tuple[int, ...]  # in the tensor's order of axes


def image_tensor(image: Any, beside: Size | None = None) -> Tensor:
    """A 16-bit or float PIL image keeps its one channel and its levels. `beside` is the size that it should have."""
    if isinstance(image, Image.Image):
        if not is_grey(image):
            return to_tensor(to_rgb(image))
        values = np.asarray(image.convert("L") if image.mode == "1" else image)
        image = values.astype(np.float32) if image.mode == "I" else values
    if isinstance(image, np.ndarray):
        image = as_tensor(image).movedim(-1, 0) if is_channels_last(image, beside) else as_tensor(image)
    if not isinstance(image, Tensor):
        hint = ""
        if isinstance(image, list | tuple):
            hint = ". If that is a batch, pass the dataset before it is batched; for several crops, use T.MultiView"
        raise InputTypeError(
            f"a sample's image must be a tensor, array, PIL image or a file's bytes, got {type(image).__name__}{hint}"
        )
    if image.ndim < 2:
        raise InputError(f"a sample's image must have shape (C, H, W), got {tuple(image.shape)}")
    return plain(image)[None] if image.ndim == 2 else plain(image)


def clip_tensor(clip: Any, beside: Size | None = None) -> Tensor:
    """`(T, C, H, W)`, also from a list of frames, or from a decoder's array with its channels last."""
    if isinstance(clip, list | tuple) and clip:
        frames = [image_tensor(frame, beside) for frame in clip]
        if len(shapes := {tuple(frame.shape) for frame in frames}) > 1:
            raise InputError(f"a clip's frames must have one shape, got {' and '.join(map(str, sorted(shapes)))}")
        clip = torch.stack(frames)
    elif isinstance(clip, np.ndarray) and clip.ndim == 4 and len(clip):
        clip = as_tensor(clip).movedim(-1, 1) if is_channels_last(clip[0], beside) else as_tensor(clip)
    if not isinstance(clip, Tensor) or clip.ndim != 4 or not len(clip):
        got = tuple(clip.shape) if hasattr(clip, "shape") else f"a {type(clip).__name__}"
        raise InputError(f"a sample's video must have shape (T, C, H, W), or be a list of frames, got {got}")
    return plain(clip)


def picture_tensor(sample: Parts) -> Tensor:
    """The sample's image or clip."""
    return (clip_tensor if sample.is_clip else image_tensor)(sample.image)


def mask_tensor(mask: Any, beside: Size) -> Tensor:
    """Any leading axes stay. A list holds one mask for each object."""
    if isinstance(mask, list | tuple) and not mask:
        return torch.zeros(0, *beside, dtype=torch.bool, device="cpu")
    return as_tensor(np.moveaxis(mask, -1, 0) if _only_fits_channels_last(mask, beside) else mask)


def as_tensor(item: Any) -> Tensor:
    if isinstance(item, Tensor):
        return plain(item)
    try:
        array = np.asarray(item)
        return torch.from_numpy(array.astype(array.dtype.newbyteorder("="), order="C"))
    except (TypeError, ValueError):
        raise InputTypeError(f"a mask, boxes or keypoints must be an array of numbers, got {item!r:.100}") from None


def is_grey(image: Image.Image) -> bool:
    return image.mode in ("L", "1") or is_deep(image)


def is_deep(image: Any) -> bool:
    return isinstance(image, Image.Image) and image.mode.startswith(("I", "F"))


def is_channels_last(image: np.ndarray, beside: Size | None = None) -> bool:
    if (
        beside is not None
        and image.ndim == len(beside) + 1
        and (image.shape[1:] == beside) != (image.shape[:-1] == beside)
    ):
        return image.shape[:-1] == beside
    return has_channels_last(image.shape)


def scale_of(size: Size, beside: Size, role: str) -> int:
    """How many times as large as its image a target is."""
    if (scale := size[-1] // beside[-1]) < 1 or tuple(size) != tuple(scale * side for side in beside):
        raise InputError(
            f"a {role} must have its image's size {tuple(beside)} or a whole multiple of it, got {tuple(size)}; "
            "resize it in the dataset, or make the smaller picture the image"
        )
    return scale


def _only_fits_channels_last(mask: Any, beside: Size) -> bool:
    return isinstance(mask, np.ndarray) and mask.shape[:-1] == beside != mask.shape[1:]
