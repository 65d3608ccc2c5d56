"""Takes a photograph of any size down to a colorizer's inputs, and the predicted colour back up to it."""

import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, adaptive_max_pool2d, avg_pool2d, interpolate, max_pool2d

from lit_aug.core.errors import InputError
from lit_aug.datasets.hints import Hint, file_name, parse_color
from lit_aug.datasets.images.decode import MAX_ASPECT
from lit_aug.functional import lab_to_rgb, paint_hints, rgb_to_lab
from lit_aug.functional._lab import AB_SCALE, L_MIDDLE, L_SCALE

_FLAT = 1e-3  # a variance of L / 100 below which colour does not follow the lightness
_PIXELS_AT_ONCE = 2**20
_LIGHTNESS_TOLERANCE = 0.5
_HALVINGS = 6
_RIM = 16  # the widest rim of a brush, in the network's pixels
_FAINTEST = 25  # an opacity below this is what an eraser left


def shrunk_lightness(photo: Tensor, size: Sequence[int], keep_aspect: bool) -> Tensor:
    """L as `(1, 1, h, w)` at `size`; with `keep_aspect`, only the short side is that of `size`."""
    if not (isinstance(photo, Tensor) and photo.dtype == torch.uint8 and photo.ndim == 3 and len(photo) in (1, 3)):
        got = f"{photo.dtype} of shape {tuple(photo.shape)}" if isinstance(photo, Tensor) else type(photo).__name__
        raise InputError(f"photo must be a uint8 tensor of shape (3, H, W) or (1, H, W), got {got}")
    if keep_aspect:
        size = [round(min(size) * min(side / min(photo.shape[1:]), MAX_ASPECT)) for side in photo.shape[1:]]
    planes = [interpolate(plane[None, None].float(), size, mode="bilinear", antialias=True) for plane in photo]
    return rgb_to_lab((torch.cat(planes, 1) / 255).clamp(0, 1).expand(-1, 3, -1, -1))[:, :1]


def with_points(lightness: Tensor, hints: Sequence[Hint | tuple], photo_size: Sequence[int], side: int) -> Tensor:
    """A colorizer's inputs, with a square of `side` pixels for each hint on a photograph of that height and width."""
    (height, width), size = photo_size, lightness.shape[2:]
    marks = _as_hints(hints)
    if len(files := {file_name(mark.file): mark.file for mark in marks if mark.file is not None}) > 1:
        first, second, *_ = files.values()
        raise InputError(f"hints must be those of one photograph, got hints for {first!r} and {second!r}")
    for x, y, _, _, place, _ in marks:
        if not (0 <= x < width and 0 <= y < height):
            raise InputError(f"{place}: x={x:g}, y={y:g} is outside the picture, {width} wide and {height} high")
    centres = torch.tensor([(mark.y / height, mark.x / width) for mark in marks] or [(0.0, 0.0)]) * torch.tensor(size)
    # A whole pixel's number means its centre, half a pixel further.
    centres += torch.tensor([size[0] / height, size[1] / width]) / 2
    corners = (centres - side / 2).round().long().clamp_min(0).minimum(torch.tensor(size) - side)
    colours = torch.tensor([parse_color(mark.color, mark.place) for mark in marks] or [(0, 0, 0)]) / 255
    ab = rgb_to_lab(colours[..., None, None])[:, 1:, 0, 0]
    sides = torch.full_like(corners[:, 0], side if marks else 0)
    patches = (each[None].to(lightness.device) for each in (corners[:, 0], corners[:, 1], sides, ab))
    return paint_hints(lightness, *patches)


def with_layer(lightness: Tensor, layer: Image.Image, photo_size: Sequence[int]) -> Tensor:
    """A colorizer's inputs from hints that are painted on a transparent picture. The thinnest line still counts."""
    (height, width), name = photo_size, getattr(layer, "filename", "") or "the picture of hints"
    if abs(layer.width * height - layer.height * width) > width + height + layer.width + layer.height:
        raise InputError(
            f"{name} must have the photograph's shape, {width} wide and {height} high, got {layer.width} and "
            f"{layer.height}"
        )
    *colour, alpha = torch.from_numpy(np.array(layer.convert("RGBA"))).unbind(2)
    if alpha.min() == alpha.max() == 255:
        raise InputError(f"{name} must be transparent wherever there is no hint; save the painted layer alone")
    rows, columns = lightness.shape[2:]
    painted = _without_rims(alpha, (rows, columns))
    if not painted.any():
        warnings.warn(f"{name} is wholly transparent, so it has no hints", stacklevel=2)
    share, *sums = (
        adaptive_avg_pool2d((each * painted)[None, None].float(), (rows, columns)).to(lightness.device)
        for each in (torch.ones_like(alpha), *colour)
    )
    ab = rgb_to_lab((torch.cat(sums, 1) / (255 * share).clamp(min=1e-12)).clamp(0, 1))[:, 1:] / AB_SCALE
    return torch.cat([(lightness - L_MIDDLE) / L_SCALE, ab * (share > 0), share > 0], 1)


def _without_rims(alpha: Tensor, size: tuple[int, int]) -> Tensor:
    """Where a stroke has half of its own greatest opacity, so that a soft brush's rim is left out."""
    peak = adaptive_max_pool2d(alpha[None, None].float(), size)
    for _ in range(_RIM):
        peak = max_pool2d(peak, 3, 1, 1) * (peak > 0)
    faintest = max(1, min(_FAINTEST, int(alpha.max()) // 2))
    return alpha >= interpolate((peak / 2).clamp(min=faintest).byte(), alpha.shape, mode="nearest-exact")[0, 0]


def _as_hints(hints: Any) -> list[Hint]:
    def is_hint(hint: Any) -> bool:
        if not (isinstance(hint, list | tuple) and 3 <= len(hint) <= len(Hint._fields)):
            return False
        x, y, _, file, *_ = _with_size(hint)
        return all(hasattr(each, "__float__") for each in (x, y)) and isinstance(file, str | None)

    if isinstance(hints, Iterable) and all(map(is_hint, listed := list(hints))):
        return [_with_size(hint) for hint in listed]
    raise InputError(
        f"hints must be a list such as [(x, y, 'red')], or a transparent PIL image, got {hints!r:.60}; "
        "lit_aug.datasets.read_hints reads them from a file"
    )


def _with_size(hint):
    return Hint(*hint[:3], size=hint[3]) if len(hint) == 4 and hasattr(hint[3], "__float__") else Hint(*hint)


def with_colour(photo: Tensor, inputs: Tensor, ab: Tensor) -> Tensor:
    """The photograph's own lightness with `ab`, enlarged so that colour changes where the lightness does."""
    height, width = photo.shape[1:]
    # Only the width is enlarged at once, and the rest a strip at a time: a camera's picture is large in float.
    lines = interpolate(_local_lines(inputs[:, :1], ab), (ab.shape[2], width), mode="bilinear", antialias=True)
    rows = ((torch.arange(height, device=photo.device) + 0.5) * ab.shape[2] / height - 0.5).clamp(0, ab.shape[2] - 1)
    result = photo.new_empty(3, height, width)
    step = max(1, _PIXELS_AT_ONCE // width)
    for strip in (slice(top, top + step) for top in range(0, height, step)):
        lightness = rgb_to_lab(photo[None, :, strip].expand(-1, 3, -1, -1))[:, :1]
        above, below = lines[:, :, rows[strip].floor().long()], lines[:, :, rows[strip].ceil().long()]
        slope, offset = above.lerp(below, rows[strip].frac()[:, None]).chunk(2, 1)
        lab = torch.cat([lightness, (slope * (lightness - L_MIDDLE) / L_SCALE + offset) * AB_SCALE], 1)
        result[:, strip] = (_at_same_lightness(lab)[0] * 255).round()
    return result


def _local_lines(lightness: Tensor, ab: Tensor) -> Tensor:
    """Around each pixel, ab as a straight line in lightness (as in a guided filter): two slopes, two offsets."""

    def mean(values: Tensor) -> Tensor:
        return avg_pool2d(values, 3, 1, 1, count_include_pad=False)

    variance = mean(lightness.square()) - mean(lightness).square()
    slope = (mean(lightness * ab) - mean(lightness) * mean(ab)) / (variance + _FLAT)
    return torch.cat([slope, ab - slope * lightness], 1)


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
