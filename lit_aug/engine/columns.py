"""Gives each of a program's records its columns in the table."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from lit_aug.engine import fusion, table
from lit_aug.engine.describe import Signature
from lit_aug.engine.program import Resampling, SlotAt
from lit_aug.engine.steps.geometry import Filter


class Columns:
    def __init__(self, signatures: Sequence[Signature], dims: int) -> None:
        self.layouts: list[tuple[int, int]] = []
        self.needs_doubles = False
        self._signatures, self._dims = signatures, dims
        self._row: list[float] = []

    def blank_row(self) -> NDArray:
        return np.array(self._row, float)

    def take(self, count: int, *first: float) -> int:
        """The first of `count` new columns, which begin with the numbers `first` in every row."""
        at = len(self._row)
        self._row += [*first, *[0] * (count - len(first))]
        return at

    def layout(self, step: int) -> int:
        """For the sizes that `step` meets."""
        self.layouts.append((self.take(table.LAYOUT_LENGTH), step))
        return self.layouts[-1][0]

    def slot(self, slot: SlotAt, channels: int) -> SlotAt:
        if not slot.ops:
            return slot
        length = table.SLOT_HEADER + max(op.width(channels, self._dims) for op in slot.ops)
        at = self.take(length, slot.ops[0].code if len(slot.steps) < 2 else 0, length)
        return slot._replace(at=at, end=at + length, channels=channels)

    def resampling(self, steps: tuple[int, ...], nearest: bool) -> Resampling:
        """With `nearest`, for masks."""
        moves, dims = [self._signatures[step] for step in steps], self._dims
        filter, border = fusion.filter_of(moves), fusion.border_of(moves)
        filter = Filter("nearest", False) if nearest and filter else filter
        (interpolation, antialias), padding = filter or ("nearest", False), border and border[0]
        rules = table.INTERPOLATIONS.index(interpolation), int(antialias), table.PADDINGS.index(padding)
        kinds = np.array([(move.kind.kind, move.axis, move.border is not None) for move in moves], np.int64)  # type: ignore[attr-defined]
        bounds, first_at = dims * int(kinds[:, 2].sum()) if filter else 0, None
        if fusion.may_need_first_pass(moves, interpolation == "nearest"):
            first_at = self.take(table.LAYOUT_LENGTH + table.pass_length(dims, 0))
        self.needs_doubles |= filter is not None and interpolation == "nearest"
        at = self.take(table.pass_length(dims, bounds))
        return Resampling(steps, kinds, rules, bounds, at, first_at)
