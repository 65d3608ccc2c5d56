"""Axis-aligned passes in torch. The device makes the taps from a few numbers for each sample."""

import math
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lit_aug.core.images import to_working
from lit_aug.engine.program import Resampling
from lit_aug.engine.table import UNBOUNDED, Pass
from lit_aug.functional import _sampling, _taps
from lit_aug.functional._arrays import Array, real_dtype


class Lines(NamedTuple):
    """A pass with one row for each axis of each sample, so that the taps of all axes are made at once."""

    numbers: Array  # (n * B, 8): slope, shift, stretch, the last pixel's centre, and the ends of extent and window
    bounds: Array | None  # (n * B, 3, K): slope, shift and reach
    size: tuple[int, ...]  # of the output
    widest: tuple[float, ...]  # each axis' largest stretch
    radius: int
    antialias: bool
    padding: str | None
    zero_fill: bool


def lines_of(
    each: Pass, sizes: NDArray, canvas: tuple[int, ...], resampling: Resampling, exact: bool, zero_fill: bool
) -> Lines:
    dims, used = len(canvas), int((each.reach < UNBOUNDED).any(axis=0).sum())
    ends = (box[:, end] for box in (each.extent, each.window) for end in (0, 1))
    numbers = np.array([each.matrix.diagonal(0, 1, 2), each.matrix[..., -1], each.stretch, sizes - 0.5, *ends])
    bounds = None
    if used:
        planes, reach = each.bounds[:, :used].reshape(len(sizes), -1, dims, dims + 1), each.reach[:, :used]
        terms = np.array([planes.diagonal(0, 2, 3), planes[..., -1], reach.reshape(len(sizes), -1, dims)])
        bounds = terms.transpose(3, 1, 0, 2).reshape(dims * len(sizes), 3, -1)
    radius, widest = 0 if exact else resampling.rules[0], tuple(each.stretch.max(axis=0).tolist())
    antialias, padding = bool(resampling.rules[1]), resampling.padding
    return Lines(numbers.T.reshape(-1, 8), bounds, canvas, widest, radius, antialias, padding, zero_fill)


def filter_lines(image: Tensor, lines: Lines, fill: Tensor | None, is_mask: bool) -> Tensor:
    axes = _split(_taps_of(lines, real_dtype(image)), lines)
    if lines.radius:
        bags = [_taps.bags_of(taps, image.shape[-1 - axis]) for axis, taps in enumerate(axes)]
        del axes  # the bags have indices of their own
        return _taps.filter_axes(image, bags, fill)
    image = _taps.copy_axes(image, axes)
    image = image if is_mask else to_working(image)
    return _taps.fill_outside(image, axes, fill)


def _taps_of(lines: Lines, dtype: torch.dtype) -> _taps.Taps:
    slope, shift, stretch, last, first, end, low, high = lines.numbers.T
    # Padding repeats a sample's last pixel.
    pixels = torch.arange(0.5, max(lines.size), dtype=last.dtype, device=last.device).minimum(last[:, None])
    centre = shift[:, None].addcmul(slope[:, None], pixels)
    depths = None if lines.bounds is None else _depths(lines.bounds, pixels)
    if not lines.radius:
        position = centre.floor_().clamp_(first[:, None], end[:, None] - 1)
        taps = _taps.copy_taps(position, (low, high), lines.padding)
        return taps if depths is None else taps._replace(cover=taps.cover & (depths >= 0.5).all(1))  # type: ignore[operator]
    index, weight, cover = _taps.filter_taps(
        centre,
        stretch,
        max(lines.widest),
        cubic=lines.radius == 2,
        antialias=lines.antialias,
        extent=(first, end),
        window=(low, high),
        padding_mode=lines.padding,
    )
    assert weight is not None
    if depths is not None and cover is not None:
        share = _sampling.product(depths.where(depths > 1e-9, 0).clamp_(max=1))[:, 0]
        weight, cover = weight * share[:, None], cover * share
    # The weights leave out the fill's share, which is all that a fill of zero needs.
    return _taps.Taps(index, weight.to(dtype), None if cover is None or lines.zero_fill else cover.to(dtype))


def _depths(bounds: Tensor, pixels: Tensor) -> Tensor:
    """`(rows, K, length)`: how far inside each bound a pixel is."""
    slope, shift, reach = bounds[..., None].unbind(1)
    return reach - shift.addcmul(slope, pixels[:, None]).abs_()


def _split(taps: _taps.Taps, lines: Lines) -> list[_taps.Taps]:
    """For each axis its own rows, taps and length."""
    count, axes = len(taps.index) // len(lines.size), []
    for axis, (length, widest) in enumerate(zip(lines.size, lines.widest, strict=True)):
        rows = slice(axis * count, (axis + 1) * count)
        own = rows, slice(max(1, math.ceil(2 * lines.radius * widest))), slice(length)
        weight = None if taps.weight is None else taps.weight[own]
        cover = None if taps.cover is None else taps.cover[rows, :length]
        axes.append(_taps.Taps(taps.index[own], weight, cover))
    return axes
