"""Argument types and draws that several transforms share."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lit_aug.core import checks
from lit_aug.functional import _options

Size = int | Sequence[int]
Range = float | Sequence[float]
Fill = float | Sequence[float] | dict[Any, Any] | None

ATTEMPTS = 10  # at a random box, as in torchvision


def fills(fill: Fill, mask_fill: float) -> tuple[float | tuple[float, ...], float]:
    """The image's fill and the mask's. `fill` may be torchvision's dict by type, or one by role."""
    if isinstance(fill, Mapping):
        kinds = ("image", "tensor", "mask", "others")
        named = {checks.one_of("fill's key", getattr(k, "__name__", k).lower(), kinds): v for k, v in fill.items()}
        mask_fill = named.get("mask", named.get("others", mask_fill))
        fill = named.get("image", named.get("tensor", named.get("others")))
    values = _options.fill_values(fill)
    return values[0] if len(values) == 1 else values, checks.number("mask_fill", mask_fill)


def first_fit(tried: NDArray, fits: NDArray) -> tuple[NDArray, NDArray]:
    """From `(B, attempts, n)` boxes: each sample's first that fits on every axis, and `(B, 1)` if any did."""
    fitting = np.logical_and.reduce(list(np.moveaxis(fits, -1, 0)))
    rows, first = np.arange(len(tried)), fitting.argmax(axis=1)
    return tried[rows, first], fitting[rows, first, None]
