"""The base of all steps, and those that steer a call rather than change the picture."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from lit_aug.core.batch import Parts
from lit_aug.core.errors import InputError
from lit_aug.engine.frame import changed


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


@dataclass(eq=False)
class Barrier(Step):
    """Nothing fuses across this."""


@dataclass(eq=False)
class Call(Step):
    """Replace float images of one size by `function(images, rows, parts)`. `rows` are their places in the batch.

    What comes back is not known beforehand, so the steps so far are run before any more are described.
    """

    function: Callable[[Tensor, NDArray, Parts], Tensor]
    moves_pixels: bool = False  # in a way that the engine does not know


@dataclass(eq=False)
class Pair(Step):
    """Make a copy of the image the batch's target."""


@dataclass(eq=False)
class OpenView(Step):
    """Go on with a copy of the batch, up to the next `Finish`."""


@dataclass(eq=False)
class JoinViews(Step):
    """Put the finished views, as tuples, in the place of the image and its targets."""


@dataclass(eq=False)
class Finish(Step):
    """Give the images of the call, or of a view, their final form."""
