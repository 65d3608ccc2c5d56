"""Axis-aligned resampling as tables: which pixels along an axis make up each output pixel.

Crops, pads, flips and resizes are all such tables. A whole-pixel move has one tap, and is exact.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from lit_aug.core.images import to_working
from lit_aug.functional._arrays import arange
from lit_aug.functional._pixelwise import with_exact_white

Span = tuple[Tensor, Tensor]  # per sample, the first pixel and the one past the last: two (B,) tensors


class Taps(NamedTuple):
    """The table for one axis."""

    index: Tensor  # type: ignore[assignment]  # (B, taps, length), always inside the image
    weight: Tensor | None  # the same shape; None for a plain copy
    cover: Tensor | None  # (B, length): the share of a pixel that is image and not fill; None if all of it


class Bags(NamedTuple):
    """A table with weights, as `embedding_bag` takes it: the batch's slices along the axis are counted through."""

    index: Tensor  # type: ignore[assignment]  # (B, length, taps)
    weight: Tensor
    cover: Tensor | None


def copy_taps(position: Tensor, window: Span, padding_mode: str | None) -> Taps:
    """Copy the whole pixels at `position`, `(B, length)`, padding where that is outside `window`."""
    index, inside = fold_into(position[:, None], window, padding_mode)
    return Taps(index, None, None if inside is None else inside[:, 0])


def filter_taps(
    centre: Tensor,
    spacing: Tensor,
    max_spacing: float,
    *,
    cubic: bool,
    antialias: bool,
    extent: Span,
    window: Span,
    padding_mode: str | None,
) -> Taps:
    """Interpolate at `centre`, `(B, length)`, with a filter stretched by `spacing`, `(B,)`, as Pillow does.

    `extent` is the image being resized and `window` the part of it that is real pixels, not padding.
    """
    radius = 2 if cubic else 1
    spacing = spacing[:, None, None]
    centre = centre[:, None] - 0.5
    steps = arange(math.ceil(2 * radius * max_spacing), centre)[:, None]
    position = torch.floor(centre - radius * spacing) + 1 + steps
    distance = abs(position - centre) / spacing
    # torchvision's bicubic follows Pillow when it antialiases, and OpenCV when it does not.
    weight = cubic_weight(distance, -0.5 if antialias else -0.75) if cubic else (1 - distance).clip(0, None)
    clipped = position.clip(extent[0][:, None, None], extent[1][:, None, None] - 1)
    if antialias:
        weight = weight * (clipped == position)
        # Past the image's end no tap is left, and the edge pixel is repeated.
        whole = weight.sum(1)
        lost = whole <= 0
        weight[:, 0] += lost
        weight = weight / (whole + lost)[:, None]
    if padding_mode is None:  # the window is the whole extent
        return Taps(clipped.long(), weight, None)
    index, inside = fold_into(clipped, window, padding_mode)
    if inside is None:
        return Taps(index, weight, None)
    kept = weight * inside
    return Taps(index, kept, kept.sum(1) / weight.sum(1))


def cubic_weight(distance: Tensor, a: float) -> Tensor:
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * a
    return torch.where(distance < 1, near, far * (distance < 2))


def fold_into(position: Tensor, window: Span, padding_mode: str | None) -> tuple[Tensor, Tensor | None]:
    """Bring positions into the window; for constant padding, also tell which were inside."""
    position = position.long()
    start, stop = (end.long()[:, None, None] for end in window)
    if padding_mode in ("reflect", "symmetric"):
        repeats_edge = int(padding_mode == "symmetric")
        period = (2 * (stop - start - 1 + repeats_edge)).clip(1, None)
        phase = (position - start) % period
        return start + torch.minimum(phase, period - repeats_edge - phase), None
    index = torch.minimum(torch.maximum(position, start), stop - 1)
    return index, (index == position if padding_mode == "constant" else None)


def copy_axes(image: Tensor, axes: Sequence[Taps]) -> Tensor:
    """Apply one-tap tables, given in (x, y, z) order. Any dtype is kept."""
    for axis, taps in reversed(list(enumerate(axes))):
        shape = list(image.shape)
        shape[-1 - axis] = taps.index.shape[-1]
        image = image.gather(-1 - axis, _along(taps.index, axis, image).expand(shape))
    return image


def bags_of(taps: Taps, side: int) -> Bags:
    """For images that are `side` long on the table's axis."""
    assert taps.weight is not None
    first_slice = torch.arange(0, len(taps.index) * side, side, device=taps.index.device)[:, None, None]
    return Bags((taps.index.mT + first_slice).contiguous(), taps.weight.mT.contiguous(), taps.cover)


def filter_axes(image: Tensor, axes: Sequence[Bags], fill: Tensor | None) -> Tensor:
    """Sum whole slices with `embedding_bag`: no temporary per tap, and no matmul for TF32 to round."""
    for axis, (index, weight, _) in reversed(list(enumerate(axes))):
        image = to_working(image.movedim(-1 - axis, 1).contiguous())  # bytes are cheaper to move than floats
        shape = *index.shape[:2], *image.shape[2:]
        image = embedding_bag(
            index.flatten(0, 1), image.flatten(2).flatten(0, 1), per_sample_weights=weight.flatten(0, 1), mode="sum"
        )
        image = image.view(shape).movedim(1, -1 - axis)
    return with_exact_white(fill_outside(image.contiguous(), axes, fill))


def resample_axes(image: Tensor, axes: Sequence[Taps], fill: Tensor | None) -> Tensor:
    """Apply tables, given in (x, y, z) order, to a real image; `fill` is `(C, 1, ...)`."""
    if axes[0].weight is None:
        return fill_outside(to_working(copy_axes(image, axes)), axes, fill)
    return filter_axes(image, [bags_of(taps, image.shape[-1 - axis]) for axis, taps in enumerate(axes)], fill)


def fill_outside(image: Tensor, axes: Sequence[Taps | Bags], fill: Tensor | None) -> Tensor:
    """Give `fill` the share of each pixel that the tables do not cover."""
    covers = [_along(table.cover, axis, image) for axis, table in enumerate(axes) if table.cover is not None]
    if fill is None or not covers:
        return image
    cover = math.prod(covers[1:], start=covers[0])
    return image.where(cover, fill) if cover.dtype == torch.bool else image.addcmul(1 - cover, fill)


def _along(table: Tensor, axis: int, image: Tensor) -> Tensor:
    shape = [len(table)] + [1] * (image.ndim - 1)
    shape[-1 - axis] = table.shape[-1]
    return table.reshape(shape)
