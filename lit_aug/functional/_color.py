"""Colour with fixed parameters. Values are on a 0..1 scale, and results are clamped to it."""

import torch
from torch import Tensor

from lit_aug.core.errors import InputError
from lit_aug.core.images import to_working, value_scale
from lit_aug.functional import _tones, matrices
from lit_aug.functional._arrays import PerSample, per_sample, within
from lit_aug.functional._call import image_function, require_colour, require_flat, require_real
from lit_aug.functional._pixelwise import mix_channels


@image_function
def adjust_brightness(inpt: Tensor, brightness_factor: PerSample) -> Tensor:
    """Multiply by the factor: 0 is black and 1 changes nothing."""
    image = _colour_input("adjust_brightness", inpt)
    return _tones.brighten(image, per_sample("brightness_factor", brightness_factor, image, check=within(0)))


@image_function
def adjust_contrast(inpt: Tensor, contrast_factor: PerSample) -> Tensor:
    """Blend with each image's mean grey: 0 is flat and 1 changes nothing."""
    image = _colour_input("adjust_contrast", inpt)
    return _tones.contrast(image, per_sample("contrast_factor", contrast_factor, image, check=within(0)))


@image_function
def adjust_saturation(inpt: Tensor, saturation_factor: PerSample) -> Tensor:
    """Blend with each pixel's grey: 0 is grey and 1 changes nothing."""
    image = _colour_input("adjust_saturation", inpt)
    require_colour("adjust_saturation", image.shape[1])
    return _tones.saturate(image, per_sample("saturation_factor", saturation_factor, image, check=within(0)))


@image_function
def adjust_hue(inpt: Tensor, hue_factor: PerSample) -> Tensor:
    """Turn colours about the grey axis by -0.5 to 0.5 of a full turn; positive takes red toward green."""
    image = _colour_input("adjust_hue", inpt)
    require_colour("adjust_hue", image.shape[1])
    matrix = matrices.hue_rotation(per_sample("hue_factor", hue_factor, image, check=within(-0.5, 0.5)))
    if image.shape[1] == 1:
        return image.clamp(0, 1)
    return mix_channels(image, matrix).clamp_(0, 1)


@image_function
def rgb_to_grayscale(inpt: Tensor, num_output_channels: int = 1) -> Tensor:
    """Luma (ITU-R 601), in one channel or three."""
    if num_output_channels not in (1, 3):
        raise InputError(f"num_output_channels must be 1 or 3, got {num_output_channels!r}")
    image = _colour_input("rgb_to_grayscale", inpt)
    require_colour("rgb_to_grayscale", image.shape[1])
    return torch.cat([_tones.grey(image)] * num_output_channels, dim=1)


@image_function
def adjust_sharpness(inpt: Tensor, sharpness_factor: PerSample) -> Tensor:
    """Blend with the smoothed image: 0 is smooth, 1 changes nothing and 2 is sharp."""
    require_flat("adjust_sharpness", inpt.ndim - 2)
    image = _colour_input("adjust_sharpness", inpt)
    return _tones.sharpen(image, per_sample("sharpness_factor", sharpness_factor, image, check=within(0)))


@image_function
def posterize(inpt: Tensor, bits: PerSample) -> Tensor:
    """Keep the upper `bits`, 0 to 8, of each 8-bit level. Gradients are estimates; the result is exact."""
    image = _colour_input("posterize", inpt)
    return _tones.posterize(image, per_sample("bits", bits, image, check=within(0, 8)))


@image_function
def solarize(inpt: Tensor, threshold: PerSample) -> Tensor:
    """Invert the values from `threshold` up, on the input's scale. Its gradient is an estimate."""
    image, scale = _colour_input("solarize", inpt), value_scale(inpt.dtype)
    threshold = per_sample("threshold", threshold, image, check=within(0, scale * 256 / 255))
    return _tones.solarize(image, threshold / scale)


@image_function
def autocontrast(inpt: Tensor) -> Tensor:
    """Stretch each channel of each sample to 0..1."""
    return _tones.autocontrast(_colour_input("autocontrast", inpt))


@image_function
def equalize(inpt: Tensor) -> Tensor:
    """Flatten the histogram of each channel of each sample, as Pillow does. The gradient passes straight through."""
    return _tones.equalize(_colour_input("equalize", inpt))


@image_function
def invert(inpt: Tensor) -> Tensor:
    """The negative."""
    return (1 - _colour_input("invert", inpt)).clamp(0, 1)


def _colour_input(name: str, image: Tensor) -> Tensor:
    require_real(name, image.is_complex())
    return to_working(image)
