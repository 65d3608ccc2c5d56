"""Transforms that flip, rotate and shear."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lit_aug.core import checks
from lit_aug.core.errors import InputError
from lit_aug.engine import Border, Crop, Draw, Flip, Frame, Warp
from lit_aug.engine.steps.geometry import Rot90, axis_aligned, identity, invert
from lit_aug.functional import _options, matrices
from lit_aug.functional._call import require_volume
from lit_aug.transforms._arguments import Fill, MaskFill, Range, checked_axes, fills, spatial_axis
from lit_aug.transforms._base import Transform

Degrees = float | Sequence[float | Sequence[float]]

_MARGIN = 3  # pixels, for the filter's outer taps


class RandomHorizontalFlip(Transform):
    """Mirror left to right.

    Args:
        p: The probability of applying it, for each sample.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> T.RandomHorizontalFlip(p=1)(torch.tensor([[[[1.0, 2, 3]]]]))
        tensor([[[[3., 2., 1.]]]])
    """

    counts_pixels = False

    def __init__(self, p: float = 0.5) -> None:
        super().__init__(p)

    def describe(self, draw: Draw, frame: Frame) -> Flip:
        return Flip(axis=0)


class RandomVerticalFlip(Transform):
    """Mirror top to bottom.

    Args:
        p: The probability of applying it, for each sample.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> T.RandomVerticalFlip(p=1)(torch.tensor([[[[1.0, 2], [3, 4]]]]))[0, 0]
        tensor([[3., 4.],
                [1., 2.]])
    """

    counts_pixels = False

    def __init__(self, p: float = 0.5) -> None:
        super().__init__(p)

    def describe(self, draw: Draw, frame: Frame) -> Flip:
        return Flip(axis=1)


class RandomFlip(Transform):
    """Mirror along any spatial axes of images or volumes.

    Args:
        axis: Counted after batch and channels: for volumes 0 is D, and -1 is always W. Several flip independently.
        p: The probability for each sample and axis.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> volume = torch.tensor([1.0, 2]).view(1, 1, 2, 1, 1)
        >>> T.RandomFlip(axis=0, p=1)(volume).flatten()
        tensor([2., 1.])
    """

    def __init__(self, axis: int | Sequence[int], p: float = 0.5) -> None:
        super().__init__(p)
        self.axis = checked_axes("axis", axis)

    def chosen(self, draw: Draw) -> None:
        return None

    def example_hints(self) -> dict[str, Any]:
        return {"dims": 3} if {2, -3} & set(self.axis) else {}

    def describe(self, draw: Draw, frame: Frame) -> Iterator[Flip]:
        for axis in self.axis:
            yield Flip(spatial_axis(axis, frame), rows=draw.chance(self.p))


class RandomQuarterTurn(Transform):
    """Rotate each sample counter-clockwise by a random multiple of 90 degrees, without interpolation.

    Args:
        quarters: The multiple: an inclusive range, or one number. If it leaves the samples with different sizes, a crop
            or resize must follow.
        axes: The spatial axes of the plane, as for `RandomFlip`; the direction is that of `torch.rot90`.
        p: The probability of applying it, for each sample.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> T.RandomQuarterTurn(1)(torch.tensor([[[[1.0, 2], [3, 4]]]]))[0, 0]
        tensor([[2., 4.],
                [1., 3.]])
    """

    def __init__(
        self, quarters: int | Sequence[int] = (0, 3), axes: Sequence[int] = (-2, -1), *, p: float = 1.0
    ) -> None:
        super().__init__(p)
        self.quarters = checks.whole_interval("quarters", quarters)
        self.axes = checked_axes("axes", axes)

    def example_hints(self) -> dict[str, Any]:
        return {"dims": 3} if {2, -3} & set(self.axes) else {}

    def describe(self, draw: Draw, frame: Frame) -> Rot90:
        plane = [spatial_axis(axis, frame) for axis in self.axes]
        if len(plane) != 2 or plane[0] == plane[1]:
            raise InputError(f"axes must be two different axes, got {self.axes}")
        return Rot90(draw.integers(*self.quarters), (plane[1], plane[0]))


class _Rotating(Transform):
    degrees: tuple[Any, ...]
    center: tuple[float, ...] | None
    interpolation: str
    fill: Any
    mask_fill: MaskFill
    padding_mode = "constant"  # also of one that was pickled without it

    def example_hints(self) -> dict[str, Any]:
        return super().example_hints() | ({"dims": 3} if len(self.degrees) == 3 else {})

    def _angles(self, draw: Draw, frame: Frame) -> NDArray:
        """`(B, 1)` in the image's plane, or for volumes `(B, 3)` about D, H and W."""
        if len(self.degrees) == 3:
            require_volume(f"{self.name} with three entries in degrees", frame.spatial_dims)
        low, high = np.array(self.degrees).T
        return draw.uniform(low, high, shape=(1 if frame.spatial_dims == 2 else 3,))

    def _warp(self, matrix: NDArray, frame: Frame, sizes: NDArray | None) -> list[Crop | Warp]:
        """Any other border is padded on first, as far as each sample's warp reads."""
        if self.padding_mode == "constant":
            return [Warp(matrix, self.interpolation, self.fill, mask_fill=self.mask_fill, size=sizes)]
        sizes, back = frame.sizes if sizes is None else sizes, invert(matrix)[:, :-1]
        ends = back[..., :-1] * sizes[:, None]
        low = np.floor(back[..., -1] + ends.clip(max=0).sum(axis=2)).astype(np.int64) - _MARGIN
        high = np.ceil(back[..., -1] + ends.clip(min=0).sum(axis=2)).astype(np.int64) + _MARGIN
        low, high = low.clip(max=0), np.maximum(high, frame.sizes)
        padding = Crop(low, high - low, Border(mode=self.padding_mode))
        return [padding, Warp(matrix @ axis_aligned(np.ones(low.shape), low), self.interpolation, size=sizes)]

    def _about_center(self, frame: Frame, linear: NDArray, shift: Any = 0) -> NDArray:
        """Matrices for a `linear` map of true lengths, whatever the shape of a voxel."""
        center = frame.center if self.center is None else _for_axes("center", self.center, frame, frame.center)
        if frame.spacing is not None:
            linear = linear * frame.spacing[:, None] / frame.spacing[..., None]
        matrix = identity(frame.sizes)
        matrix[:, :-1, :-1] = linear
        matrix[:, :-1, -1] = center + shift - (linear @ center[..., None])[..., 0]
        return matrix


class RandomRotation(_Rotating):
    """Rotate each sample counter-clockwise by a random angle.

    Args:
        degrees: `(min, max)`, or one number `d` for `(-d, d)`. Volumes rotate about each axis by that; or give three
            such entries, about D, H and W.
        interpolation: `"bilinear"`, `"nearest"` or `"bicubic"`.
        expand: Grow each image so that its corners stay. A crop or resize must follow if angles differ.
        center: The (x, y) or (x, y, z) that stays in place, in pixels; by default the middle.
        fill: The value outside the image: one, or one per channel, on the scale of the pipeline's input.
        mask_fill: The value outside the image, for masks: one, or a dict with one for each by its key.
        padding_mode: What lies outside the image: `"constant"`, `"edge"`, `"reflect"` or `"symmetric"`.
        p: The probability of applying it, for each sample.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> T.RandomRotation((90, 90))(torch.tensor([[[[1.0, 2], [3, 4]]]]))[0, 0]
        tensor([[2., 4.],
                [1., 3.]])
    """

    def __init__(
        self,
        degrees: Degrees,
        interpolation: Any = "bilinear",
        expand: bool = False,
        center: Sequence[float] | None = None,
        fill: Fill = 0,
        *,
        mask_fill: MaskFill = 0,
        padding_mode: str = "constant",
        p: float = 1.0,
    ) -> None:
        super().__init__(p)
        self.degrees = _degrees(degrees)
        self.interpolation = _options.interpolation_name(interpolation)
        self.expand = bool(expand)
        self.center = _point("center", center)
        self.fill, self.mask_fill = fills(fill, mask_fill)
        self.padding_mode = _options.padding_mode_name(padding_mode)

    def describe(self, draw: Draw, frame: Frame) -> list[Crop | Warp]:
        angles = self._angles(draw, frame)
        self.note(draw, angle=angles)
        angles = -angles
        linear = matrices.linear(angles[:, 0], np.ones(len(angles)), np.zeros((len(angles), 2)))
        matrix, sizes = self._about_center(frame, _extended_to_volumes(linear, angles, 1)), None
        if self.expand:
            matrix, sizes = _options.expanded_canvas(matrix, frame.sizes)
        return self._warp(matrix, frame, sizes)


class RandomAffine(_Rotating):
    """Shear, scale, rotate (clockwise, as in torchvision) and translate each sample by random amounts.

    Args:
        degrees: `(min, max)`, or one number `d` for `(-d, d)`. Volumes rotate about each axis by that; or give three
            such entries, about D, H and W.
        translate: The largest translation, as fractions of (width, height) or (width, height, depth). It is rounded to
            whole pixels.
        scale: `(min, max)` of the zoom, or one such range for each of (x, y) or (x, y, z), each with its own draw.
        shear: Degrees along x as `d` or `(min, max)`, or `(x min, x max, y min, y max)`.
        interpolation: `"bilinear"`, `"nearest"` or `"bicubic"`.
        fill: The value outside the image: one, or one per channel, on the scale of the pipeline's input.
        center: The (x, y) or (x, y, z) that stays in place, in pixels; by default the middle.
        mask_fill: The value outside the image, for masks: one, or a dict with one for each by its key.
        padding_mode: What lies outside the image: `"constant"`, `"edge"`, `"reflect"` or `"symmetric"`.
        keep_ratio: The axes' ranges share one draw, so that equal ranges zoom alike.
        p: The probability of applying it, for each sample.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> batch = {"image": torch.rand(1, 3, 20, 20), "boxes": torch.tensor([[[8.0, 8, 12, 12]]])}
        >>> T.RandomAffine(degrees=0, scale=(2, 2))(batch)["boxes"]
        tensor([[[ 6.,  6., 14., 14.]]])
    """

    keep_ratio = False  # also of one that was pickled without it

    def __init__(
        self,
        degrees: Degrees,
        translate: Sequence[float] | None = None,
        scale: Sequence[float | Sequence[float]] | None = None,
        shear: Range | None = None,
        interpolation: Any = "bilinear",
        fill: Fill = 0,
        center: Sequence[float] | None = None,
        *,
        mask_fill: MaskFill = 0,
        padding_mode: str = "constant",
        keep_ratio: bool = False,
        p: float = 1.0,
    ) -> None:
        super().__init__(p)
        self.degrees, self.keep_ratio = _degrees(degrees), bool(keep_ratio)
        self.translate = _point("translate", translate, 0, 1)
        self.scale = None if scale is None else _zooms(scale)
        self.shear = None if shear is None else _shear_ranges(shear)
        self.interpolation = _options.interpolation_name(interpolation)
        self.fill, self.mask_fill = fills(fill, mask_fill)
        self.padding_mode = _options.padding_mode_name(padding_mode)
        self.center = _point("center", center)

    def describe(self, draw: Draw, frame: Frame) -> list[Crop | Warp]:
        angles, shear = self._angles(draw, frame), (*(self.shear or (0, 0)), 0, 0)
        reach = frame.sizes * _for_axes("translate", self.translate or (0, 0), frame, 0)
        shift = np.rint(draw.uniform(-reach, reach, shape=reach.shape[1:]))
        is_by_axis = self.scale is not None and isinstance(self.scale[0], tuple)
        scale = np.ones(frame.batch_size) if is_by_axis else draw.uniform(*self.scale or (1, 1))
        slant = draw.uniform(shear[0:4:2], shear[1:4:2], shape=(2,))
        linear = _extended_to_volumes(matrices.linear(angles[:, 0], scale, slant), angles, scale)
        if is_by_axis:  # along the picture's own axes, before it turns
            low, high = (_for_axes("scale", ends, frame, 1) for ends in zip(*self.scale or (), strict=True))
            scale = draw.uniform(low, high, shape=(1 if self.keep_ratio else frame.spatial_dims,))
            linear = linear * scale[:, None]
        self.note(draw, angle=angles, translate=shift, scale=scale, shear=slant)
        matrix = self._about_center(frame, linear, shift)
        return self._warp(matrix, frame, None)


def _extended_to_volumes(planar: NDArray, angles: NDArray, scale: Any) -> NDArray:
    """For volumes: the map within each slice, then rotations about y and about x."""
    if angles.shape[1] == 1:
        return planar
    linear = np.zeros((len(planar), 3, 3))
    linear[:, :2, :2], linear[:, 2, 2] = planar, scale
    for plane, angle in zip(([2, 0], [1, 2]), angles.T[1:], strict=True):
        linear[:, plane] = matrices.linear(angle, 1, np.zeros((len(angle), 2))) @ linear[:, plane]
    return linear


def _degrees(degrees: Any) -> tuple[Any, ...]:
    if len(entries := checks.items(degrees)) == 3:
        return tuple(checks.symmetric_interval("degrees", entry) for entry in entries)
    return checks.symmetric_interval("degrees", degrees)


def _zooms(scale: Any) -> tuple[Any, ...]:
    ranges = checks.items(scale)
    if len(ranges) in (2, 3) and all(len(checks.items(each)) == 2 for each in ranges):
        return tuple(checks.positive_interval("scale", each) for each in ranges)
    return checks.positive_interval("scale", scale)


def _point(name: str, value: Any, low: float = -np.inf, high: float = np.inf) -> tuple[float, ...] | None:
    if value is None:
        return None
    if len(checks.items(value)) not in (2, 3):
        raise InputError(f"{name} must be (x, y) or (x, y, z), got {value!r}")
    return checks.numbers(name, value, low, high)


def _for_axes(name: str, point: tuple[float, ...], frame: Frame, default: Any) -> NDArray:
    """`(B, n)`, with `default` for a volume's z if `point` has none."""
    if len(point) == 3:
        require_volume(f"{name} with three numbers", frame.spatial_dims)
    values = np.empty(frame.sizes.shape)
    values[:] = default
    values[:, : len(point)] = point
    return values


def _shear_ranges(shear: Any) -> tuple[float, ...]:
    values = checks.items(shear)
    if len(values) not in (1, 2, 4):
        raise InputError(f"shear must be one number, (min, max) or (x min, x max, y min, y max), got {shear!r}")
    ranges = (checks.symmetric_interval("shear", values[n : n + 2], 89) for n in range(0, len(values), 2))
    return sum(ranges, ())
