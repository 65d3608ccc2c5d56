"""Argument types and draws that several transforms share."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from lit_aug.core import checks
from lit_aug.core.errors import InputError
from lit_aug.core.lazy import compiled
from lit_aug.engine import Draw, Frame
from lit_aug.functional import _options

Size = _options.Size
MaskFill = _options.MaskFill
Range = float | Sequence[float]
Fill = float | Sequence[float] | dict[Any, Any] | None
Item = TypeVar("Item")


def unwrapped(values: tuple[Item, ...]) -> Item | tuple[Item, ...]:
    """A single value without its tuple, as it is printed and stored."""
    return values[0] if len(values) == 1 else values


def positive_range(name: str, value: Range) -> tuple[float, float]:
    """`(min, max)` above 0, from that or from one number."""
    return checks.positive_interval(name, checks.number_or_interval(name, value))


def fills(fill: Fill, mask_fill: MaskFill) -> tuple[float | tuple[float, ...], MaskFill]:
    """The image's fill and the mask's. `fill` may be torchvision's dict by type, or one by role."""
    if isinstance(fill, Mapping):
        kinds = ("image", "tensor", "mask", "others")
        named = {checks.one_of("fill's key", str(getattr(k, "__name__", k)).lower(), kinds): v for k, v in fill.items()}
        mask_fill = named.get("mask", named.get("others", mask_fill))
        fill = named.get("image", named.get("tensor", named.get("others")))
    return unwrapped(_options.fill_values(fill)), _options.mask_fills(mask_fill)


def interpolations(interpolation: Any) -> str | tuple[str, ...]:
    """One name, or several to draw from. `"random"` is timm's word for bilinear or bicubic."""
    if isinstance(interpolation, str) and interpolation == "random":
        return "bilinear", "bicubic"
    return unwrapped(tuple(map(_options.interpolation_name, checks.items(interpolation) or [None])))


def by_interpolation(draw: Draw, names: str | tuple[str, ...]) -> list[tuple[str, NDArray | None]]:
    """Each interpolation with the samples that have drawn it; None is all."""
    if isinstance(names, str):
        return [(names, None)]
    drawn = np.array(names)[draw.fork("interpolation").integers(0, len(names) - 1)]
    return [(name, drawn == name) for name in dict.fromkeys(names)]


def checked_axes(name: str, value: Any) -> tuple[int, ...]:
    return tuple(checks.integer(name, axis, -3, 2) for axis in checks.items(value) or [None])


def spatial_axis(axis: int, frame: Frame) -> int:
    """The engine's number (0 is x) of an axis that is counted in the tensor's order, after batch and channels."""
    dims = frame.spatial_dims
    if not -dims <= axis < dims:
        raise InputError(f"axis must name one of the image's {dims} spatial axes, {-dims}..{dims - 1}, got {axis}")
    return dims - 1 - axis % dims


def random_box(
    draw: Draw, frame: Frame, scale: Sequence[float], ratio: Sequence[float], low: int, margin: int
) -> tuple[NDArray, NDArray, bool]:
    """The `(B, n)` corners and sides of each sample's first box that fits, and whether all found one.

    A side fits from `low` up to the image's less `margin`. Without a box, the sides are 0.
    `scale` is the box's share of the area or volume, and `ratio` its width over its height.
    """
    search, sizes = compiled("lit_aug.transforms._boxes"), np.array(frame.sizes, np.int64, order="C")
    ranges = float(scale[0]), float(scale[1]), math.log(ratio[0]) / 2, math.log(ratio[1]) / 2
    numbers, boxes = draw.uniform(shape=(2 * search.ATTEMPTS + sizes.shape[1],)), np.empty((2, *sizes.shape), np.int64)
    missing = search.first_fitting(numbers, ranges, sizes, low, margin, boxes)
    return boxes[0], boxes[1], not missing
