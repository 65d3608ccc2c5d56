"""Turns a stage into kernel calls."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lit_aug.core.images import to_working, value_scale
from lit_aug.engine import torch_backend
from lit_aug.engine.frame import canvas_of
from lit_aug.engine.fusion import Stage
from lit_aug.engine.geometry import Crop
from lit_aug.engine.mapping import Move, fold
from lit_aug.engine.numba_backend import sampling, separable, values
from lit_aug.engine.numba_backend.threads import run_all
from lit_aug.engine.passes import Route, Sampling, Separable, plan_routes
from lit_aug.engine.pixels import Erase, PixelStep, PreparedRecolor, Rescale

Kernel = Callable[[int, int], None]  # runs samples start..stop of a route
PixelKernel = Callable[[NDArray, int, int], None]  # the same, given the route's rows

_CHUNK_BYTES = 400_000  # of output: fits the second-level cache beside its source


def run_stage(image: Tensor, stage: Stage) -> Tensor:
    """The stage's result as float32, in a buffer of its own."""
    if image.ndim != 4 or image.dtype in (torch.float64, torch.complex64, torch.complex128):
        return torch_backend.run_stage(image, stage)
    mapping = stage.mapping if stage.moves else fold([Move.of(Crop(0, stage.sizes), stage.sizes)], stage.sizes)
    routes = plan_routes(mapping)
    if not stage.moves and canvas_of(stage.sizes) != image.shape[:1:-1]:
        return torch_backend.run_stage(image, stage)  # the targets keep the larger canvas, so the image must

    moves: list[tuple[NDArray, list[Kernel]]] = []
    if stage.filter is None or stage.filter.interpolation == "bilinear" or _only_copies(routes):
        source = (image if image.dtype == torch.uint8 else to_working(image)).detach().contiguous().numpy()
        # NumPy asks for huge pages, which makes a fresh output several times cheaper than torch's.
        out = np.empty((*image.shape[:2], *canvas_of(stage.sizes)[::-1]), np.float32)
        moves = [_route_kernels(route, source, out, stage.fill) for route in routes]
        result = torch.from_numpy(out)
    else:
        result = torch_backend.run_stage(image, dataclasses.replace(stage, pixel_steps=[])).contiguous()

    for has_kernel, steps in groupby(stage.pixel_steps, key=partial(_has_kernel, channels=image.shape[1])):
        if has_kernel and not result.requires_grad:
            result = result.contiguous()
            _run(result, moves, [_pixel_kernel(step, result.numpy(), stage.sizes) for step in steps])
        else:
            _run(result, moves, [])
            result = torch_backend.run_pixel_steps(result, list(steps), stage.sizes)
        moves = []
    _run(result, moves, [])
    return result


def _only_copies(routes: list[Route]) -> bool:
    return all(isinstance(each, Separable) and each.axes[0].weight is None for route in routes for each in route.passes)


def _run(out: Tensor, moves: list[tuple[NDArray, list[Kernel]]], finishes: Sequence[PixelKernel]) -> None:
    if not moves and not finishes:
        return
    chunk = max(1, _CHUNK_BYTES * len(out) // out.nbytes)

    def job(rows: NDArray, kernels: list[Kernel], start: int) -> None:
        stop = min(start + chunk, len(rows))
        for kernel in kernels:
            kernel(start, stop)
        for finish in finishes:
            finish(rows, start, stop)

    def jobs() -> Iterator[Callable[[], None]]:
        for rows, kernels in moves or [(np.arange(len(out)), [])]:
            for start in range(0, len(rows), chunk):
                yield partial(job, rows, kernels, start)

    run_all(list(jobs()))


def _route_kernels(route: Route, source: NDArray, out: NDArray, fill: NDArray | None) -> tuple[NDArray, list[Kernel]]:
    rows = source_rows = np.arange(len(source)) if route.rows is None else route.rows
    fill = _dense(np.zeros(out.shape[1]) if fill is None else fill)
    kernels = []
    for each in route.passes:
        target, target_rows = out, rows
        if each is not route.passes[-1]:
            target = np.empty((len(rows), out.shape[1], *each.size[::-1]), np.float32)
            target_rows = np.arange(len(rows))
        divisor = np.float32(value_scale(torch.uint8) if source.dtype == np.uint8 else 1)
        arguments = source, source_rows, target, target_rows, divisor, fill
        kernels.append(_separable(each, arguments) if isinstance(each, Separable) else _sampling(each, arguments))
        source, source_rows = target, target_rows
    return rows, kernels


def _separable(tables: Separable, arguments: tuple) -> Kernel:
    indices = [_dense(taps.index, np.uint32) for taps in tables.axes]
    covers = [
        np.ones(taps.index.shape[::2], np.float32) if taps.cover is None else _dense(taps.cover) for taps in tables.axes
    ]
    weights = [_dense(taps.weight) for taps in tables.axes if taps.weight is not None]
    return partial(separable.resample if weights else separable.copy, *arguments, *indices, *covers, *weights)


def _sampling(grid: Sampling, arguments: tuple) -> Kernel:
    source = arguments[0]
    # Only quarter turns arrive as nearest. The planar kernel divides before it blends, and so is exact.
    packs = source.dtype == np.uint8 and source.shape[1] == 3 and grid.interpolation == "bilinear"
    return partial(
        sampling.sample_rgb if packs else sampling.sample_planes,
        *arguments,
        _dense(grid.planes, np.float64),
        _dense(grid.window, np.int64),
        _dense(grid.bounds, np.float64),
        _dense(grid.reach, np.float64),
    )


def _has_kernel(step: PixelStep, channels: int) -> bool:
    return isinstance(step, Rescale | Erase) or (isinstance(step, PreparedRecolor) and channels == 3)


def _pixel_kernel(step: PixelStep, out: NDArray, sizes: NDArray) -> PixelKernel:
    count, channels, _, stride = out.shape
    common = (
        out.reshape(count, channels, -1),
        np.ones(count, bool) if step.rows is None else _dense(step.rows, bool),
    )
    if isinstance(step, Rescale):
        return partial(values.rescale, *common, _dense(step.scale[..., 0, 0]), _dense(step.shift[..., 0, 0]))
    if isinstance(step, Erase):
        corners = _dense(step.start, np.int64), _dense(step.stop, np.int64)
        return partial(values.erase, *common, *corners, _dense(step.value), stride)
    assert isinstance(step, PreparedRecolor)
    mean_matrix = np.zeros_like(step.change) if step.mean_matrix is None else step.mean_matrix
    matrices = _dense(step.change), _dense(step.offset[..., 0]), _dense(mean_matrix)
    return partial(values.recolor, *common, *matrices, _dense(sizes, np.int64), stride)


def _dense(array: NDArray, dtype: type = np.float32) -> NDArray:
    """A writable C-ordered copy: any other layout would compile the kernel again."""
    return np.array(array, dtype, order="C")
