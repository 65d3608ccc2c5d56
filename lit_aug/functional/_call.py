"""The conventions that every function shares."""

import functools
from collections.abc import Callable
from typing import Concatenate, ParamSpec

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lit_aug.core.errors import InputError, InputTypeError
from lit_aug.core.images import check_images, result_dtype, value_scale
from lit_aug.core.nested import with_plain_lists
from lit_aug.functional import _options
from lit_aug.functional._arrays import tensor_like

Options = ParamSpec("Options")
ImageFunction = Callable[Concatenate[Tensor, Options], Tensor]


def image_function(function: ImageFunction[Options]) -> ImageFunction[Options]:
    """Check the batch on its way in, and give the result its documented dtype."""

    @functools.wraps(function)
    def checked(inpt: Tensor, *args: Options.args, **kwargs: Options.kwargs) -> Tensor:
        options = {name: with_plain_lists(value) for name, value in kwargs.items()}
        return function(check_images(inpt), *with_plain_lists(args), **options).to(result_dtype(inpt.dtype))

    return checked


def require_flat(name: str, spatial_dims: int) -> None:
    if spatial_dims != 2:
        raise InputError(
            f"{name} needs 2-D images (B, C, H, W), got volumes (B, C, D, H, W); "
            "fold the slices into the batch, or leave it out"
        )


def require_volume(name: str, spatial_dims: int) -> None:
    if spatial_dims != 3:
        raise InputError(f"{name} needs volumes (B, C, D, H, W), got 2-D images (B, C, H, W)")


def require_real(name: str, is_complex: bool) -> None:
    if is_complex:
        raise InputTypeError(f"{name} needs real images, got complex ones; take image.abs() first")


def require_complex(name: str, is_complex: bool) -> None:
    if not is_complex:
        raise InputTypeError(
            f"{name} needs complex images, got real ones; use image.to(torch.complex64) or torch.complex(re, im)"
        )


def require_colour(name: str, channels: int) -> None:
    if channels not in (1, 3):
        raise InputError(f"{name} needs RGB or grey images, with 3 channels or 1, got {channels} channels")


def require_rgb(name: str, channels: int) -> None:
    if channels != 3:
        raise InputError(f"{name} needs colour images with 3 channels, got {channels}")


def split_complex(image: Tensor) -> Tensor:
    """Real parts, then imaginary parts, as channels: geometry must never interpolate a phase."""
    return torch.cat([image.real, image.imag], dim=1) if image.is_complex() else image


def join_complex(image: Tensor, like: Tensor) -> Tensor:
    return torch.complex(*image.chunk(2, dim=1)) if like.is_complex() else image


def finish_resampled(result: Tensor, image: Tensor, mode: str) -> Tensor:
    """From a resampled `split_complex(image)`. Bicubic overshoots, and a uint8 image must stay in 0..1."""
    overshoots = mode == "bicubic" and value_scale(image.dtype) > 1
    return join_complex(result.clamp(0, 1) if overshoots else result, image)


def split_fill(values: NDArray, image: Tensor) -> NDArray:
    """One value for each channel of `image`, as `(C, 1, ...)` for `split_complex(image)`."""
    values = np.concatenate([values, np.zeros_like(values)]) if image.is_complex() else values
    return values.reshape(-1, *[1] * (image.ndim - 2))


def fill_tensor(fill: _options.Fill, image: Tensor) -> Tensor:
    """A `fill` argument on the working scale and on the device, for `split_complex(image)`."""
    values = _options.scaled_fill(_options.fill_values(fill), image.shape[1], value_scale(image.dtype))
    return tensor_like(image, split_fill(values, image))
