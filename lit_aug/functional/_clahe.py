"""Contrast-limited adaptive histogram equalization, as OpenCV does it, with a limit for each sample."""

import torch
from torch import Tensor

from lit_aug.functional._lab import lab_to_rgb, rgb_to_lab
from lit_aug.functional._pixelwise import from_levels, levels, with_gradient_of

_LEVELS = 256


def clahe(image: Tensor, limit: Tensor, tiles: tuple[int, int]) -> Tensor:
    """Of a grey image in 0..1, or of an RGB one's lightness. `tiles` is (x, y). The gradient goes straight through."""
    if image.shape[1] == 1:
        return with_gradient_of(_equalized(image.detach(), limit, tiles), image)
    lab = rgb_to_lab(image.detach().clamp(0, 1))
    lightness = _equalized(lab[:, :1] / 100, limit, tiles) * 100
    return with_gradient_of(lab_to_rgb(torch.cat([lightness, lab[:, 1:]], dim=1)), image)


def _equalized(plane: Tensor, limit: Tensor, tiles: tuple[int, int]) -> Tensor:
    level, (height, width), (across, down) = levels(plane[:, 0]).long(), plane.shape[2:], tiles
    grows = bool(height % down or width % across)  # then OpenCV pads both axes
    rows, columns = (
        _mirrored(side, (side // count + grows) * count, plane) for side, count in ((height, down), (width, across))
    )
    padded = level[:, rows[:, None], columns].unflatten(2, (across, -1)).unflatten(1, (down, -1))
    curves = _curves(padded.transpose(2, 3).flatten(3).flatten(1, 2), limit).flatten(1)

    def between(upper_or_lower: Tensor) -> Tensor:
        found = (
            curves.gather(1, ((upper_or_lower[:, None] * across + each) * _LEVELS + level).flatten(1)) for each in sides
        )
        left, right = (each.view_as(level) for each in found)
        return left + (right - left) * x_share

    *sides, x_share = _neighbours(width, padded.shape[4], across, plane)
    upper, lower, y_share = _neighbours(height, padded.shape[2], down, plane)
    top = between(upper)
    return from_levels((top + (between(lower) - top) * y_share[:, None]).round(), plane)[:, None]


def _mirrored(side: int, length: int, like: Tensor) -> Tensor:
    period = max(1, 2 * side - 2)
    phase = torch.arange(length, device=like.device) % period
    return phase.minimum(period - phase)


def _curves(tiles: Tensor, limit: Tensor) -> Tensor:
    """`(B, tiles, 256)`, from each tile's levels. What a count has above the limit is dealt out to all levels."""
    area, each_level = tiles.shape[2], torch.arange(_LEVELS, device=tiles.device)
    counts = tiles.new_zeros(*tiles.shape[:2], _LEVELS).scatter_add_(2, tiles, tiles.new_ones(()).expand_as(tiles))
    clipped = counts.minimum((limit * area / _LEVELS).long().clamp(min=1)[:, None, None])
    excess = area - clipped.sum(2, keepdim=True)
    rest = excess % _LEVELS
    step = _LEVELS // rest.clamp(min=1)
    counts = clipped + excess // _LEVELS + ((each_level % step == 0) & (each_level // step < rest))
    return (counts.cumsum(2).to(limit.dtype) * ((_LEVELS - 1) / area)).round()


def _neighbours(side: int, tile: int, count: int, like: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Along one axis: the tiles on either side of each pixel, and the second one's share."""
    position = torch.arange(side, device=like.device, dtype=like.dtype) / tile - 0.5
    first = position.floor()
    return first.long().clamp(min=0), (first.long() + 1).clamp(max=count - 1), position - first
