"""Gives a vivid hint to the object that it is on.

Regression alone is best on average if it tints the whole scene after every hint, and so it would flood a lake with
the green of a bottle. It gets only a small part of a large surprise. The rest goes wholly to the pixels that are
likely to be on the hint's object, and to no others.
"""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from lit_aug.functional._lab import AB_SCALE
from lit_aug.nn.propagation.hints import Observations

_SURPRISING = 16 / AB_SCALE  # half of this difference from the prior is left to the regression
_THRESHOLD = 0.8  # the log-odds from which on a pixel belongs to a lone hint's object
_SHARPNESS = 3.0  # 1 would give each hint its odds, and wash the colours together
_EAGERNESS = 3.5  # the power of the number of colours by which `reluctance` falls
_SAME_COLOR = 1 / AB_SCALE
_LARGEST_EXPONENT = 40.0
# Two colours are one object's if they differ by less than this, plus a share of the hint's chroma for shading.
_TOLERANCE, _SHADING = 6 / AB_SCALE, 0.4


def excess(surprise: Tensor) -> Tensor:
    """The part of `(B, M, 2)` differences from the prior that goes to the hints' objects."""
    square = surprise.square().sum(2, keepdim=True)
    return surprise * square / (square + _SURPRISING**2)


def reluctance(hints: Observations, included: Tensor) -> Tensor:
    """`(B, S)`: the weight of belonging with no hint. The more colours there are, the likelier each object has one."""
    distances = torch.cdist(hints.colors, hints.colors, compute_mode="donot_use_mm_for_euclid_dist")
    alike = (1 - distances / _SAME_COLOR).relu() @ included  # a stroke counts once
    return (included / alike.clamp(min=1)).sum(1).clamp(min=1) ** -_EAGERNESS


def filled(log_odds: Tensor, values: Tensor, included: Tensor, reluctance: Tensor) -> tuple[Tensor, Tensor]:
    """Each of `N` places takes the values of the hints that it most likely belongs with, or zero if there is none.

    Args:
        log_odds: `(B, N, M)`, that a place and a hint are on one object.
        values: `(B, M, 2)`.
        included: `(B, M, S)` of 0 and 1: which hints each of `S` results may use.
        reluctance: `(B, S)`.

    Returns:
        The values `(B, N, S, 2)`, and the share `(B, N, S, 1)` that no hint has in them.
    """
    weights = ((log_odds - _THRESHOLD) * _SHARPNESS).clamp(-_LARGEST_EXPONENT, _LARGEST_EXPONENT).exp()
    each_count = included[..., None] * torch.cat([values, torch.ones_like(values[..., :1])], 2)[:, :, None]
    sums, total = (weights @ each_count.flatten(2)).unflatten(2, (-1, 3)).split([2, 1], 3)
    none = reluctance[:, None, :, None]
    return sums / (none + total), none / (none + total)


def grouping_loss(log_odds: Tensor, colors: Tensor, hints: Observations) -> Tensor:
    """`(B,)`. The true `(B, N, 2)` colours stand in for outlines, which vivid hints tell best."""
    chroma = hints.colors.norm(dim=2)
    is_same = (4 - 4 * torch.cdist(colors, hints.colors) / (_TOLERANCE + _SHADING * chroma[:, None])).sigmoid()
    losses = binary_cross_entropy_with_logits(log_odds, is_same, reduction="none").mean(1)
    return (losses * chroma / _SURPRISING).sum(1) / hints.used.sum(1).clamp(min=1)
