"""The torch back end's resampling: routes restated on the host so that the device has little to do, and then run."""

import functools
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lit_aug.core.images import to_working
from lit_aug.engine.passes import Route, Sampling, Separable
from lit_aug.engine.tables import Tables, tables_of
from lit_aug.functional import _sampling, _taps
from lit_aug.functional._arrays import Array

# Keeps rounding in grid_sample from giving a sliver of weight to a pixel outside the window.
_WINDOW_MARGIN = 2.0**-21

Terms = tuple[Array, ...]  # one small (B, K, ...) array per axis; their sum is K linear functions of the pixel centres


class Filters(NamedTuple):
    """A `Separable` that interpolates."""

    axes: list[_taps.Bags]


class Grid(NamedTuple):
    """A `Sampling` in the units and shapes that the device ops take."""

    coordinates: Terms  # in the source
    limits: tuple[Array, Array] | None  # (B, n, 1, ...): the lowest and highest, unless grid_sample's own will do
    depths: list[Terms]  # how far inside each side of some bounds a pixel is: all their low sides, then the high ones
    thin: bool  # whether a picture may be so thin that a pixel lies in the fades of both its sides
    interpolation: str
    padding_mode: str = "border"  # grid_sample's


class DeviceRoute(NamedTuple):
    rows: Array | None
    passes: list[Tables | Filters | Grid]


def device_routes(routes: list[Route], image: Tensor, fill: NDArray | None = None) -> list[DeviceRoute]:
    """`routes` with every pass restated for the device. A `fill` that is known to be zero saves work."""
    zero_fill, restated = fill is not None and not fill.any(), []
    for rows, passes in routes:
        sources = [tuple(image.shape[:1:-1]), *(each.size for each in passes)]
        steps = [
            _separable(each, source, zero_fill) if isinstance(each, Separable) else _grid(each, source, zero_fill)
            for each, source in zip(passes, sources, strict=False)
        ]
        restated.append(DeviceRoute(rows, steps))
    return restated


def follow_routes(
    image: Tensor, routes: list[DeviceRoute], fill: Tensor | None, labels: bool = False, result: Tensor | None = None
) -> Tensor:
    """Resample each row by its route, into `result` if given. With `labels`, values are copied and keep their dtype."""
    for rows, passes in routes:
        part = image if rows is None else image.index_select(0, rows)
        for each in passes:
            if isinstance(each, Tables):
                part = _copy(part, each, fill, labels)
            elif isinstance(each, Filters):
                part = _taps.filter_axes(part, each.axes, fill)
            else:
                part = _sample(part, each, fill, labels)
        if rows is None:
            return part
        result = part.new_empty(len(image), *part.shape[1:]) if result is None else result
        result.index_copy_(0, rows, part)
    assert result is not None
    return result


def _separable(separable: Separable, source: tuple[int, ...], zero_fill: bool) -> Tables | Filters:
    tables = tables_of(separable)
    if separable.interpolation == "nearest":
        return tables
    # The weights leave out the fill's share, which is all that a fill of zero needs.
    axes = [taps._replace(cover=None) if zero_fill else taps for taps in tables.axes]
    return Filters([_taps.bags_of(taps, side) for taps, side in zip(axes, source, strict=True)])


def _grid(sampling: Sampling, source: tuple[int, ...], zero_fill: bool) -> Grid:
    sides, mode = np.array(source), sampling.interpolation
    planes, limits = sampling.planes, sampling.window + np.array([[0.5], [-0.5]])
    inner = sampling.window != [np.zeros_like(sides), sides]
    if mode != "nearest":  # grid_sample's coordinates run from -1 to 1
        planes = planes * (2 / sides[:, None])
        planes[:, :, -1] -= 1
        limits = limits * (2 / sides) - 1 + inner * [[_WINDOW_MARGIN], [-_WINDOW_MARGIN]]
    if mode == "bilinear":  # grid_sample stops at the source's own edges
        limits = np.where(inner, limits, [[-np.inf], [np.inf]])
    coordinates, unlimited = _terms(planes, sampling.size), np.isinf(limits).all()
    if unlimited and zero_fill and _fades_at_source_edges(sampling, sides):
        return Grid(coordinates, None, [], False, mode, "zeros")
    low, high = limits.swapaxes(0, 1)[..., *[None] * len(source)]
    return Grid(coordinates, None if unlimited else (low, high), _depths(sampling), (sampling.reach < 1).any(), mode)


def _fades_at_source_edges(sampling: Sampling, sides: NDArray) -> bool:
    """Whether the only bounds are the source's own edges, with a fade of one pixel."""
    if sampling.bounds.shape != sampling.planes.shape:
        return False
    offsets = sampling.planes.copy()
    offsets[:, :, -1] -= sides / 2
    return max(abs(sampling.bounds - offsets).max(), abs(sampling.reach - (sides + 1) / 2).max()) < 1e-9


def _depths(sampling: Sampling) -> list[Terms]:
    """All bounds at once for pictures. One by one for volumes, where memory counts for more than launches."""
    sides = np.stack([sampling.bounds, -sampling.bounds], axis=1)
    sides[..., -1] += sampling.reach[:, None]
    count, _, bounds, columns = sides.shape
    if len(sampling.size) == 2 and bounds:
        return [_terms(sides.reshape(count, -1, columns), sampling.size)]
    return [_terms(sides[:, :, bound], sampling.size) for bound in range(bounds)]


def _terms(planes: NDArray, size: tuple[int, ...]) -> Terms:
    spatial = planes[:, :, *[None] * len(size)]
    terms = [spatial[..., n] * np.arange(0.5, side).reshape(-1, *[1] * n) for n, side in enumerate(size)]
    return *terms[:-1], terms[-1] + spatial[..., -1]


def _copy(image: Tensor, tables: Tables, fill: Tensor | None, labels: bool) -> Tensor:
    image = _taps.copy_axes(image, tables.axes)
    image = image if labels else to_working(image)
    return _taps.fill_outside(image, tables.axes, fill)


def _sample(image: Tensor, grid: Grid, fill: Tensor | None, labels: bool) -> Tensor:
    """Nothing large is kept a moment longer than it is needed: this is the peak of a stage's memory."""
    coordinates = functools.reduce(torch.add, grid.coordinates)
    if grid.limits is not None:
        coordinates.clamp_(*grid.limits)
    if grid.interpolation == "nearest":
        image = _sampling.pick_at(image, coordinates)
        image = image if labels else to_working(image)
    else:
        image = _sampling.interpolate_at(to_working(image), coordinates, grid.interpolation, grid.padding_mode)
    del coordinates
    if fill is not None:
        for terms in grid.depths:
            image = _sampling.fill_uncovered(image, _cover(terms, grid), fill)
    return image


def _cover(terms: Terms, grid: Grid) -> Tensor:
    depths = functools.reduce(torch.add, terms)
    if grid.interpolation == "nearest":
        return depths.amin(1, keepdim=True) >= 0.5
    depths = torch.minimum(*depths.chunk(2, dim=1)) if grid.thin else depths
    return depths.clamp_(0, 1).prod(1, keepdim=True)
