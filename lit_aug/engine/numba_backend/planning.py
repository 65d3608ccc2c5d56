"""Gives each sample its passes in one compiled call. `engine.passes` is the reference, and explains the terms.

NumPy takes longer to plan a batch of small pictures than the kernels take to make it.
"""

import math
from collections.abc import Sequence
from itertools import dropwhile
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lit_aug.engine.geometry import Border, Crop, Filter, Flip, Stretch, Warp
from lit_aug.engine.mapping import ANTIALIAS_FROM, UNBOUNDED, Move
from lit_aug.engine.numba_backend import folding
from lit_aug.engine.numba_backend.compiler import inlined, kernel, routine
from lit_aug.engine.numba_backend.folding import Folded, Moves, fold, is_aligned, is_whole_pixel, length, set_bound
from lit_aug.engine.numba_backend.taps import INTERPOLATIONS, PADDINGS, Rules, mirrors
from lit_aug.engine.passes import HALF, SHRINKS_FROM, SLACK
from lit_aug.engine.steps import active_rows

ALIGNED, EXACT, FIRST_PASS = 1, 2, 4  # the bits of a route


class Plan(NamedTuple):
    """One row for each sample of the batch; see `Separable` and `Sampling`."""

    routes: Any  # (B,)
    lines: Any  # (2, B, n, 8): of the first pass, and of an aligned last one
    blank: Any  # (2, B): likewise
    planes: Any  # (B, n, n + 1)
    window: Any  # (B, 2, n)
    bounds: Any  # (B, K, n + 1)
    reach: Any  # (B, K)


def rules_of(filter: Filter | None, border: Border | None) -> Rules:
    interpolation, antialias = filter or ("nearest", False)
    return INTERPOLATIONS.index(interpolation), int(antialias), PADDINGS.index(border.mode if border else None)


def plan_passes(moves: Sequence[Move], rules: Rules) -> Plan:
    count, dims = moves[0].sizes.shape
    kinds, terms = [], np.empty((len(moves), count, dims, dims + 1))
    for k, (step, sizes, _) in enumerate(moves):
        kind, axis = folding.STRETCH, 0
        if isinstance(step, Flip):
            kind, axis = folding.FLIP, step.axis
        elif isinstance(step, Crop):
            kind, terms[k, :, :, -1] = folding.CROP, step.corner
        elif isinstance(step, Warp):
            kind, terms[k] = folding.FORWARD, np.asarray(step.matrix)[..., :-1, :]
        elif not isinstance(step, Stretch):
            kind, terms[k] = folding.BACKWARD, step.locate(sizes)[:, :-1]
        kinds.append((kind, axis, step.border is not None))
    sizes = np.array([moves[0].input_sizes, *[move.sizes for move in moves]], np.int64, order="C")
    filtered = list(dropwhile(lambda kind: kind[0] < folding.STRETCH, kinds))
    bounds = dims * (1 + sum([has_border for _, _, has_border in filtered])) if filtered else 0
    plan = Plan(
        np.empty(count, np.int64),
        np.empty((2, count, dims, 8)),
        np.empty((2, count), bool),
        np.empty((count, dims, dims + 1)),
        np.empty((count, 2, dims), np.int64),
        np.empty((count, bounds, dims + 1)),
        np.empty((count, bounds)),
    )
    active = active_rows([move.step for move in moves], count)
    _plan(np.array(kinds, np.int64), active, terms, sizes, (0,) * dims, rules, *plan)
    return plan


@kernel
def _plan(
    kinds: NDArray,
    active: NDArray,
    terms: NDArray,
    sizes: NDArray,
    axes: tuple[int, ...],
    rules: Rules,
    routes: NDArray,
    lines: NDArray,
    blank: NDArray,
    planes: NDArray,
    window: NDArray,
    bounds: NDArray,
    reach: NDArray,
) -> None:
    """Only the length of `axes` counts. It is known when compiling, so the loops over it are unrolled."""
    moves, dims, (radius, antialias, padding) = Moves(kinds, active, terms, sizes), len(axes), rules
    extent, coarsest, move = np.empty((2, dims), np.int64), np.empty(dims), np.empty((dims, dims + 1))
    for b in range(len(routes)):
        to, size = Folded(planes[b], window[b], bounds[b], reach[b], extent, coarsest), sizes[len(kinds), b]
        resized = fold(moves, b, dims, radius == 0, antialias != 0, mirrors(padding), to, move)
        route = _route(to, radius, antialias) if reach.shape[1] else ALIGNED
        if route & FIRST_PASS:
            blank[0, b] = _shrink(to, antialias, lines[0, b])
        padded = not route & ALIGNED and _bound_padding(to)
        blank[1, b] = _make_readable(to, dims)
        if padded and blank[1, b]:
            reach[b, reach.shape[1] - 1] = -1
        for axis in range(dims if route & ALIGNED else 0):
            slope = to.planes[axis, axis]
            spacing = max(abs(slope), 1) if antialias and (resized or abs(slope) >= ANTIALIAS_FROM) else 1
            _set_line(lines[1, b, axis], slope, to.planes[axis, dims], spacing, size[axis], to, axis)
        routes[b] = route


@routine
def _route(to: Folded, radius: int, antialias: int) -> int:
    aligned = is_aligned(to.planes) and is_aligned(to.bounds)
    exact = not aligned and is_whole_pixel(to.planes) and _cut_between_pixels(to.bounds, to.reach)
    first = radius == 2 and not aligned and not exact
    for axis in range(len(to.planes)):
        spacing, step = length(to.planes[axis]), 0.0
        for row in range(len(to.planes)):
            step += to.planes[row, axis] ** 2
        first |= radius > 0 and to.coarsest[axis] >= ANTIALIAS_FROM * max(spacing, 1)
        first |= antialias != 0 and not aligned and max(math.sqrt(step), spacing) >= ANTIALIAS_FROM
    return ALIGNED * aligned + EXACT * exact + FIRST_PASS * first


@inlined
def _cut_between_pixels(bounds: NDArray, reach: NDArray) -> bool:
    dims, between = bounds.shape[1] - 1, True
    for k in range(len(reach)):
        for term in (bounds[k, 0], bounds[k, 1], bounds[k, dims - 1], reach[k] + bounds[k, dims] + 0.5, 2 * reach[k]):
            between &= abs(term - np.rint(term)) < SLACK or reach[k] > UNBOUNDED / 2
    return between


@routine
def _shrink(to: Folded, antialias: int, lines: NDArray) -> bool:
    """Fill the first pass's `lines`, and make `to` start from its result. Returns whether that is blank."""
    dims, shrinks = len(lines), False
    blank = _make_readable(to, dims)
    for axis in range(dims):
        shrinks |= to.coarsest[axis] >= SHRINKS_FROM
    for axis in range(dims):
        corner, span = to.extent[0, axis], to.extent[1, axis] - to.extent[0, axis]
        size = max(1, math.floor(span / to.coarsest[axis] + HALF)) if shrinks else span
        _set_line(lines[axis], span / size, corner, span / size if antialias else 1, size, to, axis)
        for column in range(dims + 1):
            to.planes[axis, column] *= size / span
        to.planes[axis, dims] -= corner * size / span
        to.window[0, axis] = to.extent[0, axis] = 0
        to.window[1, axis] = to.extent[1, axis] = size
    return blank


@routine
def _bound_padding(to: Folded) -> bool:
    """Use the spare bounds to fade the picture into its padding. Returns whether it has any."""
    dims, padded = len(to.planes), False
    for axis in range(dims):
        low, high, first, end = to.window[0, axis], to.window[1, axis], to.extent[0, axis], to.extent[1, axis]
        if low != first or high != end:
            margin, k, padded = end - first + 2, len(to.reach) - dims + axis, True
            low, high = low - margin * (low == first), high + margin * (high == end)
            to.reach[k] = set_bound(to.bounds[k], to.planes[axis], low, high, length(to.planes[axis]))
    return padded


@inlined
def _make_readable(to: Folded, dims: int) -> bool:
    """Give an empty window one pixel to point at. Returns whether it was empty."""
    blank = False
    for axis in range(dims):
        blank |= to.window[0, axis] >= to.window[1, axis]
    for axis in range(dims if blank else 0):
        to.window[0, axis], to.window[1, axis] = 0, 1
    return blank


@inlined
def _set_line(line: NDArray, slope: float, shift: float, spacing: float, size: int, to: Folded, axis: int) -> None:
    line[0], line[1], line[2], line[3] = slope, shift, spacing, size
    line[4], line[5], line[6], line[7] = to.extent[0, axis], to.extent[1, axis], to.window[0, axis], to.window[1, axis]
