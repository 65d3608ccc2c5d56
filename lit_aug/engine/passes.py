"""Chooses, for each sample by itself, the cheapest passes that carry out a mapping. All on the host."""

import dataclasses
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lit_aug.engine.frame import canvas_of
from lit_aug.engine.geometry import axis_aligned
from lit_aug.engine.mapping import ANTIALIAS_FROM, UNBOUNDED, Mapping, box_bound, is_aligned, is_whole_pixel
from lit_aug.engine.transfer import take_rows
from lit_aug.functional._arrays import Array
from lit_aug.functional._taps import Taps, copy_taps, filter_taps


class Separable(NamedTuple):
    """An axis-aligned pass: one table per axis, in (x, y, z) order."""

    axes: tuple[Taps, ...]

    @property
    def size(self) -> tuple[int, ...]:
        return tuple(taps.index.shape[-1] for taps in self.axes)


@dataclass(eq=False)
class Sampling:
    """A pass under a general matrix."""

    planes: Array  # (B, n, n + 1): source coordinates of an output point
    window: Array  # (B, 2, n): the corners of the source pixels that may be read
    bounds: Array  # (B, K, n + 1): see `Mapping.planes`
    reach: Array  # (B, K)
    size: tuple[int, ...]
    interpolation: str


class Route(NamedTuple):
    """The passes for some rows of the batch. The last one fills the output's canvas."""

    rows: NDArray | None  # their indices; None is all
    passes: tuple[Separable | Sampling, ...]


def plan_routes(mapping: Mapping) -> list[Route]:
    """Group the samples by the passes they need. No sample's passes depend on another sample."""
    canvas = canvas_of(mapping.sizes)
    if mapping.filter is None:
        return [Route(None, (_separable(mapping, canvas),))]
    aligned = is_aligned(mapping.matrix) & is_aligned(mapping.planes)
    whole = is_whole_pixel(mapping.matrix) & ~aligned
    kinds = aligned + 2 * whole + 4 * _needs_first_pass(mapping, aligned, whole)
    routes = []
    for kind in np.unique(kinds):
        chosen = kinds == kind
        rows = None if chosen.all() else np.flatnonzero(chosen)
        part = take_rows(mapping, rows)
        first: tuple[Separable, ...] = ()
        if kind & 4:
            shrink, part = _shrink(part)
            first = (shrink,)
        last = _separable(part, canvas) if kind & 1 else _sampling(part, canvas, exact=kind == 2)
        routes.append(Route(rows, (*first, last)))
    return routes


def _needs_first_pass(mapping: Mapping, aligned: NDArray, whole: NDArray) -> NDArray:
    assert mapping.filter is not None
    # Shrinking and then enlarging loses detail on purpose, and one pass would bring it back.
    needed = (mapping.coarsest >= ANTIALIAS_FROM * np.maximum(mapping.spacing, 1)).any(axis=1)
    needed &= mapping.filter.interpolation != "nearest"
    if mapping.filter.antialias:
        slopes = mapping.matrix[:, :-1, :-1]
        steps = np.sqrt(np.einsum("bkn,bkn->bn", slopes, slopes))
        needed |= ~aligned & (np.maximum(steps, mapping.spacing) >= ANTIALIAS_FROM).any(axis=1)
    if mapping.filter.interpolation == "bicubic":
        needed |= ~aligned & ~whole  # its outer taps would reach past the window, so that is copied out
    return needed


def _shrink(mapping: Mapping) -> tuple[Separable, Mapping]:
    """A pass that brings the picture down to the coarsest frame's detail, and the mapping from there on."""
    corner, span = mapping.extent[:, 0], mapping.extent[:, 1] - mapping.extent[:, 0]
    shrinks = mapping.coarsest.max(axis=1, keepdims=True) >= np.sqrt(2)
    sizes = np.where(shrinks, np.rint(span / mapping.coarsest).astype(np.int64).clip(1), span)
    first = dataclasses.replace(
        mapping,
        matrix=axis_aligned(span / sizes, corner),
        sizes=sizes,
        planes=mapping.planes[:, :0],
        reach=mapping.reach[:, :0],
        resized=np.ones_like(mapping.resized),
    )
    box = np.stack([np.zeros_like(sizes), sizes], axis=1)
    matrix = axis_aligned(sizes / span, -corner * sizes / span) @ mapping.matrix
    return _separable(first, canvas_of(sizes)), dataclasses.replace(mapping, matrix=matrix, window=box, extent=box)


def _readable_window(mapping: Mapping) -> tuple[NDArray, NDArray]:
    """Windows with at least one pixel to point at, and the rows that show nothing but fill."""
    blank = (mapping.window[:, 0] >= mapping.window[:, 1]).any(axis=1)
    return np.where(blank[:, None, None], [[0], [1]], mapping.window), blank


def _separable(mapping: Mapping, canvas: tuple[int, ...]) -> Separable:
    window, blank = _readable_window(mapping)
    padding_mode = None if mapping.border is None else mapping.border.mode
    nearest = mapping.filter is not None and mapping.filter.interpolation == "nearest"
    covers = [_bounds_cover(mapping, axis, length, nearest) for axis, length in enumerate(canvas)]
    copies = (
        mapping.filter is None
        or nearest
        or (is_whole_pixel(mapping.matrix).all() and not any((cover % 1).any() for cover in covers))
    )
    axes = []
    for axis, (length, cover) in enumerate(zip(canvas, covers, strict=True)):
        slope, shift = mapping.matrix[:, axis, axis], mapping.matrix[:, axis, -1]
        centre = slope[:, None] * _centres(mapping, axis, length) + shift[:, None]
        span = window[:, 0, axis], window[:, 1, axis]
        if copies:
            position = np.floor(centre)
            if nearest:
                position = position.clip(mapping.extent[:, :1, axis], mapping.extent[:, 1:, axis] - 1)
            taps = copy_taps(position, span, padding_mode)
        else:
            assert mapping.filter is not None
            filtered = mapping.filter.antialias & (mapping.resized | (np.abs(slope) >= ANTIALIAS_FROM))
            spacing = np.where(filtered, np.abs(slope).clip(1), 1)
            taps = filter_taps(
                centre,
                spacing,
                spacing.max(),
                cubic=mapping.filter.interpolation == "bicubic",
                antialias=mapping.filter.antialias,
                extent=(mapping.extent[:, 0, axis], mapping.extent[:, 1, axis]),
                window=span,
                padding_mode=padding_mode,
            )
        axes.append(taps if taps.cover is None else _covered(taps, cover * ~blank[:, None]))
    return Separable(tuple(axes))


def _centres(mapping: Mapping, axis: int, length: int) -> NDArray:
    """Pixel centres along one axis of the canvas. Filler repeats a sample's last pixel."""
    return np.minimum(np.arange(length), mapping.sizes[:, axis, None] - 1) + 0.5


def _bounds_cover(mapping: Mapping, axis: int, length: int, hard: bool) -> NDArray:
    """`(B, length)`, or `(1, 1)` without bounds: how much of each pixel along `axis` the bounds leave."""
    dims = mapping.sizes.shape[1]
    planes, reach = mapping.planes[:, axis::dims], mapping.reach[:, axis::dims, None]
    if not planes.size:
        return np.ones((1, 1), bool)
    offsets = planes[:, :, axis, None] * _centres(mapping, axis, length)[:, None] + planes[:, :, -1:]
    inside = reach - np.abs(offsets)
    return (inside >= 0.5).all(axis=1) if hard else inside.clip(0, 1).round(9).prod(axis=1)


def _covered(taps: Taps, cover: NDArray) -> Taps:
    if taps.weight is None:
        return taps._replace(cover=taps.cover & cover.astype(bool))
    return Taps(taps.index, taps.weight * cover[:, None], taps.cover * cover)


def _sampling(mapping: Mapping, canvas: tuple[int, ...], exact: bool) -> Sampling:
    assert mapping.filter is not None
    window, blank = _readable_window(mapping)
    bounds, reach = mapping.planes, mapping.reach
    padded = mapping.window != mapping.extent
    if padded.any():
        # A side without padding is pushed out of the way: a later bound already fades that edge.
        margin = (mapping.extent[:, 1:] - mapping.extent[:, :1] + 2) * [[-1], [1]]
        box = np.where(padded, mapping.window, mapping.window + margin)
        window_planes, window_reach = box_bound(mapping.matrix[:, :-1], box, mapping.spacing)
        window_reach = np.where(padded.any(axis=1), window_reach, UNBOUNDED)
        bounds = np.concatenate([bounds, window_planes], axis=1)
        reach = np.concatenate([reach, np.where(blank[:, None], -1, window_reach)], axis=1)
    interpolation = "nearest" if exact else mapping.filter.interpolation
    return Sampling(mapping.matrix[:, :-1], window, bounds, reach, canvas, interpolation)
