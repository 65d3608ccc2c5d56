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
from lit_aug.functional._arrays import per_sample, tensor_like, unsqueeze_like
from lit_aug.functional._call import image_function, require_flat
from lit_aug.functional._pixelwise import inside_boxes

Statistic = float | Sequence[float] | Tensor


@image_function
def normalize(inpt: Tensor, mean: Statistic, std: Statistic, inplace: bool = False) -> Tensor:
    """Compute `(image - mean) / std` for each channel. Unsigned images are scaled to 0..1 first.

    Args:
        inpt: `(B, C, H, W)` or `(B, C, D, H, W)`, of any range.
        mean: One number, one for each channel, or a `(B, C)` tensor.
        std: One number, one for each channel, or a `(B, C)` tensor.
        inplace: Accepted for torchvision's sake; the input is never modified.

    Returns:
        Images of the same shape.

    Examples:
        >>> import torch
        >>> import lit_aug.functional as F
        >>> F.normalize(torch.tensor([[[[0, 255]]]], dtype=torch.uint8), mean=0.5, std=0.25)
        tensor([[[[-2.,  2.]]]])
    """
    _options.check_statistics_scale(_plain_means(mean, std), value_scale(inpt.dtype))
    image = to_working(inpt)
    return (image - _statistic("mean", mean, image)) / _statistic("std", std, image)


@image_function
def denormalize(inpt: Tensor, mean: Statistic, std: Statistic) -> Tensor:
    """Compute `image * std + mean` for each channel, which undoes `normalize`.

    Args:
        inpt: `(B, C, H, W)` or `(B, C, D, H, W)`, of any range.
        mean: One number, one for each channel, or a `(B, C)` tensor.
        std: One number, one for each channel, or a `(B, C)` tensor.

    Returns:
        Images of the same shape.

    Examples:
        >>> import torch
        >>> import lit_aug.functional as F
        >>> F.denormalize(torch.tensor([[[[-2.0, 2]]]]), mean=0.5, std=0.25)
        tensor([[[[0., 1.]]]])
    """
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
    """Overwrite a box in each sample.

    Args:
        inpt: `(B, C, H, W)`, of any range.
        i: The box's first row. A whole number, or a `(B,)` tensor.
        j: The box's first column. A whole number, or a `(B,)` tensor.
        h: The box's height. A whole number, or a `(B,)` tensor.
        w: The box's width. A whole number, or a `(B,)` tensor.
        v: The value, on the input's scale: a number, a `(B,)` tensor, or one that broadcasts against the batch, such as
            `(C, 1, 1)`. If all samples share the box, also its content, `(C, h, w)`.
        inplace: Accepted for torchvision's sake; the input is never modified.

    Returns:
        Images of the same shape.

    Examples:
        >>> import torch
        >>> import lit_aug.functional as F
        >>> F.erase(torch.ones(2, 1, 1, 4), i=0, j=torch.tensor([0, 2]), h=1, w=2, v=0).flatten(1)
        tensor([[0., 0., 1., 1.],
                [1., 1., 0., 0.]])
    """
    require_flat("erase", inpt.ndim - 2)
    corner = [per_sample(name, each, inpt, check=checks.integer) for name, each in (("j", j), ("i", i))]
    size = [per_sample(name, each, inpt, check=partial(checks.integer, low=0)) for name, each in (("w", w), ("h", h))]
    value = tensor_like(inpt, v)
    if value.ndim < 2:
        value = unsqueeze_like(per_sample("v", v, inpt), inpt)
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
    tensor = torch.atleast_2d(tensor_like(image, value))
    if tensor.ndim != 2 or len(tensor) not in (1, len(image)) or tensor.shape[1] not in (1, image.shape[1]):
        raise InputError(
            f"{name} must have one value, one for each of the image's {image.shape[1]} channels, or shape "
            f"{tuple(image.shape[:2])}, got shape {tuple(tensor.squeeze(0).shape)}"
        )
    return unsqueeze_like(tensor, image)
