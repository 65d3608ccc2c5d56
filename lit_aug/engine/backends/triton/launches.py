"""The launches that one kernel of a program takes. They are worked out once, and a batch only adds its buffers."""

import functools
from typing import Any, NamedTuple

import torch

from lit_aug.engine import ops
from lit_aug.engine.backends.triton.kernels import make_images, make_masks
from lit_aug.engine.program import Kernel
from lit_aug.engine.table import LAYOUT_LENGTH

BLOCK = 512  # pixels that a program makes at a time: four for each thread of Triton's default four warps
_FILTERED_BLOCK = 256  # a filter's taps need more registers for each pixel
_MEASURED_BLOCK = 1024  # larger, because one program goes through a whole plane
# Left to itself, the assembler spills a few values to fit one more block on a processor. Only NVIDIA's has the option.
OPTIONS = {} if torch.version.hip else {"maxnreg": 128}


class Sweep(NamedTuple):
    """One launch that makes pixels. Each but a kernel's last makes what the next one gets as `staged`."""

    function: Any
    groups: int  # of channels, along the grid's second axis
    columns: tuple[int, ...]
    constants: dict[str, Any]
    compiled_on: set[torch.device]


class Launches(NamedTuple):
    statistic: tuple[int, dict[str, Any]] | None  # the column of the slot to measure for, and the constants
    sweeps: list[Sweep]
    may_be_in_place: bool


@functools.lru_cache(1024)
def launches_of(kernel: Kernel, dims: int, is_mask: bool, channels_last: bool) -> Launches:
    first = kernel.slots[0].ops if kernel.slots else ()
    measured = _bits(op for op in first if op.kind is ops.Kind.STATISTIC)
    statistic = (
        (kernel.slots[0].at, {"OPS": measured, "DIMS": dims, "BLOCK": _MEASURED_BLOCK, **OPTIONS}) if measured else None
    )
    # A blur's last sweep reads around in what the one before has made, and not in the source.
    reads_around = (
        kernel.moves or kernel.mixes or any(op.kind is ops.Kind.STENCIL and op is not ops.blur for op in first)
    )
    heads = _heads(kernel, dims)
    sweeps = (
        [_mask_sweep(kernel, dims, *head) for head in heads]
        if is_mask
        else _image_sweeps(kernel, dims, heads, channels_last)
    )
    return Launches(statistic, sweeps, not reads_around)


class _Head(NamedTuple):
    """How a sweep gets its pixels."""

    target_at: int
    staged_at: int | None
    at: int
    bounds: int = 0


def _heads(kernel: Kernel, dims: int) -> list[_Head]:
    target_at, resampling = kernel.target_at, kernel.resampling
    if resampling is not None:
        first_at = resampling.first_at
        last = _Head(target_at, first_at, resampling.at, resampling.bounds)
        return [last] if first_at is None else [_Head(first_at, None, first_at + LAYOUT_LENGTH), last]
    if not kernel.slots:
        return [_Head(target_at, None, target_at)]
    axes = dims if ops.blur in kernel.slots[0].ops else 1
    return [_Head(target_at, target_at if axis else None, kernel.slots[0].at) for axis in range(axes)]


def _image_sweeps(kernel: Kernel, dims: int, heads: list[_Head], channels_last: bool) -> list[Sweep]:
    radius, antialias, padding = kernel.resampling.rules if kernel.resampling else (-1, 0, 0)
    fill_at, sweeps = 0 if kernel.fill is None else kernel.fill.at, []
    for number, (target_at, staged_at, at, bounds) in enumerate(heads):
        is_last = number == len(heads) - 1
        slots = (kernel.slots[0].at, kernel.slots[-1].end) if kernel.slots and is_last else (0, 0)
        constants = {
            "RADIUS": radius,
            "ANTIALIAS": antialias,
            "PADDING": padding,
            "HAS_STAGED": staged_at is not None,
            "BLUR_AXIS": 0 if kernel.resampling else number,
            "OPS": _bits(op for slot in kernel.slots for op in slot.ops if is_last or op is ops.blur),
            "CHANNELS_LAST": channels_last and is_last,
            "DIMS": dims,
            "LANES": 1 if kernel.channels == 1 else 3,
            "BLOCK": _FILTERED_BLOCK if radius > 0 or any(ops.sharpen in slot.ops for slot in kernel.slots) else BLOCK,
        }
        columns = target_at, staged_at or 0, at, bounds, fill_at or 0, *slots
        sweeps.append(Sweep(make_images, -(-kernel.channels // 3), columns, constants | OPTIONS, set()))
    return sweeps


def _mask_sweep(kernel: Kernel, dims: int, target_at: int, staged_at: int | None, at: int, bounds: int) -> Sweep:
    padding = kernel.resampling.rules[2] if kernel.resampling else 0
    constants = {
        "PASTES": kernel.mixes,
        "PADDING": padding,
        "HAS_STAGED": staged_at is not None,
        "DIMS": dims,
        "BLOCK": BLOCK,
    }
    return Sweep(make_masks, 1, (target_at, staged_at or 0, at, bounds), constants | OPTIONS, set())


def _bits(members: Any) -> int:
    return sum({1 << op.code for op in members})
