"""Turns a stage into kernel calls."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lit_aug.core.threads import run_all
from lit_aug.engine import torch_backend
from lit_aug.engine.frame import canvas_of
from lit_aug.engine.fusion import Stage
from lit_aug.engine.geometry import Crop
from lit_aug.engine.mapping import Move, fold
from lit_aug.engine.numba_backend import sampling, taps
from lit_aug.engine.numba_backend.buffers import new_images
from lit_aug.engine.numba_backend.finishes import Finish, finishes_for, has_kernel
from lit_aug.engine.numba_backend.layout import dense, planes_of, source_of
from lit_aug.engine.numba_backend.separable import separable
from lit_aug.engine.passes import Route, Sampling, Separable, plan_routes

Kernel = Callable[[int, int], None]  # runs samples start..stop of a route
Moves = list[tuple[NDArray, list[Kernel]]]  # for each route, its rows and its passes

_CHUNK_BYTES = 400_000  # of output: fits the second-level cache beside its source
_MAX_PIXELS = 2**29  # per channel; positions in the kernels' tables have 32 bits


def runs_on(device: torch.device) -> bool:
    return device.type == "cpu"


def run_stage(image: Tensor, stage: Stage) -> Tensor:
    """The stage's result in the working dtype, in a buffer of its own unless it may overwrite `image`."""
    if image.is_complex() or image.dtype == torch.float64 or image.shape[2:].numel() > _MAX_PIXELS:
        return torch_backend.run_stage(image, stage)
    keeps_canvas = canvas_of(stage.sizes) == image.shape[:1:-1]
    if not stage.moves and not keeps_canvas:
        return torch_backend.run_stage(image, stage)  # the targets keep the larger canvas, so the image must
    resting = stage.resting if stage.may_overwrite and keeps_canvas and image.dtype == torch.float32 else None
    in_place = resting is not None
    mapping = stage.mapping if stage.moves else fold([Move.of(Crop(0, stage.sizes), stage.sizes)], stage.sizes)
    routes, moves = plan_routes(mapping, resting), []
    if stage.has_plain_filter(routes):
        source = source_of(image)
        out = source if in_place else new_images(len(image), image.shape[1], canvas_of(stage.sizes))
        moves = [_route_kernels(route, source, out, stage.fill) for route in routes]
        result = image if in_place else torch.from_numpy(out)
        if stage.overshoots:
            moves = _run(result, moves, [])
            result.clamp_(0, 1)
    else:
        result = torch_backend.run_stage(image, dataclasses.replace(stage, pixel_steps=[])).contiguous()

    for ours, steps in groupby(stage.pixel_steps, key=has_kernel):
        if ours and not result.requires_grad and result.dtype == torch.float32:
            result = result.contiguous()
            moves = _run(result, moves, finishes_for(list(steps), result.numpy(), stage.sizes))
        else:
            moves = _run(result, moves, [])
            result = torch_backend.run_pixel_steps(result, list(steps), stage.sizes)
    _run(result, moves, [])
    return result


def _run(out: Tensor, moves: Moves, finishes: Sequence[Finish]) -> Moves:
    """Take each chunk of the batch through all calls while it is in cache. Returns the moves left: none."""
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

    if moves or finishes:
        run_all(list(jobs()))
    return []


def _route_kernels(route: Route, source: NDArray, out: NDArray, fill: NDArray | None) -> tuple[NDArray, list[Kernel]]:
    rows = source_rows = np.arange(len(source)) if route.rows is None else route.rows
    fill = np.zeros(out.shape[1], np.float32) if fill is None else dense(fill)
    kernels: list[Kernel] = []
    if source is out and route.passes:
        source, source_rows = new_images(len(rows), out.shape[1], out.shape[:1:-1]), np.arange(len(rows))
        kernels.append(partial(_copy_rows, out, rows, source))
    for each in route.passes:
        target, target_rows = out, rows
        if each is not route.passes[-1]:
            target, target_rows = new_images(len(rows), out.shape[1], each.size), np.arange(len(rows))
        arguments = *planes_of(source), source_rows, *planes_of(target), target_rows, fill
        kernels.append(_separable(each, arguments) if isinstance(each, Separable) else _sampling(each, arguments))
        source, source_rows = target, target_rows
    return rows, kernels


def _copy_rows(images: NDArray, rows: NDArray, copies: NDArray, start: int, stop: int) -> None:
    images.take(rows[start:stop], axis=0, out=copies[start:stop], mode="clip")  # "raise" would copy twice


def _separable(each: Separable, arguments: tuple) -> Kernel:
    rules = taps.INTERPOLATIONS.index(each.interpolation), int(each.antialias), taps.PADDINGS.index(each.padding_mode)
    bounds = dense(each.bounds, np.float64), dense(each.reach, np.float64)
    return partial(separable, *arguments, each.lines, *bounds, each.blank, rules)


def _sampling(grid: Sampling, arguments: tuple) -> Kernel:
    source = arguments[0]
    # Only quarter turns arrive as nearest, and those must be exact.
    packs = source.dtype == np.uint8 and (source.shape[1], len(grid.size), grid.interpolation) == (3, 2, "bilinear")
    return partial(
        sampling.sample_rgb if packs else sampling.sample_planes,
        *arguments,
        dense(grid.planes, np.float64),
        dense(grid.window, np.int64),
        dense(grid.bounds, np.float64),
        dense(grid.reach, np.float64),
    )
