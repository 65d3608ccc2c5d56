"""The tuned CUDA back end. A program's first batch launches all of its kernels, so no later one waits for a compile."""

import contextlib
import math
from collections.abc import Sequence
from typing import Any

import torch
import triton
from numpy.typing import NDArray
from torch import Tensor

from lit_aug.core.ragged import Picture, Ragged, values_of
from lit_aug.engine import ops
from lit_aug.engine.backends.triton.hints import make_hints
from lit_aug.engine.backends.triton.launches import Statistic, Sweep, launches_of, options
from lit_aug.engine.backends.triton.records import COLUMNS
from lit_aug.engine.backends.triton.statistics import MOST_PARTS, measure
from lit_aug.engine.backends.triton.values import KNOWN_OPS, STATISTICS
from lit_aug.engine.backends.triton_cache import checked_cache
from lit_aug.engine.plan import Layout, Plan
from lit_aug.engine.program import Chain, FinalForm, ItemForm, Kernel, PaintHints
from lit_aug.engine.transfer import BITS, upload

__all__ = ["CONVERTS", "lacks", "paint_hints", "run", "runs_on", "takes"]

CONVERTS = True  # the kernels read any strides, and write half precision and channels-last

_DEVICES = ("cuda",) if isinstance(measure, triton.JITFunction) else ("cuda", "cpu")  # the latter under the interpreter
_MAX_PIXELS, _MAX_SIDE = 2**29, 2**22  # per channel: the kernels' positions are int32, and their coordinates float32
_TILES_EACH = 2  # that a program makes, so that finding its sample counts for less
_HINTS_BLOCK = 512
_FLAT = -1, 0, 0, 0, 0  # in place of strides
_OUTPUT_DTYPES = (torch.float16, torch.bfloat16, torch.float32)


def runs_on(device: torch.device) -> bool:
    return device.type in _DEVICES


def takes(canvas: Sequence[int]) -> bool:
    return math.prod(canvas) <= _MAX_PIXELS and max(canvas) <= _MAX_SIDE


def lacks(op: ops.Op, item: ItemForm) -> str | None:
    """What there is no kernel for, if anything."""
    if op in (ops.recolor, ops.recolor_by_mean) and item.channels not in (1, 3):
        return f"a colour matrix on {item.channels} channels"
    return None if op in KNOWN_OPS else op.name


def run(chain: Chain, source: Picture, plan: Plan, may_overwrite: bool) -> Picture:
    """The chain's result: an image in float32 or in its final form, or a mask in its own dtype."""
    device, dims, is_mask, count = source.device, plan.dims, chain.role == "mask", len(plan.table)
    table, (values, strides) = _table_on(plan, device), _readable(source, dims)
    values = values.view(BITS[values.dtype.itemsize]) if is_mask else values
    leading, first = tuple(source.shape)[1:-dims], chain.kernels[0]
    may_overwrite = may_overwrite and values.numel() == plan.layouts[first.source_at].pixels * first.source_channels
    with _current(device), checked_cache():
        for kernel in chain.kernels:
            dtype, layout = _form_of(chain.final if kernel is chain.kernels[-1] else None)
            is_last_axis = layout != torch.contiguous_format
            statistic, sweeps, in_place = launches_of(kernel, dims, is_mask, is_last_axis)
            inputs = table, plan.table.shape[1], values, *strides, kernel.source_at, kernel.source_channels
            extra = table  # a pointer that is not followed may be any
            if statistic is not None:
                extra = _measured(statistic, inputs, plan.layouts[kernel.source_at], kernel.channels)
            elif kernel.deformation is not None and kernel.deformation.is_field:
                extra = _uploaded(plan, kernel.deformation.at, plan.knots(kernel.deformation), device, torch.float32)
            sizes, pixels, is_mixed = plan.layouts[kernel.target_at]
            leading = leading if is_mask else (kernel.channels,)
            in_place = in_place and may_overwrite and dtype == values.dtype == torch.float32 and not is_last_axis
            if not in_place:
                shape = (pixels * kernel.channels,) if is_mixed else (count, *leading, *sizes[0, ::-1].tolist())
                values = torch.empty(
                    shape, dtype=values.dtype if is_mask else dtype, device=device, memory_format=layout
                )
            last = plan.mask_fill_bits(kernel) if is_mask else int(in_place)
            _sweep(kernel, sweeps, inputs, values, (extra, last), plan, values.dtype if is_mask else torch.float32)
            strides, may_overwrite = _FLAT, True
    values = values.view(source.dtype) if is_mask else values
    return Ragged(values, leading, sizes) if is_mixed else values


def _tiles(sizes: NDArray, block: int) -> list[int]:
    """Of each sample."""
    tile = COLUMNS.value, block // COLUMNS.value, 1
    return (-(-sizes // tile[: sizes.shape[1]])).prod(axis=1).tolist()


def _measured(statistic: Statistic, inputs: tuple, layout: Layout, channels: int) -> Tensor:
    (at, steps, constants), device, planes = statistic, inputs[0].device, len(layout.sizes) * channels
    tiles = max(_tiles(layout.sizes if layout.is_mixed else layout.sizes[:1], constants["BLOCK"]))
    parts = min(-(-tiles // constants["PART_TILES"]), MOST_PARTS.value)
    found = torch.empty((planes, STATISTICS.value), dtype=torch.float32, device=device)
    partials = torch.empty((planes * parts, constants["PARTIAL"]), dtype=torch.int32, device=device)
    spans = [(0, steps)] if parts == 1 else [(step, step + 1) for step in range(steps)]
    for first, end in spans:  # in the odd steps, one program adds up a plane's parts
        measure[planes, 1 if first % 2 else parts](*inputs, at, found, partials, parts, first, end, **constants)
    return found


def _sweep(
    kernel: Kernel, sweeps: list[Sweep], inputs: tuple, result: Tensor, extras: tuple, plan: Plan, dtype: torch.dtype
) -> None:
    (extra, last), staged = extras, None
    for sweep in sweeps:
        target, (sizes, pixels, is_mixed) = result, plan.layouts[kernel.target_at]
        sizes = sizes if is_mixed else sizes[:1]
        if sweep is not sweeps[-1]:
            if (resampling := kernel.resampling) is not None:
                pixels = plan.routes[resampling.at].staged_pixels
                if not pixels and result.device in sweep.compiled_on and result.dtype == dtype:
                    continue  # no sample needs a first pass, and the result stands in for its pointer
                sizes = plan.table[:, sweep.columns[0] :][:, : plan.dims].astype(int)
            target = torch.empty(max(1, pixels * kernel.channels), dtype=dtype, device=result.device)
        sweep.compiled_on.add(result.device)
        tiles = [each for each in _tiles(sizes, sweep.constants["BLOCK"]) if each] or [1]
        programs = -(-sum(tiles) // (len(tiles) * _TILES_EACH))  # by the mean of the samples that take part
        arguments = *inputs, programs, target, target if staged is None else staged, extra, *sweep.columns, last
        sweep.function[len(plan.table) * programs, sweep.groups](*arguments, **sweep.constants)
        staged = target


def paint_hints(instruction: PaintHints, image: Tensor, plan: Plan) -> tuple[Tensor, Tensor]:
    (count, _, height, width), mask = image.shape, int(plan.entries[instruction.step].step.mask)
    table, patches = _table_on(plan, image.device), upload(plan.hints[instruction.at], image.device, torch.int32)
    (source, strides), (dtype, layout) = _readable(image, 2), _form_of(instruction.final)
    inputs, target = (
        torch.empty((count, channels, height, width), dtype=dtype, device=image.device, memory_format=layout)
        for channels in (3 + mask, 2)
    )
    arguments = table, table.shape[1], source, *strides[:4], width, height, instruction.at, patches, inputs, target
    constants = {"MASK": mask, "CHANNELS_LAST": layout != torch.contiguous_format, "BLOCK": _HINTS_BLOCK}
    with _current(image.device), checked_cache():
        make_hints[(count * -(-height * width // _HINTS_BLOCK),)](*arguments, **constants, **options())
    return inputs, target


def _table_on(plan: Plan, device: torch.device) -> Tensor:
    return _uploaded(plan, "table", plan.table, device, torch.float64 if plan.program.needs_doubles else torch.float32)


def _uploaded(plan: Plan, name: Any, array: NDArray, device: torch.device, dtype: torch.dtype) -> Tensor:
    """It is sent once, for all kernels."""
    if (name, device) not in plan.uploads:
        plan.uploads[name, device] = upload(array, device, dtype)
    return plan.uploads[name, device]


def _readable(picture: Picture, dims: int) -> tuple[Tensor, tuple[int, ...]]:
    """The values, with their strides along the batch, channels, x, y and z."""
    values = values_of(picture).detach() if values_of(picture).requires_grad else values_of(picture)
    values = values.resolve_neg() if values.is_neg() else values
    if isinstance(picture, Ragged):
        return values, _FLAT
    if values.ndim != dims + 2:  # a mask
        values = values.reshape(len(values), math.prod(values.shape[1:-dims]), *values.shape[-dims:])
    if not values.is_contiguous() and max(values.stride()[2:]) * max(values.shape[2:]) >= 2**30:
        values = values.contiguous()  # offsets within a plane are int32
    strides = values.stride()
    return values, (*strides[:2], *strides[:1:-1], 0)[:5]


def _form_of(final: FinalForm | None) -> tuple[torch.dtype, torch.memory_format]:
    """What a kernel writes."""
    dtype, layout = final or (torch.float32, None)
    return dtype if dtype in _OUTPUT_DTYPES else torch.float32, layout or torch.contiguous_format


def _current(device: torch.device) -> Any:
    """Triton launches on the current device, whichever its arguments are on."""
    return torch.cuda.device(device) if device.type == "cuda" else contextlib.nullcontext()
