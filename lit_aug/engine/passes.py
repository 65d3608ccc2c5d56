"""Chooses, for each sample by itself, the cheapest passes that carry out a mapping. All on the host."""

import dataclasses
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lit_aug.engine.frame import canvas_of
from lit_aug.engine.geometry import axis_aligned
from lit_aug.engine.mapping import ANTIALIAS_FROM, UNBOUNDED, Mapping, box_bound, box_of, is_aligned, is_whole_pixel
from lit_aug.engine.transfer import take_rows
from lit_aug.functional._arrays import Array

SLACK = 1e-6  # more than rounding can add up to
HALF = 0.5 + SLACK  # added before rounding down, so that rounding does not settle a tie
SHRINKS_FROM = 2**0.5  # below this factor, a first pass only copies the picture out


@dataclass(eq=False)
class Separable:
    """An axis-aligned pass.

    A line holds one axis of one sample: the slope and shift from output to source coordinates, the filter's
    stretch, the output's true length, and both ends of `Mapping.extent` and of `Mapping.window`.
    """

    lines: NDArray  # (B, n, 8)
    bounds: NDArray  # (B, K, n + 1): see `Mapping.planes`
    reach: NDArray  # (B, K)
    blank: NDArray  # (B,): whether the sample shows nothing but fill
    size: tuple[int, ...]
    interpolation: str  # "nearest" for a plain copy
    antialias: bool
    padding_mode: str | None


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


def plan_routes(mapping: Mapping, resting: NDArray | None = None) -> list[Route]:
    """Group the samples by the passes they need, `resting` ones first and with none.

    No sample's passes depend on another sample.
    """
    canvas = canvas_of(mapping.sizes)
    if mapping.filter is None and resting is None:
        return [Route(None, (_separable(mapping, canvas),))]
    kinds = np.ones(len(mapping.sizes), int)
    if mapping.filter is not None:
        aligned = is_aligned(mapping.matrix) & is_aligned(mapping.planes)
        whole = is_whole_pixel(mapping.matrix) & ~aligned
        if whole.any():
            whole &= _cut_between_pixels(mapping.planes, mapping.reach)
        kinds = aligned + 2 * whole + 4 * _needs_first_pass(mapping, aligned, whole)
    routes = []
    if resting is not None:
        kinds[resting] = -1
        routes.append(Route(np.flatnonzero(resting), ()))
    for kind in np.flatnonzero(np.bincount(kinds[kinds >= 0])):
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


def _cut_between_pixels(bounds: NDArray, reach: NDArray) -> NDArray:
    """`(B,)`: whether no bound leaves part of a pixel, as that of two turns which add up to a quarter would."""
    terms = np.dstack([bounds[..., :-1], reach + bounds[..., -1] + 0.5, 2 * reach])
    return ((abs(terms - np.rint(terms)) < SLACK).all(axis=2) | (reach > UNBOUNDED / 2)).all(axis=1)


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
    shrinks = mapping.coarsest.max(axis=1, keepdims=True) >= SHRINKS_FROM
    sizes = np.where(shrinks, np.floor(span / mapping.coarsest + HALF).astype(np.int64).clip(1), span)
    first = dataclasses.replace(
        mapping,
        matrix=axis_aligned(span / sizes, corner),
        sizes=sizes,
        planes=mapping.planes[:, :0],
        reach=mapping.reach[:, :0],
        resized=np.ones_like(mapping.resized),
    )
    box = box_of(0, sizes)
    matrix = axis_aligned(sizes / span, -corner * sizes / span) @ mapping.matrix
    return _separable(first, canvas_of(sizes)), dataclasses.replace(mapping, matrix=matrix, window=box, extent=box)


def _readable_window(mapping: Mapping) -> tuple[NDArray, NDArray]:
    """Windows with at least one pixel to point at, and the rows that show nothing but fill."""
    empty = mapping.window[:, 0] >= mapping.window[:, 1]
    if not empty.any():
        return mapping.window, np.zeros(len(empty), bool)
    blank = np.logical_or.reduce(empty, axis=1)
    return np.where(blank[:, None, None], [[0], [1]], mapping.window), blank


def _separable(mapping: Mapping, canvas: tuple[int, ...]) -> Separable:
    window, blank = _readable_window(mapping)
    interpolation, antialias = mapping.filter or ("nearest", False)
    if interpolation != "nearest" and (mapping.reach > UNBOUNDED / 2).all() and is_whole_pixel(mapping.matrix).all():
        interpolation, antialias = "nearest", False
    slope = mapping.matrix.diagonal(0, 1, 2)[:, :-1]
    spacing = np.ones(1)
    if antialias:
        shrink = np.abs(slope)
        spacing = np.where(mapping.resized[:, None] | (shrink >= ANTIALIAS_FROM), np.maximum(shrink, 1), 1)
    lines = np.empty((*slope.shape, 8))
    ends = (box[:, end] for box in (mapping.extent, window) for end in (0, 1))
    for column, values in enumerate((slope, mapping.matrix[:, :-1, -1], spacing, mapping.sizes, *ends)):
        lines[..., column] = values
    padding_mode = None if mapping.border is None else mapping.border.mode
    return Separable(lines, mapping.planes, mapping.reach, blank, canvas, interpolation, antialias, padding_mode)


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
