"""Joins colours that were found at a small size to the photograph's own lightness."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, grid_sample, interpolate

from lit_aug.functional import lab_to_rgb, rgb_to_lab
from lit_aug.functional._lab import AB_SCALE, L_MIDDLE, L_SCALE

_FLAT = 1e-3  # a variance of L / 100 below which colour does not follow the lightness
_PIXELS_AT_ONCE = 2**20
_LIGHTNESS_TOLERANCE = 0.5
_HALVINGS = 6

Box = tuple[float, float, float, float]  # left, top, right and bottom, in the photograph's pixels


class Patch(NamedTuple):
    """One colour that covers a part of the photograph."""

    box: Box
    lines: Tensor  # (1, 2, h, w): `local_lines` of its opacity
    ab: Tensor  # (2,)


def rendered(pixels: Tensor, box: Box, photo_size: Sequence[int], lines: Tensor, patches: Sequence[Patch]) -> Tensor:
    """uint8 `(3, h, w)`, in which colour changes where the lightness does.

    Args:
        pixels: The uint8 picture that gives the lightness: the photograph's `box`, at any size.
        box: See `pixels`.
        photo_size: The photograph's height and width.
        lines: `local_lines` of the whole photograph's ab / 110.
        patches: What is laid over that, in this order.
    """
    (height, width), (left, top, right, bottom) = pixels.shape[1:], box
    xs = left + (torch.arange(width, device=pixels.device) + 0.5) * ((right - left) / width)
    ys = top + (torch.arange(height, device=pixels.device) + 0.5) * ((bottom - top) / height)
    # Only the width is enlarged at once, and the rest a strip at a time: a camera's picture is large in float.
    lines = interpolate(lines, (lines.shape[2], photo_size[1]), mode="bilinear", antialias=True)[..., xs.long()]
    rows = (ys * lines.shape[2] / photo_size[0] - 0.5).clamp(0, lines.shape[2] - 1)
    result = pixels.new_empty(3, height, width)
    step = max(1, _PIXELS_AT_ONCE // width)
    for strip in (slice(start, start + step) for start in range(0, height, step)):
        lightness = rgb_to_lab(pixels[None, :, strip].expand(-1, 3, -1, -1))[:, :1]
        above, below = lines[:, :, rows[strip].floor().long()], lines[:, :, rows[strip].ceil().long()]
        slope, offset = above.lerp(below, rows[strip].frac()[:, None]).chunk(2, 1)
        ab = (slope * (lightness - L_MIDDLE) / L_SCALE + offset) * AB_SCALE
        _lay_over(ab, lightness, xs, ys[strip], patches)
        result[:, strip] = (_at_same_lightness(torch.cat([lightness, ab], 1))[0] * 255).round()
    return result


def _lay_over(ab: Tensor, lightness: Tensor, xs: Tensor, ys: Tensor, patches: Sequence[Patch]) -> None:
    """In place. `xs` and `ys` are where the pixels' centres lie in the photograph."""
    boxes = xs.new_tensor([patch.box for patch in patches]).view(-1, 4)
    across = torch.searchsorted(xs, boxes[:, ::2].contiguous()).tolist()
    down = torch.searchsorted(ys, boxes[:, 1::2].contiguous()).tolist()
    for patch, (x0, x1), (y0, y1) in zip(patches, across, down, strict=True):
        if x0 == x1 or y0 == y1:
            continue
        left, top, right, bottom = patch.box
        x, y = (xs[x0:x1] - left) / (right - left), (ys[y0:y1] - top) / (bottom - top)
        grid = torch.stack(torch.meshgrid(x, y, indexing="xy"), 2)[None] * 2 - 1
        slope, offset = grid_sample(patch.lines, grid, padding_mode="border", align_corners=False).chunk(2, 1)
        opacity = slope * (lightness[..., y0:y1, x0:x1] - L_MIDDLE) / L_SCALE + offset
        ab[..., y0:y1, x0:x1].lerp_(patch.ab[:, None, None], opacity.clamp(0, 1))


def local_lines(lightness: Tensor, values: Tensor) -> Tensor:
    """Around each pixel, each channel as a straight line in lightness (as in a guided filter): slopes, then offsets."""

    def mean(planes: Tensor) -> Tensor:
        return avg_pool2d(planes, 3, 1, 1, count_include_pad=False)

    variance = mean(lightness.square()) - mean(lightness).square()
    slope = (mean(lightness * values) - mean(lightness) * mean(values)) / (variance + _FLAT)
    return torch.cat([slope, values - slope * lightness], 1)


def _at_same_lightness(lab: Tensor) -> Tensor:
    """As RGB. A colour that sRGB cannot show gives up chroma, where clipping would change its lightness."""
    rgb = lab_to_rgb(lab)
    outside = _is_clipped(lab, rgb)[0]
    if not outside.any():
        return rgb
    lightness, ab = lab[0][:, outside][None, :, None].split([1, 2], 1)
    share = torch.zeros_like(lightness)
    for halving in range(1, _HALVINGS + 1):
        tried = share + 0.5**halving
        paler = torch.cat([lightness, ab * tried], 1)
        share = share.where(_is_clipped(paler, lab_to_rgb(paler))[:, None], tried)
    rgb[0][:, outside] = lab_to_rgb(torch.cat([lightness, ab * share], 1))[0, :, 0]
    return rgb


def _is_clipped(lab: Tensor, rgb: Tensor) -> Tensor:
    return (rgb_to_lab(rgb)[:, 0] - lab[:, 0]).abs() > _LIGHTNESS_TOLERANCE
