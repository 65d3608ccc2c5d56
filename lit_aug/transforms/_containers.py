"""Transforms that decide, for each sample, which others it goes through."""

from collections.abc import Callable, Sequence
from itertools import groupby, zip_longest
from typing import ClassVar

import numpy as np
from torch import nn

from lit_aug.core import checks
from lit_aug.core.errors import InputError
from lit_aug.engine.describe import Branch, Description
from lit_aug.engine.frame import Frame, changed
from lit_aug.engine.steps.base import Step
from lit_aug.engine.steps.geometry import Geometric
from lit_aug.functional import _options
from lit_aug.transforms._compose import Container
from lit_aug.transforms._context import Context
from lit_aug.transforms._members import as_transform

Transforms = Sequence[nn.Module | Callable]


class RandomApply(Container):
    """Run transforms in order, on each sample with probability `p`.

    Args:
        transforms: A sample takes all of them or none.
        p: The probability of applying it, for each sample.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> T.RandomApply([T.RandomInvert(p=1)], p=0.5)(torch.zeros(6, 1, 1, 1), seed=0).flatten()
        tensor([1., 0., 0., 0., 1., 1.])
    """

    def __init__(self, transforms: Transforms, p: float = 0.5) -> None:
        super().__init__(transforms, p)

    def extend(self, context: Context) -> None:
        context = context.within(self.chosen(context.draw_for(self)))
        description, before = context.description, context.description.frame
        for transform in self:
            transform.extend(context)
        if self.p < 1:
            description.frame = description.frame.with_values_of(before, description.frame, name=self.name)


class RandomChoice(Container):
    """Give each sample to one of several transforms. All geometric choices share one resampling.

    Args:
        transforms: The choices.
        p: A weight for each; by default they are equally likely.
        per_sample: With False the whole batch shares one choice, as in torchvision.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> choice = T.RandomChoice([T.Identity(), T.RandomInvert(p=1)], p=[1, 3])
        >>> choice(torch.zeros(8, 1, 1, 1), seed=0).flatten()
        tensor([1., 1., 0., 1., 1., 1., 1., 0.])
    """

    has_branches = True
    per_sample = True  # also of one that was pickled without it

    def __init__(self, transforms: Transforms, p: Sequence[float] | None = None, *, per_sample: bool = True) -> None:
        super().__init__(transforms)
        self.per_sample = bool(per_sample)
        if not len(self.transforms):
            raise InputError("transforms must hold at least one choice, got none")
        self.p = None if p is None else checks.weights("p", p, len(self.transforms))  # type: ignore[assignment]

    def extend(self, context: Context) -> None:
        draw = context.draw_for(self)
        choice = (draw if self.per_sample else draw.shared()).choice(np.array(self.p or [1.0] * len(self.transforms)))
        description, own = context.description, context.seen[type(self).__name__]
        recorders = [_Recorder(description.frame) for _ in self]
        for number, (transform, recorder) in enumerate(zip(self, recorders, strict=True)):
            branch = *context.branch, (f"{type(self).__name__} {own}", number)
            transform.extend(changed(context.within(choice == number), description=recorder, branch=branch))
        # The branches have different samples, so they can be interleaved: all geometry, all the rest, and again.
        for phase in zip_longest(*(recorder.runs() for recorder in recorders), fillvalue=[]):
            for step, name, branch, frame in (entry for run in phase for entry in run):
                description.frame = description.frame.with_values_of(frame)
                description.add(step, name, branch)
        description.frame = description.frame.with_values_of(
            *(recorder.frame for recorder in recorders), name=self.name
        )
        for recorder in recorders:  # a batch has one dtype
            description.chosen_dtype = recorder.chosen_dtype or description.chosen_dtype
        context.end_transform()


class _Recorder(Description):
    """Follows the frame through steps, and keeps them."""

    def __init__(self, frame: Frame) -> None:
        super().__init__(frame)
        self.steps: list[tuple[Step, str, Branch, Frame]] = []

    def add(self, step: Step, name: str, branch: Branch = ()) -> None:
        self.steps.append((step, name, branch, self.frame))
        super().add(step, name, branch)

    def runs(self) -> list[list[tuple[Step, str, Branch, Frame]]]:
        """Alternating runs of geometric and other steps, geometric first."""
        runs = [list(run) for _, run in groupby(self.steps, key=lambda entry: isinstance(entry[0], Geometric))]
        return runs if not runs or isinstance(self.steps[0][0], Geometric) else [[], *runs]


class MultiView(Container):
    """Give several independently augmented views of each sample, as a tuple in the image's place.

    Masks, boxes and keypoints become tuples too. Nothing may follow it.

    Args:
        transforms: A list with one transform for each view, or one transform for all views.
        views: The number of views. By default 2 of a single transform, or one for each in a list.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> views = T.MultiView([T.RandomResizedCrop(8), T.RandomResizedCrop(6)])
        >>> (large, small), labels = views((torch.rand(4, 3, 16, 16), torch.arange(4)))
        >>> large.shape, small.shape
        (torch.Size([4, 3, 8, 8]), torch.Size([4, 3, 6, 6]))
    """

    has_branches = True
    makes_views = True
    _fixed: ClassVar[tuple[tuple[str, str], ...]] = (
        ("p", "every sample gets every view; put a RandomApply inside it"),
    )

    def __init__(self, transforms: nn.Module | Transforms, views: int | None = None) -> None:
        listed = isinstance(transforms, Sequence | nn.ModuleList)
        super().__init__(transforms if listed else [as_transform(transforms, "transforms")])  # type: ignore[arg-type]
        count = len(self.transforms)
        self.views = 2 if count == 1 else count
        if views is not None:
            self.views = checks.count("views", views, 1, _options.MAX_COUNT)
        if count not in (1, self.views) or not count:
            raise InputError(f"transforms must be one transform, or one for each of {self.views} views, got {count}")

    def extend(self, context: Context) -> None:
        Step(rows=context.rows).require_all_rows(self.name)
        for number, transform in enumerate(list(self) * (self.views // len(self.transforms))):
            transform.extend(context.open_view(number, self.name))
            context.description.finish(context.channels_last)
        context.description.join_views(self.name)
