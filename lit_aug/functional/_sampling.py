"""Resampling at points that need not lie along the axes."""

import functools
import itertools
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from lit_aug.compat.tensors import can_grid_sample
from lit_aug.functional._arrays import real_dtype, unsqueeze_like
from lit_aug.functional._pixelwise import with_exact_white
from lit_aug.functional._taps import cubic_weight


def interpolate_at(image: Tensor, grid: Tensor, mode: str, padding_mode: str = "border") -> Tensor:
    """Read `image` at `grid`, `(B, n, ...)` from -1 to 1; by default the edge is repeated beyond it."""
    if not can_grid_sample(image, grid):
        return interpolate_by_gather(image, grid, mode, padding_mode)
    return grid_sample(image, grid.movedim(1, -1), mode, padding_mode, align_corners=False)


def interpolate_by_gather(image: Tensor, grid: Tensor, mode: str, padding_mode: str) -> Tensor:
    """What `grid_sample` gives, in values and gradients, from one `gather` for each tap."""
    sides = image.shape[:1:-1]
    axes = [_axis_taps(each, side, mode, padding_mode) for each, side in zip(grid.unbind(1), sides, strict=True)]

    def weighted(taps: tuple[tuple[Tensor, Tensor], ...]) -> Tensor:
        places, weights = zip(*taps, strict=True)
        return pick_at(image, torch.stack(places, 1)) * functools.reduce(torch.mul, weights)[:, None]

    return functools.reduce(torch.add, map(weighted, itertools.product(*axes)))


def _axis_taps(grid: Tensor, side: int, mode: str, padding_mode: str) -> list[tuple[Tensor, Tensor]]:
    """Each tap's pixel along one axis, and its weight."""
    position = ((grid + 1) * side - 1) / 2
    if mode == "bilinear" and padding_mode == "border":  # unlike `clamp`, no gradient on the edge itself
        position = position.where((position > 0) & (position < side - 1), position.detach().clamp(0, side - 1))
    first = position.detach().floor()
    share = position - first
    weights = {0: 1 - share, 1: share}
    if mode == "bicubic":
        distances = {-1: 1 + share, 0: share, 1: 1 - share, 2: 2 - share}
        weights = {step: cubic_weight(distance, -0.75) for step, distance in distances.items()}
    taps = []
    for step, weight in weights.items():
        place = (first + step).nan_to_num().clamp(0, side - 1)
        taps.append((place, weight * (place == first + step) if padding_mode == "zeros" else weight))
    return taps


def product(factors: Tensor) -> Tensor:
    """`factors.prod(1, keepdim=True)`, but for its backward, which asks the device whether a factor is zero."""
    return functools.reduce(torch.mul, factors.split(1, 1)) if factors.requires_grad else factors.prod(1, keepdim=True)


def pick_at(image: Tensor, coordinates: Tensor) -> Tensor:
    """The pixels under `coordinates`, `(B, n, ...)`, which lie inside the image. Any dtype is kept."""
    *others, index = coordinates.long().unbind(1)
    for axis, position in reversed(list(enumerate(others))):
        index = position.add(index, alpha=image.shape[-1 - axis])
    picked = image.flatten(2).gather(2, index.flatten(1)[:, None].expand(-1, image.shape[1], -1))
    return picked.unflatten(2, index.shape[1:])


def fill_uncovered(image: Tensor, cover: Tensor, fill: Tensor) -> Tensor:
    """Blend toward `fill`, `(C, 1, ...)`; both ends of the blend are exact."""
    return image.where(cover, fill) if cover.dtype == torch.bool else fill.lerp(image, cover)


def pixel_centres(image: Tensor, shape: Sequence[int] | None = None) -> Tensor:
    """`(B, n, ...)`: the (x, y, z) of every pixel of `image`, or of a batch like it with another spatial `shape`."""
    shape = shape or image.shape[2:]
    axes = [torch.arange(0.5, side, dtype=real_dtype(image), device=image.device) for side in shape]
    return torch.stack(torch.meshgrid(axes, indexing="ij")[::-1]).expand(len(image), -1, *shape)


def normalized(coordinates: Tensor, image: Tensor) -> Tensor:
    """From pixels of `image` to the range -1..1."""
    sides = image.shape[:1:-1]
    return torch.stack([each * (2 / side) - 1 for each, side in zip(coordinates.unbind(1), sides, strict=True)], dim=1)


def sample_at(image: Tensor, coordinates: Tensor, sizes: Tensor, mode: str, fill: Tensor) -> Tensor:
    """Read `image` at `(B, n, ...)` pixel coordinates, with `fill` outside each sample's true (x, y, z) `sizes`."""
    half, coordinates = unsqueeze_like(sizes / 2, image), coordinates.nan_to_num(-1)
    inside = coordinates.clamp(min=0.5).minimum(2 * half - 0.5)
    depths = half + 0.5 - (coordinates - half).abs()  # the image fades into the fill over one pixel
    if mode == "nearest":
        return fill_uncovered(pick_at(image, inside), (depths >= 0.5).all(1, keepdim=True), fill)
    smooth = interpolate_at(image, normalized(inside, image), mode)
    return with_exact_white(fill_uncovered(smooth, product(depths.clamp(0, 1)), fill))


def affine_at(matrix: Tensor, points: Tensor) -> Tensor:
    """`(B, K, n + 1)` matrices times `(B, n, ...)` points, without a matmul, which TF32 would round by whole pixels."""
    *factors, moved = (unsqueeze_like(column, points) for column in matrix.unbind(2))
    for factor, coordinate in zip(factors, points.split(1, 1), strict=True):
        moved = moved.addcmul(factor, coordinate)
    return moved
