"""Passes under a general matrix in torch, restated on the host so that the device has little to do."""

import functools
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lit_aug.core.images import to_working
from lit_aug.engine.table import UNBOUNDED, Pass
from lit_aug.functional import _sampling
from lit_aug.functional._arrays import Array, real_dtype, unsqueeze_like
from lit_aug.functional._pixelwise import with_exact_white

# Keeps rounding in grid_sample from giving a sliver of weight to a pixel outside the window.
_WINDOW_MARGIN = 2.0**-21


class Grid(NamedTuple):
    """A pass in the units that the device ops take."""

    # (B, n + 2 K, n + 1): the source's coordinates, then how far inside each side of the bounds a pixel is.
    planes: Array
    limits: Array | None  # (B, 2, n): the lowest and highest coordinates, unless grid_sample's own will do
    size: tuple[int, ...]  # of the output
    thin: bool  # whether a picture may be so thin that a pixel lies in the fades of both its sides
    interpolation: str
    padding_mode: str = "border"  # grid_sample's
    corner: Array | None = None  # (B, n): of the window, from which the nearest pixel is counted


def grid_of(each: Pass, canvas: tuple[int, ...], source: tuple[int, ...], mode: str, zero_fill: bool) -> Grid:
    sides, used = np.array(source), (each.reach < UNBOUNDED).any(axis=0)
    planes, limits = each.matrix, each.window + np.array([[0.5], [-0.5]])
    bounds, reach, inner = each.bounds[:, used], each.reach[:, used], each.window != [np.zeros_like(sides), sides]
    corner = each.window[:, 0] if mode == "nearest" and each.window[:, 0].any() else None
    if corner is not None:
        planes, limits = planes.copy(), limits - corner[:, None]
        planes[:, :, -1] -= corner
    if mode != "nearest":  # grid_sample's coordinates run from -1 to 1
        planes = planes * (2 / sides[:, None])
        planes[:, :, -1] -= 1
        limits = limits * (2 / sides) - 1 + inner * [[_WINDOW_MARGIN], [-_WINDOW_MARGIN]]
    if mode == "bilinear":  # grid_sample stops at the source's own edges
        limits = np.where(inner, limits, [[-np.inf], [np.inf]])
    unlimited = np.isinf(limits).all()
    if unlimited and zero_fill and _fades_at_source_edges(each.matrix, bounds, reach, sides):
        return Grid(planes, None, canvas, False, mode, "zeros")
    depths = np.stack([bounds, -bounds], axis=2)
    depths[..., -1] += reach[..., None]
    planes = np.concatenate([planes, depths.reshape(len(planes), -1, planes.shape[2])], axis=1)
    return Grid(planes, None if unlimited else limits, canvas, bool((reach < 1).any()), mode, corner=corner)


def _fades_at_source_edges(matrix: NDArray, bounds: NDArray, reach: NDArray, sides: NDArray) -> bool:
    """Whether the only bounds are the source's own edges, with a fade of one pixel."""
    if bounds.shape != matrix.shape:
        return False
    offsets = matrix.copy()
    offsets[:, :, -1] -= sides / 2
    return max(abs(bounds - offsets).max(), abs(reach - (sides + 1) / 2).max()) < 1e-9


def sample(image: Tensor, grid: Grid, fill: Tensor | None, is_mask: bool) -> Tensor:
    """Nothing large is kept a moment longer than it is needed: this is the peak of a stage's memory."""
    dims, dtype = len(grid.size), torch.float32 if is_mask else real_dtype(image)
    coordinates = _at_pixels(grid.planes[:, :dims], grid.size, dtype)
    if grid.limits is not None:
        coordinates.clamp_(*grid.limits.to(dtype)[..., *[None] * dims].unbind(1))
    if grid.corner is not None:
        coordinates.floor_().add_(unsqueeze_like(grid.corner, coordinates))
    if grid.interpolation == "nearest":
        image = _sampling.pick_at(image, coordinates)
        image = image if is_mask else to_working(image)
    else:
        image = _sampling.interpolate_at(to_working(image), coordinates, grid.interpolation, grid.padding_mode)
    del coordinates
    # All bounds at once for pictures. One by one for volumes, where memory counts for more than launches.
    sides = grid.planes[:, dims:]
    for planes in () if fill is None or not sides.shape[1] else sides.split(2, dim=1) if dims == 3 else [sides]:
        image = _sampling.fill_uncovered(image, _cover(_at_pixels(planes, grid.size, dtype), grid), fill)  # type: ignore[arg-type]
    return image if grid.interpolation == "nearest" else with_exact_white(image)


def _at_pixels(planes: Tensor, size: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    """`(B, K, ...)`: linear functions at every pixel's centre, as a sum of one short term for each axis."""
    *slopes, shift = planes[:, :, *[None] * len(size)].unbind(-1)
    centres = torch.arange(0.5, max(size), dtype=planes.dtype, device=planes.device)
    terms = [
        slope * centres[:side].view(-1, *[1] * n) for n, (slope, side) in enumerate(zip(slopes, size, strict=True))
    ]
    terms[-1] += shift
    return functools.reduce(torch.add, [term.to(dtype) for term in terms])


def _cover(depths: Tensor, grid: Grid) -> Tensor:
    if grid.interpolation == "nearest":
        return depths.amin(1, keepdim=True) >= 0.5
    depths = torch.minimum(depths[:, ::2], depths[:, 1::2]) if grid.thin else depths
    return _sampling.product(depths.clamp_(0, 1))
