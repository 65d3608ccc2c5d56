"""Turns a stage into kernel calls."""

import dataclasses
from collections.abc import Sequence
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
from lit_aug.engine.numba_backend.buffers import new_images
from lit_aug.engine.numba_backend.finishes import finishes_for, has_kernel
from lit_aug.engine.numba_backend.layout import Kernel, source_of
from lit_aug.engine.numba_backend.resampling import Resampling
from lit_aug.engine.pixels import Rescale

Routes = list[tuple[NDArray, list[Kernel]]]  # samples that take the same calls

# Of a chunk's output: enough to be worth a call, and little enough to stay in cache from one call to the next.
_MIN_CHUNK_BYTES, _MAX_CHUNK_BYTES = 400_000, 2_500_000
_MAX_PIXELS, _MAX_SIDE = 2**29, 2**24  # per channel: the kernels' positions are int32, and their coordinates float32


def runs_on(device: torch.device) -> bool:
    return device.type == "cpu"


def run_stage(image: Tensor, stage: Stage) -> Tensor:
    """The stage's result in the working dtype, in a buffer of its own unless it may overwrite `image`."""
    shape, canvas, steps = image.shape, canvas_of(stage.sizes), stage.pixel_steps
    too_large = shape[2:].numel() > _MAX_PIXELS or max(*shape, *canvas) > _MAX_SIDE
    if too_large or image.is_complex() or image.dtype == torch.float64:
        return torch_backend.run_stage(image, stage)
    keeps_canvas = canvas == shape[:1:-1]
    if not stage.moves and not keeps_canvas:
        return torch_backend.run_stage(image, stage)  # the targets keep the larger canvas, so the image must
    resting = stage.resting if stage.may_overwrite and keeps_canvas and image.dtype == torch.float32 else None
    resampling, in_place, routes, bounded = Resampling(stage, resting), resting is not None, [], False
    if resampling.has_kernels:
        source, rescale = source_of(image), None
        if steps and isinstance(steps[0], Rescale) and not (in_place or stage.overshoots):
            rescale, steps = steps[0], steps[1:]
        out = source if in_place else new_images(shape[0], shape[1], canvas)
        routes, result = resampling.routes(source, out, rescale), image if in_place else torch.from_numpy(out)
        bounded = image.dtype == torch.uint8 and rescale is None
        if stage.overshoots:
            routes = _run(result, routes, [])
            result.clamp_(0, 1)
    else:
        result = torch_backend.run_stage(image, dataclasses.replace(stage, pixel_steps=[])).contiguous()

    for ours, run in groupby(steps, key=has_kernel):
        if ours and not result.requires_grad and result.dtype == torch.float32:
            result = result.contiguous()
            routes = _run(result, routes, finishes_for(list(run), result.numpy(), stage.sizes, bounded))
        else:
            routes = _run(result, routes, [])
            result = torch_backend.run_pixel_steps(result, list(run), stage.sizes)
        bounded = False
    _run(result, routes, [])
    return result


def _run(out: Tensor, routes: Routes, finishes: Sequence[Kernel]) -> Routes:
    """Take each chunk of the batch through all calls while it is in cache. Returns the routes left: none."""
    if routes or finishes:
        count, threads = out.shape[0], torch.get_num_threads()
        share = out.nbytes if threads == 1 else max(out.nbytes // (4 * threads), _MIN_CHUNK_BYTES)
        chunk = max(1, min(share, _MAX_CHUNK_BYTES) * count // out.nbytes)
        run_all(
            [
                partial(_call_all, [*calls, *finishes], rows[start : start + chunk])
                for rows, calls in routes or [(np.arange(count), [])]
                for start in range(0, len(rows), chunk)
            ]
        )
    return []


def _call_all(calls: list[Kernel], rows: NDArray) -> None:
    for call in calls:
        call(rows)
