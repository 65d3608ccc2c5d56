"""Blur and noise, for images and volumes of any range."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from lit_aug.core import checks
from lit_aug.core.errors import InputError
from lit_aug.core.images import to_working
from lit_aug.core.random import device_generator
from lit_aug.functional import _options
from lit_aug.functional._arrays import PerSample, arange, per_sample, unsqueeze_like, within
from lit_aug.functional._call import image_function, join_complex, require_real, split_complex
from lit_aug.functional._options import Size
from lit_aug.functional._taps import Taps, fold_into, resample_axes

SMALLEST_SIGMA = math.ulp(1) ** 0.5
BLUR_REACH = 5  # sigmas. The taps beyond weigh a millionth together.


@image_function
def gaussian_blur(inpt: Tensor, kernel_size: Size, sigma: PerSample | Sequence[PerSample] | None = None) -> Tensor:
    """Blur with a Gaussian kernel, reflecting at the border.

    Args:
        inpt: `(B, C, H, W)` or `(B, C, D, H, W)`, real or complex.
        kernel_size: Odd, in pixels: one length, or (x, y) or (x, y, z).
        sigma: In pixels: one number, or (x, y) or (x, y, z). A `(B,)` tensor has one for each sample, and `(B, axes)`
            one for each sample and axis. By default `0.15 * kernel_size + 0.35`.

    Returns:
        Images of the same shape.

    Examples:
        >>> import torch
        >>> import lit_aug.functional as F
        >>> F.gaussian_blur(torch.tensor([[[[0.0, 0, 1, 0, 0]]]]), 3, sigma=1.0)
        tensor([[[[0.0000, 0.2741, 0.4519, 0.2741, 0.0000]]]])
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
    """Add Gaussian noise.

    Args:
        inpt: `(B, C, H, W)` or `(B, C, D, H, W)`, real or complex.
        mean: On a 0..1 scale for unsigned images. One number, or a `(B,)` tensor.
        sigma: The standard deviation, on that scale. The real and imaginary parts of complex noise each have half the
            variance. One number, or a `(B,)` tensor.
        clip: Clamp the result to 0..1. Must be False for complex images.
        seed: For a generator of its own. By default torch's global one is used.

    Returns:
        Images of the same shape.

    Examples:
        >>> import torch
        >>> import lit_aug.functional as F
        >>> noisy = F.gaussian_noise(torch.zeros(2, 1, 99, 99), sigma=torch.tensor([0.1, 2.0]), clip=False, seed=0)
        >>> noisy.flatten(1).std(1).round(decimals=1)
        tensor([0.1000, 2.0000])
    """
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
    checks.count("kernel_size", max(lengths), 1, 2 * _options.MAX_COUNT + 1)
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
    return (image + unsqueeze_like(mean, image)).addcmul_(noise, unsqueeze_like(sigma, image))
