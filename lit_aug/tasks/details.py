"""Colours what a small hint lies on, from the photograph's own pixels: a network is too coarse for a lip or an iris."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import max_pool2d

from lit_aug.datasets import Hint
from lit_aug.functional._lab import L_MIDDLE, L_SCALE
from lit_aug.tasks.photographs import ab_of, lightness_at
from lit_aug.tasks.rendering import Box, Patch, local_lines

_REACH = 8  # in sizes: how far a detail may extend from its stroke
_LONGEST = 48  # in sizes: a longer stroke is cut, so that drawing on does not compute it all again
_FINEST = 4  # a wider hint is worked out on a photograph that is shrunk until it has this many pixels
_LEVELS = 8  # of a uint8 cost in one unit of L
# Each pair is where a share goes from 0 to 1.
_ALIKE = 16, 8  # a difference in L, under the brush
_ALIKE_BESIDE = 9, 4  # and beside it
_EDGE = 7, 12  # the contrast in L of the weakest place in an outline
_HAZE = 0.3, 0.8  # an enlarged share, whose lines miss a little on both sides of an edge
_INSIDE = 0.8, 0.4  # a pixel's level, as a share of that contrast


class Stroke(NamedTuple):
    """Hints of one colour and size that follow each other closely."""

    points: tuple[tuple[float, float], ...]  # x and y
    color: str | Sequence[int]
    size: float


def strokes(hints: Sequence[Hint]) -> list[Stroke]:
    """The hints in their order. All have a size, and their colour as a tuple."""
    runs: list[list[Hint]] = []
    for hint in hints:
        if runs and _continues(runs[-1], hint):
            runs[-1].append(hint)
        else:
            runs.append([hint])
    return [Stroke(tuple(each[:2] for each in run), run[0].color, run[0].size or 1) for run in runs]


def detail(photo: Tensor, stroke: Stroke) -> Patch:
    """What is under the brush and looks like its middle, and all of a small part that an edge closes off."""
    points, reach = np.array(stroke.points) + 0.5, (_REACH + 1) * stroke.size
    low = np.floor(points.min(0) - reach).clip(0).astype(int)
    high = np.minimum(np.ceil(points.max(0) + reach), photo.shape[:0:-1]).astype(int)
    size = min(stroke.size, _FINEST)
    shape = np.ceil((high - low) * size / stroke.size).astype(int)
    lightness = lightness_at(photo[:, low[1] : high[1], low[0] : high[0]], shape[::-1].tolist())
    share = _detail_share(lightness[0, 0].numpy(force=True), (points - low) * shape / (high - low), size)
    shares = torch.from_numpy(share).to(lightness)[None, None]
    if stroke.size > size:
        lines = local_lines((lightness - L_MIDDLE) / L_SCALE, (shares - _HAZE[0]) / (_HAZE[1] - _HAZE[0]))
    else:
        lines = torch.cat([torch.zeros_like(shares), shares], 1)
    return _trimmed(Patch((*low.tolist(), *high.tolist()), lines, ab_of([stroke.color])[0].to(photo.device)), share)


def _detail_share(lightness: NDArray, points: NDArray, size: float) -> NDArray:
    distance = np.full(lightness.shape, np.inf, np.float32)  # to the nearest point
    contrast, under = np.zeros_like(distance), np.zeros_like(distance)  # with that point's lightness
    seeds, reach = np.zeros(lightness.shape, bool), math.ceil(_REACH * size) + 1
    rows, columns = (np.arange(side, dtype=np.float32) + 0.5 for side in lightness.shape)
    for x, y in points.tolist():
        row, column = min(int(y), len(rows) - 1), min(int(x), len(columns) - 1)
        near = slice(max(0, row - reach), row + reach + 1), slice(max(0, column - reach), column + reach + 1)
        away = np.sqrt((rows[near[0], None] - y) ** 2 + (columns[near[1]] - x) ** 2)
        difference = np.abs(lightness[near] - lightness[row, column])
        covered = smoothstep(away, size / 2 + 0.5, size / 2 - 0.5)
        under[near] = np.maximum(under[near], covered * smoothstep(difference, *_ALIKE))
        contrast[near] = np.where(away < distance[near], difference, contrast[near])
        distance[near] = np.minimum(away, distance[near])
        seeds[row, column] = True
    cost = np.minimum(contrast * _LEVELS, 255).astype(np.uint8)
    inward, outward = _flood(cost, distance >= _REACH * size) / _LEVELS, _flood(cost, seeds) / _LEVELS
    beside = smoothstep(distance, 0.6 * size + 1.3, size / 2) * smoothstep(outward, *_ALIKE_BESIDE)
    enclosed = smoothstep(outward / np.maximum(inward, 1), *_INSIDE) * smoothstep(inward, *_EDGE)
    return np.maximum.reduce([under, beside, _without_threads(enclosed, distance <= size), seeds])


def _without_threads(share: NDArray, seeds: NDArray) -> NDArray:
    """Leaves out what only a line thinner than three pixels leads to, as lashes lead away from a dark iris."""
    outside_core = (255 * widened(1 - share, 3)).astype(np.uint8)
    return np.minimum(share, widened(1 - _flood(outside_core, seeds) / 255, 5))


def _flood(cost: NDArray, seeds: NDArray) -> NDArray:
    """Each pixel's level: the highest cost on its cheapest path from a seed. So the thinnest closed edge counts."""
    level = np.where(seeds, cost, 255)
    while True:
        lowest = level.copy()
        for to, source in ((np.s_[1:], np.s_[:-1]), (np.s_[:-1], np.s_[1:])):
            np.minimum(lowest[to], level[source], out=lowest[to])
            np.minimum(lowest[:, to], level[:, source], out=lowest[:, to])
        if np.array_equal(np.maximum(lowest, cost, out=lowest), level):
            return level
        level = lowest


def _trimmed(patch: Patch, share: NDArray) -> Patch:
    """Without the margin that it leaves as it was."""
    (left, top, right, bottom), (rows, columns), covered = patch.box, share.shape, np.argwhere(share)
    (y0, x0), (y1, x1) = (covered.min(0) - 2).clip(0).tolist(), np.minimum(covered.max(0) + 3, share.shape).tolist()
    across, down = (right - left) / columns, (bottom - top) / rows
    box: Box = left + x0 * across, top + y0 * down, left + x1 * across, top + y1 * down
    return Patch(box, patch.lines[..., y0:y1, x0:x1].clone(), patch.ab)


def _continues(run: Sequence[Hint], hint: Hint) -> bool:
    first, last, size = run[0], run[-1], hint.size or 1
    is_near = math.dist(last[:2], hint[:2]) <= 2 * size and math.dist(first[:2], hint[:2]) <= _LONGEST * size
    return is_near and (last.color, last.size) == (hint.color, size)


def widened(values: NDArray, side: int = 3) -> NDArray:
    """The largest value in a square around each pixel."""
    return max_pool2d(torch.from_numpy(values)[None], side, 1, side // 2)[0].numpy()


def smoothstep(values: NDArray, start: float, end: float) -> NDArray:
    """Smoothly from 0 at `start` to 1 at `end`."""
    share = ((values - start) / (end - start)).clip(0, 1)
    return share * share * (3 - 2 * share)
