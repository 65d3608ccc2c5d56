"""The base of all steps, and those that end a stage."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self

from numpy.typing import NDArray

from lit_aug.core.batch import Parts


@dataclass(eq=False)
class Step:
    """What a transform does to one batch, with its random parameters already drawn."""

    rows: NDArray | None = field(default=None, kw_only=True)  # (B,) bool: who takes the step; None is all

    def only(self, rows: NDArray) -> Self:
        """The same step for just those of its samples where `rows` is true."""
        return dataclasses.replace(self, rows=rows if self.rows is None else rows & self.rows)


@dataclass(eq=False)
class Barrier(Step):
    """Nothing fuses across this."""


@dataclass(eq=False)
class Call(Step):
    """Hand the whole batch to `function`, which may replace any of its parts. Nothing fuses across this."""

    function: Callable[[Parts], None]
