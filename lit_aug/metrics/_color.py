"""How right, and how vivid, the colours of an image are."""

import math
from typing import Any

import torch
from torch import Tensor

from lit_aug.core import checks
from lit_aug.core.errors import InputError
from lit_aug.core.images import check_unit_range, to_working
from lit_aug.functional import rgb_to_lab
from lit_aug.metrics._base import ImageMetric

_DEGREE = math.pi / 180
_GREY = 2  # the colourfulness below which a picture is grey


def ciede2000(lab: Tensor, other: Tensor) -> Tensor:
    """The CIEDE2000 difference between Lab colours, after Sharma et al. (2005). About 1 is just noticeable.

    Args:
        lab: Colours `(B, 3, ...)`, with L in 0..100.
        other: The colours to compare with; their shape must broadcast with that of `lab`.

    Returns:
        The differences `(B, ...)`, in at least float32.

    Examples:
        >>> import torch
        >>> from lit_aug.metrics import ciede2000
        >>> ciede2000(torch.tensor([[50, 2.5, 0]]), torch.tensor([[73.0, 25, -18]]))
        tensor([27.1492])
    """
    if lab.shape[1:2] != (3,) or other.shape[1:2] != (3,):
        raise InputError(f"Lab colours must have shape (B, 3, ...), got {tuple(lab.shape)} and {tuple(other.shape)}")
    dtype = torch.promote_types(torch.result_type(lab, other), torch.float32)
    (l1, a1, b1), (l2, a2, b2) = lab.to(dtype).unbind(1), other.to(dtype).unbind(1)
    stretch = 1.5 - _vividness((a1.hypot(b1) + a2.hypot(b2)) / 2) / 2
    # The hue difference comes from the colours themselves. The formula jumps at half a
    # circle, and the difference of two rounded angles can fall on the wrong side of that.
    cross = (a1 * b2 - a2 * b1) * stretch
    a1, a2 = a1 * stretch, a2 * stretch
    c1, c2 = a1.hypot(b1), a2.hypot(b2)
    h1, h2 = b1.atan2(a1) % math.tau, b2.atan2(a2) % math.tau
    dot = a1 * a2 + b1 * b2
    hue_difference = torch.where((cross == 0) & (dot < 0), h2 - h1, cross.atan2(dot))
    hue, chroma, from_mid_grey = (h1 + hue_difference / 2) % math.tau, (c1 + c2) / 2, ((l1 + l2) / 2 - 50).square()

    hue_weight = (
        1
        - 0.17 * (hue - 30 * _DEGREE).cos()
        + 0.24 * (2 * hue).cos()
        + 0.32 * (3 * hue + 6 * _DEGREE).cos()
        - 0.20 * (4 * hue - 63 * _DEGREE).cos()
    )
    in_lightness = (l2 - l1) / (1 + 0.015 * from_mid_grey / (20 + from_mid_grey).sqrt())
    in_chroma = (c2 - c1) / (1 + 0.045 * chroma)
    in_hue = 2 * (c1 * c2).sqrt() * (hue_difference / 2).sin() / (1 + 0.015 * chroma * hue_weight)
    blueness = (-((hue / _DEGREE - 275) / 25).square()).exp()
    rotation = -2 * _vividness(chroma) * (60 * _DEGREE * blueness).sin()
    return (in_lightness.square() + in_chroma.square() + in_hue.square() + rotation * in_chroma * in_hue).sqrt()


def _vividness(chroma: Tensor) -> Tensor:
    power = (chroma / 25) ** 7
    return (power / (power + 1)).sqrt()


class _ColorMetric(ImageMetric):
    is_differentiable = False
    _range_checked = False

    def _three_channels(self, image: Tensor) -> Tensor:
        if image.shape[1] != 3 or image.is_complex():
            raise InputError(
                f"{type(self).__name__} needs three real channels, got {image.dtype} of shape {tuple(image.shape)}"
            )
        return to_working(image).flatten(2)

    def _check_range_once(self, rgb: Tensor) -> None:
        if not (self._range_checked or rgb.is_meta):
            check_unit_range(rgb, type(self).__name__)
            self._range_checked = True


class CIEDE2000(_ColorMetric):
    """The mean CIEDE2000 colour difference of each image `(B, 3, H, W)`, averaged. About 1 is just noticeable.

    Args:
        space: `"rgb"` for sRGB in 0..1 or uint8, or `"lab"` for images with L in 0..100.
        **options: Passed to `torchmetrics.Metric`, such as `sync_on_compute`.

    Examples:
        >>> import torch
        >>> from lit_aug.metrics import CIEDE2000
        >>> black, white = torch.zeros(1, 3, 8, 8), torch.ones(1, 3, 8, 8)
        >>> round(float(CIEDE2000()(black, white)))
        100
    """

    higher_is_better = False

    def __init__(self, *, space: str = "rgb", **options: Any) -> None:
        super().__init__(**options)
        self.space = checks.one_of("space", space, ["rgb", "lab"])

    def score(self, preds: Tensor, target: Tensor) -> Tensor:
        preds, target = self._three_channels(preds), self._three_channels(target)
        if self.space == "rgb":
            self._check_range_once(target)
            preds, target = rgb_to_lab(preds[..., None]), rgb_to_lab(target[..., None])
        return ciede2000(preds, target).flatten(1).mean(1)


class Colorfulness(_ColorMetric):
    """Hasler and Süsstrunk's (2003) colourfulness of each sRGB image, averaged: 0 is grey, 109 extreme.

    Images are `(B, 3, H, W)`, in 0..1 or uint8. It needs no target, and ignores one, so that it fits in a collection
    with metrics that do.

    Args:
        **options: Passed to `torchmetrics.Metric`, such as `sync_on_compute`.

    Examples:
        >>> import torch
        >>> from lit_aug.metrics import Colorfulness
        >>> grey_and_red = torch.tensor([[0.5, 0.5, 0.5], [1, 0, 0]]).view(2, 3, 1, 1)
        >>> Colorfulness().per_image(grey_and_red).round()
        tensor([ 0., 86.])
    """

    higher_is_better = None

    def per_image(self, preds: Tensor, target: Tensor | None = None) -> Tensor:
        return super().per_image(preds, preds)

    def update(self, preds: Tensor, target: Tensor | None = None, rows: Tensor | slice = slice(None)) -> None:
        super().update(preds, preds, rows)

    def score(self, preds: Tensor, target: Tensor) -> Tensor:
        rgb = self._three_channels(preds)
        self._check_range_once(rgb)
        return _colorfulness(rgb)


def has_colour(rgb: Tensor) -> Tensor:
    """`(B,)` flags for sRGB images. A grey truth says nothing of a colorizer, and gives up to 100 dB for no colour."""
    return ~(_colorfulness(to_working(rgb).flatten(2)) < _GREY)  # NaN is not left out


def _colorfulness(rgb: Tensor) -> Tensor:
    red, green, blue = (255 * rgb).unbind(1)
    variance, mean = torch.var_mean(torch.stack([red - green, (red + green) / 2 - blue]), 2, correction=0)
    return variance.sum(0).sqrt() + 0.3 * mean.square().sum(0).sqrt()
