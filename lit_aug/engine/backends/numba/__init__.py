"""The tuned CPU back end. It takes a few samples at a time through a whole chain, while they are in cache."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from lit_aug.core.ragged import Picture
from lit_aug.core.threads import run_all
from lit_aug.engine import ops
from lit_aug.engine.backends.numba import deformations, lab, mixing, slots, values
from lit_aug.engine.backends.numba.buffers import Buffer, Work, buffer_of, new_buffer, new_pixels, picture_of
from lit_aug.engine.backends.numba.resampling import resample
from lit_aug.engine.backends.numba.slots import lacks
from lit_aug.engine.plan import Plan
from lit_aug.engine.program import Chain, Kernel, PaintHints
from lit_aug.engine.table import ALIGNED, EXACT, UNMOVED

__all__ = ["CONVERTS", "lacks", "paint_hints", "run", "runs_on", "takes"]

CONVERTS = False  # the kernels write contiguous float32

# Of a chunk's output: enough to be worth a call, and little enough to stay in cache from one call to the next.
_MIN_CHUNK_BYTES, _MAX_CHUNK_BYTES = 400_000, 700_000
_MAX_PIXELS, _MAX_SIDE = 2**29, 2**24  # per channel: the kernels' positions are int32, and their coordinates float32


def runs_on(device: torch.device) -> bool:
    return device.type == "cpu"


def takes(canvas: Sequence[int]) -> bool:
    return math.prod(canvas) <= _MAX_PIXELS and max(canvas) <= _MAX_SIDE


def run(chain: Chain, source: Picture, plan: Plan, may_overwrite: bool) -> Picture:
    """The chain's result: an image in float32, or a mask in its own dtype."""
    is_mask, table, works = chain.role == "mask", plan.table, list[Work]()
    buffer = buffer_of(source, chain.kernels[0], plan, is_mask)
    is_ours = may_overwrite and (is_mask or source.dtype == torch.float32) and not buffer.is_padded
    for part in chain.parts:
        head, own = part.kernels[0], [slot for kernel in part.kernels for slot in kernel.slots]
        bounded, new = buffer.pixels.dtype == np.uint8, partial(new_buffer, head, plan, buffer if is_mask else None)
        in_place = is_ours and head.source_at == head.target_at and not (head.deformation or head.sets_channels)
        if head.resampling is not None:
            in_place = in_place and bool(plan.routes[head.resampling.at].taken >> (ALIGNED | EXACT | UNMOVED) & 1)
        if head.sets_channels:
            own.pop(0)  # which the conversion does
        rescales = own and own[0].ops == (ops.rescale,) and not (in_place or head.deformation)
        rescale_at, fill = own.pop(0).at if rescales else -1, _mask_fill(head, plan, buffer) if is_mask else None
        if head.resampling is not None:
            out = buffer if in_place else new()
            works += resample(head, buffer, out, plan, rescale_at, fill)
            buffer = out
        elif head.deformation is not None:
            out = new()
            works.append(_deformation(head, buffer, out, plan, fill))
            buffer = out
        elif not in_place and not (head.mixes and (is_mask or not bounded)):
            out = new()
            works.append(partial(values.convert, table, rescale_at, *buffer[:2], *out[:2]))
            buffer = out
        if head.mixes:  # which reads other samples
            _run_in_chunks(works, buffer, len(table))
            out = new()
            works = [partial(mixing.mix, table, own.pop(0).at, plan.dims, buffer.pixels, *out[:2])]
            buffer = out
        works += slots.works_for(own, buffer, plan, bounded and rescale_at < 0)
        is_ours = True
    _run_in_chunks(works, buffer, len(table))
    return picture_of(buffer, source, plan, is_mask)


def paint_hints(instruction: PaintHints, image: Tensor, plan: Plan) -> tuple[Tensor, Tensor]:
    """The inputs and the target for RGB images, in one sweep."""
    count, _, height, width = image.shape
    source = (image if image.dtype == torch.uint8 else image.detach().float()).contiguous().numpy()
    channels = 3 + plan.entries[instruction.step].step.mask
    inputs, target = (new_pixels(count * each * height * width).reshape(count, each, -1) for each in (channels, 2))
    arguments = (
        plan.table,
        instruction.at,
        plan.hints[instruction.at],
        source.reshape(count, 3, -1),
        width,
        inputs,
        target,
    )
    run_all([partial(lab.hint, *arguments, row) for row in range(count)])
    shape = count, -1, height, width
    return torch.from_numpy(inputs.reshape(shape)), torch.from_numpy(target.reshape(shape))


def _deformation(kernel: Kernel, source: Buffer, out: Buffer, plan: Plan, mask_fill: np.ndarray | None) -> Work:
    deformation, fill = kernel.deformation, kernel.fill
    assert deformation is not None
    assert fill is not None
    spec = deformation.at, plan.dims, deformation.radius, int(deformation.is_field), int(deformation.clamps)
    arguments = plan.table, (*spec, fill.at or 0), plan.knots(deformation).astype(np.float32), *source[:2], *out[:2]
    if mask_fill is None:
        return partial(deformations.deform, *arguments)
    return partial(deformations.deform_labels, *arguments, mask_fill)


def _mask_fill(kernel: Kernel, plan: Plan, like: Buffer) -> np.ndarray:
    return np.array([plan.mask_fill_bits(kernel)]).astype(like.pixels.dtype)


def _run_in_chunks(works: list[Work], out: Buffer, count: int) -> None:
    """Take each chunk of the batch through all `works`."""
    size, threads = max(1, out.pixels.nbytes), torch.get_num_threads()
    share = size if threads == 1 else max(size // (4 * threads), _MIN_CHUNK_BYTES)
    chunk = max(1, (share if len(works) == 1 else min(share, _MAX_CHUNK_BYTES)) * count // size)
    run_all(
        [
            partial(_call_all, works, first, min(first + chunk, count))
            for first in range(0, count if works else 0, chunk)
        ]
    )


def _call_all(works: list[Work], first: int, last: int) -> None:
    for work in works:
        work(first, last)
