"""The mean and standard deviation of each channel, over all pixels of many batches."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from lit_aug.core.errors import DataError, InputTypeError
from lit_aug.core.images import check_picture, value_scale
from lit_aug.core.ragged import Picture, Ragged

_DIGITS = 6


class Statistics(NamedTuple):
    """The arguments of `Normalize`: for uint8 images, on a 0..1 scale."""

    mean: tuple[float, ...]
    std: tuple[float, ...]


def channel_statistics(batches: Iterable[tuple[Picture, Tensor | None]]) -> Statistics:
    """From `(images, sizes)` pairs. Padding does not count, and a constant channel gets a deviation of 1."""
    counts, means, variances = [], [], []
    for images, sizes in batches:
        if check_picture(images).is_complex():
            raise InputTypeError("statistics need real images, got complex ones; use NormalizeMagnitude")
        for row, image in enumerate(images.samples() if isinstance(images, Ragged) else images):
            true = image if sizes is None else image[(slice(None), *map(slice, sizes[row].tolist()))]
            mean, variance = _moments(true.cpu().flatten(1))
            counts.append(true[0].numel())
            means.append(mean / value_scale(images.dtype))
            variances.append(variance / value_scale(images.dtype) ** 2)
    # Some batches of a colour set may hold only its grey photographs.
    means, variances = (list(torch.broadcast_tensors(*each)) for each in (means, variances))
    weights = torch.tensor(counts, dtype=torch.float64, device="cpu") / sum(counts)
    mean = weights @ torch.stack(means)
    std = (weights @ (torch.stack(variances) + (torch.stack(means) - mean).square())).sqrt()
    if not std.isfinite().all():
        raise DataError("statistics need finite pixels, but the training images hold NaN or infinity")
    return Statistics(_rounded(mean), _rounded(std.where(std > 1e-9 * mean.abs(), 1)))


def _moments(values: Tensor) -> tuple[Tensor, Tensor]:
    if values.dtype == torch.uint8:  # a histogram is several times faster than doubles
        shares = torch.stack([torch.bincount(row, minlength=256) for row in values]).double() / values.shape[1]
        levels = torch.arange(256, dtype=torch.float64, device="cpu")
        mean = shares @ levels
        return mean, (shares * (levels - mean[:, None]).square()).sum(1)
    variance, mean = torch.var_mean(values.double(), 1, correction=0)
    return mean, variance


def _rounded(values: Tensor) -> tuple[float, ...]:
    return tuple(float(f"{value:.{_DIGITS}g}") for value in values.tolist())
