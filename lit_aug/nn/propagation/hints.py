"""Turns a picture of hints, which may be points, patches or strokes, into a short list of coloured places."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, max_pool2d, pad

from lit_aug.functional._noise import uniform_noise

_APART = 5  # one place is kept in a window of this side
_CROWD = 16  # the side of the cells in which places compete, when there are too many


class Observations(NamedTuple):
    """`M` for each image, in an order that is as good as random. The unused ones come last."""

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
    # The maxima of the mask's density lie in the middle of a stroke. The noise breaks ties.
    score = (_window_sums(mask) + chance) * mask
    kept = (score == _window_maxima(score)) * mask
    crowd = avg_pool2d(pad(kept, (0, -width % _CROWD, 0, -height % _CROWD)), _CROWD, divisor_override=1)
    crowd = crowd.repeat_interleave(_CROWD, 2).repeat_interleave(_CROWD, 3)[..., :height, :width]
    count = min(limit, height * width)
    if kept.is_cpu:  # where reading the count costs nothing
        count = max(1, min(count, int(kept.sum((1, 2, 3)).max())))
    priority, index = (kept * chance / crowd.clamp(min=1)).flatten(1).topk(count)

    steps = torch.arange(-1, 2, device=inputs.device)
    y, x = (index // width)[..., None] + steps.repeat_interleave(3), (index % width)[..., None] + steps.repeat(3)
    around = (y.clamp(0, height - 1) * width + x.clamp(0, width - 1)).flatten(1)
    weights = mask.flatten(1).gather(1, around).view_as(y) * ((y >= 0) & (y < height) & (x >= 0) & (x < width))
    weights = weights / weights.sum(2, keepdim=True).clamp(min=1)
    colors = hints.flatten(2).gather(2, around[:, None].expand(-1, 2, -1)).unflatten(2, (count, 9))
    places = (torch.stack([y, x], 1) * weights[:, None]).sum(3)
    return Observations(places.mT, (colors * weights[:, None]).sum(3).mT, (priority > 0).float())


def _window_sums(mask: Tensor) -> Tensor:
    padded = pad(mask, (1, 1, 1, 1))
    rows = padded[..., :-2, :] + padded[..., 1:-1, :] + padded[..., 2:, :]
    return rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]


def _window_maxima(score: Tensor) -> Tensor:
    reach = _APART // 2
    return max_pool2d(max_pool2d(score, (_APART, 1), 1, (reach, 0)), (1, _APART), 1, (0, reach))
