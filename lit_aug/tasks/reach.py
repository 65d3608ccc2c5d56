"""Keeps a wide hint to its own object. A network alone also colours what looks alike, and tints the rest."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, interpolate

from lit_aug.datasets import Hint
from lit_aug.functional import gaussian_blur
from lit_aug.functional._lab import AB_SCALE
from lit_aug.tasks.details import smoothstep, widened
from lit_aug.tasks.photographs import ab_of

OBJECT_SIZE = 1 / 40  # of the short side: the narrowest hint that goes to the network
_SIDE = 112  # the short side at which paths are found
# What the narrowest hint can afford. That grows with the square of the size.
_DISTANCE = 1.2  # in short sides
_EDGES = 0.5  # the sum of the lightness that it crosses, in the picture's standard deviations
_TEXTURE = 0.045  # a step between two pixels, in the same unit, that costs nothing
_FILLED = 0.65, 0.4  # the share of the way to a hint's colour that the network has left
_RIM = 1.0, 0.8  # the same, just outside an object
_LEAST_DEVIATION = 14  # of L; in a flatter picture, noise would count as edges
_SAME_COLOR = 8 / AB_SCALE
_POINTS_AT_ONCE = 256
_ROUNDS = 6  # a path may turn twice in each


def reached(lightness: Tensor, before: Tensor, after: Tensor, hints: Sequence[Hint], size: Sequence[int]) -> Tensor:
    """`(1, 1, h, w)` in 0..1: what the network has given a hint's colour, and a path from that hint can afford.

    A path pays for its length and for the edges that it crosses, and cannot leave what has the hint's colour.

    Args:
        lightness: L, `(1, 1, h, w)`.
        before: The network's ab / 110 without the hints, `(1, 2, h, w)`.
        after: The same with them.
        hints: As `checked_hints` gives them, each with a size.
        size: The height and width of their photograph.
    """
    rows, columns = shape = [round(side * _SIDE / min(lightness.shape[2:])) for side in lightness.shape[2:]]
    small = adaptive_avg_pool2d(torch.cat([lightness, before, after], 1), (rows, columns)).cpu()
    smooth, (old, new) = gaussian_blur(small[:, :1], 5, 0.6)[0, 0].numpy(), small[0, 1:].view(2, 2, *shape).numpy()
    edges = (_steps(smooth / max(smooth.std(), _LEAST_DEVIATION)) - _TEXTURE).clip(0) / _EDGES
    places = defaultdict(set)
    for hint in hints:
        width = min((hint.size or 0) / min(size), 2)
        places[hint.color, width].add((hint.y * rows // size[0], hint.x * columns // size[1]))
    grid = torch.cartesian_prod(torch.arange(rows), torch.arange(columns)).float()
    share, rims = np.zeros((2, *shape), np.float32)
    for (color, width), own in places.items():
        nearest = [torch.cdist(grid, some).amin(1) for some in grid.new_tensor(list(own)).split(_POINTS_AT_ONCE)]
        distance = torch.stack(nearest).amin(0).view(shape).numpy() / _SIDE
        seeds, budget = distance <= width / 4, (width / OBJECT_SIZE) ** 2
        ab = ab_of([color]).numpy().reshape(2, 1, 1) / AB_SCALE
        left = np.hypot(*(new - ab)) / (np.hypot(*(old - ab)) + _SAME_COLOR)
        filled = np.maximum(smoothstep(left, *_FILLED), seeds)
        walls = _steps((filled == 0).astype(np.float32))
        spent = _cheapest(walls + edges / budget, seeds) + distance / (_DISTANCE * budget)
        part = filled * smoothstep(spent, 1, 0.5)
        share = np.maximum(share, part)
        # Not where the network has put the colour of another hint, which may be far away.
        rims = np.maximum(rims, widened(part) * smoothstep(left, *_RIM))
    # Between two filled objects lies a blend of their colours, which is near neither.
    closed = -widened(-widened(share))
    shares = torch.from_numpy(np.maximum(closed, rims))[None, None]
    return interpolate(shares.to(lightness), lightness.shape[2:], mode="bilinear")


def _steps(values: NDArray) -> NDArray:
    """`(2, h, w)`: how much each pixel differs from the one above, and from the one to its left."""
    return np.stack([np.abs(np.diff(values, axis=axis, prepend=values.take([0], axis))) for axis in (0, 1)])


def _cheapest(costs: NDArray, seeds: NDArray) -> NDArray:
    """The least that a path from a seed costs, up to 1. `costs` are laid out as `_steps` gives them."""
    total = 1 - seeds.astype(np.float32)
    down, right = costs[0].cumsum(0), costs[1].T.cumsum(0)
    scans = (total, down), (total.T, right), (total[::-1], -down[::-1]), (total.T[::-1], -right[::-1])
    for _ in range(_ROUNDS):
        for view, passed in scans:
            np.minimum(view, passed + np.minimum.accumulate(view - passed), out=view)
    return total
