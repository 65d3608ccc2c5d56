"""What the transforms of one call share."""

import dataclasses
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lit_aug.core.batch import Parts
from lit_aug.core.nested import Key
from lit_aug.core.random import Draw, hash_keys
from lit_aug.engine.describe import Branch, Description
from lit_aug.engine.frame import changed
from lit_aug.engine.steps.base import Barrier, Step
from lit_aug.transforms._draws import Account, Draws, NotingDraw
from lit_aug.transforms._step_numbers import numbers_of


@dataclasses.dataclass
class Context:
    """A transform takes its numbers from `draw_for`, gives its steps to `add`, and calls `end_transform`."""

    description: Description
    draw: Draw
    fuse: bool = True
    channels_last: bool = False
    rows: NDArray | None = None  # the samples that a container chose; None is all
    branch: Branch = ()
    item: Key | None = None  # under `PerItem`, the key that this call is for
    seen: Counter[str] = dataclasses.field(default_factory=Counter)
    afterwards: list[Callable[[Parts], None]] = dataclasses.field(default_factory=list)  # for the finished batch

    def draw_for(self, transform: Any) -> Draw:
        """Keyed by name and not by position, so adding another transform leaves these draws alone."""
        draw = self.peek_draw_for(transform)
        self.seen[type(transform).__name__] += 1
        return draw

    def peek_draw_for(self, transform: Any) -> Draw:
        """What `draw_for` will give next."""
        name = type(transform).__name__
        return self.draw.fork(name, self.seen[name] + 1)

    def add(self, step: Step, name: str) -> None:
        self.description.add(step, name, self.branch)

    def end_transform(self) -> None:
        if not self.fuse:
            self.description.stop_fusion("fuse=False")

    def within(self, rows: NDArray | None) -> "Context":
        """The same call, for just those of its samples where `rows` is true."""
        if rows is None:
            return self
        return changed(self, rows=rows if self.rows is None else rows & self.rows)

    def open_view(self, number: int, name: str) -> "Context":
        """The same call, for a copy of the batch. The description's `finish` ends it."""
        self.description.open_view(name)
        return self

    def nested(self, by_channel: bool) -> "Context":
        """The same call, for steps that only the images take, up to `end_nested`. Channels may become samples."""
        description, channels = self.description.nested(by_channel), self.description.frame.channels
        if not by_channel:
            return changed(self, description=description)
        draw = Draw(lambda: hash_keys(self.draw.keys[:, None], np.arange(channels)).ravel())
        rows = None if self.rows is None else self.rows.repeat(channels)
        return changed(self, description=description, draw=draw, rows=rows)

    def end_nested(self, inner: "Context", name: str) -> None:
        if any(each.kind is not Barrier for each in inner.description.signatures):
            self.description.add(inner.description.as_step(), name, self.branch)
        self.description.chosen_dtype = inner.description.chosen_dtype or self.description.chosen_dtype
        self.end_transform()


@dataclasses.dataclass
class WatchedContext(Context):
    """Also keeps an account of each transform. An ordinary call has none of this."""

    accounts: list[Account] = dataclasses.field(default_factory=list)
    open: list[Account] = dataclasses.field(default_factory=list)  # at most one; a list, since copies share it
    views: tuple[int, ...] = ()

    def draw_for(self, transform: Any) -> Draw:
        return NotingDraw(super().draw_for(transform), self._begin(transform.name))

    def add(self, step: Step, name: str) -> None:
        frame = self.description.frame
        super().add(step, name)  # which checks it
        account = self.open[0] if self.open and self.open[0].name == _bare(name) else self._begin(name)
        if account.is_noted:
            return
        for rows, numbers in numbers_of(step, frame):
            account.add(step.rows if rows is None else step.only(rows).rows, numbers)

    def end_transform(self) -> None:
        super().end_transform()
        if self.open:
            self.open.pop().rows = self.rows

    def open_view(self, number: int, name: str) -> Context:
        super().open_view(number, name)
        self.open.clear()
        return changed(self, views=(*self.views, number))

    def nested(self, by_channel: bool) -> Context:
        return changed(super().nested(True), accounts=[], open=[]) if by_channel else super().nested(False)

    def end_nested(self, inner: Any, name: str) -> None:
        super().end_nested(inner, name)
        for account in inner.accounts if inner.accounts is not self.accounts else ():
            self.accounts.append(account.by_sample(self.description.frame.channels))

    def draws(self, count: int) -> Draws:
        return Draws([entry for account in self.accounts for entry in account.of_sample(row)] for row in range(count))

    def _begin(self, name: str) -> Account:
        place: dict[str, Any] = (
            {"view": self.views[0] if len(self.views) == 1 else list(self.views)} if self.views else {}
        )
        place |= {} if self.item is None else {"item": self.item}
        account = Account(_bare(name), [[] for _ in self.description.frame.sizes], place)
        self.accounts.append(account)
        self.open[:] = [account]
        return account


def _bare(name: str) -> str:
    """Without the options that error messages name."""
    return name.partition("(")[0]
