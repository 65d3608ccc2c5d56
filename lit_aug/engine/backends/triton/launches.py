"""The launches that one kernel of a program takes. They are worked out once, and a batch only adds its buffers."""

import functools
from typing import Any, NamedTuple

import torch

from lit_aug.engine import ops
from lit_aug.engine.backends.triton.deformations import FIELD, HOMOGRAPHY
from lit_aug.engine.backends.triton.kernels import make_images, make_masks
from lit_aug.engine.backends.triton.values import EQUALIZE, PERCENTILES, STATISTICS, TAKES_TWO_ROUNDS
from lit_aug.engine.program import Kernel
from lit_aug.engine.table import LAYOUT_LENGTH

BLOCK = 1024  # pixels that a program makes at a time: eight for each thread of Triton's default four warps
_SMALL_BLOCK = 512  # where each pixel needs many registers


def options(registers: int = 128) -> dict[str, Any]:
    """Left to itself, NVIDIA's assembler spills a few values to fit one more program on a processor."""
    return {"enable_fp_fusion": True} | ({} if torch.version.hip else {"maxnreg": registers})


class Statistic(NamedTuple):
    at: int  # the column of the slot to measure for
    steps: int
    constants: dict[str, Any]


class Sweep(NamedTuple):
    """One launch that makes pixels. Each but a kernel's last makes what the next one gets as `staged`."""

    function: Any
    groups: int  # of channels, along the grid's second axis
    columns: tuple[int, ...]
    constants: dict[str, Any]
    compiled_on: set[torch.device]


class Launches(NamedTuple):
    statistic: Statistic | None
    sweeps: list[Sweep]
    may_be_in_place: bool


class _Head(NamedTuple):
    """How a sweep gets its pixels."""

    target_at: int
    staged_at: int | None
    at: int
    bounds: int = 0
    turns: bool = False


@functools.lru_cache(1024)
def launches_of(kernel: Kernel, dims: int, is_mask: bool, channels_last: bool) -> Launches:
    heads = _heads(kernel, dims)
    if is_mask:
        sweeps = [_mask_sweep(kernel, dims, head) for head in heads]
    else:
        sweeps = _image_sweeps(kernel, dims, heads, channels_last)
    # A blur's last sweep reads around in what the one before has made, and not in the source.
    return Launches(_statistic(kernel, dims), sweeps, kernel.keeps_places and not _sharpens(kernel))


def _statistic(kernel: Kernel, dims: int) -> Statistic | None:
    if not (kernel.slots and kernel.slots[0].has(ops.Kind.STATISTIC)):
        return None
    measured = _bits(op for op in kernel.slots[0].ops if op.kind is ops.Kind.STATISTIC)
    if measured & PERCENTILES.value:  # a histogram for each of four values, and a round for each byte of them
        rounds, part_tiles, partial = 4, 4, 4 * STATISTICS.value
    else:
        rounds, part_tiles = 2 if measured & TAKES_TWO_ROUNDS.value else 1, 64
        partial = STATISTICS.value if measured & EQUALIZE.value else 8
    constants = {"OPS": measured, "PART_TILES": part_tiles, "PARTIAL": partial, "DIMS": dims, "BLOCK": BLOCK}
    return Statistic(kernel.slots[0].at, 2 * rounds, constants | options())


def _heads(kernel: Kernel, dims: int) -> list[_Head]:
    target_at, resampling = kernel.target_at, kernel.resampling
    if resampling is not None:
        first_at = resampling.first_at
        last = _Head(target_at, first_at, resampling.at, resampling.bounds, resampling.may_turn)
        return [last] if first_at is None else [_Head(first_at, None, first_at + LAYOUT_LENGTH), last]
    if kernel.deformation is not None:
        return [_Head(target_at, None, kernel.deformation.at)]
    if not kernel.slots:
        return [_Head(target_at, None, target_at)]
    axes = dims if ops.blur in kernel.slots[0].ops else 1
    return [_Head(target_at, target_at if axis else None, kernel.slots[0].at) for axis in range(axes)]


def _shared_constants(kernel: Kernel, dims: int, head: _Head) -> dict[str, Any]:
    deformation = 0
    if kernel.deformation is not None:
        deformation = (FIELD if kernel.deformation.is_field else HOMOGRAPHY).value
    padding = kernel.resampling.rules[2] if kernel.resampling else 0
    staged = head.staged_at is not None
    constants = {
        "PADDING": padding,
        "TURNS": head.turns,
        "DEFORMATION": deformation,
        "HAS_STAGED": staged,
        "DIMS": dims,
    }
    is_crowded = padding or head.turns or deformation or (dims == 3 and kernel.moves) or _sharpens(kernel)
    return constants | options(255 if is_crowded else 168)


def _sharpens(kernel: Kernel) -> bool:
    return any(ops.sharpen in slot.ops for slot in kernel.slots)


def _image_sweeps(kernel: Kernel, dims: int, heads: list[_Head], channels_last: bool) -> list[Sweep]:
    radius, antialias, _ = kernel.resampling.rules if kernel.resampling else (-1, 0, 0)
    radius = kernel.deformation.radius if kernel.deformation else radius
    fill_at, sweeps = 0 if kernel.fill is None else kernel.fill.at, []
    for number, head in enumerate(heads):
        is_last = number == len(heads) - 1
        slots = (kernel.slots[0].at, kernel.slots[-1].end) if kernel.slots and is_last else (0, 0)
        is_crowded = (head.turns and dims == 3) or kernel.deformation is not None or _sharpens(kernel)
        constants = _shared_constants(kernel, dims, head) | {
            "RADIUS": radius,
            "ANTIALIAS": antialias,
            "CLAMPS": kernel.deformation is not None and kernel.deformation.clamps,
            "BLUR_AXIS": 0 if kernel.resampling else number,
            "OPS": _bits(op for slot in kernel.slots for op in slot.ops if is_last or op is ops.blur),
            "CHANNELS": kernel.channels,
            "CHANNELS_LAST": channels_last and is_last,
            "LANES": 1 if kernel.channels == 1 else 3,
            "BLOCK": _SMALL_BLOCK if is_crowded else BLOCK,
        }
        columns = head.target_at, head.staged_at or 0, head.at, head.bounds, fill_at or 0, *slots
        sweeps.append(Sweep(make_images, -(-kernel.channels // 3), columns, constants, set()))
    return sweeps


def _mask_sweep(kernel: Kernel, dims: int, head: _Head) -> Sweep:
    constants = _shared_constants(kernel, dims, head) | {"PASTES": kernel.mixes, "BLOCK": BLOCK}
    return Sweep(make_masks, 1, (head.target_at, head.staged_at or 0, head.at, head.bounds), constants, set())


def _bits(members: Any) -> int:
    return sum({1 << op.code for op in members})
