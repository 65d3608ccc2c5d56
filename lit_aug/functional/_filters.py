"""Blur and noise, for pictures and volumes of any range."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from lit_aug.core import checks
from lit_aug.core.errors import InputError
from lit_aug.core.images import to_working
from lit_aug.core.random import device_generator
from lit_aug.functional._arrays import PerSample, arange, per_sample, spread, within
from lit_aug.functional._call import image_function, join_complex, require_real, split_complex
from lit_aug.functional._options import Size
from lit_aug.functional._taps import Taps, fold_into, resample_axes

SMALLEST_SIGMA = math.ulp(1) ** 0.5
BLUR_REACH = 6  # sigmas, beyond which a tap is lost in float32's rounding


@image_function
def gaussian_blur(inpt: Tensor, kernel_size: Size, sigma: PerSample | Sequence[PerSample] | None = None) -> Tensor:
    """Blur, mirroring at the border. `kernel_size` and `sigma` are one value, or (x, y) or (x, y, z).

    A `(B,)` tensor is each sample's sigma for all axes. By default sigma follows from the kernel's size.
    """
    dims = inpt.ndim - 2
    lengths = for_each_axis("kernel_size", kernel_lengths(kernel_size), dims)
    if sigma is None:
        sigma = [0.15 * length + 0.35 for length in lengths]
    elif not isinstance(sigma, Tensor) or sigma.ndim < 2:
        sigma = for_each_axis("sigma", sigma if isinstance(sigma, Sequence) else [sigma], dims)
    return blur(to_working(inpt), per_sample("sigma", sigma, inpt, dims, check=within(0)), lengths)


@image_function
def gaussian_noise(
    inpt: Tensor, mean: PerSample = 0.0, sigma: PerSample = 0.1, clip: bool = True, *, seed: int | None = None
) -> Tensor:
    """Add noise, then with `clip` clamp to 0..1. Complex noise has the variance `sigma`² in all."""
    if clip:
        require_real("gaussian_noise with clip", inpt.is_complex())
    mean, sigma = per_sample("mean", mean, inpt), per_sample("sigma", sigma, inpt, check=within(0))
    image = to_working(inpt)
    generator = None if seed is None else device_generator(checks.integer("seed", seed), image.device)
    noise = torch.randn(image.shape, generator=generator, dtype=image.dtype, device=image.device)
    noisy = add_noise(image, noise, mean, sigma)
    return noisy.clamp_(0, 1) if clip else noisy


def kernel_lengths(kernel_size: Size) -> tuple[int, ...]:
    lengths = checks.sides("kernel_size", kernel_size)
    if not all(length % 2 for length in lengths):
        raise InputError(f"kernel_size must be odd, got {kernel_size!r}")
    return lengths


def for_each_axis(name: str, values: Sequence, dims: int) -> tuple:
    if len(values) not in (1, dims):
        raise InputError(f"{name} must be one value, or one for each of the image's {dims} axes, got {values!r}")
    return tuple(values) * (dims // len(values))


def blur(image: Tensor, sigma: Tensor, lengths: Sequence[int], sizes: Tensor | None = None) -> Tensor:
    """As tables, which give every sample its own kernel and its own border."""
    axes = []
    for axis, length in enumerate(lengths):
        side, offsets = image.shape[-1 - axis], arange(length, sigma) - length // 2
        weight = (-0.5 * (offsets / sigma[:, axis, None].clamp(min=SMALLEST_SIGMA)).square()).softmax(1)
        end = torch.full_like(sigma[:, 0], side) if sizes is None else sizes[:, axis]
        index, _ = fold_into((arange(side, sigma) + offsets[:, None])[None], (torch.zeros_like(end), end), "reflect")
        axes.append(Taps(index, weight[..., None].expand(index.shape), None))
    return join_complex(resample_axes(split_complex(image), axes, None), image)


def add_noise(image: Tensor, noise: Tensor, mean: Tensor, sigma: Tensor) -> Tensor:
    return (image + spread(mean, image)).addcmul_(noise, spread(sigma, image))
