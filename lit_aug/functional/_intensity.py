"""Intensities of scans and other images that are no photographs."""

import torch
from torch import Tensor

from lit_aug.core import checks
from lit_aug.core.errors import InputError
from lit_aug.core.images import to_working, value_scale
from lit_aug.functional import _options
from lit_aug.functional._arrays import PerSample, per_sample, unsqueeze_like, within
from lit_aug.functional._call import image_function, require_real
from lit_aug.functional._pixelwise import flat_pixels, mean_pixel, rounding_of, true_pixels

DIGIT_BITS = 20


@image_function
def standardize(inpt: Tensor, *, nonzero: bool = False) -> Tensor:
    """Give each channel of each sample the mean 0 and the standard deviation 1. A constant one becomes 0.

    Args:
        inpt: `(B, C, H, W)` or `(B, C, D, H, W)`, real or complex.
        nonzero: Take the statistics from the pixels that are not zero, and leave zeros as they are.

    Returns:
        Images of the same shape.

    Examples:
        >>> import torch
        >>> import lit_aug.functional as F
        >>> F.standardize(torch.tensor([[[[10.0, 30, 0]]]]), nonzero=True).round()
        tensor([[[[-1.,  1.,  0.]]]])
    """
    return z_score(to_working(inpt), nonzero)


@image_function
def intensity_window(inpt: Tensor, center: PerSample, width: PerSample) -> Tensor:
    """Map a window of values, such as Hounsfield units, to 0..1, and clamp.

    Args:
        inpt: `(B, C, H, W)` or `(B, C, D, H, W)`, of any range.
        center: The value that becomes 0.5, on the input's scale. One number, or a `(B,)` tensor.
        width: The distance between the values that become 0 and 1. One number, or a `(B,)` tensor.

    Returns:
        Images of the same shape, in 0..1.

    Examples:
        >>> import torch
        >>> import lit_aug.functional as F
        >>> F.intensity_window(torch.tensor([[[[-1000.0, 40, 140]]]]), center=40, width=400)
        tensor([[[[0.0000, 0.5000, 0.7500]]]])
    """
    require_real("intensity_window", inpt.is_complex())
    center, width = per_sample("center", center, inpt), per_sample("width", width, inpt, check=checks.positive)
    scale = value_scale(inpt.dtype)
    return window(to_working(inpt), center / scale, width / scale)


@image_function
def adjust_gamma(inpt: Tensor, gamma: PerSample, gain: PerSample = 1) -> Tensor:
    """Compute `gain * image ** gamma`, clamped to 0..1. The gradient is finite at black.

    Args:
        inpt: `(B, C, H, W)` or `(B, C, D, H, W)` in 0..1, or unsigned.
        gamma: Positive; above 1 darkens. One number, or a `(B,)` tensor.
        gain: The factor. One number, or a `(B,)` tensor.

    Returns:
        Images of the same shape, in 0..1.

    Examples:
        >>> import torch
        >>> import lit_aug.functional as F
        >>> F.adjust_gamma(torch.full((2, 1, 1, 1), 0.25), torch.tensor([0.5, 2.0])).flatten()
        tensor([0.5000, 0.0625])
    """
    require_real("adjust_gamma", inpt.is_complex())
    gamma = per_sample("gamma", gamma, inpt, check=checks.positive)
    return power(to_working(inpt), gamma, per_sample("gain", gain, inpt, check=within(0)))


@image_function
def repeat_channels(inpt: Tensor, channels: int = 3) -> Tensor:
    """Repeat the only channel, as for a network that expects RGB.

    Args:
        inpt: `(B, 1, H, W)` or `(B, 1, D, H, W)`.
        channels: The number of copies.

    Returns:
        `(B, channels, ...)`.

    Examples:
        >>> import torch
        >>> import lit_aug.functional as F
        >>> F.repeat_channels(torch.full((1, 1, 1, 1), 0.5)).flatten()
        tensor([0.5000, 0.5000, 0.5000])
    """
    require_one_channel("repeat_channels", inpt.shape[1], inpt.ndim - 2)
    return torch.cat([to_working(inpt)] * checks.count("channels", channels, 1, _options.MAX_CHANNELS), dim=1)


def require_one_channel(name: str, channels: int, spatial_dims: int) -> None:
    if channels != 1:
        hint = "; if this is one volume (1, D, H, W), add the batch axis with image[None]" if spatial_dims == 2 else ""
        raise InputError(f"{name} needs images with one channel, (B, 1, ...), got {channels} channels{hint}")


def z_score(image: Tensor, nonzero: bool, sizes: Tensor | None = None) -> Tensor:
    counted = image != 0 if nonzero else torch.ones((), dtype=torch.bool, device=image.device).expand(image.shape)
    counted = counted if sizes is None else counted & true_pixels(image, sizes)
    axes = tuple(range(2, image.ndim))
    count = counted.sum(axes, keepdim=True).clamp(min=1)
    centred = image
    for _ in range(2):  # the second round removes the rounding of the first, which is all a constant image has
        centred = (centred - centred.where(counted, 0).sum(axes, keepdim=True) / count).where(counted, 0)
    variance = (centred * centred.conj()).real.sum(axes, keepdim=True) / count
    reach, peak = (each.detach().abs().where(counted, 0).amax(axes, keepdim=True) for each in (centred, image))
    varies = (reach > rounding_of(image) * peak) & (variance > 0)  # a resize leaves a flat picture that much noise
    return centred * (variance.where(varies, 1).rsqrt() * varies)


def scale_about_mean(image: Tensor, factor: Tensor, sizes: Tensor | None) -> Tensor:
    mean = unsqueeze_like(mean_pixel(image, sizes), image)
    return mean + (image - mean) * unsqueeze_like(factor, image)


def gamma_between_extremes(image: Tensor, gamma: Tensor, sizes: Tensor | None) -> Tensor:
    low = unsqueeze_like(flat_pixels(image, sizes, torch.inf).amin((1, 2)), image)
    span = unsqueeze_like(flat_pixels(image, sizes, -torch.inf).amax((1, 2)), image) - low
    return low + span * power((image - low) / span.where(span > 0, 1), gamma, torch.ones_like(gamma))


def scale_within_extremes(image: Tensor, factor: Tensor, sizes: Tensor | None) -> Tensor:
    return scale_about_mean(image, factor, sizes).clamp(*_extremes(image, sizes))


def gamma_keeping_statistics(image: Tensor, gamma: Tensor, sizes: Tensor | None) -> Tensor:
    """A channel that is constant, or becomes so, stays as it is."""
    low, high = _extremes(image, sizes)
    curved = power((image - low) / (high - low).where(high > low, 1), gamma, torch.ones_like(gamma))
    (mean, variance), (new_mean, new_variance) = _moments(image, sizes), _moments(curved, sizes)
    varies = (high - low > rounding_of(image) * torch.maximum(low.abs(), high.abs())) & (variance * new_variance > 0)
    gain = (variance.where(varies, 1) / new_variance.where(varies, 1)).sqrt()
    return (mean + (curved - new_mean) * gain).where(varies, image)


def _extremes(image: Tensor, sizes: Tensor | None) -> tuple[Tensor, Tensor]:
    """Of each channel."""
    low, high = flat_pixels(image, sizes, torch.inf).amin(2), flat_pixels(image, sizes, -torch.inf).amax(2)
    return unsqueeze_like(low, image), unsqueeze_like(high, image)


def _moments(image: Tensor, sizes: Tensor | None) -> tuple[Tensor, Tensor]:
    """Each channel's mean and variance."""
    mean = unsqueeze_like(mean_pixel(image, sizes), image)
    return mean, unsqueeze_like(mean_pixel((image - mean).square(), sizes), image)


def fraction_digits(fraction: float) -> tuple[int, int]:
    """A number in 0..1 as two digits of `DIGIT_BITS`. float32 alone could not name one voxel of a large volume."""
    return divmod(round(fraction * 4**DIGIT_BITS), 2**DIGIT_BITS)


def between_quantiles(
    image: Tensor, lower: Tensor, upper: Tensor, clips: Tensor, sizes: Tensor | None, channel_wise: bool
) -> Tensor:
    """`lower` and `upper` are `(B, 2)` `fraction_digits`."""
    values = flat_pixels(image, sizes, torch.inf)
    ordered = (values if channel_wise else values.flatten(1)[:, None]).sort(dim=2).values
    planes = 1 if channel_wise else image.shape[1]
    last = (ordered.shape[2] if sizes is None else sizes.long().prod(1, keepdim=True) * planes) - 1
    coarse, fine = torch.stack([lower, upper], 1).long().unbind(2)
    place = last * coarse + (last * fine + 2 ** (DIGIT_BITS - 1)) // 2**DIGIT_BITS
    below, rest = place // 2**DIGIT_BITS, place % 2**DIGIT_BITS
    ranks = below, below + (rest > 0)
    first, second = (ordered.gather(2, each[:, None].expand(-1, ordered.shape[1], -1)) for each in ranks)
    share = rest[:, None].to(image.dtype) / 2**DIGIT_BITS
    low, high = (unsqueeze_like(each, image) for each in (first + (second - first) * share).unbind(2))
    noise, above = rounding_of(image) * torch.maximum(low.abs(), high.abs()), image - low
    varies = high - low > noise
    scaled = above.where(varies | ~(above.abs() <= noise), 0) / (high - low).where(varies, 1)
    return scaled.clamp(0, 1).where(unsqueeze_like(clips > 0, image), scaled)


def window(image: Tensor, center: Tensor, width: Tensor) -> Tensor:
    return ((image - unsqueeze_like(center - width / 2, image)) / unsqueeze_like(width, image)).clamp(0, 1)


def power(image: Tensor, gamma: Tensor, gain: Tensor) -> Tensor:
    black = image <= 0
    raised = image.masked_fill(black, 1).pow(unsqueeze_like(gamma, image)).masked_fill(black, 0)
    return (raised * unsqueeze_like(gain, image)).clamp_(0, 1)
