"""Folds a run of geometric steps into one mapping from output pixels to source pixels."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lit_aug.engine.geometry import Border, Filter, Flip, Geometric, Stretch, identity

ANTIALIAS_FROM = 2 - 1e-9  # the shrink factor from which a turned or sheared picture is filtered first
UNBOUNDED = 1e9
DUST = 1e-10  # a number this close to a whole one is taken as that
TIE_BREAK = 1e-6  # a nearest-neighbour sample on the line between two pixels takes the later one


class Move(NamedTuple):
    """A geometric step placed in its frame."""

    step: Geometric
    input_sizes: NDArray
    sizes: NDArray  # of the output

    @classmethod
    def of(cls, step: Geometric, sizes: NDArray) -> "Move":
        new_sizes = step.sizes_after(sizes)
        if step.rows is not None and new_sizes is not sizes:
            new_sizes = np.where(step.rows[:, None], new_sizes, sizes)
        return cls(step, sizes, new_sizes)

    @property
    def matrix(self) -> NDArray:
        """From output to input coordinates."""
        matrix, rows = self.step.locate(self.input_sizes), self.step.rows
        matrix = matrix if self.step.filter is None else _snap(matrix)
        return matrix if rows is None else np.where(rows[:, None, None], matrix, identity(self.sizes))


@dataclass(eq=False)
class Mapping:
    """Where each output pixel comes from. Arrays have one row per sample, and axes are in (x, y, z) order."""

    matrix: NDArray  # (B, n + 1, n + 1): from output to source coordinates
    sizes: NDArray  # (B, n): of the output
    window: NDArray  # (B, 2, n): the corners of the source pixels that earlier crops left
    extent: NDArray  # (B, 2, n): the same with its padding: the picture that is resampled
    planes: NDArray  # (B, K, n + 1): an output point's offsets from the middles of later frames
    reach: NDArray  # (B, K): the offset at which the picture has faded into fill
    coarsest: NDArray  # (B, n): source pixels per pixel of the coarsest frame on the way
    resized: NDArray  # (B,): whether a resize is among the steps, which antialiases at any factor
    filter: Filter | None
    border: Border | None

    @property
    def spacing(self) -> NDArray:
        """`(B, n)`: source pixels per output pixel, along each source axis."""
        return _lengths(self.matrix[:, :-1])


def fold(moves: Sequence[Move], sizes: NDArray) -> Mapping:
    """The single mapping that does what `moves` do in turn to images of `sizes`."""
    count, dims = sizes.shape
    window = extent = box_of(0, sizes)
    mapping = Mapping(
        matrix=identity(sizes),
        sizes=sizes,
        window=window,
        extent=extent,
        planes=np.empty((count, 0, dims + 1)),
        reach=np.empty((count, 0)),
        coarsest=np.ones(sizes.shape),
        resized=np.zeros(count, bool),
        filter=None,
        border=None,
    )
    whole = np.ones(count, bool)  # the rows that so far have only moved by whole pixels
    for number, move in enumerate(moves):
        step, matrix = move.step, move.matrix
        mapping.filter = mapping.filter or step.filter
        mapping.border = mapping.border or step.border
        if step.filter is not None:
            whole = whole & is_whole_pixel(matrix) & is_aligned(matrix)
            if step.filter.interpolation == "nearest":
                matrix = matrix.copy()
                matrix[:, :-1, -1] += TIE_BREAK
        if mapping.filter is not None:
            _carry_bounds(mapping, matrix)
            if step.border is not None:
                _add_bound(mapping, matrix, ~whole)
        mapping.matrix, mapping.sizes = mapping.matrix @ matrix if number else matrix, move.sizes
        if step.filter is not None:
            mapping.coarsest = np.maximum(mapping.coarsest, mapping.spacing)
        if isinstance(step, Stretch):
            mapping.resized |= True if step.rows is None else step.rows
        if not isinstance(step, Flip) and whole.any():
            _narrow(mapping, whole)
    if mapping.filter is not None:
        mapping.matrix, mapping.planes = _snap(mapping.matrix), _snap(mapping.planes)
    return mapping


def is_aligned(planes: NDArray) -> NDArray:
    """`(B,)`: whether each of the `(B, K, n + 1)` planes follows its own axis alone, in x, y, z order."""
    dims = planes.shape[2] - 1
    rows = dims if planes.shape[1] == dims + 1 else planes.shape[1]  # a whole matrix's last row is no plane
    aligned = np.ones(len(planes), bool)
    for row, axis in itertools.product(range(rows), range(dims)):
        if row % dims != axis:
            aligned &= planes[:, row, axis] == 0
    return aligned


def is_whole_pixel(matrix: NDArray) -> NDArray:
    """`(B,)`: whether pixels land one to one on pixels, as in flips, shifts and quarter turns."""
    whole = (matrix == np.rint(matrix)).all(axis=(1, 2))
    return whole & (np.abs(matrix[:, :-1, :-1]).sum(axis=(1, 2)) == matrix.shape[1] - 1)


def box_of(start: NDArray | int, stop: NDArray) -> NDArray:
    """`(B, 2, n)` from two corners."""
    box = np.empty((len(stop), 2, stop.shape[1]), np.int64)
    box[:, 0], box[:, 1] = start, stop
    return box


def box_bound(planes: NDArray, box: NDArray, fade: NDArray) -> tuple[NDArray, NDArray]:
    """Planes and reach that test the coordinates `planes` against `box`, fading over `fade` pixels."""
    planes = planes.copy()
    planes[:, :, -1] -= (box[:, 0] + box[:, 1]) / 2
    return planes / fade[:, :, None], (box[:, 1] - box[:, 0]) / 2 / fade + 0.5


def _lengths(planes: NDArray) -> NDArray:
    slopes = planes[:, :, :-1]
    return np.sqrt(np.einsum("bkn,bkn->bk", slopes, slopes))


def _snap(matrix: NDArray) -> NDArray:
    """Remove rounding dust, so that a quarter turn is recognised as a whole-pixel move."""
    whole = np.rint(matrix)
    return np.where(np.abs(matrix - whole) < DUST, whole, matrix)


def _narrow(mapping: Mapping, rows: NDArray) -> None:
    """For `rows`, the current frame is a box of source pixels: nothing outside it may be read again."""
    corner = np.rint(mapping.matrix[:, :-1, -1]).astype(np.int64)
    opposite = corner + np.where(mapping.matrix.diagonal(0, 1, 2)[:, :-1] < 0, -mapping.sizes, mapping.sizes)
    box = box_of(np.minimum(corner, opposite), np.maximum(corner, opposite))
    mapping.extent = box if rows.all() else np.where(rows[:, None, None], box, mapping.extent)
    if mapping.border is None or mapping.border.mode == "constant":  # a mirror shows what lies outside
        mapping.window = np.minimum(np.maximum(mapping.extent, mapping.window[:, :1]), mapping.window[:, 1:])


def _add_bound(mapping: Mapping, matrix: NDArray, rows: NDArray) -> None:
    """Test, for `rows`, that the point lies inside the frame which `matrix` reads from."""
    assert mapping.filter is not None
    spacing = _lengths(matrix[:, :-1])
    fade = np.where((spacing >= ANTIALIAS_FROM) & mapping.filter.antialias, spacing, 1)
    planes, reach = box_bound(matrix[:, :-1], box_of(0, mapping.sizes), fade)
    mapping.planes = np.concatenate([mapping.planes, planes], axis=1)
    mapping.reach = np.concatenate([mapping.reach, np.where(rows[:, None], reach, UNBOUNDED)], axis=1)


def _carry_bounds(mapping: Mapping, matrix: NDArray) -> None:
    """Express the bounds in the next frame. Their fade keeps its width in pixels, whatever the zoom."""
    if mapping.planes.size:
        planes = mapping.planes @ matrix
        zoom = _lengths(planes) / _lengths(mapping.planes)
        mapping.planes, mapping.reach = planes / zoom[:, :, None], (mapping.reach - 0.5) / zoom + 0.5
