"""`Compose`, and what all transforms that hold others share."""

import dataclasses
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from torch import nn

from lit_aug.compat.modules import shallow_copy
from lit_aug.core import checks
from lit_aug.core.errors import InputError
from lit_aug.core.nested import Key
from lit_aug.core.roles import check_roles
from lit_aug.engine.backends.choice import BACKENDS
from lit_aug.transforms._base import Transform
from lit_aug.transforms._context import Context
from lit_aug.transforms._members import Members


class _MergedOption:
    """An option of a container. A call has one set of options, so those of inner pipelines hold for the whole of it.

    They are merged whenever the option is read, since a member may have changed.
    """

    def __init__(self, unset: Any, merge: Callable[[Any, Any], Any]) -> None:
        self.unset, self.merge = unset, merge

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __set__(self, container: "Container", value: Any) -> None:
        vars(container)[self.name] = value

    def __get__(self, container: "Container | None", owner: type) -> Any:
        if container is None:
            return self.unset
        values = [getattr(member, self.name) for member in container]
        merged = self.unset
        for value in (*values, vars(container).get(self.name, self.unset)):
            if value and value != self.unset:
                merged = value if merged is self.unset else self.merge(merged, value)
        return merged


def _agreed(name: str, first: Any, second: Any) -> Any:
    if first != second:
        raise InputError(f"{name} must be the same throughout a pipeline, got {first!r} and {second!r}")
    return first


def _merged_roles(first: dict[Any, str], second: dict[Any, str]) -> dict[Any, str]:
    return first | {key: _agreed(f"roles[{key!r}]", first.get(key, role), role) for key, role in second.items()}


def _merged_items(first: dict[Any, Any], second: dict[Any, Any]) -> dict[Any, Any]:
    return first | {key: _merged_roles(first.get(key, {}), roles) for key, roles in second.items()}


class Container(Transform):
    """A transform that holds others."""

    has_branches = False  # whether an image goes through one member, and not through all in order
    is_preprocessing = False
    roles: Any = _MergedOption(None, _merged_roles)
    item_roles: Any = _MergedOption(None, _merged_items)
    reads: Any = _MergedOption((), lambda first, second: tuple({*first, *second}))
    spacing: Any = _MergedOption(None, functools.partial(_agreed, "spacing"))
    backend: Any = _MergedOption("auto", lambda first, second: second)
    channels_last: Any = _MergedOption(False, operator.or_)
    flip_pairs: Any = _MergedOption(None, functools.partial(_agreed, "flip_pairs"))

    def __init__(self, transforms: Sequence[nn.Module | Callable], p: float = 1.0) -> None:
        super().__init__(p)
        self.transforms = Members(transforms)
        self._set_options(None, None, "auto", False)

    def _set_options(self, roles: Any, spacing: Any, backend: str, channels_last: bool) -> None:
        self.roles, self.spacing, self.backend, self.channels_last = roles, spacing, backend, channels_last
        _ = self.roles, self.spacing, self.flip_pairs  # reading them finds a disagreement

    def __setattr__(self, name: str, value: Any) -> None:
        given = checks.items(value) if name == "transforms" else []
        if any(self in each.modules() for each in given if isinstance(each, nn.Module)):
            raise InputError(f"{self.name} cannot hold itself")
        super().__setattr__(name, value)
        if name == "transforms" and isinstance(self.transforms, Members):
            self.transforms.belong_to(self)

    def __iter__(self) -> Iterator[Transform]:
        return iter(self.transforms)  # type: ignore[arg-type]

    def leaves(self) -> Iterator[Transform]:
        for transform in self:
            yield from transform.leaves()

    @property
    def rescales(self) -> bool:
        return any(member.rescales for member in self)

    def needed_side(self, following: float) -> float:
        if self.has_branches:
            return max(member.needed_side(following) for member in self)
        side = following
        for member in reversed(list(self)):
            side = member.needed_side(side)
        return max(side, following) if self.p < 1 else side

    def unrolled(self) -> list[Transform]:
        return [self] if self.has_branches or self.p < 1 else [each for member in self for each in member.unrolled()]

    def for_item(self, item: Key | None) -> Transform:
        if item is None or not self.item_roles:
            return self
        other = shallow_copy(self)
        other.register_module("transforms", nn.ModuleList(each.for_item(item) for each in self))
        return other

    def route(self, view: int) -> list[Transform]:
        members = [list(self)[view % len(self.transforms)]] if self.has_branches else self
        return [each for member in members for each in member.route(view)]

    def __repr__(self) -> str:
        lines = "".join(f"    {line}\n" for each in self for line in f"{each!r},".splitlines())
        options = self.extra_repr()
        return f"{self.name}([\n{lines}]{', ' + options if options else ''})"


class Compose(Container):
    """Run transforms in order, fusing neighbours wherever that keeps their meaning.

    Args:
        transforms: lit_aug's transforms. Any other callable is wrapped in `Lambda`.
        roles: What the items of a batch are, by key or position, where the defaults do not fit: `"image"`, `"video"`,
            `"label"`, `"mask"`, `"boxes"`, `"boxes_xywh"`, `"boxes_cxcywh"`, `"keypoints"`, `"paired"` (an image that
            takes only the geometry), `"paired_normalized"` (and `Normalize`), `"spacing"` or `"sizes"` (each sample's
            own) or `"ignore"`. A nested item is named with dots, as `"1.depth"`. Several images share their draws.
        fuse: With False each transform runs by itself, with the same draws.
        backend: `"torch"`, `"numba"` (CPU, no gradient) or `"triton"` (CUDA, no gradient). `"auto"` takes the fastest
            of them that can run.
        spacing: The sides of a voxel in the tensor's order of axes, so that rotations keep shapes.
        channels_last: Return images in the channels-last memory format. `ToDtype` chooses their precision.
        flip_pairs: The indices of left and right keypoints, such as `[(1, 2), (3, 4)]`, which are swapped in a sample
            that is mirrored.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> pipeline = T.Compose([T.RandomResizedCrop(8), T.RandomHorizontalFlip(), T.Normalize(0.5, 0.25)])
        >>> images, labels = pipeline((torch.rand(4, 3, 20, 30), torch.arange(4)), seed=0)
        >>> images.shape
        torch.Size([4, 3, 8, 8])
        >>> print(pipeline.explain(device="cpu"))
        stage 1  one bilinear resampling: RandomResizedCrop + RandomHorizontalFlip
                 values: Normalize
                 kernel 1 on numba: resample, rescale
    """

    _fixed = (("p", "it applies to every sample; use RandomApply"),)

    def __init__(
        self,
        transforms: Sequence[nn.Module | Callable],
        *,
        roles: dict[int | str, str] | None = None,
        fuse: bool = True,
        backend: str = "auto",
        spacing: Sequence[float] | None = None,
        channels_last: bool = False,
        flip_pairs: Sequence[Sequence[int]] | None = None,
    ) -> None:
        super().__init__(transforms)
        self.flip_pairs = None if flip_pairs is None else _checked_pairs(flip_pairs)
        if spacing is not None:
            spacing = tuple(checks.positive("spacing", side) for side in checks.items(spacing))
        self._set_options(check_roles(roles), spacing, checks.one_of("backend", backend, BACKENDS), bool(channels_last))
        self.fuse = bool(fuse)

    def extend(self, context: Context) -> None:
        if not self.fuse:
            context.description.stop_fusion("fuse=False")
            context = dataclasses.replace(context, fuse=False)
        for transform in self:
            transform.extend(context)


def _checked_pairs(given: Any) -> tuple[tuple[int, ...], ...]:
    pairs = [[checks.integer("flip_pairs", joint, 0) for joint in checks.items(pair)] for pair in checks.items(given)]
    joints = [joint for pair in pairs for joint in pair]
    if any(len(pair) != 2 for pair in pairs) or len(set(joints)) < len(joints):
        raise InputError(f"flip_pairs must be pairs like [(1, 2), (3, 4)] that name each joint once, got {given!r}")
    return tuple(map(tuple, pairs))
