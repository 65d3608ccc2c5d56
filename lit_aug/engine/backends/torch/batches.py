"""torch needs a dense tensor. Mixed sizes are taken in a few groups of similar ones, each padded by itself."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lit_aug.core.ragged import Picture, Ragged
from lit_aug.engine.frame import canvas_of
from lit_aug.engine.transfer import send
from lit_aug.functional._arrays import unsqueeze_like
from lit_aug.functional._pixelwise import true_pixels

_SIZE_RATIO = 4  # at most, between the sides of two pictures in a group


def similar_rows(picture: Picture, rows: NDArray) -> list[NDArray]:
    """`rows` in groups. Their number grows with the logarithm of the sizes' range, and not with the batch."""
    if not isinstance(picture, Ragged):
        return [rows]
    scales = np.log(picture.whole[rows]) / math.log(_SIZE_RATIO)
    groups = np.unique(np.rint(scales - np.median(scales, axis=0)).astype(int), axis=0, return_inverse=True)[1].ravel()
    return [rows[groups == group] for group in range(groups.max() + 1)]


def cast(picture: Picture, dtype: torch.dtype) -> Picture:
    return picture.holding(picture.pixels.to(dtype)) if isinstance(picture, Ragged) else picture.to(dtype)


def widened(picture: Picture) -> Picture:
    """Few ops take unsigned integers wider than a byte."""
    return cast(picture, torch.int64) if picture.dtype in (torch.uint16, torch.uint32, torch.uint64) else picture


def stacked(picture: Picture, dims: int) -> Picture:
    """With exactly one axis of channels, whatever a mask has."""
    leading = picture.shape[1:-dims]
    if len(leading) == 1:
        return picture
    if isinstance(picture, Ragged):
        return Ragged(picture.pixels, [math.prod(leading)], picture.sizes, whole=picture.whole)
    return picture.reshape(len(picture), math.prod(leading), *picture.shape[-dims:])


def unstacked(result: Picture, like: Picture, dims: int) -> Picture:
    """The way back from `stacked`."""
    if len(leading := like.shape[1:-dims]) == 1:
        return result
    if isinstance(result, Ragged):
        return Ragged(result.pixels, leading, result.sizes)
    return result.reshape(len(result), *leading, *result.shape[2:])


def take_rows(picture: Picture, rows: NDArray) -> Tensor:
    """Some samples of a stacked picture as one tensor. What its padding holds is not defined, but it is finite."""
    if not isinstance(picture, Ragged):
        return picture.index_select(0, send(rows, picture.device, torch.float32))
    # Windows get the canvas of whole pictures, since rounding depends on it, and must not on other samples' draws.
    pixels, sizes, canvas = picture.pixels, picture.sizes[rows], canvas_of(picture.whole[rows])
    width = canvas[0]
    starts, sent = send((picture.starts[rows], sizes), pixels.device, torch.float32)
    lines = _line_starts(starts, sent, picture.leading[0], canvas)
    if pixels.is_floating_point() or pixels.is_complex():
        places = (lines + torch.arange(width, device=pixels.device)).clamp_(max=len(pixels) - 1)
        taken = pixels[places]
        return taken.where(true_pixels(taken, sent), 0)
    # Whole lines at once need no index for each pixel. The last may run over the buffer's end.
    if (picture.starts[rows + 1] - sizes[:, 0]).max() + width > len(pixels):
        pixels = torch.cat([pixels, pixels.new_zeros(width)])
    return pixels.unfold(0, width, 1).index_select(0, lines.flatten()).view(*lines.shape[:-1], width)


def padded_rows(picture: Picture, rows: NDArray, sizes: NDArray, dims: int) -> Tensor:
    """`take_rows` of any picture with these `sizes`, with zeros as padding."""
    return with_blank_padding(take_rows(stacked(picture, dims), rows), sizes[rows])


def with_blank_padding(image: Tensor, sizes: NDArray) -> Tensor:
    image = image[tuple(map(slice, (None, None, *canvas_of(sizes)[::-1])))]
    return image.where(true_pixels(image, send(sizes, image.device, torch.float32)), image.new_zeros(()))


def put_rows(result: Picture | None, rows: NDArray, part: Tensor, sizes: NDArray, is_mixed: bool) -> Picture:
    """Write `part` into the stacked picture that has all `sizes`, and which is made at the first call."""
    channels, device = part.shape[1], part.device
    if not is_mixed:
        result = part.new_empty(len(sizes), *part.shape[1:]) if result is None else result
        return result.index_copy_(0, send(rows, device, torch.float32), part)  # type: ignore[union-attr]
    if result is None:  # with one more element, which takes the padding
        result = Ragged(part.new_empty(channels * int(sizes.prod(axis=1).sum()) + 1), [channels], sizes)
    assert isinstance(result, Ragged)
    starts, sent = send((result.starts[rows], sizes[rows]), device, torch.float32)
    places = _line_starts(starts, sent, channels, part.shape[:1:-1]) + torch.arange(part.shape[-1], device=device)
    result.pixels.index_put_((places.masked_fill_(~true_pixels(part, sent), len(result.pixels) - 1),), part)
    return result


def without_spare(result: Picture) -> Picture:
    """What `put_rows` has made, once all rows are in."""
    return result.holding(result.pixels[:-1]) if isinstance(result, Ragged) else result


def _line_starts(starts: Tensor, sizes: Tensor, channels: int, canvas: tuple[int, ...]) -> Tensor:
    """`(B, C, ..., H, 1)`: where each line of a padded batch lies in the buffer. Padding repeats the last line."""
    lines = torch.arange(channels, device=starts.device).view(1, -1, *[1] * len(canvas))
    for axis in reversed(range(1, len(canvas))):
        side, along = unsqueeze_like(sizes[:, axis], lines), torch.arange(canvas[axis], device=starts.device)
        lines = lines * side + along.view(-1, *[1] * axis).minimum(side - 1)
    return lines * unsqueeze_like(sizes[:, 0], lines) + unsqueeze_like(starts, lines)
