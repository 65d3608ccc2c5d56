"""The reference back end: any device, differentiable, and it never reads a value back."""

import functools
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lit_aug.core.images import to_working
from lit_aug.engine.frame import canvas_of
from lit_aug.engine.fusion import Stage
from lit_aug.engine.passes import Route, Sampling, Separable, plan_routes
from lit_aug.engine.pixels import PixelStep
from lit_aug.engine.tables import Tables, tables_of
from lit_aug.engine.transfer import send, take_rows
from lit_aug.functional import _sampling
from lit_aug.functional._arrays import Array, real_dtype
from lit_aug.functional._call import join_complex, split_complex
from lit_aug.functional._taps import copy_axes, coverage, resample_axes

# Keeps rounding in grid_sample from giving a sliver of weight to a pixel outside the window.
_WINDOW_MARGIN = 2.0**-21


class Grid(NamedTuple):
    """A `Sampling` in the units and shapes that the device ops take."""

    coordinates: tuple[Array, ...]  # per axis, (B, n, ...) terms whose sum is the source coordinates
    low: Array  # (B, n, 1, ...): their limits
    high: Array
    depths: tuple[Array, ...] | None  # likewise (B, 2 K, ...): how far inside each side of each bound a pixel is
    thin: bool  # whether a picture may be so thin that a pixel lies in the fades of both its sides
    interpolation: str


class DeviceRoute(NamedTuple):
    rows: Array | None
    passes: list[Tables | Grid]


class Group(NamedTuple):
    """Neighbouring pixel steps that apply to the same rows."""

    rows: Array | None
    sizes: Array | None
    steps: list[PixelStep]


def run_stage(image: Tensor, stage: Stage) -> Tensor:
    """The stage's result, in the working dtype."""
    keeps_canvas = canvas_of(stage.sizes) == image.shape[:1:-1]
    routes = (
        device_routes(plan_routes(stage.mapping, stage.resting if keeps_canvas else None), image) if stage.moves else []
    )
    fill = stage.fill
    if fill is not None and image.is_complex():
        fill = np.concatenate([fill, np.zeros_like(fill)])
    routes, device_fill, groups = send(
        (routes, _per_channel(fill, image), _groups(stage.pixel_steps, stage.sizes, image, bool(routes))),
        image.device,
        real_dtype(image),
    )
    if not routes:
        working = to_working(image)
        return _apply_groups(working, groups, owned=stage.may_overwrite or working is not image)
    return _apply_groups(_moved(image, routes, device_fill, stage), groups, owned=True)


def _moved(image: Tensor, routes: list[DeviceRoute], fill: Tensor | None, stage: Stage) -> Tensor:
    source, result = split_complex(image), None
    if not routes[0].passes:  # the resting rows
        routes, result = routes[1:], to_working(source)
        result = result.clone() if result is image and not stage.may_overwrite else result
    moved = follow_routes(source, routes, fill, result=result)
    return join_complex(moved.clamp(0, 1) if stage.overshoots else moved, image)


def run_pixel_steps(image: Tensor, steps: Sequence[PixelStep], sizes: NDArray) -> Tensor:
    """Apply `steps` to a working image that the caller gives up."""
    groups = send(_groups(steps, sizes, image, False), image.device, real_dtype(image))
    return _apply_groups(image, groups, owned=True)


def device_routes(routes: list[Route], image: Tensor) -> list[DeviceRoute]:
    """`routes` with every pass restated for the device."""
    restated = []
    for rows, passes in routes:
        sources = [tuple(image.shape[:1:-1]), *(each.size for each in passes)]
        steps = [
            tables_of(each) if isinstance(each, Separable) else _grid(each, np.array(source))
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
                part = _separable(part, each, fill, labels)
            else:
                part = _sample(part, each, fill, labels)
        if rows is None:
            return part
        result = part.new_empty(len(image), *part.shape[1:]) if result is None else result
        result.index_copy_(0, rows, part)
    assert result is not None
    return result


def _per_channel(values: NDArray | None, image: Tensor) -> NDArray | None:
    return None if values is None else values.reshape(-1, *[1] * (image.ndim - 2))


def _grid(sampling: Sampling, source: NDArray) -> Grid:
    planes, limits = sampling.planes, sampling.window + np.array([[0.5], [-0.5]])
    if sampling.interpolation != "nearest":  # grid_sample's coordinates run from -1 to 1
        planes = planes * (2 / source[:, None])
        planes[:, :, -1] -= 1
        inner = sampling.window != [np.zeros_like(source), source]
        limits = limits * (2 / source) - 1 + inner * [[_WINDOW_MARGIN], [-_WINDOW_MARGIN]]
    depths = np.concatenate([sampling.bounds, -sampling.bounds], axis=1)
    depths[..., -1] += np.tile(sampling.reach, 2)
    low, high = limits.swapaxes(0, 1)[..., *[None] * len(source)]
    terms, thin = _terms(depths, sampling.size) if depths.size else None, bool((sampling.reach < 1).any())
    return Grid(_terms(planes, sampling.size), low, high, terms, thin, sampling.interpolation)


def _terms(planes: NDArray, size: tuple[int, ...]) -> tuple[NDArray, ...]:
    """Linear functions of the pixel centres as one small array per axis, so that the device only adds."""
    spatial = planes[:, :, *[None] * len(size)]
    terms = [spatial[..., n] * np.arange(0.5, side).reshape(-1, *[1] * n) for n, side in enumerate(size)]
    return *terms[:-1], terms[-1] + spatial[..., -1]


def _separable(image: Tensor, tables: Tables, fill: Tensor | None, labels: bool) -> Tensor:
    if not labels:
        return resample_axes(image, tables.axes, fill)
    image = copy_axes(image, tables.axes)
    return image if fill is None else image.where(coverage(image, tables.axes), fill)


def _sample(image: Tensor, grid: Grid, fill: Tensor | None, labels: bool) -> Tensor:
    """Nothing large is kept a moment longer than it is needed: this is the peak of a stage's memory."""
    coordinates = functools.reduce(torch.add, grid.coordinates).clamp_(grid.low, grid.high)
    if grid.interpolation == "nearest":
        image = _sampling.pick_at(image, coordinates)
        image = image if labels else to_working(image)
    else:
        image = _sampling.interpolate_at(to_working(image), coordinates, grid.interpolation)
    del coordinates
    if grid.depths is None or fill is None:
        return image
    depths = functools.reduce(torch.add, grid.depths)
    depths = torch.minimum(*depths.chunk(2, dim=1)) if grid.thin else depths
    cover = (
        depths.amin(1, keepdim=True) >= 0.5
        if grid.interpolation == "nearest"
        else depths.clamp_(0, 1).prod(1, keepdim=True)
    )
    del depths
    return _sampling.fill_uncovered(image, cover, fill)


def _groups(steps: Sequence[PixelStep], sizes: NDArray, image: Tensor, moved: bool) -> list[Group]:
    has_filler = (sizes != (canvas_of(sizes) if moved else image.shape[:1:-1])).any()
    groups = []
    for _, neighbours in groupby(steps, key=lambda step: id(step.rows)):
        alike = list(neighbours)
        rows = None if alike[0].rows is None else np.flatnonzero(alike[0].rows)
        if rows is None or len(rows):
            groups.append(Group(rows, *take_rows((sizes if has_filler else None, alike), rows)))
    return groups


def _apply_groups(image: Tensor, groups: list[Group], owned: bool) -> Tensor:
    for rows, sizes, steps in groups:
        if rows is None:
            for step in steps:
                result = step.apply(image, sizes)
                image, owned = result, owned or result.untyped_storage() is not image.untyped_storage()
            continue
        part = image.index_select(0, rows)
        for step in steps:
            part = step.apply(part, sizes)
        if owned and 0 not in image.stride() and not (torch.is_grad_enabled() and image.requires_grad):
            image.index_copy_(0, rows, part)
        else:
            image, owned = image.contiguous().index_copy(0, rows, part), True
    return image
