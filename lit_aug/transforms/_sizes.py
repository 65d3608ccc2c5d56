"""Transforms that give each sample a size of its own. A crop or a resize to one size must follow."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lit_aug.core import checks
from lit_aug.core.errors import InputError
from lit_aug.engine import Border, Crop, Draw, Frame, Stretch
from lit_aug.engine.steps.geometry import PadToCanvas
from lit_aug.functional import _options
from lit_aug.functional._call import require_volume
from lit_aug.transforms._arguments import Fill, MaskFill, fills
from lit_aug.transforms._base import Transform
from lit_aug.transforms._markers import NO_PROBABILITY

_CORNERS = {"top_left": (0, 0), "top_right": (1, 0), "bottom_left": (0, 1), "bottom_right": (1, 1)}


class _Resizing(Transform):
    def __init__(self, interpolation: Any, antialias: bool | None, p: float) -> None:
        super().__init__(p)
        self.interpolation = _options.interpolation_name(interpolation)
        self.antialias = bool(antialias)

    def _stretch(self, sizes: Any) -> Stretch:
        return Stretch(sizes.astype(np.int64).clip(1), self.interpolation, self.antialias)


class RandomResize(_Resizing):
    """Resize each sample's short side to a random length, and keep the aspect ratio.

    The samples then differ in size, so a crop, a resize or padding to one size must follow.

    Args:
        min_size: The shortest length, in pixels.
        max_size: One more than the longest, as in torchvision.
        interpolation: `"bilinear"`, `"nearest"` or `"bicubic"`.
        antialias: Low-pass filter when shrinking.
        p: The probability of applying it, for each sample.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> batch = {"image": torch.rand(3, 3, 20, 20), "boxes": torch.tensor([0.0, 0, 20, 20]).expand(3, 1, 4)}
        >>> pipeline = T.Compose([T.RandomResize(10, 31), T.PadIfNeeded(30, 30, position="top_left")])
        >>> pipeline(batch, seed=0)["boxes"][:, 0, 2]  # each sample's new width
        tensor([20., 23., 20.])
    """

    def __init__(
        self,
        min_size: int,
        max_size: int,
        interpolation: Any = "bilinear",
        antialias: bool | None = True,
        *,
        p: float = 1.0,
    ) -> None:
        super().__init__(interpolation, antialias, p)
        self.min_size = checks.count("min_size", min_size, 1)
        self.max_size = checks.count("max_size", max_size, self.min_size + 1)

    def describe(self, draw: Draw, frame: Frame) -> Stretch:
        side = draw.integers(self.min_size, self.max_size - 1)[:, None]
        return self._stretch(side * frame.sizes // frame.sizes.min(axis=1, keepdims=True))


class ScaleJitter(_Resizing):
    """Fit each sample into `target_size`, and then scale it by a random factor (Ghiasi et al., 2021).

    The samples then differ in size, so a crop, a resize or padding to one size must follow.

    Args:
        target_size: `(width, height)`, as torchvision reads it.
        scale_range: `(min, max)` of the factor.
        interpolation: `"bilinear"`, `"nearest"` or `"bicubic"`.
        antialias: Low-pass filter when shrinking.
        size_order: `"wh"`; `"hw"` for `(height, width)`, in which other transforms take their size; or `"any"`, which
            fits the long side into the larger number and the short one into the smaller, as OpenMMLab does.
        p: The probability of applying it, for each sample.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> T.ScaleJitter((10, 30), scale_range=(2, 2))(torch.rand(1, 3, 20, 40)).shape
        torch.Size([1, 3, 10, 20])
    """

    size_order = "hw"  # of one that was pickled without it

    def __init__(
        self,
        target_size: Sequence[int],
        scale_range: Sequence[float] = (0.1, 2.0),
        interpolation: Any = "bilinear",
        antialias: bool | None = True,
        *,
        size_order: str = "wh",
        p: float = 1.0,
    ) -> None:
        super().__init__(interpolation, antialias, p)
        self.size_order = checks.one_of("size_order", size_order, ("wh", "hw", "any"))
        self.target_size = checks.size("target_size", target_size)
        self.scale_range = checks.positive_interval("scale_range", scale_range, _options.MAX_COUNT)

    def describe(self, draw: Draw, frame: Frame) -> Stretch:
        sides = frame.sides("target_size", self.target_size)
        if self.size_order == "any":
            fit = (np.sort(sides) / np.sort(frame.sizes)).min(axis=1)
            return self._stretch(frame.sizes * (fit * draw.uniform(*self.scale_range))[:, None] + 0.5)
        # torchvision's rounding settles a side that is whole.
        real = "float32" if self.size_order == "wh" else "float64"
        fit = ((sides[::-1] if self.size_order == "wh" else sides) / frame.sizes).min(axis=1).astype(real)
        return self._stretch(frame.sizes.astype(real) * (fit * draw.uniform(*self.scale_range).astype(real))[:, None])


class RandomShortestSize(_Resizing):
    """Resize each sample's short side to one of several lengths, and keep the aspect ratio.

    The samples then differ in size, so a crop, a resize or padding to one size must follow.

    Args:
        min_size: The lengths to choose from, in pixels.
        max_size: A limit on the long side.
        interpolation: `"bilinear"`, `"nearest"` or `"bicubic"`.
        antialias: Low-pass filter when shrinking.
        p: The probability of applying it, for each sample.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> T.RandomShortestSize([16], max_size=24)(torch.rand(1, 3, 20, 40)).shape
        torch.Size([1, 3, 12, 24])
    """

    def __init__(
        self,
        min_size: int | Sequence[int],
        max_size: int | None = None,
        interpolation: Any = "bilinear",
        antialias: bool | None = True,
        *,
        p: float = 1.0,
    ) -> None:
        super().__init__(interpolation, antialias, p)
        self.min_size = tuple(checks.count("min_size", side, 1) for side in checks.items(min_size) or [None])
        self.max_size = None if max_size is None else checks.count("max_size", max_size, 1)

    def describe(self, draw: Draw, frame: Frame) -> Stretch:
        scale = np.array(self.min_size)[draw.integers(0, len(self.min_size) - 1)] / frame.sizes.min(axis=1)
        scale = np.minimum(scale, (self.max_size or np.inf) / frame.sizes.max(axis=1))
        return self._stretch(frame.sizes * scale[:, None])


class RandomZoomOut(Transform):
    """Put each sample at a random place on a larger canvas (Liu et al., 2016).

    The samples then differ in size, so a crop, a resize or padding to one size must follow.

    Args:
        fill: The value outside the image: one, or one per channel, on the scale of the pipeline's input.
        side_range: `(min, max)` of the canvas' sides over the image's.
        p: The probability of applying it, for each sample.
        mask_fill: The value outside the image, for masks: one, or a dict with one for each by its key.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> canvas = T.RandomZoomOut(side_range=(2, 2), p=1)(torch.ones(1, 1, 5, 5))
        >>> canvas.shape, canvas.mean()
        (torch.Size([1, 1, 10, 10]), tensor(0.2500))
    """

    def __init__(
        self, fill: Fill = 0, side_range: Sequence[float] = (1.0, 4.0), p: float = 0.5, *, mask_fill: MaskFill = 0
    ) -> None:
        super().__init__(p)
        self.fill, self.mask_fill = fills(fill, mask_fill)
        self.side_range = checks.interval("side_range", side_range, 1, _options.MAX_COUNT)

    def describe(self, draw: Draw, frame: Frame) -> Crop:
        canvas = (frame.sizes * draw.uniform(*self.side_range)[:, None]).astype(np.int64)
        before = ((canvas - frame.sizes) * draw.uniform(shape=canvas.shape[1:])).astype(np.int64)
        return Crop(-before, canvas, Border(self.fill, mask_fill=self.mask_fill))


class PadIfNeeded(Transform):
    """Pad each image or volume up to a minimum size, or to a multiple, as albumentations does.

    Height and width each need either their minimum or their divisor. Without either, a volume keeps its depth.

    Args:
        min_height: In pixels.
        min_width: In pixels.
        pad_height_divisor: Pad the height to a multiple of this.
        pad_width_divisor: Pad the width to a multiple of this.
        position: Of the image: `"center"`, `"random"`, `"top_left"`, `"top_right"`, `"bottom_left"` or
            `"bottom_right"`. In a corner, a volume is at the front.
        min_depth: Of a volume, in voxels.
        pad_depth_divisor: Pad a volume's depth to a multiple of this.
        fill: The value outside the image: one, or one per channel, on the scale of the pipeline's input.
        padding_mode: `"constant"`, `"edge"`, `"reflect"` or `"symmetric"`.
        mask_fill: The value outside the image, for masks: one, or a dict with one for each by its key.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> T.PadIfNeeded(min_height=24, pad_width_divisor=16)(torch.rand(1, 3, 20, 20)).shape
        torch.Size([1, 3, 24, 32])
    """

    sizing = "padding"
    min_depth: int | None = None  # also of one that was pickled without them
    pad_depth_divisor: int | None = None

    def __init__(
        self,
        min_height: int | None = None,
        min_width: int | None = None,
        pad_height_divisor: int | None = None,
        pad_width_divisor: int | None = None,
        position: str = "center",
        *,
        min_depth: int | None = None,
        pad_depth_divisor: int | None = None,
        fill: Fill = 0,
        padding_mode: str = "constant",
        mask_fill: MaskFill = 0,
    ) -> None:
        super().__init__()
        self.min_height, self.pad_height_divisor = _minimum_or_divisor("height", min_height, pad_height_divisor)
        self.min_width, self.pad_width_divisor = _minimum_or_divisor("width", min_width, pad_width_divisor)
        self.min_depth = self.pad_depth_divisor = None
        if (min_depth, pad_depth_divisor) != (None, None):
            self.min_depth, self.pad_depth_divisor = _minimum_or_divisor("depth", min_depth, pad_depth_divisor)
        self.position = checks.one_of("position", position, ("center", "random", *_CORNERS))
        self.fill, self.mask_fill = fills(fill, mask_fill)
        self.padding_mode = _options.padding_mode_name(padding_mode)

    def example_hints(self) -> dict[str, Any]:
        return super().example_hints() | ({"dims": 3} if self.min_depth or self.pad_depth_divisor else {})

    def describe(self, draw: Draw, frame: Frame) -> Crop:
        dims = frame.spatial_dims
        if self.min_depth or self.pad_depth_divisor:
            require_volume(f"{self.name} with a depth", dims)
        divisors = np.array([self.pad_width_divisor or 1, self.pad_height_divisor or 1, self.pad_depth_divisor or 1])
        least = self.min_width or 1, self.min_height or 1, self.min_depth or 1
        canvas = np.maximum(_rounded_up(frame.sizes, divisors[:dims]), least[:dims])
        spare = canvas - frame.sizes
        if self.position == "random":
            before = draw.integers(0, spare, shape=(dims,))
        else:
            before = spare // 2 if self.position == "center" else spare * (*_CORNERS[self.position], 0)[:dims]
        return Crop(-before, canvas, Border(self.fill, mode=self.padding_mode, mask_fill=self.mask_fill))


class PadToLargest(Transform):
    """Pad each sample at the right and the bottom to the size of the batch's largest, as detectors take them.

    It is a pipeline's last geometry. An item with the role `"sizes"` gets each sample's `(height, width)` without the
    padding, and a dict that lacks the item gains it.

    Args:
        multiple: Round each side up to a multiple of this, such as the network's stride.
        fill: The value outside the image: one, or one per channel, on the scale of the pipeline's input. After
            `Normalize`, on the normalised scale.
        mask_fill: The value outside the image, for masks: one, or a dict with one for each by its key.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> pipeline = T.Compose([T.RandomResize(10, 31), T.PadToLargest(8)], roles={"sizes": "sizes"})
        >>> batch = pipeline({"image": torch.rand(3, 3, 20, 40)}, seed=0)
        >>> batch["image"].shape, batch["sizes"].tolist()
        (torch.Size([3, 3, 24, 48]), [[20, 40], [23, 46], [20, 40]])
    """

    is_preprocessing = True
    _fixed = NO_PROBABILITY

    def __init__(self, multiple: int = 1, *, fill: Fill = 0, mask_fill: MaskFill = 0) -> None:
        super().__init__()
        self.multiple = checks.count("multiple", multiple, 1)
        self.fill, self.mask_fill = fills(fill, mask_fill)

    def describe(self, draw: Draw, frame: Frame) -> Crop:
        canvas = _rounded_up(frame.sizes.max(axis=0), self.multiple)
        return PadToCanvas(0, canvas, Border(self.fill, mask_fill=self.mask_fill))


def _rounded_up(sizes: NDArray, multiple: Any) -> NDArray:
    return -(-sizes // multiple) * multiple


def _minimum_or_divisor(side: str, minimum: Any, divisor: Any) -> tuple[int | None, int | None]:
    if (minimum is None) == (divisor is None):
        raise InputError(f"give one of min_{side} and pad_{side}_divisor, got {minimum!r} and {divisor!r}")
    if minimum is None:
        return None, checks.count(f"pad_{side}_divisor", divisor, 1)
    return checks.count(f"min_{side}", minimum, 1), None
