"""What counts as a batch of images, and the dtypes it is computed and returned in."""

import contextlib
from typing import Any

import torch
from torch import Tensor

from lit_aug.core.errors import InputError, InputTypeError
from lit_aug.core.ragged import Picture, Ragged

_INTEGER_DTYPES = (torch.uint8, torch.int16)
_INEXACT_DTYPES = (
    torch.float16,
    torch.bfloat16,
    torch.float32,
    torch.float64,
    torch.complex64,
    torch.complex128,
)
# Colour ops clamp to 0..1. The slack lets the overshoot of an earlier bicubic resize through.
_UNIT_RANGE_SLACK = 0.5


def plain(tensor: Tensor) -> Tensor:
    """The same data without its tensor subclass, whose metadata would go stale."""
    return tensor if type(tensor) is Tensor or torch.compiler.is_exporting() else tensor.as_subclass(Tensor)


def check_picture(image: Any) -> Picture:
    """`check_images` for pipelines, which also take mixed sizes without padding."""
    if not isinstance(image, Ragged):
        return check_images(image)
    _check_form(image)
    return image


def check_images(image: Any) -> Tensor:
    """Return `image` as a plain tensor if it is a batch of images or volumes."""
    if not isinstance(image, Tensor):
        advice = "lit_aug transforms whole batches: give the pipeline to the data module, not to the dataset"
        if isinstance(image, list | tuple):
            advice = "Stack the images; lit_aug's data modules do, also for mixed sizes, if no collate_fn is given"
        raise InputTypeError(f"image must be a tensor of shape (B, C, H, W), got {type(image).__name__}. {advice}")
    _check_form(image)
    return plain(image)


def _check_form(image: Picture) -> None:
    shape = tuple(image.shape)
    if image.ndim not in (4, 5):
        hint = "; add the batch axis with image[None]" if image.ndim == 3 else ""
        raise InputError(f"image must have shape (B, C, H, W) or (B, C, D, H, W), got {shape}{hint}")
    if shape[-1] in (1, 3, 4) and min(shape[1:-1]) > 4 and not image.is_complex():
        raise InputError(
            f"image must have its channels first, (B, C, H, W), got {shape}, which looks channels-last; "
            "use image.movedim(-1, 1)"
        )
    if 0 in shape[1:]:
        raise InputError(f"image must have at least one channel and one pixel, got shape {shape}")
    if image.dtype not in _INTEGER_DTYPES + _INEXACT_DTYPES:
        raise InputTypeError(
            f"image dtype must be uint8, int16, floating or complex, got {image.dtype}; image.float() keeps its values"
        )


def check_unit_range(image: Tensor, user: str) -> None:
    """Refuse values far outside 0..1. This reads from the device, so callers do it once."""
    low, high = (float(end) for end in image.detach().nan_to_num(0.5).aminmax())
    if low < -_UNIT_RANGE_SLACK or high > 1 + _UNIT_RANGE_SLACK:
        raise InputError(
            f"{user} expects image values in 0..1, got {low:.4g}..{high:.4g}. "
            "Pass uint8 images, or divide by 255, or for a scan use IntensityWindow first; normalize afterwards"
        )


def value_scale(dtype: torch.dtype) -> float:
    """What an input value is divided by on its way in."""
    return 255.0 if dtype == torch.uint8 else 1.0


def result_dtype(dtype: torch.dtype) -> torch.dtype:
    """The dtype that a transform returns for an input of `dtype`."""
    return torch.float32 if dtype in _INTEGER_DTYPES else dtype


def to_working(image: Tensor) -> Tensor:
    """`image` in at least single precision, uint8 on a 0..1 scale. May be `image` itself."""
    if image.dtype == torch.uint8:
        # A float32 divisor fixes the result's dtype in one op, whatever the default dtype is.
        return image / torch.tensor(255, dtype=torch.float32, device="cpu")
    return image.to(torch.promote_types(image.dtype, torch.float32))


def without_autocast(device: torch.device) -> contextlib.AbstractContextManager[Any]:
    if torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type):
        return torch.autocast(device.type, enabled=False)
    return contextlib.nullcontext()
