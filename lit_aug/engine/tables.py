"""Spells an axis-aligned pass out as one table per axis, on the host."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lit_aug.engine.passes import Separable
from lit_aug.functional._taps import Taps, copy_taps, filter_taps


class Tables(NamedTuple):
    axes: tuple[Taps, ...]  # in (x, y, z) order


def tables_of(separable: Separable) -> Tables:
    return Tables(tuple(_table(separable, axis) for axis in range(len(separable.size))))


def _table(separable: Separable, axis: int) -> Taps:
    slope, shift, spacing, size, first, end, low, high = separable.lines[:, axis].T
    # Filler repeats a sample's last pixel.
    pixels = np.minimum(np.arange(separable.size[axis]), size[:, None] - 1) + 0.5
    centre = slope[:, None] * pixels + shift[:, None]
    if separable.interpolation == "nearest":
        position = np.floor(centre).clip(first[:, None], end[:, None] - 1)
        taps = copy_taps(position, (low, high), separable.padding_mode)
    else:
        taps = filter_taps(
            centre,
            spacing,
            spacing.max(),
            cubic=separable.interpolation == "bicubic",
            antialias=separable.antialias,
            extent=(first, end),
            window=(low, high),
            padding_mode=separable.padding_mode,
        )
    if taps.cover is None:
        return taps
    cover = _cover_of_bounds(separable, axis, pixels) * ~separable.blank[:, None]
    if taps.weight is None:
        return taps._replace(cover=taps.cover & cover)
    return Taps(taps.index, taps.weight * cover[:, None], taps.cover * cover)


def _cover_of_bounds(separable: Separable, axis: int, pixels: NDArray) -> NDArray:
    """`(B, length)`, or `(1, 1)` without bounds: how much of each pixel along `axis` the bounds leave."""
    dims = len(separable.size)
    planes, reach = separable.bounds[:, axis::dims], separable.reach[:, axis::dims, None]
    if not planes.size:
        return np.ones((1, 1), bool)
    inside = reach - np.abs(planes[:, :, axis, None] * pixels[:, None] + planes[:, :, -1:])
    if separable.interpolation == "nearest":
        return (inside >= 0.5).all(axis=1)
    return inside.clip(0, 1).round(9).prod(axis=1)
