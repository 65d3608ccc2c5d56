"""Slots in torch. Each op runs on just the rows that take it, and runs of colour ops as matrix products."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lit_aug.compat.tensors import is_under_func
from lit_aug.core.images import to_working
from lit_aug.engine.ops import COUNT, LENGTHS, Op, Parameter, hsv_hue
from lit_aug.engine.plan import Plan, parameter_columns
from lit_aug.engine.program import SlotAt
from lit_aug.engine.steps.values import TorchStep
from lit_aug.engine.table import SLOT_HEADER
from lit_aug.engine.transfer import send, take_rows
from lit_aug.functional._arrays import Array, real_dtype
from lit_aug.functional._pixelwise import mean_pixel


@dataclass(eq=False)
class _Reference(TorchStep):
    function: Any
    parameters: tuple[Any, ...]

    def apply(self, image: Tensor, sizes: Tensor | None) -> Tensor:
        return self.function(image, *self.parameters, sizes)


@dataclass(eq=False)
class _Matrices(TorchStep):
    """A colour matrix as a change that is added to the pixel, so that TF32 rounds only the change."""

    change: Array  # (B, C, C)
    offset: Array  # (B, C, 1)
    mean_matrix: Array | None

    def apply(self, image: Tensor, sizes: Tensor | None) -> Tensor:
        pixels, offset = image.flatten(2), self.offset
        if self.mean_matrix is not None:
            offset = offset.baddbmm(self.mean_matrix, mean_pixel(image, sizes))
        return (pixels + offset).baddbmm_(self.change, pixels).clamp_(0, 1).view(image.shape)


class _Group(NamedTuple):
    """Neighbouring steps that apply to the same rows."""

    length: int  # the number of rows
    sizes: Array | None
    steps: list[TorchStep]


class _Round(NamedTuple):
    """Neighbouring groups that share no row, such as a policy's ops. Their rows leave and rejoin the batch together."""

    rows: Array | None  # those of each group in turn; None is all, for a single group
    groups: list[_Group]


def apply_slots(
    slots: Sequence[SlotAt], image: Tensor, plan: Plan, rows: NDArray | None, sizes: NDArray, owned: bool
) -> Tensor:
    """`image` holds the samples `rows`, or all, in a working dtype. If it is `owned`, it may be overwritten."""
    if not slots:
        return image
    sizes = take_rows(sizes, rows)
    rounds = _rounds(
        list(_steps(slots, plan, rows)), sizes if (sizes != image.shape[:1:-1]).any() else None, len(sizes)
    )
    for chosen, groups in send(rounds, image.device, real_dtype(image)):
        if chosen is None:
            for step in groups[0].steps:
                result = step.apply(image, groups[0].sizes)
                image, owned = result, owned or _is_new(result, image)
        elif owned and 0 not in image.stride() and not (torch.is_grad_enabled() and image.requires_grad):
            image.index_copy_(0, chosen, _changed_rows(image, chosen, groups))
        else:
            image, owned = image.contiguous().index_copy(0, chosen, _changed_rows(image, chosen, groups)), True
    return image


def _is_new(result: Tensor, image: Tensor) -> bool:
    """Under `torch.func`, a tensor does not show its memory."""
    return not is_under_func() and result.untyped_storage() is not image.untyped_storage()


def mix(slot: SlotAt, role: str, image: Tensor, source: Tensor, plan: Plan, rows: NDArray | None) -> Tensor:
    """A new image. Its partners are rows of `source`."""
    working, table, result = (lambda each: each) if role == "mask" else to_working, take_rows(plan.table, rows), None
    for op in slot.ops:
        chosen = np.flatnonzero(table[:, slot.at] == op.code)
        partners, *others = _parameters(op, slot, table[chosen], plan.dims)
        index, partners, *others = send((chosen, partners.astype(int), *others), image.device, real_dtype(image))
        if len(chosen) == len(image):
            return op.reference(working(image), working(source.index_select(0, partners)), *others, None)
        if len(chosen):
            own, theirs = (working(each) for each in (image.index_select(0, index), source.index_select(0, partners)))
            mixed = op.reference(own, theirs, *others, None)
            result = (
                working(image).index_copy(0, index, mixed) if result is None else result.index_copy_(0, index, mixed)
            )
    return working(image).clone() if result is None else result


def _parameters(op: Op, slot: SlotAt, table: NDArray, dims: int) -> list[Any]:
    places = zip(op.parameters, parameter_columns((op,), slot.at, slot.channels, dims), strict=True)
    return [_parameter(kind, table[:, start:stop], shape) for kind, (start, stop, shape) in places]


def _parameter(kind: Parameter, columns: NDArray, shape: tuple[int, ...]) -> Any:
    if kind is COUNT:
        return int(columns[0, 0])
    return tuple(map(int, columns[0])) if kind is LENGTHS else columns.reshape(len(columns), *shape)


def _steps(slots: Sequence[SlotAt], plan: Plan, rows: NDArray | None) -> Iterator[TorchStep]:
    """With arrays for all of `rows`, and `rows` masks of their own."""
    table = take_rows(plan.table, rows)
    for only_colour, neighbours in groupby(slots, _is_colour):
        for run in [list(neighbours)] if only_colour else [[slot] for slot in neighbours]:
            slot = run[0]
            if not slot.ops:
                yield take_rows(plan.entries[slot.steps[0]].step, rows)
                continue
            if only_colour:
                yield from _colour_run(run, table, slot.channels, plan.dims)
                continue
            if any(op.is_colour_matrix for op in slot.ops):
                yield from _colour_steps(run, table, slot.channels, plan.dims)
            for op in (op for op in slot.ops if not op.is_colour_matrix):
                chosen, parameters = table[:, slot.at] == op.code, _parameters(op, slot, table, plan.dims)
                yield _Reference(op.reference, tuple(parameters), rows=None if chosen.all() else chosen)


def _is_colour(slot: SlotAt) -> bool:
    return bool(slot.ops) and all(op.is_colour_matrix or op is hsv_hue for op in slot.ops)


def _colour_run(slots: Sequence[SlotAt], table: NDArray, channels: int, dims: int) -> Iterator[TorchStep]:
    """A shift in HSV takes many ops, so all samples make theirs together, between the matrices before and after."""
    columns = np.array([slot.at for slot in slots])
    codes, amounts = table[:, columns], table[:, np.minimum(columns + SLOT_HEADER, table.shape[1] - 1)]
    is_shift = codes == hsv_hue.code
    shifts_before = is_shift.cumsum(axis=1) - is_shift
    for number in range(shifts_before.max() + 1):
        own, is_due = table.copy(), shifts_before == number
        own[:, columns] = codes * is_due
        yield from _colour_steps(slots, own, channels, dims)
        if (chosen := (is_shift & is_due).any(axis=1)).any():
            turns = (amounts * (is_shift & is_due)).sum(axis=1)
            yield _Reference(hsv_hue.reference, (turns,), rows=None if chosen.all() else chosen)


def _colour_steps(slots: Sequence[SlotAt], table: NDArray, channels: int, dims: int) -> Iterator[_Matrices]:
    """Every sample's first colour op, then its second, and so on, whichever slots they are in."""
    shape = len(slots), len(table), channels
    matrices, offsets, means = np.zeros((*shape, channels)), np.zeros(shape), np.zeros((*shape, channels))
    counts, uses_mean = np.zeros(len(table), int), np.zeros(len(slots), bool)
    for slot in slots:
        for op in (op for op in slot.ops if op.is_colour_matrix):
            rows = np.flatnonzero(table[:, slot.at] == op.code)
            place, parameters = (counts[rows], rows), _parameters(op, slot, table[rows], dims)
            matrices[place], offsets[place], mean_matrix = op.reference(channels, *parameters)
            if mean_matrix is not None:
                means[place], uses_mean[place[0]] = mean_matrix, True
            counts[rows] += 1
    for turn in range(counts.max()):
        chosen, change = counts > turn, matrices[turn] - np.eye(channels)
        mean_matrix = means[turn] if uses_mean[turn] else None
        yield _Matrices(change, offsets[turn, ..., None], mean_matrix, rows=None if chosen.all() else chosen)


def _rounds(steps: Sequence[TorchStep], sizes: NDArray | None, count: int) -> list[_Round]:
    rounds: list[_Round] = []
    for _, neighbours in groupby(steps, key=lambda step: None if step.rows is None else step.rows.tobytes()):
        alike = list(neighbours)
        chosen = alike[0].rows
        if chosen is None:
            rounds.append(_Round(None, [_Group(count, sizes, alike)]))
        elif chosen.any():
            rows = np.flatnonzero(chosen)
            groups = [_Group(len(rows), *take_rows((sizes, alike), rows))]
            if rounds and rounds[-1].rows is not None and not chosen[rounds[-1].rows].any():
                earlier = rounds.pop()
                rows, groups = np.concatenate([earlier.rows, rows]), earlier.groups + groups
            rounds.append(_Round(rows, groups))
    return rounds


def _changed_rows(image: Tensor, rows: Tensor, groups: list[_Group]) -> Tensor:
    parts = list(image.index_select(0, rows).split([group.length for group in groups]))
    for number, (_, sizes, steps) in enumerate(groups):
        for step in steps:
            parts[number] = step.apply(parts[number], sizes)
    return torch.cat(parts) if len(parts) > 1 else parts[0]
