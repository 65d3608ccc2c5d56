"""Takes a photograph of any size, and its hints, down to a colorizer's inputs."""

import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, adaptive_max_pool2d, interpolate, max_pool2d

from lit_aug.core.errors import InputError
from lit_aug.datasets.hints import Hint, checked_size, file_name, parse_color
from lit_aug.datasets.images.decode import MAX_ASPECT
from lit_aug.functional import paint_hints, rgb_to_lab
from lit_aug.functional._lab import AB_SCALE, L_MIDDLE, L_SCALE

_RIM = 16  # the widest rim of a brush, in the network's pixels
_FAINTEST = 25  # an opacity below this is what an eraser left


def shrunk_lightness(photo: Tensor, size: Sequence[int], keep_aspect: bool) -> Tensor:
    """L as `(1, 1, h, w)` at `size`; with `keep_aspect`, only the short side is that of `size`."""
    if not (isinstance(photo, Tensor) and photo.dtype == torch.uint8 and photo.ndim == 3 and len(photo) in (1, 3)):
        got = f"{photo.dtype} of shape {tuple(photo.shape)}" if isinstance(photo, Tensor) else type(photo).__name__
        raise InputError(f"photo must be a uint8 tensor of shape (3, H, W) or (1, H, W), got {got}")
    if not photo.numel():
        raise InputError(f"photo must have pixels, got the shape {tuple(photo.shape)}")
    if keep_aspect:
        size = [round(min(size) * min(side / min(photo.shape[1:]), MAX_ASPECT)) for side in photo.shape[1:]]
    return lightness_at(photo, size)


def lightness_at(photo: Tensor, size: Sequence[int]) -> Tensor:
    """L of a uint8 picture, as `(1, 1, *size)`."""
    planes = [interpolate(plane[None, None].float(), size, mode="bilinear", antialias=True) for plane in photo]
    return rgb_to_lab((torch.cat(planes, 1) / 255).clamp(0, 1).expand(-1, 3, -1, -1))[:, :1]


def ab_of(colors: Sequence[Any]) -> Tensor:
    """`(N, 2)` from red, green and blue in 0..255."""
    return rgb_to_lab(torch.tensor(colors)[..., None, None] / 255)[:, 1:, 0, 0]


def with_points(lightness: Tensor, hints: Sequence[Hint], photo_size: Sequence[int], side: int) -> Tensor:
    """A colorizer's inputs, with a square of at least `side` pixels for each of `checked_hints`."""
    (height, width), size = photo_size, lightness.shape[2:]
    marks = hints or [Hint(0, 0, (0, 0, 0))]
    # Only the middle of a wide brush counts: its rim often lies on the next object.
    sides = torch.tensor([round(min((mark.size or 0) / 2 * size[0] / height, *size)) for mark in marks]).clamp_min(side)
    centres = torch.tensor([(mark.y / height, mark.x / width) for mark in marks]) * torch.tensor(size)
    # A whole pixel's number means its centre, half a pixel further.
    centres += torch.tensor([size[0] / height, size[1] / width]) / 2
    corners = (centres - sides[:, None] / 2).round().long().clamp_min(0).minimum(torch.tensor(size) - sides[:, None])
    patches = *corners.unbind(1), sides * bool(hints), ab_of([mark.color for mark in marks])
    top, left, sides, ab = (each[None] for each in patches)
    return paint_hints(lightness, top, left, sides, ab)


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


def checked_hints(hints: Any, photo_size: Sequence[int]) -> list[Hint]:
    """Hints inside one photograph of that height and width, with floats for numbers and tuples for colours."""
    listed = [_as_hint(each) for each in hints] if isinstance(hints, Iterable) else [None]
    marks = [each for each in listed if each is not None]
    if len(marks) < len(listed):
        raise InputError(
            f"hints must be a list such as [(x, y, 'red')] or [(x, y, 'red', size)], or a transparent PIL image, got "
            f"{hints!r:.60}; lit_aug.datasets.read_hints reads them from a file"
        )
    if len(files := {file_name(mark.file): mark.file for mark in marks if mark.file is not None}) > 1:
        first, second, *_ = files.values()
        raise InputError(f"hints must be those of one photograph, got hints for {first!r} and {second!r}")
    height, width = photo_size
    for x, y, _, _, place, _ in marks:
        if not (0 <= x < width and 0 <= y < height):
            raise InputError(f"{place}: x={x:g}, y={y:g} is outside the picture, {width} wide and {height} high")
    return marks


def _as_hint(given: Any) -> Hint | None:
    if not (isinstance(given, list | tuple) and 3 <= len(given) <= len(Hint._fields)):
        return None
    x, y, color, file, place, size = Hint(*given)
    if size is None and place == "hint" and _is_size(file):  # in `(x, y, color, size)`
        file, size = None, file
    if not (hasattr(x, "__float__") and hasattr(y, "__float__") and isinstance(file, str | None)):
        return None
    size = None if size is None else checked_size(size, place)
    return Hint(float(x), float(y), parse_color(color, place), file, place, size)


def _is_size(fourth: Any) -> bool:
    """Also a number as text, which `checked_size` then refuses."""
    return fourth.replace(".", "").isdigit() if isinstance(fourth, str) else fourth is not None
