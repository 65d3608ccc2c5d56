"""What counts as a batch of images, and the dtypes it is computed and returned in."""

import contextlib
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from lit_aug.compat.tv_tensors import kind_of
from lit_aug.core.errors import InputError, InputTypeError
from lit_aug.core.ragged import Picture, Ragged

_INTEGER_DTYPES = (torch.uint8, torch.uint16, torch.int16)
_WHITE = {torch.uint8: 255.0, torch.uint16: 65535.0}
_MAX_BANDS = 16  # that are taken for channels wherever they stand
_INEXACT_DTYPES = (
    torch.float16,
    torch.bfloat16,
    torch.float32,
    torch.float64,
    torch.complex64,
    torch.complex128,
)
_FOR_VIDEO = "Clips go through a pipeline, with the role 'video', as in Compose(roles={0: 'video'})"
_FOR_RANGE = "Pass uint8 images, or divide by 255, or for a scan use IntensityWindow first; normalize afterwards"
# Colour ops clamp to 0..1. The slack lets the overshoot of an earlier bicubic resize through.
_UNIT_RANGE_SLACK = 0.5


def plain(tensor: Tensor) -> Tensor:
    """The same data without its tensor subclass, whose metadata would go stale."""
    return tensor if type(tensor) is Tensor or torch.compiler.is_exporting() else tensor.as_subclass(Tensor)


def bits_of(tensor: Tensor) -> NDArray:
    """A view of a tensor on the host. One of a dtype that NumPy lacks comes as whole numbers with the same bits."""
    try:
        return plain(tensor).numpy(force=True)
    except TypeError:
        return plain(tensor).view(getattr(torch, f"int{8 * tensor.itemsize}")).numpy()


def check_picture(image: Any, is_clip: bool = False) -> Picture:
    """Return `image`, as a plain tensor or with mixed sizes, if it is a batch of images or volumes, or of clips."""
    if not isinstance(image, Picture):
        advice = "lit_aug transforms whole batches: give the pipeline to the data module, not to the dataset"
        if isinstance(image, list | tuple):
            advice = (
                "Stack the images. lit_aug's data modules do, also for mixed sizes and files' bytes, if they get a "
                "dataset of single samples and no collate_fn"
            )
        raise InputTypeError(f"image must be a tensor of shape (B, C, H, W), got {type(image).__name__}. {advice}")
    shape = tuple(image.shape)
    if is_clip:
        _check_clips(image)
    elif kind_of(image) == "Video":
        raise InputTypeError(f"a Video of shape {shape} is no batch of images or volumes. {_FOR_VIDEO}")
    if image.ndim not in (4, 5):
        hint = "; add the batch axis with image[None]" if image.ndim == 3 else ""
        raise InputError(f"image must have shape (B, C, H, W) or (B, C, D, H, W), got {shape}{hint}")
    if not is_clip and _looks_channels_last(shape[1:]) and not image.is_complex():
        raise InputError(
            f"image must have its channels first, (B, C, H, W), got {shape}, which looks channels-last; "
            "use image.movedim(-1, 1)"
        )
    if 0 in shape[1:]:
        raise InputError(f"image must have at least one channel and one pixel, got shape {shape}")
    if image.dtype not in _INTEGER_DTYPES + _INEXACT_DTYPES:
        raise InputTypeError(
            f"image dtype must be uint8, uint16, int16, floating or complex, got {image.dtype}; "
            "image.float() keeps its values"
        )
    return plain(image) if isinstance(image, Tensor) else image


def check_images(image: Any) -> Tensor:
    """For functions, which take no mixed sizes, and no `spacing` that would tell a thin volume from a clip."""
    if isinstance(image := check_picture(image), Ragged):
        raise InputTypeError("image must be a tensor of shape (B, C, H, W), got pictures of mixed sizes")
    if image.dtype == torch.uint8:
        refuse_clip(image, "If it is a volume, pass image / 255")
    return image


def refuse_clip(image: Picture, if_a_volume: str) -> None:
    """Three slices could be R, G and B, and one slice of several channels could be grey frames."""
    shape = tuple(image.shape)
    if len(shape) == 5 and (shape[2] == 3 or shape[2] == 1 < shape[1]):
        raise InputError(f"an image of shape {shape} could be video, (B, T, C, H, W). {if_a_volume}. {_FOR_VIDEO}")


def _check_clips(clips: Picture) -> None:
    shape = tuple(clips.shape)
    if clips.ndim != 5:
        hint = "; add the batch axis with clip[None]" if clips.ndim == 4 else ""
        raise InputError(f"video must have shape (B, T, C, H, W), got {shape}{hint}")
    if _looks_channels_last(shape[2:]) and not clips.is_complex():
        raise InputError(
            f"video must have shape (B, T, C, H, W), got {shape}, which looks channels-last; use clips.movedim(-1, 2)"
        )


def _looks_channels_last(shape: tuple[int, ...]) -> bool:
    if shape[-1] in (1, 3, 4):
        return min(shape[:-1]) > 4
    return shape[0] > _MAX_BANDS >= shape[-1] and 2 * shape[-1] <= min(shape[:-1])


def has_channels_last(shape: tuple[int, ...]) -> bool:
    """For one sample's NumPy array, which may have either layout. It raises where the shape does not tell."""
    if len(shape) < 3:
        return False
    first, *middle, last = shape
    if len(shape) == 3 and last <= 4 and last < first:
        return True
    if first <= 4 and not (len(shape) == 3 and first == middle[0] < last):
        return False
    # The odd side beside a square, or one that is far too short to be a side.
    if len(shape) == 3 and middle[0] > 4 and (first == middle[0]) != (last == middle[0]):
        return first == middle[0]
    for side, others, is_last in ((first, shape[1:], False), (last, shape[:-1], True)):
        if side * (2 if side <= _MAX_BANDS else 4) <= min(others) and (len(shape) == 3 or not is_last):
            return is_last
    raise InputError(
        f"it is unclear which axis of an array of shape {shape} has the channels. Return a tensor, which has them "
        "first: torch.from_numpy(array), with .movedim(-1, 0) if they are last"
    )


def can_read(tensor: Tensor, may_wait: bool) -> bool:
    """Whether it has values, and they are on the host or may be waited for."""
    return (tensor.is_cpu or (may_wait and not tensor.is_meta)) and not torch.compiler.is_exporting()


def is_unit_range(image: Tensor) -> bool:
    """Whether no value lies far outside 0..1. This reads from the device."""
    low, high = _range_of(image)
    return low >= -_UNIT_RANGE_SLACK and high <= 1 + _UNIT_RANGE_SLACK


def _range_of(image: Tensor) -> tuple[float, ...]:
    low, high = map(float, image.detach().aminmax())
    return (low, high) if low <= high else _range_of(image.detach().nan_to_num(0.5))  # a copy only if there is a NaN


def check_unit_range(image: Tensor, user: str, advice: str = _FOR_RANGE) -> None:
    """Refuse values far outside 0..1. This reads from the device, so callers do it once."""
    if not is_unit_range(image):
        low, high = _range_of(image)
        raise InputError(f"{user} expects image values in 0..1, got {low:.4g}..{high:.4g}. {advice}")


def value_scale(dtype: torch.dtype) -> float:
    """What an input value is divided by on its way in."""
    return _WHITE.get(dtype, 1.0)


def result_dtype(dtype: torch.dtype) -> torch.dtype:
    """The dtype that a transform returns for an input of `dtype`."""
    return torch.float32 if dtype in _INTEGER_DTYPES else dtype


def to_working(image: Tensor) -> Tensor:
    """`image` in at least single precision, uint8 and uint16 on a 0..1 scale. May be `image` itself."""
    if image.dtype == torch.uint8:
        # A float32 divisor fixes the result's dtype in one op, whatever the default dtype is.
        return image / torch.tensor(255, dtype=torch.float32, device="cpu")
    if image.dtype == torch.uint16:  # which takes part in no arithmetic
        return image.float().div_(_WHITE[image.dtype])
    return image.to(torch.promote_types(image.dtype, torch.float32))


def without_autocast(device: torch.device) -> contextlib.AbstractContextManager[Any]:
    if torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type):
        return torch.autocast(device.type, enabled=False)
    return contextlib.nullcontext()
