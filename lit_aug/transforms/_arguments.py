"""Argument types and draws that several transforms share."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lit_aug.core import checks
from lit_aug.core.errors import InputError
from lit_aug.engine import Draw, Frame
from lit_aug.functional import _options

Size = _options.Size
Range = float | Sequence[float]
Fill = float | Sequence[float] | dict[Any, Any] | None

_ATTEMPTS = 10  # at a random box, as in torchvision


def fills(fill: Fill, mask_fill: float) -> tuple[float | tuple[float, ...], float]:
    """The image's fill and the mask's. `fill` may be torchvision's dict by type, or one by role."""
    if isinstance(fill, Mapping):
        kinds = ("image", "tensor", "mask", "others")
        named = {checks.one_of("fill's key", str(getattr(k, "__name__", k)).lower(), kinds): v for k, v in fill.items()}
        mask_fill = named.get("mask", named.get("others", mask_fill))
        fill = named.get("image", named.get("tensor", named.get("others")))
    values = _options.fill_values(fill)
    return values[0] if len(values) == 1 else values, checks.number("mask_fill", mask_fill)


def spatial_axis(axis: int, frame: Frame) -> int:
    """The engine's number (0 is x) of an axis that is counted in the tensor's order, after batch and channels."""
    dims = frame.spatial_dims
    if not -dims <= axis < dims:
        raise InputError(f"axis must name one of the image's {dims} spatial axes, {-dims}..{dims - 1}, got {axis}")
    return dims - 1 - axis % dims


def random_box(
    draw: Draw, frame: Frame, scale: Sequence[float], ratio: Sequence[float], low: int, high: NDArray
) -> tuple[NDArray, NDArray]:
    """Each sample's first box with sides in `low..high`, `(B, n)`, and `(B, 1)` whether it found one.

    `scale` is the box's share of the area or volume, and `ratio` its width over its height.
    """
    share = draw.uniform(scale[0], scale[1], shape=(_ATTEMPTS,)).T ** (1 / frame.spatial_dims)
    stretch = np.exp(draw.uniform(math.log(ratio[0]) / 2, math.log(ratio[1]) / 2, shape=(_ATTEMPTS,)).T)
    side = np.sqrt(frame.width * frame.height) * share
    tried = np.rint(np.array([side * stretch, side / stretch, *[depth * share for depth in frame.sizes.T[2:]]]))
    fitting = np.logical_and.reduce((tried >= low) & (tried <= high.T[:, None]))
    rows, first = np.arange(frame.batch_size), fitting.argmax(axis=0)
    return tried[:, first, rows].T.astype(np.int64), fitting[first, rows, None]
