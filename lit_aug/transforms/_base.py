"""The base of every transform, and `Compose`."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from lit_aug.core import checks
from lit_aug.core.batch import SPATIAL_TARGETS, Parts, check_roles
from lit_aug.core.config import init_parameters
from lit_aug.core.errors import InputError, InputTypeError
from lit_aug.core.images import check_images
from lit_aug.core.random import Draw, sample_keys
from lit_aug.engine.backends import BACKENDS
from lit_aug.engine.explanation import Explanation
from lit_aug.engine.frame import Frame
from lit_aug.engine.fusion import Fuser
from lit_aug.engine.run import Run, frame_of
from lit_aug.engine.steps import Step

_EXAMPLE_SIDE = 4096  # for `explain` without a batch: large enough for any crop


@dataclasses.dataclass
class Context:
    """What the transforms of one call share."""

    fuser: Fuser
    draw: Draw
    fuse: bool = True
    rows: NDArray | None = None  # the samples that a container chose; None is all
    seen: Counter[str] = dataclasses.field(default_factory=Counter)

    def draw_for(self, transform: "Transform") -> Draw:
        """Keyed by name and not by position, so adding another transform leaves these draws alone."""
        name = type(transform).__name__
        self.seen[name] += 1
        return self.draw.fork(name, self.seen[name])

    def within(self, rows: NDArray | None) -> "Context":
        """The same call, for just those of its samples where `rows` is true."""
        if rows is None:
            return self
        return dataclasses.replace(self, rows=rows if self.rows is None else rows & self.rows)


class Transform(nn.Module):
    """A transform draws its parameters and describes a step; the engine fuses and runs the steps.

    A subclass writes `describe`, and keeps each constructor argument in an attribute of the same name, which
    is how it is printed and stored in checkpoints.

    Args:
        p: The chance, for each sample, that the transform is applied.
    """

    roles: dict[Any, str] | None = None
    backend = "auto"

    def __init__(self, p: float = 1.0) -> None:
        super().__init__()
        self.p = checks.number("p", p, 0, 1)
        self._range_checked = False

    def describe(self, draw: Draw, frame: Frame) -> Step | Iterable[Step]:
        """The step, or steps, for a batch that looks like `frame`, with randomness from `draw` alone."""
        raise NotImplementedError(f"{type(self).__name__} must define describe(self, draw, frame)")

    def forward(self, *batch: Any, seed: int | Tensor | None = None, sizes: Any = None) -> Any:
        """Transform a batch, and return it in the structure it came in.

        Args:
            batch: Images `(B, C, H, W)`, or a tuple, list, dict or dataclass that holds them.
            seed: An int, or an int64 tensor with one key per sample. By default torch's generator gives one.
            sizes: Each row's true `(height, width)`, for photographs that sit top left in a larger tensor.
        """
        parts = Parts(batch[0] if len(batch) == 1 else batch, self.roles)
        if len(check_images(parts.image)) == 0:
            return self._transform_empty(parts)
        return self._transform(parts, seed, sizes).rebuild()

    def explain(self, example: Tensor | None = None) -> str:
        """Say which steps fuse, for images like `example` (by default large ones). Nothing is computed."""
        if example is None:
            channels = max((each.channel_count() or 0 for each in self.leaves()), default=0) or 3
            example = torch.empty(1, channels, _EXAMPLE_SIDE, _EXAMPLE_SIDE, device="meta")
        explanation = Explanation(frame_of(check_images(example), None))
        self.extend(Context(explanation, Draw(sample_keys(0, len(example)))))
        explanation.flush(None)
        return str(explanation)

    def extend(self, context: Context) -> None:
        """Add this transform's steps to a call. Containers override this instead of `describe`."""
        draw = context.draw_for(self)
        rows = context.within(self.chosen(draw)).rows
        steps = self.describe(draw, context.fuser.frame)
        for step in steps if isinstance(steps, tuple | list | Iterator) else [steps]:
            narrowed = step.only(rows) if rows is not None and isinstance(step, Step) else step
            context.fuser.add(narrowed, self.name)  # type: ignore[arg-type]
        if not context.fuse:
            context.fuser.flush("fuse=False")

    def chosen(self, draw: Draw) -> NDArray | None:
        """Which samples take the steps; None is all."""
        return None if self.p == 1 else draw.fork("p").chance(self.p)

    def leaves(self) -> Iterator["Transform"]:
        """The transforms that describe steps, in order, with containers opened."""
        yield self

    def channel_count(self) -> int | None:
        """The number of channels that the arguments are for, if they tell."""
        return None

    @property
    def name(self) -> str:
        return type(self).__name__

    def extra_repr(self) -> str:
        shown = []
        for parameter in init_parameters(type(self)):
            value = getattr(self, parameter.name, parameter.default)
            is_default = np.array_equal(np.array(value, object), np.array(parameter.default, object))
            if not (is_default or isinstance(value, nn.Module)):
                shown.append(f"{parameter.name}={value!r}")
        return ", ".join(shown)

    def _transform(self, parts: Parts, seed: int | Tensor | None, sizes: Any) -> Parts:
        run = Run(parts, sizes, self.backend, check_range=not self._range_checked)
        self.extend(Context(run, Draw(sample_keys(seed, run.frame.batch_size))))
        run.finish()
        if run.checked_range:
            self._range_checked = True
        return parts

    def _transform_empty(self, parts: Parts) -> Any:
        """One stand-in row finds the shapes that an empty batch comes out in."""
        for key in parts.keys("image", *SPATIAL_TARGETS):
            parts.items[key] = parts.items[key].new_zeros(1, *parts.items[key].shape[1:])
        checked, self._range_checked = self._range_checked, True
        try:
            self._transform(parts, 0, None)
        finally:
            self._range_checked = checked
        for key in parts.keys("image", *SPATIAL_TARGETS):
            parts.items[key] = parts.items[key][:0]
        return parts.rebuild()


class Compose(Transform):
    """Run transforms in order, fusing neighbours wherever that keeps their meaning.

    Args:
        transforms: lit_aug transforms.
        roles: What the items of a batch are, by key or position, where the defaults do not fit: `"image"`,
            `"label"`, `"mask"`, `"boxes"`, `"keypoints"` or `"ignore"`.
        fuse: With False each transform runs by itself, with the same draws.
        backend: `"torch"`, `"numba"` (CPU, no gradient) or `"auto"`.

    >>> import lit_aug.transforms as T
    >>> pipeline = T.Compose([T.RandomResizedCrop(8), T.RandomHorizontalFlip(), T.Normalize(0.5, 0.25)])
    >>> print(pipeline.explain())
    stage 1  one bilinear resampling: RandomResizedCrop + RandomHorizontalFlip
             values: Normalize
    """

    def __init__(
        self,
        transforms: Sequence[nn.Module | Callable],
        *,
        roles: dict[int | str, str] | None = None,
        fuse: bool = True,
        backend: str = "auto",
    ) -> None:
        super().__init__()
        self.transforms = nn.ModuleList(checked_transforms(transforms))
        inner_roles = next((each.roles for each in self if each.roles), None)
        self.roles = check_roles(inner_roles if roles is None else roles)
        self.fuse = bool(fuse)
        inner_backend = next((each.backend for each in self if each.backend != "auto"), "auto")
        self.backend = checks.one_of("backend", inner_backend if backend == "auto" else backend, BACKENDS)

    def __iter__(self) -> Iterator[Transform]:
        return iter(self.transforms)  # type: ignore[arg-type]

    def extend(self, context: Context) -> None:
        if not self.fuse:
            context.fuser.flush("fuse=False")
            context = dataclasses.replace(context, fuse=False)
        for transform in self:
            transform.extend(context)

    def leaves(self) -> Iterator[Transform]:
        for transform in self:
            yield from transform.leaves()

    def __repr__(self) -> str:
        lines = "".join(f"    {line}\n" for each in self for line in f"{each!r},".splitlines())
        options = self.extra_repr()
        return f"{self.name}([\n{lines}]{', ' + options if options else ''})"


def checked_transforms(transforms: Any) -> list[Transform]:
    """The members of a container."""
    if isinstance(transforms, str) or not isinstance(transforms, Sequence | nn.ModuleList):
        raise InputTypeError(f"transforms must be a list of transforms, got {transforms!r}")
    return [as_transform(each, f"transforms[{position}]") for position, each in enumerate(transforms)]


def as_transform(candidate: Any, name: str) -> Transform:
    """`candidate` if it is one of our transforms, else wrapped as one if it is a tensor function."""
    from lit_aug.transforms._foreign import Lambda  # a Transform itself, so it imports this module

    if isinstance(candidate, Transform):
        return candidate
    if isinstance(candidate, type):
        raise InputError(f"{name} must be an instance, got the class; write {candidate.__name__}()")
    if not callable(candidate):
        raise InputTypeError(f"{name} must be a transform or a tensor function, got {candidate!r}")
    return Lambda(candidate)
