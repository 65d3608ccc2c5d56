"""The part of each source picture that a plan reads, so that no other part has to be loaded or sent."""

import functools

import numpy as np
from numpy.typing import NDArray

from lit_aug.engine.plan import Plan
from lit_aug.engine.program import Chain, Control, Finalize, Kernel, PaintHints, Program, RunNested
from lit_aug.engine.steps.base import JoinViews, OpenView
from lit_aug.engine.table import ALIGNED, LAYOUT_LENGTH, REFLECT, STAGED, Pass, read_passes

_MARGIN = 2  # pixels beyond a filter's reach, for taps that are rounded outward
_MIN_WIDTH = 16  # the CPU kernels add up narrower rows in another order, which would change the last bit


def narrow(plan: Plan) -> NDArray | None:
    """Make `plan` read from windows, and return their `(B, 2, n)` corners. None if it needs whole pictures.

    A sample's window depends on that sample alone.
    """
    if not (kernels := _source_kernels(plan.program)):
        return None
    sizes = plan.layouts[kernels[0].source_at].sizes
    reads = [read for kernel in kernels for read in _reads(plan, kernel)]
    low = np.min([np.where(rows[:, None], box[:, 0], sizes) for _, rows, box in reads], axis=0)
    high = np.max([np.where(rows[:, None], box[:, 1], 0) for _, rows, box in reads], axis=0)
    high[:, 0] = np.maximum(high[:, 0], np.minimum(low[:, 0] + _MIN_WIDTH, sizes[:, 0]))
    low[:, 0] = np.minimum(low[:, 0], np.maximum(high[:, 0] - _MIN_WIDTH, 0))
    windows = np.stack([low, high], axis=1).astype(np.int64)
    if np.array_equal(high - low, sizes):
        return None
    for each, rows, _ in reads:
        corner, window = low[rows], np.clip(each.window[rows], low[rows, None], high[rows, None])
        # An aligned pass tells padding by its extent, and a general one stops at its window.
        is_padded = (each.route[rows, None, None] & ALIGNED > 0) & (each.extent[rows] != each.window[rows])
        each.extent[rows] = np.where(is_padded, each.extent[rows], window) - corner[:, None]
        each.window[rows] = window - corner[:, None]
        each.matrix[rows, :, -1] -= corner
    for at in {kernel.source_at for kernel in kernels}:
        plan.lay_out(at, windows[:, 1] - windows[:, 0])
    return windows


@functools.lru_cache(256)
def _source_kernels(program: Program) -> tuple[Kernel, ...]:
    """One kernel for each resampling that reads the source. None of them if anything else reads it too."""
    signatures, (form, *_), _ = program.key
    unread = [{item.key for item in form.items if item.dtype is not None}]  # for each open view
    found = {}
    for instruction in program.instructions:
        match instruction:
            case Chain(key, _, (first, *_)) if key in unread[-1]:
                if first.resampling is None or first.source_at == first.target_at:
                    return ()
                found[first.resampling] = first
                unread[-1].remove(key)
            case Control(step) if signatures[step].kind is OpenView:
                unread.append(set(unread[-1]))
            case Control(step) if signatures[step].kind is JoinViews:
                unread[-1].clear()
            case Control() | PaintHints() | RunNested() | Finalize() if unread[-1]:
                return ()
            case Finalize():
                unread.pop()
    return tuple(found.values())


def _reads(plan: Plan, kernel: Kernel) -> list[tuple[Pass, NDArray, NDArray]]:
    """Each pass that reads the source, with the samples that take it and the box that it reads of each."""
    resampling, table, dims = kernel.resampling, plan.table, plan.dims
    assert resampling is not None
    last = read_passes(table, resampling.at, dims, resampling.bounds)
    is_staged = last.route & STAGED > 0
    reads = [(last, ~is_staged, _box(last, plan.layouts[kernel.target_at].sizes, resampling.rules))]
    if (at := resampling.first_at) is not None and is_staged.any():
        first = read_passes(table, at + LAYOUT_LENGTH, dims, 0)
        reads.append((first, is_staged, _box(first, table[:, at : at + dims], resampling.rules)))
    return reads


def _box(each: Pass, sizes: NDArray, rules: tuple[int, int, int]) -> NDArray:
    """`(B, 2, n)`: the corners of what a pass reads for outputs of `sizes`."""
    radius, _, padding = rules
    if padding >= REFLECT:  # the window's edges are the mirrors
        box = each.window.copy()
    else:
        spans, origin = each.matrix[..., :-1] * sizes[:, None], each.matrix[..., -1]
        reach, first, end = radius * each.stretch + _MARGIN, each.window[:, 0], each.window[:, 1]
        low = np.floor(origin + np.minimum(spans, 0).sum(2) - reach).clip(first, end - 1)
        high = np.ceil(origin + np.maximum(spans, 0).sum(2) + reach).clip(first + 1, end)
        box = np.stack([low, high], axis=1)
    return box
