"""Transforms that change the size."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lit_aug.core import checks
from lit_aug.core.errors import InputError
from lit_aug.engine import Border, Crop, Draw, Frame, Stretch
from lit_aug.engine.frame import size_text
from lit_aug.engine.steps.geometry import CropOrPad
from lit_aug.functional import _options
from lit_aug.transforms._arguments import Fill, MaskFill, Size, by_interpolation, fills, interpolations, random_box
from lit_aug.transforms._base import Transform
from lit_aug.transforms._mask_windows import Windows


class Resize(Transform):
    """Resize to `(height, width)`, or bring the short side to one number and keep the aspect ratio.

    Args:
        size: The short side, `(height, width)` or `(depth, height, width)`. None brings the long side to `max_size`.
        interpolation: `"bilinear"`, `"nearest"` or `"bicubic"`.
        max_size: A limit on the long side, when `size` is the short one.
        antialias: Low-pass filter when shrinking.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> T.Resize(10)(torch.rand(2, 3, 20, 30)).shape
        torch.Size([2, 3, 10, 15])
    """

    sizing = "fixed"

    def __init__(
        self,
        size: Size | None,
        interpolation: Any = "bilinear",
        max_size: int | None = None,
        antialias: bool | None = True,
    ) -> None:
        super().__init__()
        self.size, self.max_size = _options.resize_target(size, max_size)
        self.interpolation = _options.interpolation_name(interpolation)
        self.antialias = bool(antialias)

    def describe(self, draw: Draw, frame: Frame) -> Stretch:
        sizes = _options.resized_sizes(frame.sizes, self.size, self.max_size)
        return Stretch(sizes, self.interpolation, self.antialias)

    def needed_side(self, following: float) -> float:
        return _needed_side(self, self.size or self.max_size, following if self.p < 1 else 0)


class ResizeToFit(Transform):
    """Resize, keeping the aspect ratio, until the image just fits into `size` or just covers it.

    Args:
        size: One side, or `(height, width)`.
        interpolation: `"bilinear"`, `"nearest"` or `"bicubic"`.
        cover: Reach `size` on both axes, for a crop. Otherwise stay within it on both, for padding.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> images = torch.rand(2, 3, 20, 40)
        >>> T.ResizeToFit(10)(images).shape[2:], T.ResizeToFit(10, cover=True)(images).shape[2:]
        (torch.Size([5, 10]), torch.Size([10, 20]))
    """

    def __init__(self, size: Size, interpolation: Any = "bilinear", *, cover: bool = False) -> None:
        super().__init__()
        self.size = checks.size("size", size)
        self.interpolation = _options.interpolation_name(interpolation)
        self.cover = bool(cover)

    def describe(self, draw: Draw, frame: Frame) -> Stretch:
        excess = frame.sizes / frame.sides("size", self.size)
        shrink = excess.min(axis=1) if self.cover else excess.max(axis=1)
        return Stretch(np.rint(frame.sizes / shrink[:, None]).astype(np.int64).clip(1), self.interpolation)

    def needed_side(self, following: float) -> float:
        return _needed_side(self, self.size, following if self.p < 1 else 0)


class CenterCrop(Transform):
    """Keep the middle. As in torchvision, a smaller image is padded.

    Args:
        size: One side, `(height, width)` or `(depth, height, width)`.
        fill: The value outside the image: one, or one per channel, on the scale of the pipeline's input.
        mask_fill: The value outside the image, for masks: one, or a dict with one for each by its key.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> T.CenterCrop(2)(torch.arange(16.0).view(1, 1, 4, 4))[0, 0]
        tensor([[ 5.,  6.],
                [ 9., 10.]])
    """

    sizing = "fixed"

    def __init__(self, size: Size, *, fill: Fill = 0, mask_fill: MaskFill = 0) -> None:
        super().__init__()
        self.size = checks.size("size", size)
        self.fill, self.mask_fill = fills(fill, mask_fill)

    def describe(self, draw: Draw, frame: Frame) -> Crop:
        size = frame.sides("size", self.size)
        # Also if no sample needs it: what fuses must not depend on the batch.
        border = Border(self.fill, mask_fill=self.mask_fill)
        return CropOrPad(_options.centred_corner(frame.sizes, size), size, border)


class Pad(Transform):
    """Add a border.

    Args:
        padding: In pixels: one width, `(horizontal, vertical)` or `(left, top, right, bottom)`. For volumes also
            `(x, y, z)` or `(left, top, front, right, bottom, back)`. Negative ones crop.
        fill: The value outside the image: one, or one per channel, on the scale of the pipeline's input.
        padding_mode: `"constant"`, `"edge"`, `"reflect"` or `"symmetric"`.
        mask_fill: The value outside the image, for masks: one, or a dict with one for each by its key.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> T.Pad((2, 0), padding_mode="reflect")(torch.tensor([[[[1.0, 2, 3]]]]))
        tensor([[[[3., 2., 1., 2., 3., 2., 1.]]]])
    """

    sizing = "padding"

    def __init__(
        self, padding: Size, fill: Fill = 0, padding_mode: str = "constant", *, mask_fill: MaskFill = 0
    ) -> None:
        super().__init__()
        self.padding = _options.padding_widths(padding)
        self.fill, self.mask_fill = fills(fill, mask_fill)
        self.padding_mode = _options.padding_mode_name(padding_mode)

    def describe(self, draw: Draw, frame: Frame) -> Crop:
        before, after = _options.padding_sides(self.padding, frame.spatial_dims)
        border = Border(self.fill, mode=self.padding_mode, mask_fill=self.mask_fill)
        return Crop(-before, frame.sizes + before + after, border)


class _RandomWindow(Transform):
    """A skipped sample must still come out at `size`, so it gets the central window, not no step at all."""

    sizing = "random"

    def chosen(self, draw: Draw) -> None:
        return None

    def drawn_or_central(self, draw: Draw, drawn: NDArray, central: NDArray) -> NDArray:
        rows = super().chosen(draw)
        return drawn if rows is None else np.where(rows[:, None], drawn, central)


class RandomCrop(_RandomWindow):
    """Pad, and then cut a window of `size` out of each sample, at a random place.

    With `max_class_share` or `foreground` it looks at the batch's mask, on the host and as the steps before leave it.

    Args:
        size: One side, `(height, width)` or `(depth, height, width)`.
        padding: One width, `(horizontal, vertical)` or `(left, top, right, bottom)`. For volumes also `(x, y, z)` or
            `(left, top, front, right, bottom, back)`.
        pad_if_needed: Pad an image that is smaller than `size`, instead of raising an error.
        fill: The value outside the image: one, or one per channel, on the scale of the pipeline's input.
        padding_mode: `"constant"`, `"edge"`, `"reflect"` or `"symmetric"`.
        mask_fill: The value outside the image, for masks: one, or a dict with one for each by its key.
        allow_smaller: Along an axis that is shorter than `size`, keep it all. Padding to one size must follow.
        max_class_share: As in mmsegmentation: draw again, up to ten times, until the window has several classes and
            each covers less than this share of its labelled pixels.
        foreground: As in nnU-Net: the probability of a window around a pixel above 0 in the mask. Each such class is
            equally likely, however small. A sample without any gets a random window.
        ignore_index: A label that is no class, for those two.
        p: The probability of a random window. Other samples get the central one.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> images = torch.arange(8.0).expand(2, 1, 1, 8)
        >>> T.RandomCrop((1, 3))(images, seed=0).flatten(1)
        tensor([[0., 1., 2.],
                [2., 3., 4.]])
    """

    # Of one that was pickled without them:
    allow_smaller = False
    max_class_share: float | None = None
    foreground = 0.0
    ignore_index: int | None = None

    def __init__(
        self,
        size: Size,
        padding: Size | None = None,
        pad_if_needed: bool = False,
        fill: Fill = 0,
        padding_mode: str = "constant",
        *,
        mask_fill: MaskFill = 0,
        allow_smaller: bool = False,
        max_class_share: float | None = None,
        foreground: float = 0.0,
        ignore_index: int | None = None,
        p: float = 1.0,
    ) -> None:
        super().__init__(p)
        self.size = checks.size("size", size)
        self.padding = None if padding is None else _options.padding_widths(padding)
        self.pad_if_needed, self.allow_smaller = bool(pad_if_needed), bool(allow_smaller)
        if self.pad_if_needed and self.allow_smaller:
            raise InputError("a small image is either padded or kept, so give one of pad_if_needed and allow_smaller")
        self.fill, self.mask_fill = fills(fill, mask_fill)
        self.padding_mode = _options.padding_mode_name(padding_mode)
        self.max_class_share = (
            None if max_class_share is None else checks.number("max_class_share", max_class_share, 0, 1)
        )
        self.foreground = checks.number("foreground", foreground, 0, 1)
        self.ignore_index = None if ignore_index is None else checks.integer("ignore_index", ignore_index)

    @property
    def reads(self) -> tuple[str, ...]:
        return ("mask",) if self.foreground or self.max_class_share not in (None, 1) else ()

    def describe(self, draw: Draw, frame: Frame) -> Crop:
        size: Any = frame.sides("size", self.size)
        before, after = _options.padding_sides(self.padding or 0, frame.spatial_dims)
        if self.allow_smaller:
            size = np.minimum(frame.sizes + before + after, size)
        spare = frame.sizes + (before + after - size)
        if not self.pad_if_needed and np.count_nonzero(spare < 0):
            padded = (spare + size)[(spare < 0).any(axis=1)][0]
            raise InputError(
                f"RandomCrop's size {size[::-1]} must fit inside the image, which is {size_text(padded)} with "
                "its padding; resize first, or pass pad_if_needed=True"
            )
        lowest, highest = np.minimum(spare, 0) - before, np.maximum(spare, 0) - before
        corner = draw.integers(lowest, highest, shape=spare.shape[1:])
        if frame.targets is not None and self.reads:
            windows = Windows(corner, np.broadcast_to(size, corner.shape), lowest, highest)
            self._look(windows, draw, partial(frame.targets.masks, self._looking_name))
        if self.p < 1:
            central = _options.centred_corner(frame.sizes, size)
            corner = self.drawn_or_central(draw, corner, central)
        if self.padding is None and not self.pad_if_needed:
            return Crop(corner, size)
        return Crop(corner, size, Border(self.fill, mode=self.padding_mode, mask_fill=self.mask_fill))

    @property
    def _looking_name(self) -> str:
        return f"{self.name}({'foreground' if self.foreground else 'max_class_share'}=...)"

    def _look(self, windows: Windows, draw: Draw, masks: Callable[[NDArray], list[NDArray]]) -> None:
        is_forced = draw.fork("foreground").chance(self.foreground)
        if self.foreground:
            rows = np.flatnonzero(is_forced)
            windows.put_on_foreground(rows, masks(rows), draw.fork("pixel"), self.ignore_index)
        if self.max_class_share is not None and self.max_class_share < 1:
            rows = np.flatnonzero(~is_forced)
            windows.balance_classes(rows, masks(rows), draw.fork("again"), self.max_class_share, self.ignore_index)


class RandomResizedCrop(_RandomWindow):
    """Cut a random window out of each sample, and resize it to `size`.

    As in torchvision, a sample for which ten attempts find no window gets a central one.

    Args:
        size: One side, `(height, width)` or `(depth, height, width)`.
        scale: The range of the window's fraction of the image's area or volume.
        ratio: The range of the window's width over its height.
        interpolation: `"bilinear"`, `"nearest"` or `"bicubic"`; a list, for each sample to draw from; or `"random"`,
            which is bilinear or bicubic.
        antialias: Low-pass filter when shrinking.
        p: The probability of a random window. Other samples get the largest central one with the shape of `size`.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> T.RandomResizedCrop(8, scale=(0.5, 1))(torch.rand(4, 3, 20, 30)).shape
        torch.Size([4, 3, 8, 8])
    """

    def __init__(
        self,
        size: Size,
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        interpolation: Any = "bilinear",
        antialias: bool | None = True,
        *,
        p: float = 1.0,
    ) -> None:
        super().__init__(p)
        self.size = checks.size("size", size)
        self.scale = checks.interval("scale", scale, 0)
        self.ratio = checks.positive_interval("ratio", ratio)
        self.interpolation = interpolations(interpolation)
        self.antialias = bool(antialias)

    def describe(self, draw: Draw, frame: Frame) -> list[Crop | Stretch]:
        size = frame.sides("size", self.size)
        corner, window, all_found = random_box(draw, frame, self.scale, self.ratio, 1, 0)
        if not all_found:
            found = window > 0
            window = np.where(found, window, _largest_window(frame, *self.ratio))
            corner = np.where(found, corner, (frame.sizes - window) // 2)
        if self.p < 1:
            central = _largest_window(frame, *[size[0] / size[1]] * 2)
            window = self.drawn_or_central(draw, window, central)
            corner = self.drawn_or_central(draw, corner, (frame.sizes - central) // 2)
        filters = by_interpolation(draw, self.interpolation)
        return [Crop(corner, window), *(Stretch(size, name, self.antialias, rows=rows) for name, rows in filters)]

    def needed_side(self, following: float) -> float:
        return _needed_side(self, self.size, 0)


def _needed_side(resize: Resize | ResizeToFit | RandomResizedCrop, size: Any, if_skipped: float) -> float:
    """Shrinking first would blend the pixels that `"nearest"` picks."""
    return np.inf if "nearest" in resize.interpolation else max(if_skipped, *checks.items(size))


def _largest_window(frame: Frame, min_ratio: float, max_ratio: float) -> NDArray:
    window = frame.sizes.copy()
    window[:, :2] = np.minimum(window[:, :2], np.rint(frame.sizes[:, 1::-1] * [max_ratio, 1 / min_ratio]))
    return window.clip(1)
