"""Helpers of the functions that change values: which pixels count, levels, and gradients across them."""

import torch
from torch import Tensor

from lit_aug.compat.tensors import needs_derivative
from lit_aug.functional._arrays import unsqueeze_like

# Resampling often lands exactly between two levels. The nudge settles that the same way on every back end.
HALF_LEVEL = 0.5 + 2**-10
# How far a filter's rounding may move a float32 value, as a share of it. It is a quarter of a 16-bit level.
ROUNDING = 2**-18


def rounding_of(image: Tensor) -> float:
    return ROUNDING * torch.finfo(image.dtype).eps / torch.finfo(torch.float32).eps


def with_exact_white(filtered: Tensor) -> Tensor:
    """A filter's weights add up to 1 only within rounding, and losses refuse a target above 1. It may work in place."""
    values, slack = filtered.detach(), rounding_of(filtered)
    is_white = (values > 1 - slack).logical_and_(values < 1 + slack)
    if needs_derivative(filtered):
        return filtered + (1 - values).where(is_white, 0)
    return filtered.masked_fill_(is_white, 1)


def inside_boxes(start: Tensor, stop: Tensor, image: Tensor) -> Tensor:
    """`(B, 1, ...)`: which pixels lie between each sample's (x, y, z) corners `start` and `stop`."""
    inside = None
    for axis in range(image.ndim - 2):
        position = torch.arange(image.shape[-1 - axis], device=image.device).view(-1, *[1] * axis)
        within = (position >= unsqueeze_like(start[:, axis], image)) & (position < unsqueeze_like(stop[:, axis], image))
        inside = within if inside is None else inside & within
    assert inside is not None
    return inside


def true_pixels(image: Tensor, sizes: Tensor) -> Tensor:
    """`(B, 1, ...)`: which pixels are image and not padding."""
    return inside_boxes(torch.zeros_like(sizes), sizes, image)


def flat_pixels(image: Tensor, sizes: Tensor | None, padding: float | Tensor) -> Tensor:
    """`(B, C, pixels)`, with `padding` outside each sample's true (x, y, z) `sizes`."""
    return (image if sizes is None else image.where(true_pixels(image, sizes), padding)).flatten(2)


def mean_pixel(image: Tensor, sizes: Tensor | None) -> Tensor:
    """`(B, C, 1)`."""
    if sizes is None:
        return image.flatten(2).mean(2, keepdim=True)
    return flat_pixels(image, sizes, 0).sum(2, keepdim=True) / sizes.prod(1)[:, None, None]


def levels(image: Tensor) -> Tensor:
    """The nearest of the 256 levels, as uint8."""
    return torch.add(HALF_LEVEL, image.detach(), alpha=255).clamp_(0, 255).to(torch.uint8)


def from_levels(level: Tensor, like: Tensor) -> Tensor:
    """Whole numbers in 0..255 on the 0..1 scale, in the dtype of `like`."""
    return level / torch.tensor(255, dtype=like.dtype, device="cpu")


def mix_channels(image: Tensor, matrix: Tensor) -> Tensor:
    """`matrix @ pixel` for `(B or 1, C, C)` matrices, without a matmul, which autocast and TF32 would round."""
    first, *others = zip(image.split(1, 1), (unsqueeze_like(column, image) for column in matrix.unbind(2)), strict=True)
    mixed = torch.mul(*first)
    for plane, factors in others:
        mixed.addcmul_(plane, factors)
    return mixed


def with_gradient_of(exact: Tensor, estimate: Tensor) -> Tensor:
    """The values of `exact`, and in addition to its own gradient that of `estimate`."""
    return exact + (estimate - estimate.detach()) if estimate.requires_grad else exact
