"""The tuned CPU back end. It takes a few samples at a time through a whole chain, while they are in cache."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from lit_aug.core.memory import new_pixels
from lit_aug.core.ragged import Picture
from lit_aug.core.threads import run_all
from lit_aug.engine import ops
from lit_aug.engine.backends.numba import deformations, lab, mixing, slots, values
from lit_aug.engine.backends.numba.buffers import Buffer, Work, buffer_of, new_buffer, picture_of
from lit_aug.engine.backends.numba.records import FINISHED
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
    heads = [part.kernels[0] for part in chain.parts]
    stays = [_is_in_place(head, plan) and (is_ours or head is not heads[0]) for head in heads]
    slots_at_once = 0
    for number, (part, in_place) in enumerate(zip(chain.parts, stays, strict=True)):
        head, own = part.kernels[0], [slot for kernel in part.kernels for slot in kernel.slots]
        bounded, new = buffer.pixels.dtype == np.uint8, partial(new_buffer, head, plan, buffer if is_mask else None)
        if not (in_place or head.mixes) and _is_passed_through(heads[number:], stays[number:], plan):
            new = partial(new, slots_at_once := _slots_for_threads())
        if head.sets_channels:
            own.pop(0)  # which the conversion does
        rescales = own and own[0].ops == (ops.rescale,) and not (in_place or head.deformation)
        rescale_at, fill = own.pop(0).at if rescales else -1, _mask_fill(head, plan, buffer) if is_mask else None
        if head.resampling is not None:
            out = buffer if in_place else new()
            is_finished = rescale_at < 0 and not own and head is heads[-1]
            works += resample(head, buffer, out, plan, FINISHED if is_finished else rescale_at, fill)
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
            _run_in_chunks(works, buffer, len(table), slots_at_once)
            out, slots_at_once = new(), 0
            works = [partial(mixing.mix, table, own.pop(0).at, plan.dims, buffer.pixels, *out[:2])]
            buffer = out
        works += slots.works_for(own, buffer, plan, bounded and rescale_at < 0)
    _run_in_chunks(works, buffer, len(table), slots_at_once)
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


def _is_in_place(head: Kernel, plan: Plan) -> bool:
    """Whether it had better work in a source that it may overwrite. A resampling does if some sample is not moved."""
    if head.source_at != head.target_at or head.deformation or head.sets_channels:
        return False
    return head.resampling is None or bool(plan.routes[head.resampling.at].taken >> (ALIGNED | EXACT | UNMOVED) & 1)


def _is_passed_through(heads: list[Kernel], stays: list[bool], plan: Plan) -> bool:
    """Whether the first kernel's samples are large, and each is needed only until the next buffer has been made of it.

    They can then take turns in memory that stays in the cache.
    """
    reader = next(
        (head for head, in_place in zip(heads[1:], stays[1:], strict=True) if head.mixes or not in_place), None
    )
    size = 4 * heads[0].channels * plan.layouts[heads[0].target_at].pixels // len(plan.table)
    return reader is not None and not reader.mixes and size >= _MIN_CHUNK_BYTES


def _slots_for_threads() -> int:
    threads = torch.get_num_threads()
    return 1 if threads == 1 else 2 * threads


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


def _run_in_chunks(works: list[Work], out: Buffer, count: int, slots_at_once: int) -> None:
    """Take each chunk of the batch through all `works`. The samples that share a slot go one after the other."""
    if slots_at_once:
        run_all([partial(_call_for_each, works, range(slot, count, slots_at_once)) for slot in range(slots_at_once)])
        return
    size, threads = max(1, out.pixels.nbytes), torch.get_num_threads()
    share = size if threads == 1 else max(size // (4 * threads), _MIN_CHUNK_BYTES)
    chunk = max(1, (share if len(works) == 1 else min(share, _MAX_CHUNK_BYTES)) * count // size)
    run_all(
        [
            partial(_call_all, works, first, min(first + chunk, count))
            for first in range(0, count if works else 0, chunk)
        ]
    )


def _call_for_each(works: list[Work], rows: range) -> None:
    for row in rows:
        _call_all(works, row, row + 1)


def _call_all(works: list[Work], first: int, last: int) -> None:
    for work in works:
        work(first, last)
