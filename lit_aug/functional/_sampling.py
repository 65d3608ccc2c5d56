"""Resampling at points that need not lie along the axes."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from lit_aug.functional._arrays import real_dtype, spread


def evaluate_planes(planes: Tensor, size: Sequence[int]) -> Tensor:
    """Evaluate `(B, K, 1, ..., n + 1)` linear functions at the pixel centres of an (x, y, z)-sized grid.

    Sums of broadcasts rather than a matmul, which autocast and TF32 would round by whole pixels.
    """
    *slopes, values = planes.unbind(-1)
    for axis, (slope, length) in enumerate(zip(slopes, size, strict=True)):
        centres = torch.arange(0.5, length, dtype=planes.dtype, device=planes.device)
        values = values.addcmul(slope, centres.view(length, *[1] * axis) if axis else centres)
    return values


def interpolate_at(image: Tensor, grid: Tensor, mode: str, padding_mode: str = "border") -> Tensor:
    """Read `image` at `grid`, `(B, n, ...)` from -1 to 1; by default the edge is repeated beyond it."""
    return grid_sample(image, grid.movedim(1, -1), mode, padding_mode, align_corners=False)


def pick_at(image: Tensor, coordinates: Tensor) -> Tensor:
    """The pixels under `coordinates`, `(B, n, ...)`, which lie inside the image. Any dtype is kept."""
    *others, index = coordinates.long().unbind(1)
    for axis, position in reversed(list(enumerate(others))):
        index = position.add(index, alpha=image.shape[-1 - axis])
    picked = image.flatten(2).gather(2, index.flatten(1)[:, None].expand(-1, image.shape[1], -1))
    return picked.unflatten(2, index.shape[1:])


def soft_cover(offsets: Tensor, reach: Tensor) -> Tensor:
    """`(B, 1, ...)`: how much of each pixel is inside all bounds, fading over one pixel at each edge.

    `offsets` are `(B, K, ...)` distances from the bounds' middles, and `reach` is where cover ends.
    """
    return (reach - offsets.abs()).clamp(0, 1).prod(1, keepdim=True)


def hard_cover(offsets: Tensor, reach: Tensor) -> Tensor:
    """`(B, 1, ...)`: whether each pixel's centre is inside all bounds."""
    return (reach - offsets.abs() >= 0.5).all(1, keepdim=True)


def fill_uncovered(image: Tensor, cover: Tensor, fill: Tensor) -> Tensor:
    """Blend toward `fill`, `(C, 1, ...)`; both ends of the blend are exact."""
    return image.where(cover, fill) if cover.dtype == torch.bool else fill.lerp(image, cover)


def pixel_centres(image: Tensor) -> Tensor:
    """`(B, n, ...)`: the (x, y, z) of every pixel."""
    axes = [torch.arange(0.5, side, dtype=real_dtype(image), device=image.device) for side in image.shape[2:]]
    return torch.stack(torch.meshgrid(axes, indexing="ij")[::-1]).expand(len(image), -1, *image.shape[2:])


def normalized(coordinates: Tensor, image: Tensor) -> Tensor:
    """From pixels of `image` to the range -1..1."""
    sides = image.shape[:1:-1]
    return torch.stack([each * (2 / side) - 1 for each, side in zip(coordinates.unbind(1), sides, strict=True)], dim=1)


def sample_at(image: Tensor, coordinates: Tensor, sizes: Tensor, mode: str, fill: Tensor) -> Tensor:
    """Read `image` at `(B, n, ...)` pixel coordinates, with `fill` outside each sample's true (x, y, z) `sizes`."""
    half, coordinates = spread(sizes / 2, image), coordinates.nan_to_num(-1)
    inside = coordinates.clamp(min=0.5).minimum(2 * half - 0.5)
    if mode == "nearest":
        return fill_uncovered(pick_at(image, inside), hard_cover(coordinates - half, half + 0.5), fill)
    smooth = interpolate_at(image, normalized(inside, image), mode)
    return fill_uncovered(smooth, soft_cover(coordinates - half, half + 0.5), fill)
