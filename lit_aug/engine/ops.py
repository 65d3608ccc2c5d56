"""Every op that changes values, declared once: its code, its kind, its parameters and its reference in torch."""

import enum
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lit_aug.functional import _filters, _intensity, _lab, _tones, matrices
from lit_aug.functional._arrays import unsqueeze_like
from lit_aug.functional._noise import normal_noise, uniform_noise
from lit_aug.functional._pixelwise import inside_boxes

SKIP = 0  # the code of a sample that takes no op in a slot


class Kind(enum.Enum):
    """What an op reads. Every kind but the first needs finished pixels, so it begins a kernel."""

    POINTWISE = "the pixel"
    STATISTIC = "a statistic of the whole sample"
    STENCIL = "the pixels around"
    MIX = "another sample"
    CHANNELS = "another channel, since their number changes"


class Parameter(enum.Enum):
    """The numbers that one parameter has for each sample."""

    NUMBER = enum.auto()
    KEY = enum.auto()  # of dense noise
    POINT = enum.auto()  # one for each axis, in (x, y, z) order
    LENGTHS = enum.auto()  # likewise, but whole and the same for all samples: a reference gets them as ints
    COUNT = enum.auto()  # whole and the same for all samples: a reference gets it as an int
    FRACTION = enum.auto()  # see `functional._intensity.fraction_digits`
    PIXEL = enum.auto()  # one for each channel
    MATRIX = enum.auto()  # channels by channels

    def shape(self, channels: int, dims: int) -> tuple[int, ...]:
        shapes: dict[str, tuple[int, ...]] = {"NUMBER": (), "COUNT": (), "KEY": (2,), "FRACTION": (2,)}
        shapes |= {"PIXEL": (channels,), "MATRIX": (channels, channels)}
        return shapes.get(self.name, (dims,))


NUMBER, KEY, POINT, LENGTHS, COUNT, FRACTION, PIXEL, MATRIX = Parameter


@dataclass(frozen=True, eq=False, repr=False)
class Op:
    """One thing that can be done to a sample's values.

    Args:
        name: As `explain()` shows it.
        code: What stands for it in the table.
        kind: Decides where a kernel ends.
        parameters: They follow each other in the table, in this order.
        reference: `reference(image, *parameters, sizes)` gives a new image. `sizes` are the true (x, y, z) sizes if
            the image is padded. An op that mixes gets the partners' images in place of their rows.
        unit_range: Whether it expects real values in 0..1.
        is_colour_matrix: Then `reference(channels, *parameters)` is in NumPy, and gives the op as the arguments of a
            `Recolor`, so that a run of such ops can be applied in a few matrix products.
    """

    name: str
    code: int
    kind: Kind
    parameters: tuple[Parameter, ...]
    reference: Callable[..., Any]
    unit_range: bool
    is_colour_matrix: bool

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return _by_code, (self.code,)

    def width(self, channels: int, dims: int) -> int:
        """Its columns in the table."""
        return sum(math.prod(each.shape(channels, dims)) for each in self.parameters)


OPS: dict[int, Op] = {}  # by code


def _by_code(code: int) -> Op:
    return OPS[code]


def _op(kind: Kind, *parameters: Parameter, unit_range: bool = True, matrix: bool = False) -> Callable[[Any], Op]:
    def declare(reference: Any) -> Op:
        op = Op(reference.__name__, len(OPS) + 1, kind, parameters, reference, unit_range, matrix)
        OPS[op.code] = op
        return op

    return declare


def _blend(channels: int, factor: NDArray) -> tuple[NDArray, NDArray]:
    """The matrices that keep `factor` of a pixel, and that make up the rest with grey."""
    return factor[:, None, None] * np.eye(channels), (1 - factor)[:, None, None] * matrices.grey_matrix(channels)


@_op(Kind.POINTWISE, NUMBER, matrix=True)
def brightness(channels: int, factor: NDArray) -> tuple:
    return _blend(channels, factor)[0], 0, None


@_op(Kind.STATISTIC, NUMBER, matrix=True)
def contrast(channels: int, factor: NDArray) -> tuple:
    own, grey = _blend(channels, factor)
    return own, 0, grey


@_op(Kind.POINTWISE, NUMBER, matrix=True)
def saturation(channels: int, factor: NDArray) -> tuple:
    return sum(_blend(channels, factor)), 0, None


@_op(Kind.POINTWISE, NUMBER, matrix=True)
def hue(channels: int, turns: NDArray) -> tuple:
    return matrices.hue_rotation(turns) if channels == 3 else np.eye(channels), 0, None


@_op(Kind.POINTWISE, matrix=True)
def invert(channels: int) -> tuple:
    return -np.eye(channels), 1, None


@_op(Kind.POINTWISE, MATRIX, PIXEL, matrix=True)
def recolor(channels: int, matrix: NDArray, offset: NDArray) -> tuple:
    return matrix, offset, None


@_op(Kind.STATISTIC, MATRIX, PIXEL, MATRIX, matrix=True)
def recolor_by_mean(channels: int, matrix: NDArray, offset: NDArray, mean_matrix: NDArray) -> tuple:
    return matrix, offset, mean_matrix


posterize = _op(Kind.POINTWISE, NUMBER)(_tones.posterize)
solarize = _op(Kind.POINTWISE, NUMBER)(_tones.solarize)
autocontrast = _op(Kind.STATISTIC, NUMBER)(_tones.autocontrast)
equalize = _op(Kind.STATISTIC, NUMBER)(_tones.equalize)
rounded_contrast = _op(Kind.STATISTIC, NUMBER)(_tones.rounded_contrast)
sharpen = _op(Kind.STENCIL, NUMBER)(_tones.sharpen)
blur = _op(Kind.STENCIL, POINT, LENGTHS, unit_range=False)(_filters.blur)


@_op(Kind.POINTWISE, NUMBER)
def gamma(image: Tensor, power: Tensor, sizes: Tensor | None) -> Tensor:
    return _intensity.power(image, power, torch.ones_like(power))


@_op(Kind.POINTWISE, unit_range=False)
def clamp(image: Tensor, sizes: Tensor | None) -> Tensor:
    return image.clamp(0, 1)


@_op(Kind.POINTWISE, PIXEL, PIXEL, unit_range=False)
def rescale(image: Tensor, scale: Tensor, shift: Tensor, sizes: Tensor | None) -> Tensor:
    return unsqueeze_like(shift, image).addcmul(image, unsqueeze_like(scale, image))


@_op(Kind.POINTWISE, NUMBER, NUMBER, unit_range=False)
def window(image: Tensor, center: Tensor, width: Tensor, sizes: Tensor | None) -> Tensor:
    return _intensity.window(image, center, width)


@_op(Kind.POINTWISE, POINT, POINT, PIXEL, unit_range=False)
def erase(image: Tensor, start: Tensor, stop: Tensor, value: Tensor, sizes: Tensor | None) -> Tensor:
    return torch.where(inside_boxes(start, stop, image), unsqueeze_like(value, image), image)


@_op(Kind.POINTWISE, POINT, POINT, KEY, unit_range=False)
def erase_with_noise(image: Tensor, start: Tensor, stop: Tensor, key: Tensor, sizes: Tensor | None) -> Tensor:
    return torch.where(inside_boxes(start, stop, image), normal_noise(image, key, sizes), image)


@_op(Kind.POINTWISE, NUMBER, KEY, NUMBER, unit_range=False)
def add_noise(image: Tensor, sigma: Tensor, key: Tensor, mean: Tensor, sizes: Tensor | None) -> Tensor:
    return _filters.add_noise(image, normal_noise(image, key, sizes), mean, sigma)


@_op(Kind.POINTWISE, NUMBER, KEY, NUMBER)
def add_clipped_noise(image: Tensor, sigma: Tensor, key: Tensor, mean: Tensor, sizes: Tensor | None) -> Tensor:
    return add_noise.reference(image, sigma, key, mean, sizes).clamp_(0, 1)


@_op(Kind.POINTWISE, NUMBER, KEY)
def blend_with_noise(image: Tensor, share: Tensor, key: Tensor, sizes: Tensor | None) -> Tensor:
    return image.lerp(uniform_noise(image, key, sizes), unsqueeze_like(share, image))


@_op(Kind.POINTWISE)
def to_lab(image: Tensor, sizes: Tensor | None) -> Tensor:
    return _lab.rgb_to_lab(image.clamp(0, 1))


@_op(Kind.POINTWISE, unit_range=False)
def from_lab(image: Tensor, sizes: Tensor | None) -> Tensor:
    return _lab.lab_to_rgb(image)


@_op(Kind.MIX, NUMBER, NUMBER, unit_range=False)
def mixup(image: Tensor, partner: Tensor, share: Tensor, sizes: Tensor | None) -> Tensor:
    return image.lerp(partner, unsqueeze_like(share, image).to(image.dtype))


@_op(Kind.MIX, NUMBER, POINT, POINT, unit_range=False)
def cutmix(image: Tensor, partner: Tensor, start: Tensor, stop: Tensor, sizes: Tensor | None) -> Tensor:
    return partner.where(inside_boxes(start, stop, image), image)


hsv_hue = _op(Kind.POINTWISE, NUMBER)(_tones.hsv_hue)
solarize_add = _op(Kind.POINTWISE, NUMBER)(_tones.solarize_add)
scale_about_mean = _op(Kind.STATISTIC, NUMBER, unit_range=False)(_intensity.scale_about_mean)
gamma_between_extremes = _op(Kind.STATISTIC, NUMBER, unit_range=False)(_intensity.gamma_between_extremes)


@_op(Kind.STATISTIC, unit_range=False)
def standardize(image: Tensor, sizes: Tensor | None) -> Tensor:
    return _intensity.z_score(image, False, sizes)


@_op(Kind.STATISTIC, unit_range=False)
def standardize_nonzero(image: Tensor, sizes: Tensor | None) -> Tensor:
    return _intensity.z_score(image, True, sizes)


@_op(Kind.STATISTIC, FRACTION, FRACTION, NUMBER, unit_range=False)
def percentiles(image: Tensor, lower: Tensor, upper: Tensor, clips: Tensor, sizes: Tensor | None) -> Tensor:
    return _intensity.between_quantiles(image, lower, upper, clips, sizes, channel_wise=False)


@_op(Kind.STATISTIC, FRACTION, FRACTION, NUMBER, unit_range=False)
def channel_percentiles(image: Tensor, lower: Tensor, upper: Tensor, clips: Tensor, sizes: Tensor | None) -> Tensor:
    return _intensity.between_quantiles(image, lower, upper, clips, sizes, channel_wise=True)


@_op(Kind.CHANNELS, COUNT, unit_range=False)
def repeat_first_channel(image: Tensor, count: int, sizes: Tensor | None) -> Tensor:
    """Nothing is copied until a later step writes."""
    return image[:, :1].contiguous().expand(-1, count, *image.shape[2:])


scale_within_extremes = _op(Kind.STATISTIC, NUMBER, unit_range=False)(_intensity.scale_within_extremes)
gamma_keeping_statistics = _op(Kind.STATISTIC, NUMBER, unit_range=False)(_intensity.gamma_keeping_statistics)
