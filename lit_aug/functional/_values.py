"""Normalising and erasing, which take values of any range."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import pad

from lit_aug.core import checks
from lit_aug.core.errors import InputError
from lit_aug.core.images import to_working, value_scale
from lit_aug.functional import _options
from lit_aug.functional._arrays import beside, per_sample, spread
from lit_aug.functional._call import image_function, require_flat
from lit_aug.functional._pixelwise import inside_boxes

Statistic = float | Sequence[float] | Tensor


@image_function
def normalize(inpt: Tensor, mean: Statistic, std: Statistic, inplace: bool = False) -> Tensor:
    """`(image - mean) / std`, per channel or from `(B, C)` tensors. `inplace` is accepted and ignored."""
    _options.check_statistics_scale(_plain_means(mean, std), value_scale(inpt.dtype))
    image = to_working(inpt)
    return (image - _statistic("mean", mean, image)) / _statistic("std", std, image)


@image_function
def denormalize(inpt: Tensor, mean: Statistic, std: Statistic) -> Tensor:
    """`image * std + mean`, which undoes `normalize`."""
    _plain_means(mean, std)
    image = to_working(inpt)
    return image * _statistic("std", std, image) + _statistic("mean", mean, image)


@image_function
def erase(
    inpt: Tensor,
    i: int | Tensor,
    j: int | Tensor,
    h: int | Tensor,
    w: int | Tensor,
    v: float | Tensor,
    inplace: bool = False,
) -> Tensor:
    """Set each sample's box (top `i`, left `j`, `h` by `w`) to `v`, on the input's scale.

    `v` is a number, `(B,)`, or anything that broadcasts against the batch, such as `(C, 1, 1)`.
    """
    require_flat("erase", inpt.ndim - 2)
    corner = [per_sample(name, each, inpt, check=checks.integer) for name, each in (("j", j), ("i", i))]
    size = [per_sample(name, each, inpt, check=partial(checks.integer, low=0)) for name, each in (("w", w), ("h", h))]
    value = beside(inpt, v)
    if value.ndim < 2:
        value = spread(per_sample("v", v, inpt), inpt)
    elif not any(isinstance(each, Tensor) for each in (i, j, h, w)) and value.shape[-2:] == (h, w) != (1, 1):
        # torchvision's form: the content of the one box that all samples share.
        value = pad(value, [int(side) for side in (j, inpt.shape[3] - j - w, i, inpt.shape[2] - i - h)])
    if value.ndim > 4 or any(
        side not in (1, full) for side, full in zip(value.shape[::-1], inpt.shape[::-1], strict=False)
    ):
        raise InputError(f"v must broadcast to the batch's shape {tuple(inpt.shape)}, got shape {tuple(value.shape)}")
    start = torch.stack(corner, dim=1)
    inside = inside_boxes(start, start + torch.stack(size, dim=1), inpt)
    return torch.where(inside, value / value_scale(inpt.dtype), to_working(inpt))


def _plain_means(mean: Statistic, std: Statistic) -> tuple[float, ...]:
    """Check those of the two that are not tensors."""
    return _options.normalization(0 if isinstance(mean, Tensor) else mean, 1 if isinstance(std, Tensor) else std)[0]


def _statistic(name: str, value: Statistic, image: Tensor) -> Tensor:
    tensor = torch.atleast_2d(beside(image, value))
    if tensor.ndim != 2 or len(tensor) not in (1, len(image)) or tensor.shape[1] not in (1, image.shape[1]):
        raise InputError(
            f"{name} must have one value, one for each of the image's {image.shape[1]} channels, or shape "
            f"{tuple(image.shape[:2])}, got shape {tuple(tensor.squeeze(0).shape)}"
        )
    return spread(tensor, image)
