"""The base of all steps, and those that control a call's flow and change no pixel themselves."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from lit_aug.core.batch import Parts
from lit_aug.core.errors import InputError
from lit_aug.engine.frame import changed


@dataclass(eq=False)
class Step:
    """Base of all steps. A step says what a transform does to one batch, with its random parameters already drawn.

    `Transform.describe` returns one of the subclasses, or yields several. The engine fuses them and runs them. It
    cannot run a subclass of your own; use `Apply` for that.

    Args:
        rows: A `(B,)` bool mask of the samples that take the step. `None` is all.

    Examples:
        >>> import numpy as np
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> from lit_aug.engine import Flip
        >>> class FlipFirst(T.Transform):
        ...     def describe(self, draw, frame):
        ...         return Flip(0, rows=np.arange(frame.batch_size) == 0)
        >>> FlipFirst()(torch.tensor([1.0, 2.0]).repeat(2, 1, 1, 1)).flatten(1).tolist()
        [[2.0, 1.0], [1.0, 2.0]]
    """

    rows: NDArray | None = field(default=None, kw_only=True)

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
class Nested(Step):
    """Steps that only the images take, and after which they have their size and channels again.

    Their frame may have a row for each channel of each sample, so that any transform can draw for each channel.
    """

    entries: list[Any]  # and `signatures`, of a description of their own
    signatures: tuple[Any, ...]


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
