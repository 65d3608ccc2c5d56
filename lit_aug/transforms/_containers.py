"""Transforms that decide, for each sample, which others it goes through."""

import copy
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby, zip_longest

import numpy as np
from torch import nn

from lit_aug.core import checks
from lit_aug.core.batch import SPATIAL_TARGETS, Parts
from lit_aug.core.errors import InputError
from lit_aug.engine.explanation import Explanation
from lit_aug.engine.frame import Frame
from lit_aug.engine.geometry import Geometric
from lit_aug.engine.run import Run
from lit_aug.engine.steps import Call, Step
from lit_aug.transforms._base import Context, Transform
from lit_aug.transforms._compose import Container, as_transform

Members = Sequence[nn.Module | Callable]


class RandomApply(Container):
    """Run transforms in order, on each sample with the chance `p`.

    Args:
        transforms: A sample takes all of them or none.
        p: The chance for each sample.
    """

    def __init__(self, transforms: Members, p: float = 0.5) -> None:
        super().__init__(transforms, p)

    def extend(self, context: Context) -> None:
        context = context.within(self.chosen(context.draw_for(self)))
        fuser, before = context.fuser, context.fuser.frame
        for transform in self:
            transform.extend(context)
        if self.p < 1:
            fuser.frame = fuser.frame.with_values_of(before, fuser.frame, name=self.name)


class RandomChoice(Container):
    """Give each sample to one of several transforms. All geometric choices share one resampling.

    Args:
        transforms: The choices.
        p: A weight for each; by default they are equally likely.
    """

    def __init__(self, transforms: Members, p: Sequence[float] | None = None) -> None:
        super().__init__(transforms)
        if not len(self.transforms):
            raise InputError("transforms must hold at least one choice, got none")
        self.p = None if p is None else checks.weights("p", p, len(self.transforms))  # type: ignore[assignment]

    def extend(self, context: Context) -> None:
        choice = context.draw_for(self).choice(np.array(self.p or [1.0] * len(self.transforms)))
        fuser, recorders = context.fuser, [_Recorder(context.fuser.frame) for _ in self]
        for number, (transform, recorder) in enumerate(zip(self, recorders, strict=True)):
            transform.extend(dataclasses.replace(context.within(choice == number), fuser=recorder))
        # The branches have different samples, so they may take turns: all moves, then all the rest, and again.
        for turn in zip_longest(*(recorder.runs() for recorder in recorders), fillvalue=[]):
            for step, name, frame in (entry for run in turn for entry in run):
                fuser.frame = fuser.frame.with_values_of(frame)
                fuser.add(step, name)
        fuser.frame = fuser.frame.with_values_of(*(recorder.frame for recorder in recorders), name=self.name)
        for recorder in recorders:  # a batch has one dtype
            fuser.chosen_dtype = recorder.chosen_dtype or fuser.chosen_dtype
        context.end_transform()


class _Recorder(Explanation):
    """Follows the frame through steps, and keeps them."""

    def __init__(self, frame: Frame) -> None:
        super().__init__(frame)
        self.steps: list[tuple[Step, str, Frame]] = []

    def add(self, step: Step, name: str) -> None:
        self.steps.append((step, name, self.frame))
        super().add(step, name)

    def runs(self) -> list[list[tuple[Step, str, Frame]]]:
        """Moves and other steps in turn, moves first."""
        runs = [list(run) for _, run in groupby(self.steps, key=lambda entry: isinstance(entry[0], Geometric))]
        return runs if not runs or isinstance(self.steps[0][0], Geometric) else [[], *runs]


class MultiView(Container):
    """Give several independently augmented views of each sample, as a tuple in the image's place.

    Masks, boxes and keypoints become tuples too. Nothing may follow it.

    Args:
        transforms: A list with one transform for each view, or one transform for all views.
        views: The number of views of a single transform; 2 by default.

    >>> import torch, lit_aug.transforms as T
    >>> (first, second), labels = MultiView(T.RandomResizedCrop(8))((torch.rand(4, 3, 16, 16), torch.arange(4)))
    """

    def __init__(self, transforms: nn.Module | Members, views: int | None = None) -> None:
        listed = isinstance(transforms, Sequence | nn.ModuleList)
        super().__init__(transforms if listed else [as_transform(transforms, "transforms")])  # type: ignore[arg-type]
        count = len(self.transforms)
        self.views = (2 if count == 1 else count) if views is None else checks.integer("views", views, 1)
        if count not in (1, self.views) or not count:
            raise InputError(f"transforms must be one transform, or one for each of {self.views} views, got {count}")

    def extend(self, context: Context) -> None:
        def call(parts: Parts, backend: str) -> None:
            assert isinstance(context.fuser, Run)
            views = list(self._views(context.fuser, context))
            if list(views[0].items) != list(parts.items) or type(views[0].container) is not type(parts.container):
                raise InputError(f"the transforms in {self.name} must keep the structure of the batch")
            for key in parts.keys("image", *SPATIAL_TARGETS):
                parts.items[key] = tuple(view.items[key] for view in views)

        if type(context.fuser) is Explanation:
            self._explain_views(context)
        step = Call(call, takes_bytes=True, moves_pixels=True, ends_pipeline=True, rows=context.rows)
        context.fuser.add(step, self.name)

    def _each_view(self) -> list[Transform]:
        return list(self) * (self.views // len(self.transforms))

    def _explain_views(self, context: Context) -> None:
        context.fuser.flush("the views begin")
        for number, transform in enumerate(self._each_view(), 1):
            branch = copy.copy(context.fuser)  # it has its own frame, and writes to the same text
            branch.flush(None)
            transform.extend(dataclasses.replace(context, fuser=branch))
            branch.flush(f"view {number} ends")

    def _views(self, run: Run, context: Context) -> Iterator[Parts]:
        for transform in self._each_view():
            parts = copy.copy(run.parts)
            parts.items, parts.roles = dict(parts.items), dict(parts.roles)
            branch = run.branch(parts)
            transform.extend(dataclasses.replace(context, fuser=branch))
            branch.finish()
            run.checked_range |= branch.checked_range
            if any(parts.items[key] is not run.parts.items[key] for key in parts.keys("label")):
                raise InputError(f"the views of {self.name} share their label, so they cannot be mixed")
            yield parts
