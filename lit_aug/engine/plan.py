"""Plan: a batch's drawn numbers, as the table that its program's kernels read. See `engine.table`."""

import copy
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from lit_aug.core.errors import InputError
from lit_aug.core.images import value_scale
from lit_aug.core.lazy import compiled
from lit_aug.engine.describe import Entry
from lit_aug.engine.frame import changed
from lit_aug.engine.ops import SKIP, Op
from lit_aug.engine.program import Chain, Deformation, Fill, Kernel, PaintHints, Program, Resampling, RunNested, SlotAt
from lit_aug.engine.steps.batches import Hints
from lit_aug.engine.steps.deformations import Deform, Project
from lit_aug.engine.steps.fills import border_of, fill_of, mask_fill_for, named_fill
from lit_aug.engine.steps.values import TorchStep
from lit_aug.engine.table import DEFORMATION_LENGTH, SLOT_HEADER, UNMOVED
from lit_aug.engine.targets.checks import checked_mask_fill
from lit_aug.engine.transfer import BITS, take_rows
from lit_aug.functional import _options

_PLANNER = "lit_aug.engine.planner"


class Layout(NamedTuple):
    """The sizes of the samples in a buffer."""

    sizes: NDArray  # (B, n)
    pixels: int  # of all together
    is_mixed: bool


class Routes(NamedTuple):
    """What a resampling's samples need."""

    taken: int  # one bit for each route
    staged_pixels: int  # that the first passes make


class Plan:
    """The table of one batch, with the few facts about it that the host needs to launch kernels.

    With `only`, it is the table of that one chain.
    """

    def __init__(self, program: Program, entries: Sequence[Entry], only: Chain | None = None) -> None:
        self.program, self.entries, self.dims = program, entries, program.dims
        self.table = program.blank_row[None].repeat(entries[0].frame.batch_size, axis=0)
        self.layouts: dict[int, Layout] = {}  # by column
        self.canvas = np.zeros(self.dims, np.int64)  # the largest side along each axis, in any layout
        self.routes: dict[int, Routes] = {}  # by the column of the resampling
        self.hints: dict[int, NDArray] = {}  # by column, (N, 3): every sample's tops, lefts and sides in turn
        self.nested: dict[int, Plan] = {}  # by step
        self.uploads: dict[Any, Any] = {}  # a back end's copies on its device
        for at, step in program.layouts:
            self.lay_out(at, entries[step].frame.sizes)
        for instruction in program.instructions if only is None else [only]:
            if isinstance(instruction, Chain):
                for kernel in instruction.kernels:
                    self._write_kernel(kernel, instruction.role)
            elif isinstance(instruction, PaintHints):
                self._write_hints(instruction, entries[instruction.step].step)
            elif isinstance(instruction, RunNested):
                self.nested[instruction.step] = Plan(instruction.program, entries[instruction.step].step.entries)

    def for_frames(self, frames: int, group: int = 1) -> "Plan":
        """For clips whose frames have become samples: each `group` of rows, `frames` times over."""
        rows = np.arange(len(self.table)).reshape(-1, 1, group).repeat(frames, axis=1).ravel()
        other = copy.copy(self)
        other.table, other.layouts, other.uploads, other.canvas = self.table[rows], {}, {}, self.canvas.copy()
        other.entries = [_for_rows(entry, rows) for entry in self.entries]
        other.routes = {at: Routes(taken, pixels * frames) for at, (taken, pixels) in self.routes.items()}
        other.nested = {
            step: plan.for_frames(frames, group * len(plan.table) // len(self.table))
            for step, plan in self.nested.items()
        }
        for at, layout in self.layouts.items():
            other.lay_out(at, layout.sizes[rows])
        kernels = [kernel for each in self.program.instructions if isinstance(each, Chain) for kernel in each.kernels]
        for first_at in {kernel.resampling.first_at for kernel in kernels if kernel.resampling}:
            if first_at is not None:
                other.lay_out(first_at, other.table[:, first_at : first_at + self.dims])
        for at in {kernel.slots[0].at + SLOT_HEADER for kernel in kernels if kernel.mixes}:  # the partner's same frame
            other.table[:, at] = other.table[:, at] * frames + np.arange(len(rows)) % frames
        return other

    def lay_out(self, at: int, sizes: NDArray) -> None:
        """Write the layout in column `at`."""
        sizes = np.ascontiguousarray(sizes, np.int64)
        self.layouts[at] = Layout(sizes, *compiled(_PLANNER).lay_out(self.table, at, sizes, self.canvas))

    def fill(self, fill: Fill, channels: int, role: str) -> NDArray:
        """One value for each channel, on the working scale."""
        step, frame, _ = self.entries[fill.step]
        values, border = fill_of(step), border_of(step)
        if role == "paired" and border and (own := named_fill(border.mask_fill, fill.item.key)) is not None:
            return _scaled_fill((own,), channels, value_scale(fill.item.dtype))  # type: ignore[arg-type]
        if role == "paired" and (fill.has_own_scale or len(values) not in (1, channels)):
            values = (0,)
        scaled = _scaled_fill(values, channels, frame.value_scale)
        if fill.unit_range_for and any(values) and abs(scaled).max() > 1:
            raise InputError(
                f"{fill.unit_range_for} expects values in 0..1, but the float images were filled with {scaled.max():g}"
            )
        return scaled

    def knots(self, deformation: Deformation) -> NDArray:
        """Of a field, `(B, n * knots)`. A homography has none."""
        if not deformation.is_field:
            return np.zeros((len(self.table), 1))
        return self.entries[deformation.step].step.knots.reshape(len(self.table), -1)

    def mask_fill(self, kernel: Kernel) -> float:
        fill = kernel.fill
        assert fill is not None
        border = border_of(self.entries[fill.step].step)
        assert border is not None
        value = mask_fill_for(border.mask_fill, fill.item.key, fill.item.is_instances, fill.has_class_map)
        return checked_mask_fill(value, kernel.source_dtype)

    def mask_fill_bits(self, kernel: Kernel) -> int:
        """The fill as a whole number with the same bits."""
        return 0 if kernel.fill is None else _bits(self.mask_fill(kernel), kernel.source_dtype)

    def _write_kernel(self, kernel: Kernel, role: str) -> None:
        if kernel.resampling is not None and kernel.resampling.at not in self.routes:
            self._write_passes(kernel.resampling)
        if kernel.deformation is not None:
            self._write_deformation(kernel.deformation)
        if (fill := kernel.fill) is not None and fill.at is not None:
            self.table[:, fill.at : fill.at + kernel.channels] = self.fill(fill, kernel.channels, role)
        for slot in kernel.slots:
            if not slot.steps and kernel.resampling is not None:  # the clamp, which only a filtered sample needs
                self.table[self.table[:, kernel.resampling.at].astype(int) & UNMOVED > 0, slot.at] = SKIP
            for step in slot.steps if slot.ops else ():
                self._write_slot(slot, self.entries[step])

    def _write_passes(self, resampling: Resampling) -> None:
        moves, count, dims = [self.entries[step] for step in resampling.steps], len(self.table), self.dims
        active, terms = np.empty((len(moves), count), bool), np.empty((len(moves), count, dims, dims + 1))
        sizes = np.empty((len(moves) + 1, count, dims), np.int64)
        sizes[0] = moves[0].frame.sizes
        for k, (step, frame, after) in enumerate(moves):
            active[k], sizes[k + 1] = True if step.rows is None else step.rows, after
            step.write_terms(terms[k], frame.sizes)
        columns = resampling.at, resampling.bounds, -1 if resampling.first_at is None else resampling.first_at
        arguments = columns, resampling.rules, (0,) * dims, resampling.kinds, active, terms, sizes
        self.routes[resampling.at] = Routes(*compiled(_PLANNER).plan_passes(self.table, *arguments))

    def _write_deformation(self, deformation: Deformation) -> None:
        step, at = self.entries[deformation.step].step, deformation.at
        self.table[:, at] = True if step.rows is None else step.rows
        if step.has_kernel:
            step.write_terms(self.table[:, at + 1 : at + DEFORMATION_LENGTH])

    def _write_slot(self, slot: SlotAt, entry: Entry) -> None:
        step, table, at = entry.step, self.table, slot.at
        codes, rows = step.ops[0].code if step.codes is None else step.codes, ...
        if len(slot.steps) > 1:  # the other rows are another step's
            rows = step.rows.nonzero()[0]
            table[rows, at] = codes
        elif step.rows is not None:
            table[:, at] = codes * step.rows
        elif step.codes is not None:
            table[:, at] = codes
        places = parameter_columns(step.ops, at, slot.channels, self.dims)
        for (start, stop, shape), values in zip(places, step.parameters, strict=False):
            if len(shape) == 2:
                table[:, start:stop].reshape(-1, *shape)[...] = values
            else:
                table[rows, slice(start, stop) if shape else start] = values if rows is ... else values[rows]

    def _write_hints(self, instruction: PaintHints, hints: Hints) -> None:
        used = hints.side > 0
        counts, at = used.sum(axis=1), instruction.at
        self.table[:, at + 1] = ends = counts.cumsum()
        self.table[:, at] = ends - counts
        self.table[:, at + 2] = 0 if hints.revealed is None else hints.revealed
        self.hints[at] = np.stack([hints.top[used], hints.left[used], hints.side[used]], axis=1)


def _for_rows(entry: Entry, rows: NDArray) -> Entry:
    """Back ends read these kinds of step themselves, and all others from the table."""
    step, frame, sizes = entry
    if not isinstance(step, TorchStep | Deform | Hints):
        return entry
    step = take_rows(step, rows)
    if isinstance(step, Project):
        step = changed(step, matrix=step.matrix[torch.from_numpy(rows)])
    return Entry(step, changed(frame, sizes=frame.sizes[rows]), sizes[rows])


@functools.lru_cache(1024)
def parameter_columns(ops: tuple[Op, ...], at: int, channels: int, dims: int) -> list[tuple[int, int, tuple[int, ...]]]:
    """For the slot in column `at`: where each parameter of its longest op begins and ends, and its shape."""
    places, start = [], at + SLOT_HEADER
    for parameter in max((op.parameters for op in ops), key=len):
        shape = parameter.shape(channels, dims)
        places.append((start, start := start + int(np.prod(shape)), shape))
    return places


@functools.lru_cache(64)
def _bits(value: float, dtype: torch.dtype) -> int:
    return int(torch.tensor([value], dtype=dtype, device="cpu").view(BITS[dtype.itemsize]).numpy()[0])


_scaled_fill = functools.lru_cache(64)(_options.scaled_fill)
