"""`Compose`, and what all transforms that hold others share."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any

from torch import nn

from lit_aug.core import checks
from lit_aug.core.batch import check_roles
from lit_aug.core.errors import InputError, InputTypeError
from lit_aug.engine.backends.choice import BACKENDS
from lit_aug.transforms._base import Context, Transform
from lit_aug.transforms._foreign import Lambda


class Container(Transform):
    """A transform that holds others."""

    def __init__(self, transforms: Sequence[nn.Module | Callable], p: float = 1.0) -> None:
        super().__init__(p)
        self.transforms = nn.ModuleList(checked_transforms(transforms))
        self._adopt(*self)

    def _adopt(self, *others: Any) -> None:
        """A call has one set of options, so those of inner pipelines hold for the whole of it."""
        for other in others:
            for key, role in (other.roles or {}).items():
                _agreed(f"roles[{key!r}]", (self.roles or {}).get(key), role)
                self.roles = (self.roles or {}) | {key: role}
            self.spacing = _agreed("spacing", self.spacing, other.spacing)
            self.backend = self.backend if other.backend == "auto" else other.backend
            self.channels_last |= other.channels_last

    def __iter__(self) -> Iterator[Transform]:
        return iter(self.transforms)  # type: ignore[arg-type]

    def leaves(self) -> Iterator[Transform]:
        for transform in self:
            yield from transform.leaves()

    def __repr__(self) -> str:
        lines = "".join(f"    {line}\n" for each in self for line in f"{each!r},".splitlines())
        options = self.extra_repr()
        return f"{self.name}([\n{lines}]{', ' + options if options else ''})"


class Compose(Container):
    """Run transforms in order, fusing neighbours wherever that keeps their meaning.

    Args:
        transforms: lit_aug transforms.
        roles: What the items of a batch are, by key or position, where the defaults do not fit: `"image"`,
            `"label"`, `"mask"`, `"boxes"`, `"keypoints"`, `"paired"` (an image that takes only the geometry),
            `"spacing"` (each sample's own) or `"ignore"`.
        fuse: With False each transform runs by itself, with the same draws.
        backend: `"torch"`, `"numba"` (CPU, no gradient) or `"triton"` (CUDA, no gradient). `"auto"` takes the fastest
            of them that can run.
        spacing: The sides of a voxel in the tensor's order of axes, so that turns keep shapes.
        channels_last: Return images in the channels-last memory format. `ToDtype` chooses their precision.

    >>> import lit_aug.transforms as T
    >>> pipeline = T.Compose([T.RandomResizedCrop(8), T.RandomHorizontalFlip(), T.Normalize(0.5, 0.25)])
    >>> print(pipeline.explain(device="cpu"))
    stage 1  one bilinear resampling: RandomResizedCrop + RandomHorizontalFlip
             values: Normalize
             kernel 1 on numba: resample, rescale
    """

    def __init__(
        self,
        transforms: Sequence[nn.Module | Callable],
        *,
        roles: dict[int | str, str] | None = None,
        fuse: bool = True,
        backend: str = "auto",
        spacing: Sequence[float] | None = None,
        channels_last: bool = False,
    ) -> None:
        super().__init__(transforms)
        if spacing is not None:
            spacing = tuple(checks.positive("spacing", side) for side in checks.items(spacing))
        backend, roles = checks.one_of("backend", backend, BACKENDS), check_roles(roles)
        self._adopt(SimpleNamespace(roles=roles, spacing=spacing, backend=backend, channels_last=bool(channels_last)))
        self.fuse = bool(fuse)

    def extend(self, context: Context) -> None:
        if not self.fuse:
            context.description.stop_fusion("fuse=False")
            context = dataclasses.replace(context, fuse=False)
        for transform in self:
            transform.extend(context)


def _agreed(name: str, first: Any, second: Any) -> Any:
    if None not in (first, second) and first != second:
        raise InputError(f"{name} must be the same throughout a pipeline, got {first!r} and {second!r}")
    return second if first is None else first


def checked_transforms(transforms: Any) -> list[Transform]:
    """The members of a container."""
    if isinstance(transforms, str) or not isinstance(transforms, Sequence | nn.ModuleList):
        raise InputTypeError(f"transforms must be a list of transforms, got {transforms!r}")
    return [as_transform(each, f"transforms[{position}]") for position, each in enumerate(transforms)]


def as_transform(candidate: Any, name: str) -> Transform:
    """`candidate` if it is one of our transforms, else wrapped as one if it is a tensor function."""
    if isinstance(candidate, Transform):
        return candidate
    if isinstance(candidate, type):
        raise InputError(f"{name} must be an instance, got the class; write {candidate.__name__}()")
    if not callable(candidate):
        raise InputTypeError(f"{name} must be a transform or a tensor function, got {candidate!r}")
    return Lambda(candidate)
