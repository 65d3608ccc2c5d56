"""Turns a stage into launches of the fused kernel."""

import contextlib
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np
import torch
import triton
from numpy.typing import NDArray
from torch import Tensor

from lit_aug.engine import colour_tables, torch_backend
from lit_aug.engine.frame import canvas_of
from lit_aug.engine.fusion import Stage
from lit_aug.engine.passes import Route, Sampling, Separable, plan_routes
from lit_aug.engine.pixels import Rescale
from lit_aug.engine.steps import active_rows
from lit_aug.engine.tables import Tables, tables_of
from lit_aug.engine.transfer import send
from lit_aug.engine.triton_backend.kernel import fused_stage
from lit_aug.functional._arrays import Array
from lit_aug.functional._taps import resample_axes

BLOCK = 512
_DTYPES = (torch.uint8, torch.float16, torch.bfloat16, torch.float32)
_NEVER = 2**30  # the phase of a step that a sample does not take


class Launch(NamedTuple):
    """One route. A first pass that shrinks is left to torch."""

    rows: Array
    source_rows: Array
    first: Tables | None
    geometry: Array
    terms: int
    turned: bool


class Colours(NamedTuple):
    fill: Array
    sizes: Array
    steps: Array
    phases: Array  # (B, K): how many means a step waits for
    rescaling: Array
    last_phase: int


def runs_on(device: torch.device) -> bool:
    return device.type == ("cuda" if isinstance(fused_stage, triton.JITFunction) else "cpu")


def run_stage(image: Tensor, stage: Stage) -> Tensor:
    """The stage's result; in the pipeline's final form if the kernel takes all of its steps."""
    is_rgb = image.ndim == 4 and image.shape[1] == 3 and image.dtype in _DTYPES
    routes = plan_routes(stage.mapping) if is_rgb and stage.moves else []
    turns = any(isinstance(route.passes[-1], Sampling) for route in routes)
    if not routes or (turns and stage.filter and stage.filter.interpolation != "bilinear"):
        return torch_backend.run_stage(image, stage)
    run: list[Any] = list(takewhile(colour_tables.is_rgb_recolouring, stage.pixel_steps))
    rest = stage.pixel_steps[len(run) :]
    rescale: Any = rest.pop(0) if rest and isinstance(rest[0], Rescale) else None
    plans = [_launch_of(route, len(image)) for route in routes], _colours_of(stage, run, rescale)
    launches, colours = send(plans, image.device, torch.float32)

    dtype, layout = stage.final_form if stage.final_form and not rest else (torch.float32, torch.contiguous_format)
    shape = len(image), 3, *canvas_of(stage.sizes)[::-1]
    out = torch.empty(shape, dtype=dtype.to_real(), device=image.device, memory_format=layout)
    with torch.cuda.device(image.device) if image.is_cuda else contextlib.nullcontext():
        for launch in launches:
            _run(image.detach(), out, launch, colours, stage)
    return torch_backend.run_pixel_steps(out, rest, stage.sizes) if rest else out


def _run(source: Tensor, out: Tensor, launch: Launch, colours: Colours, stage: Stage) -> None:
    if launch.first is not None:
        fill = None if stage.border is None or stage.border.mode != "constant" else colours.fill[:, None, None]
        source = resample_axes(source.index_select(0, launch.rows), launch.first.axes, fill)
    count, blocks = len(launch.rows), triton.cdiv(out[0, 0].numel(), BLOCK)
    means = out.new_zeros(colours.last_phase + 1, count, 3, dtype=torch.float32)
    for phase in range(colours.last_phase + 1):
        sums = phase < colours.last_phase
        target = means.new_empty(count, blocks, 3) if sums else out
        fused_stage[(count * blocks,)](
            *(source, source.stride(), launch.source_rows, target, out.stride(), launch.rows, *out.shape[:1:-1]),
            *(launch.geometry, launch.geometry.stride(0), launch.terms, colours.fill, colours.sizes),
            *(colours.steps, colours.phases, colours.phases.shape[1], colours.rescaling, means, means.stride(0), phase),
            TURNED=launch.turned,
            BYTES=source.dtype == torch.uint8,
            CLAMPS=stage.overshoots,
            SUMS=sums,
            BLOCK=BLOCK,
        )
        if sums:
            torch.sum(target, 1, out=means[phase + 1])


def _colours_of(stage: Stage, run: list[Any], rescale: Rescale | None) -> Colours:
    count = stage.frame.batch_size
    steps, active = colour_tables.recolouring_table(run, count), active_rows(run, count)
    if not run:  # a kernel's pointers must point at something
        steps, active = np.zeros((1, count, 3, 7)), np.zeros((1, count), bool)
    phases = (steps[..., colour_tables.MEAN :].any(axis=(2, 3)) & active).cumsum(axis=0)
    fill, rescaling = (
        np.zeros(3) if stage.fill is None else stage.fill,
        colour_tables.rescaling_table(rescale, count, 3),
    )
    return Colours(
        fill, stage.sizes, steps.swapaxes(0, 1), np.where(active, phases, _NEVER).T, rescaling, int(phases.max())
    )


def _launch_of(route: Route, count: int) -> Launch:
    *first, last = route.passes
    rows = np.arange(count) if route.rows is None else route.rows
    shrink = tables_of(first[0]) if first and isinstance(first[0], Separable) else None
    geometry = _planes(last) if isinstance(last, Sampling) else _tables(tables_of(last))
    return Launch(rows, np.arange(len(rows)) if first else rows, shrink, *geometry, isinstance(last, Sampling))


def _planes(sampling: Sampling) -> tuple[NDArray, int]:
    """Source coordinates count from the first pixel's centre here."""
    table = np.zeros((len(sampling.planes), 2 + sampling.reach.shape[1], 5))
    table[:, :2, :3], table[:, :2, 3:] = sampling.planes - [0, 0, 0.5], sampling.window.mT - [0, 1]
    table[:, 2:, :3], table[:, 2:, 3] = sampling.bounds, sampling.reach
    return table, sampling.reach.shape[1]


def _tables(tables: Tables) -> tuple[NDArray, int]:
    taps, parts = max(axis.index.shape[1] for axis in tables.axes), []
    for index, weight, cover in tables.axes:
        part = np.zeros((len(index), 1 + 2 * taps, index.shape[2]), np.float32)
        part[:, 0] = 1 if cover is None else cover
        part[:, 1::2] = index[:, :1]  # a tap that this axis does not need points at a real pixel, with no weight
        part[:, 1::2][:, : index.shape[1]] = index
        part[:, 2::2][:, : index.shape[1]] = part[:, :1] if weight is None else weight
        parts.append(part)
    return np.concatenate(parts, axis=2), taps
