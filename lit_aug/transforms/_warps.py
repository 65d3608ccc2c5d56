"""Transforms that flip, turn and shear."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lit_aug.core import checks
from lit_aug.core.errors import InputError
from lit_aug.engine import Draw, Flip, Frame, Warp
from lit_aug.functional import _options, matrices
from lit_aug.functional._call import require_flat
from lit_aug.transforms._arguments import Fill, Range, fills
from lit_aug.transforms._base import Transform


class RandomHorizontalFlip(Transform):
    """Mirror left to right, exactly.

    Args:
        p: The chance for each sample.
    """

    def __init__(self, p: float = 0.5) -> None:
        super().__init__(p)

    def describe(self, draw: Draw, frame: Frame) -> Flip:
        return Flip(axis=0)


class RandomVerticalFlip(Transform):
    """Mirror top to bottom, exactly.

    Args:
        p: The chance for each sample.
    """

    def __init__(self, p: float = 0.5) -> None:
        super().__init__(p)

    def describe(self, draw: Draw, frame: Frame) -> Flip:
        return Flip(axis=1)


class RandomRotation(Transform):
    """Turn each sample counter-clockwise by its own angle.

    Args:
        degrees: `(min, max)`, or one number `d` for `(-d, d)`.
        interpolation: `"bilinear"`, `"nearest"` or `"bicubic"`.
        expand: Grow each picture so that its corners stay. A crop or resize must follow if angles differ.
        center: The (x, y) to turn about, in pixels; by default the middle.
        fill: One value or one per channel, on the scale of the pipeline's input.
        mask_fill: The fill for masks.
        p: The chance for each sample.
    """

    def __init__(
        self,
        degrees: Range,
        interpolation: Any = "bilinear",
        expand: bool = False,
        center: Sequence[float] | None = None,
        fill: Fill = 0,
        *,
        mask_fill: float = 0,
        p: float = 1.0,
    ) -> None:
        super().__init__(p)
        self.degrees = checks.symmetric_interval("degrees", degrees)
        self.interpolation = _options.interpolation_name(interpolation)
        self.expand = bool(expand)
        self.center = _pair("center", center)
        self.fill, self.mask_fill = fills(fill, mask_fill)

    def describe(self, draw: Draw, frame: Frame) -> Warp:
        require_flat(self.name, frame.spatial_dims)
        matrix, sizes = matrices.rotation(draw.uniform(*self.degrees), _center(self.center, frame)), None
        if self.expand:
            matrix, sizes = _options.expanded_canvas(matrix, frame.sizes)
        return Warp(matrix, self.interpolation, self.fill, self.mask_fill, sizes)


class RandomAffine(Transform):
    """Shear, scale, turn (clockwise, as in torchvision) and move each sample by its own amounts.

    Args:
        degrees: `(min, max)`, or one number `d` for `(-d, d)`.
        translate: The largest move, as shares of (width, height). Moves are whole pixels.
        scale: `(min, max)` of the zoom.
        shear: Degrees along x as `d` or `(min, max)`, or `(x min, x max, y min, y max)`.
        interpolation: `"bilinear"`, `"nearest"` or `"bicubic"`.
        fill: One value or one per channel, on the scale of the pipeline's input.
        center: The (x, y) that stays in place, in pixels; by default the middle.
        mask_fill: The fill for masks.
        p: The chance for each sample.
    """

    def __init__(
        self,
        degrees: Range,
        translate: Sequence[float] | None = None,
        scale: Sequence[float] | None = None,
        shear: Range | None = None,
        interpolation: Any = "bilinear",
        fill: Fill = 0,
        center: Sequence[float] | None = None,
        *,
        mask_fill: float = 0,
        p: float = 1.0,
    ) -> None:
        super().__init__(p)
        self.degrees = checks.symmetric_interval("degrees", degrees)
        self.translate = _pair("translate", translate, 0, 1)
        self.scale = None if scale is None else checks.positive_interval("scale", scale)
        self.shear = None if shear is None else _shear_ranges(shear)
        self.interpolation = _options.interpolation_name(interpolation)
        self.fill, self.mask_fill = fills(fill, mask_fill)
        self.center = _pair("center", center)

    def describe(self, draw: Draw, frame: Frame) -> Warp:
        require_flat(self.name, frame.spatial_dims)
        reach = frame.sizes * (self.translate or (0, 0))
        shear = (*(self.shear or (0, 0)), 0, 0)
        matrix = matrices.affine(
            degrees=draw.uniform(*self.degrees),
            shift=np.rint(draw.uniform(-reach, reach, shape=(2,))),
            scale=draw.uniform(*self.scale or (1, 1)),
            shear=draw.uniform(shear[0:4:2], shear[1:4:2], shape=(2,)),
            center=_center(self.center, frame),
        )
        return Warp(matrix, self.interpolation, self.fill, self.mask_fill)


def _pair(name: str, value: Any, low: float = -np.inf, high: float = np.inf) -> tuple[float, ...] | None:
    if value is None:
        return None
    if len(checks.items(value)) != 2:
        raise InputError(f"{name} must be an (x, y) pair, got {value!r}")
    return checks.numbers(name, value, low, high)


def _center(center: tuple[float, ...] | None, frame: Frame) -> NDArray:
    return frame.center if center is None else np.full(frame.sizes.shape, center, dtype=float)


def _shear_ranges(shear: Any) -> tuple[float, ...]:
    values = checks.items(shear)
    if len(values) not in (1, 2, 4):
        raise InputError(f"shear must be one number, (min, max) or (x min, x max, y min, y max), got {shear!r}")
    ranges = (checks.symmetric_interval("shear", values[n : n + 2], 89) for n in range(0, len(values), 2))
    return sum(ranges, ())
