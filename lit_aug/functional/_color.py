"""Colour with fixed parameters. Values are on a 0..1 scale."""

import torch
from torch import Tensor

from lit_aug.core import checks
from lit_aug.core.errors import InputError
from lit_aug.core.images import to_working, value_scale
from lit_aug.functional import _tones, matrices
from lit_aug.functional._arrays import PerSample, per_sample, within
from lit_aug.functional._call import image_function, require_colour, require_flat, require_real
from lit_aug.functional._pixelwise import mix_channels


@image_function
def adjust_brightness(inpt: Tensor, brightness_factor: PerSample) -> Tensor:
    """Multiply the values by a factor, and clamp them to 0..1.

    Args:
        inpt: `(B, C, H, W)` or `(B, C, D, H, W)` in 0..1, or unsigned.
        brightness_factor: 0 gives black and 1 changes nothing. One number, or a `(B,)` tensor.

    Returns:
        Images of the same shape, in 0..1.

    Examples:
        >>> import torch
        >>> import lit_aug.functional as F
        >>> F.adjust_brightness(torch.full((2, 1, 1, 1), 0.4), torch.tensor([0.5, 3.0])).flatten()
        tensor([0.2000, 1.0000])
    """
    image = _colour_input("adjust_brightness", inpt)
    return _tones.brighten(image, per_sample("brightness_factor", brightness_factor, image, check=within(0)))


@image_function
def adjust_contrast(inpt: Tensor, contrast_factor: PerSample) -> Tensor:
    """Blend each image with its mean grey level, and clamp to 0..1.

    Args:
        inpt: `(B, C, H, W)` or `(B, C, D, H, W)` in 0..1, or unsigned.
        contrast_factor: 0 gives a flat image and 1 changes nothing. One number, or a `(B,)` tensor.

    Returns:
        Images of the same shape, in 0..1.

    Examples:
        >>> import torch
        >>> import lit_aug.functional as F
        >>> F.adjust_contrast(torch.tensor([[[[0.4, 0.6]]]]), 2)
        tensor([[[[0.3000, 0.7000]]]])
    """
    image = _colour_input("adjust_contrast", inpt)
    return _tones.contrast(image, per_sample("contrast_factor", contrast_factor, image, check=within(0)))


@image_function
def adjust_saturation(inpt: Tensor, saturation_factor: PerSample) -> Tensor:
    """Blend each pixel with its luma, and clamp to 0..1.

    Args:
        inpt: RGB or grey, `(B, C, H, W)` or `(B, C, D, H, W)`, in 0..1 or unsigned.
        saturation_factor: 0 gives grey and 1 changes nothing. One number, or a `(B,)` tensor.

    Returns:
        Images of the same shape, in 0..1.

    Examples:
        >>> import torch
        >>> import lit_aug.functional as F
        >>> red = torch.tensor([1.0, 0, 0]).view(1, 3, 1, 1)
        >>> F.adjust_saturation(red, 0.5).flatten()
        tensor([0.6495, 0.1495, 0.1495])
    """
    image = _colour_input("adjust_saturation", inpt)
    require_colour("adjust_saturation", image.shape[1])
    return _tones.saturate(image, per_sample("saturation_factor", saturation_factor, image, check=within(0)))


@image_function
def adjust_hue(inpt: Tensor, hue_factor: PerSample, *, hue_mode: str = "hsv") -> Tensor:
    """Shift the hue, and clamp to 0..1.

    Args:
        inpt: RGB or grey, `(B, C, H, W)` or `(B, C, D, H, W)`, in 0..1 or unsigned.
        hue_factor: -0.5 to 0.5 of a full circle; positive takes red toward green. One number, or a `(B,)` tensor.
        hue_mode: `"hsv"` shifts it in HSV, as torchvision does. `"rotation"` rotates the colours about the grey axis.

    Returns:
        Images of the same shape, in 0..1.

    Examples:
        >>> import torch
        >>> import lit_aug.functional as F
        >>> red = torch.tensor([1.0, 0, 0]).view(1, 3, 1, 1)
        >>> F.adjust_hue(red, 1 / 3).flatten().round(decimals=3)
        tensor([0., 1., 0.])
    """
    image = _colour_input("adjust_hue", inpt)
    require_colour("adjust_hue", image.shape[1])
    turns = per_sample("hue_factor", hue_factor, image, check=within(-0.5, 0.5))
    if checks.one_of("hue_mode", hue_mode, ("hsv", "rotation")) == "hsv" or image.shape[1] == 1:
        return _tones.hsv_hue(image, turns)
    return mix_channels(image, matrices.hue_rotation(turns)).clamp_(0, 1)


@image_function
def rgb_to_grayscale(inpt: Tensor, num_output_channels: int = 1) -> Tensor:
    """Convert to luma (ITU-R 601): `0.299 R + 0.587 G + 0.114 B`.

    Args:
        inpt: RGB or grey, `(B, C, H, W)` or `(B, C, D, H, W)`, in 0..1 or unsigned.
        num_output_channels: 1, or 3 equal ones.

    Returns:
        `(B, num_output_channels, ...)`.

    Examples:
        >>> import torch
        >>> import lit_aug.functional as F
        >>> F.rgb_to_grayscale(torch.eye(3).view(3, 3, 1, 1)).flatten()
        tensor([0.2990, 0.5870, 0.1140])
    """
    if num_output_channels not in (1, 3):
        raise InputError(f"num_output_channels must be 1 or 3, got {num_output_channels!r}")
    image = _colour_input("rgb_to_grayscale", inpt)
    require_colour("rgb_to_grayscale", image.shape[1])
    return torch.cat([_tones.grey(image)] * num_output_channels, dim=1)


@image_function
def adjust_sharpness(inpt: Tensor, sharpness_factor: PerSample) -> Tensor:
    """Blend with a smoothed copy, as Pillow does, and clamp to 0..1. The outermost pixels stay.

    Args:
        inpt: `(B, C, H, W)` in 0..1, or unsigned.
        sharpness_factor: 0 gives the smoothed copy, 1 changes nothing and 2 sharpens. One number, or a `(B,)` tensor.

    Returns:
        Images of the same shape, in 0..1.

    Examples:
        >>> import torch
        >>> import lit_aug.functional as F
        >>> dot = torch.zeros(1, 1, 3, 3)
        >>> dot[..., 1, 1] = 0.5
        >>> F.adjust_sharpness(dot, 2)[0, 0, 1]
        tensor([0.0000, 0.8077, 0.0000])
    """
    require_flat("adjust_sharpness", inpt.ndim - 2)
    image = _colour_input("adjust_sharpness", inpt)
    return _tones.sharpen(image, per_sample("sharpness_factor", sharpness_factor, image, check=within(0)))


@image_function
def posterize(inpt: Tensor, bits: PerSample) -> Tensor:
    """Keep the upper bits of each 8-bit level. The result is exact, and the gradients are estimates.

    Args:
        inpt: `(B, C, H, W)` or `(B, C, D, H, W)` in 0..1, or unsigned.
        bits: How many to keep, 0 to 8. One number, or a `(B,)` tensor.

    Returns:
        Images of the same shape, in 0..1.

    Examples:
        >>> import torch
        >>> import lit_aug.functional as F
        >>> F.posterize(torch.tensor([[[[100, 200]]]], dtype=torch.uint8), 2) * 255
        tensor([[[[ 64., 192.]]]])
    """
    image = _colour_input("posterize", inpt)
    return _tones.posterize(image, per_sample("bits", bits, image, check=within(0, 8)))


@image_function
def solarize(inpt: Tensor, threshold: PerSample) -> Tensor:
    """Invert the values at or above a threshold. The threshold's gradient is an estimate.

    Args:
        inpt: `(B, C, H, W)` or `(B, C, D, H, W)` in 0..1, or unsigned.
        threshold: On the input's scale: 0..255 for uint8, and 0..1 for floats. One number, or a `(B,)` tensor.

    Returns:
        Images of the same shape, in 0..1.

    Examples:
        >>> import torch
        >>> import lit_aug.functional as F
        >>> F.solarize(torch.tensor([[[[0.3, 0.9]]]]), 0.5)
        tensor([[[[0.3000, 0.1000]]]])
    """
    image, scale = _colour_input("solarize", inpt), value_scale(inpt.dtype)
    threshold = per_sample("threshold", threshold, image, check=within(0, scale * 256 / 255))
    return _tones.solarize(image, threshold / scale)


@image_function
def autocontrast(inpt: Tensor) -> Tensor:
    """Stretch each channel of each sample to 0..1. A constant channel stays as it is.

    Args:
        inpt: `(B, C, H, W)` or `(B, C, D, H, W)` in 0..1, or unsigned.

    Returns:
        Images of the same shape, in 0..1.

    Examples:
        >>> import torch
        >>> import lit_aug.functional as F
        >>> F.autocontrast(torch.tensor([[[[0.2, 0.3, 0.6]]]]))
        tensor([[[[0.0000, 0.2500, 1.0000]]]])
    """
    return _tones.autocontrast(_colour_input("autocontrast", inpt))


@image_function
def equalize(inpt: Tensor) -> Tensor:
    """Equalize the 256-bin histogram of each channel of each sample, as Pillow does.

    The gradient passes straight through.

    Args:
        inpt: `(B, C, H, W)` or `(B, C, D, H, W)` in 0..1, or unsigned.

    Returns:
        Images of the same shape, in 0..1.

    Examples:
        >>> import torch
        >>> import lit_aug.functional as F
        >>> dark = torch.linspace(0, 0.25, 32 * 32).view(1, 1, 32, 32)
        >>> F.equalize(dark).max()
        tensor(1.)
    """
    return _tones.equalize(_colour_input("equalize", inpt))


@image_function
def invert(inpt: Tensor) -> Tensor:
    """Take the negative, `1 - image`.

    Args:
        inpt: `(B, C, H, W)` or `(B, C, D, H, W)` in 0..1, or unsigned.

    Returns:
        Images of the same shape, in 0..1.

    Examples:
        >>> import torch
        >>> import lit_aug.functional as F
        >>> F.invert(torch.tensor([[[[0.0, 0.25]]]]))
        tensor([[[[1.0000, 0.7500]]]])
    """
    return (1 - _colour_input("invert", inpt)).clamp(0, 1)


def _colour_input(name: str, image: Tensor) -> Tensor:
    require_real(name, image.is_complex())
    return to_working(image)
