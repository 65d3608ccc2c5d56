"""The base of all steps, and those that end a stage."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.typing import NDArray

from lit_aug.core.batch import Parts
from lit_aug.core.errors import InputError
from lit_aug.engine.frame import Frame, changed


@dataclass(eq=False)
class Step:
    """What a transform does to one batch, with its random parameters already drawn."""

    rows: NDArray | None = field(default=None, kw_only=True)  # (B,) bool: who takes the step; None is all

    def with_checked_rows(self, count: int, name: str) -> Self:
        """Numbers are refused as `rows`, because they could be a mask or the samples' places."""
        rows = np.asarray(self.rows)
        if rows.dtype != bool or rows.shape != (count,):
            raise InputError(f"{name}'s rows must be a bool mask of shape ({count},), got {rows.dtype} {rows.shape}")
        return self if rows is self.rows else changed(self, rows=rows)

    def only(self, rows: NDArray) -> Self:
        """The same step for just those of its samples where `rows` is true."""
        return changed(self, rows=rows if self.rows is None else rows & self.rows)

    def require_all_rows(self, name: str) -> None:
        if self.rows is not None:
            raise InputError(f"{name} changes the whole batch, so it cannot be applied to some samples only")


def active_rows(steps: Sequence[Step], count: int) -> NDArray:
    """`(K, B)`: which samples take each step."""
    active = np.empty((len(steps), count), bool)
    for k, step in enumerate(steps):
        active[k] = True if step.rows is None else step.rows
    return active


@dataclass(eq=False)
class Barrier(Step):
    """Nothing fuses across this."""


@dataclass(eq=False)
class Call(Step):
    """Hand the whole batch and the back end's name to `function`, which may replace any of its parts.

    Nothing fuses across this.
    """

    function: Callable[[Parts, str], None]
    takes_bytes: bool = False  # whether uint8 images may arrive as they are
    needs_unit_range: bool = False
    rescales: bool | None = None  # whether the result is outside 0..1; None if that is unknown
    channels: int | None = None  # of the result, if their number changes
    restructures: bool = False  # whether the batch gets other parts
    moves_pixels: bool = False  # in a way that the engine does not know
    ends_pipeline: bool = False  # it takes the batch as it is, filler included, and finishes it

    def after(self, frame: Frame, name: str) -> Frame:
        """The frame that the next step sees, as far as it is known without calling."""
        frame = changed(frame, channels=self.channels or frame.channels)
        if self.rescales:
            return changed(frame, value_scale=1, rescaled_by=name)
        return changed(frame, rescaled_by=None) if self.rescales is None else frame
