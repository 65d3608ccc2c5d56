"""Colour with fixed parameters. Values are on a 0..1 scale, and results are clamped to it."""

import math

import torch
from torch import Tensor

from lit_aug.core import checks
from lit_aug.core.errors import InputError
from lit_aug.core.images import to_working
from lit_aug.functional import matrices
from lit_aug.functional._arrays import PerSample, per_sample, spread
from lit_aug.functional._call import image_function, require_colour, require_real


@image_function
def adjust_brightness(inpt: Tensor, brightness_factor: PerSample) -> Tensor:
    """Multiply by the factor: 0 is black and 1 changes nothing."""
    image = _colour_input("adjust_brightness", inpt)
    return (image * spread(_factor("brightness_factor", brightness_factor, image), image)).clamp(0, 1)


@image_function
def adjust_contrast(inpt: Tensor, contrast_factor: PerSample) -> Tensor:
    """Blend with each image's mean grey: 0 is flat and 1 changes nothing."""
    image = _colour_input("adjust_contrast", inpt)
    mean = spread(_grey(image).flatten(1).mean(1), image)
    return mean.lerp(image, spread(_factor("contrast_factor", contrast_factor, image), image)).clamp(0, 1)


@image_function
def adjust_saturation(inpt: Tensor, saturation_factor: PerSample) -> Tensor:
    """Blend with each pixel's grey: 0 is grey and 1 changes nothing."""
    image = _colour_input("adjust_saturation", inpt)
    require_colour("adjust_saturation", image.shape[1])
    factor = spread(_factor("saturation_factor", saturation_factor, image), image)
    return _grey(image).lerp(image, factor).clamp(0, 1)


@image_function
def adjust_hue(inpt: Tensor, hue_factor: PerSample) -> Tensor:
    """Turn colours about the grey axis by -0.5 to 0.5 of a full turn; positive takes red toward green."""
    image = _colour_input("adjust_hue", inpt)
    require_colour("adjust_hue", image.shape[1])
    matrix = matrices.hue_rotation(_factor("hue_factor", hue_factor, image, -0.5, 0.5))
    if image.shape[1] == 1:
        return image.clamp(0, 1)
    red, green, blue = (spread(matrix[..., n], image) * image[:, n : n + 1] for n in range(3))
    return (red + green + blue).clamp(0, 1)


@image_function
def rgb_to_grayscale(inpt: Tensor, num_output_channels: int = 1) -> Tensor:
    """Luma (ITU-R 601), in one channel or three."""
    if num_output_channels not in (1, 3):
        raise InputError(f"num_output_channels must be 1 or 3, got {num_output_channels!r}")
    image = _colour_input("rgb_to_grayscale", inpt)
    require_colour("rgb_to_grayscale", image.shape[1])
    return torch.cat([_grey(image)] * num_output_channels, dim=1)


def _colour_input(name: str, image: Tensor) -> Tensor:
    require_real(name, image.is_complex())
    return to_working(image)


def _factor(name: str, value: PerSample, image: Tensor, low: float = 0, high: float = math.inf) -> Tensor:
    return per_sample(name, value if isinstance(value, Tensor) else checks.number(name, value, low, high), image)


def _grey(image: Tensor) -> Tensor:
    weights = image.new_tensor([matrices.grey_weights(image.shape[1])])
    return (image * spread(weights, image)).sum(1, keepdim=True)
