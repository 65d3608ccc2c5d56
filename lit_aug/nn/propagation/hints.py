"""Turns a picture of hints, which may be points, patches or strokes, into a short list of coloured places."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import max_pool2d, pad

from lit_aug.functional._noise import uniform_noise

_APART = 5  # one place of a shade is kept in a window of this side
_CROWD = 16  # the side of the cells in which places compete, when there are too many
_SHADES = 11  # steps of a and of b, 22 units each
_SLIVER = 2.5  # a line (3 of 3 x 3 pixels) yields to a full patch (9), and a 2 x 2 hint (4) does not


class Observations(NamedTuple):
    """`M` for each image, at random but with the lone ones first. The unused ones come last."""

    places: Tensor  # (B, M, 2): y and x in pixels
    colors: Tensor  # (B, M, 2)
    used: Tensor  # (B, M): 1 or 0


@torch.no_grad()
def observations(inputs: Tensor, limit: int) -> Observations:
    """From what `ColorHints` gives. Beyond `limit`, crowded places go first, so a lone point outlasts a stroke."""
    inputs = inputs.float()
    hints, (height, width) = inputs[:, 1:3], inputs.shape[2:]
    mask = (inputs[:, 3:] > 0.5 if inputs.shape[1] == 4 else (hints != 0).any(1, keepdim=True)).float()
    chance = uniform_noise(mask[:1], mask.new_zeros(1, 2), None) * 0.9 + 0.05
    shade = _shades(hints) * mask
    kept = _thinned(shade, chance)
    crowd = _crowds(kept, shade)
    count = min(limit, height * width)
    if kept.is_cpu:  # where reading the count costs nothing
        count = max(1, min(count, int(kept.sum((1, 2, 3)).max())))
    priority, index = (kept * (1 + chance) / crowd.clamp(min=1)).flatten(1).topk(count)

    steps = torch.arange(-1, 2, device=inputs.device)
    y, x = (index // width)[..., None] + steps.repeat_interleave(3), (index % width)[..., None] + steps.repeat(3)
    around = (y.clamp(0, height - 1) * width + x.clamp(0, width - 1)).flatten(1)
    is_alike = shade.flatten(1).gather(1, around).view_as(y) == shade.flatten(1).gather(1, index)[..., None]
    weights = (is_alike & (y >= 0) & (y < height) & (x >= 0) & (x < width)).float()
    weights = weights / weights.sum(2, keepdim=True).clamp(min=1)
    colors = hints.flatten(2).gather(2, around[:, None].expand(-1, 2, -1)).unflatten(2, (count, 9))
    places = (torch.stack([y, x], 1) * weights[:, None]).sum(3)
    return Observations(places.mT, (colors * weights[:, None]).sum(3).mT, (priority > 0).float())


def _shades(hints: Tensor) -> Tensor:
    """`(B, 1, H, W)`: each pixel's cell in a coarse grid of ab, counted from 1."""
    a, b = ((hints.nan_to_num() + 1) * (_SHADES - 1) / 2).round().clamp(0, _SHADES - 1).chunk(2, 1)
    return a * _SHADES + b + 1


def _thinned(shade: Tensor, chance: Tensor) -> Tensor:
    """1 where a place is kept. Shades are thinned apart, so that a point on a stroke of another colour counts."""
    density = sum((each == shade for each in _neighbours(shade, 1)), torch.zeros_like(shade)) * (shade > 0)
    # The density's maxima lie in the middle of a stroke. The noise breaks ties.
    score, reach = density + chance, _APART // 2
    # A sliver beside a much denser shade is a blend of two brushes, or what a later hint left of an earlier one.
    kept = (shade > 0) & (density * _SLIVER > _window_maxima(density))
    for other, its_score in zip(_neighbours(shade, reach), _neighbours(score, reach), strict=True):
        kept &= (other != shade) | (its_score <= score)
    return kept.float()


def _crowds(kept: Tensor, shade: Tensor) -> Tensor:
    """For each pixel, the number of kept places of its shade in its cell."""
    rows, columns = (torch.arange(side, device=kept.device) // _CROWD for side in kept.shape[2:])
    down, across = (side // _CROWD + 1 for side in kept.shape[2:])
    shades = _SHADES**2 + 1
    group = ((rows[:, None] * across + columns) * shades + shade.long()).flatten(1)
    counts = kept.new_zeros(len(kept), down * across * shades).scatter_add(1, group, kept.flatten(1))
    return counts.gather(1, group).view_as(kept)


def _neighbours(picture: Tensor, reach: int) -> Iterator[Tensor]:
    """The picture, shifted in every way by up to `reach` pixels."""
    padded, (height, width) = pad(picture, (reach,) * 4), picture.shape[2:]
    for top, left in itertools.product(range(2 * reach + 1), repeat=2):
        yield padded[..., top : top + height, left : left + width]


def _window_maxima(score: Tensor) -> Tensor:
    reach = _APART // 2
    return max_pool2d(max_pool2d(score, (_APART, 1), 1, (reach, 0)), (1, _APART), 1, (0, reach))
