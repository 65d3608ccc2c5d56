"""Normalising and erasing, which take values of any range."""

from collections.abc import Sequence

import torch
from torch import Tensor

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
    means, _ = _options.normalization(0 if isinstance(mean, Tensor) else mean, 1 if isinstance(std, Tensor) else std)
    _options.check_statistics_scale(means, value_scale(inpt.dtype))
    image = to_working(inpt)
    return (image - _statistic("mean", mean, image)) / _statistic("std", std, image)


@image_function
def denormalize(inpt: Tensor, mean: Statistic, std: Statistic) -> Tensor:
    """`image * std + mean`, which undoes `normalize`."""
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
    corner = torch.stack([per_sample("j", j, inpt), per_sample("i", i, inpt)], dim=1)
    size = torch.stack([per_sample("w", w, inpt), per_sample("h", h, inpt)], dim=1)
    value = beside(inpt, v) / value_scale(inpt.dtype)
    if value.ndim == 1:
        value = spread(per_sample("v", value, inpt), inpt)
    elif value.ndim > 2 and isinstance(i, int) and isinstance(j, int) and value.shape[-2:] == (h, w) != (1, 1):
        # torchvision's form: the content of the one box that all samples share.
        value = torch.nn.functional.pad(value, (j, inpt.shape[3] - j - int(w), i, inpt.shape[2] - i - int(h)))
    return torch.where(inside_boxes(corner, corner + size, inpt), value, to_working(inpt))


def _statistic(name: str, value: Statistic, image: Tensor) -> Tensor:
    tensor = beside(image, value)
    tensor = torch.atleast_2d(tensor)
    if tensor.ndim != 2 or len(tensor) not in (1, len(image)) or tensor.shape[1] not in (1, image.shape[1]):
        raise InputError(
            f"{name} must have one value, one for each of the image's {image.shape[1]} channels, or shape "
            f"{tuple(image.shape[:2])}, got shape {tuple(tensor.squeeze(0).shape)}"
        )
    return spread(tensor, image)
