"""The base of every transform."""

import copy
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from lit_aug.compat.modules import has_forward_hooks
from lit_aug.core import checks
from lit_aug.core.batch import Parts
from lit_aug.core.config import init_parameters
from lit_aug.core.errors import InputError, InputTypeError
from lit_aug.core.images import check_picture, refuse_clip
from lit_aug.core.left_behind import check_every_target_has_an_image
from lit_aug.core.nested import Key, with_tensors
from lit_aug.core.random import Draw, sample_keys
from lit_aug.core.roles import SPATIAL_TARGETS, OptionalRoles, Roles, check_roles
from lit_aug.engine.describe import Description
from lit_aug.engine.execute import Run
from lit_aug.engine.explain import explain
from lit_aug.engine.frame import Frame
from lit_aug.engine.prepare import Job, program_for
from lit_aug.engine.steps.base import Step
from lit_aug.engine.targets.replay import geometry_of
from lit_aug.engine.transfer import send_targets
from lit_aug.engine.view import View
from lit_aug.transforms._assignable import Assignable
from lit_aug.transforms._context import Context, WatchedContext
from lit_aug.transforms._draws import Draws, account_of
from lit_aug.transforms._traits import Traits

_EXAMPLE_SIDES = {2: 4096, 3: 512}  # for `explain` without a batch: large enough for any crop


class Transform(Assignable, Traits):
    """The base of every transform: it draws parameters and describes steps, which the engine fuses and runs.

    A subclass writes `describe`, and keeps each constructor argument in an attribute of the same name, which is how it
    is printed and stored in checkpoints. Assigning an argument of a built-in transform is checked as in its
    constructor, and holds from the next call on.

    Args:
        p: The probability of applying it, for each sample.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> from lit_aug.engine import Rescale
        >>> class RandomGain(T.Transform):
        ...     def describe(self, draw, frame):
        ...         return Rescale(draw.integers(1, 9, shape=(1,)))
        >>> RandomGain()(torch.ones(4, 1, 1, 1), seed=0).flatten()
        tensor([1., 5., 6., 8.])
    """

    roles: dict[Any, str] | None = None
    item_roles: dict[Any, Any] | None = None  # under `PerItem`: the roles of each item's own pipeline
    spacing: tuple[float, ...] | None = None
    backend = "auto"
    channels_last = False
    flip_pairs: tuple[tuple[int, int], ...] | None = None
    _checks_made: Set[str] = frozenset()  # the checks that read the device, and are made only once

    def __init__(self, p: float = 1.0) -> None:
        super().__init__()
        self.p = checks.number("p", p, 0, 1)

    def _assign(self, name: str, value: Any) -> None:
        if name == "p" and name not in self._arguments and name not in dict(self._fixed):
            value = checks.number("p", value, 0, 1)  # not every constructor takes it
        super()._assign(name, value)

    def describe(self, draw: Draw, frame: Frame) -> Step | Iterable[Step]:
        """Draw the parameters for one batch, and say what is to be done with them.

        Args:
            draw: The samples' random numbers. Use no other source of randomness.
            frame: The batch's sizes, channels and scale at this point of the pipeline.

        Returns:
            A step from `lit_aug.engine`, or several in order.
        """
        raise NotImplementedError(f"{type(self).__name__} must define describe(self, draw, frame)")

    def forward(
        self,
        *batch: Any,
        seed: int | Tensor | None = None,
        sizes: Any = None,
        spacing: Any = None,
        return_geometry: bool = False,
        roles: Roles | None = None,
    ) -> Any:
        """Transform a batch. The input is never modified.

        Args:
            *batch: Images `(B, C, H, W)`, volumes `(B, C, D, H, W)` or clips `(B, T, C, H, W)` with the role
                `"video"`, or a tuple, list, dict or dataclass that holds them. Several arguments are taken as a tuple.
            seed: An int, or an int64 tensor with one key per sample. By default torch's generator gives one.
            sizes: Each sample's true `(height, width)`, for images that sit top left in a larger tensor. Under
                `PerItem`, a dict with those of each item.
            spacing: The sides of a voxel in the tensor's order of axes, for all samples or `(B, n)`.
            return_geometry: Also return how the pixels moved, as a `lit_aug.engine.Geometry`. `MultiView` gives a
                tuple of them, and `PerItem` a dict.
            roles: As for `Compose`. They replace the pipeline's own roles, for this call alone.

        Returns:
            The batch in the structure it came in, with unsigned images as float32 in 0..1. With `return_geometry`,
            `(batch, geometry)`.

        Examples:
            >>> import torch
            >>> import lit_aug.transforms as T
            >>> batch = {"image": torch.zeros(1, 3, 8, 10), "boxes": torch.tensor([[[0.0, 0, 2, 2]]])}
            >>> T.RandomHorizontalFlip(p=1)(batch)["boxes"]
            tensor([[[ 8.,  0., 10.,  2.]]])
        """
        # Host code cannot be compiled. This is no decorator, which would import the compiler for everyone.
        call = torch.compiler.disable(self._transform) if torch.compiler.is_dynamo_compiling() else self._transform
        return call(batch[0] if len(batch) == 1 else batch, seed, sizes, spacing, return_geometry, roles)

    def _transform(
        self, batch: Any, seed: Any, sizes: Any, spacing: Any, return_geometry: bool, roles: Roles | None
    ) -> Any:
        parts = Parts(batch, self.batch_roles(roles))
        if not parts.images:
            batch, geometry = self._transform_parts(parts, seed, sizes, spacing, return_geometry)
            return (batch, geometry) if return_geometry else batch
        geometries, seed, before, made = {}, _for_all_items(parts, seed), self._checks_made, set[str]()
        for item in parts.images:
            own = Parts(batch, parts.roles_of(item))
            self._checks_made = before  # each item has values of its own
            batch, geometries[item] = self._transform_parts(own, seed, _of(sizes, item), spacing, return_geometry, item)
            made |= self._checks_made
        self._checks_made = frozenset(made)
        return (batch, geometries) if return_geometry else batch

    def _transform_parts(
        self, parts: Parts, seed: Any, sizes: Any, spacing: Any, return_geometry: bool, item: Key | None = None
    ) -> tuple[Any, Any]:
        shape = check_picture(parts.image, parts.is_clip).shape
        if torch.compiler.is_exporting() and not all(type(side) is int for side in shape):
            return self._transform_for_export(parts, sizes is None and not return_geometry), None
        if shape[0] == 0 and not return_geometry:
            return self._transform_empty(parts, item), None
        run, description = self._begin(parts, sizes, spacing, item)
        self._execute(run, parts, self._prepare(run, description, seed, item=item))
        if not return_geometry:
            return parts.rebuild(), None
        if description.moved_by:
            raise InputError(
                f"return_geometry needs to know every move, but {description.moved_by} does not tell its own"
            )
        own = self.for_item(item)
        mask_fill = next(filter(None, (getattr(each, "mask_fill", 0) for each in own.leaves())), 0)
        return parts.rebuild(), geometry_of(run.done, own.flip_pairs, mask_fill)

    def for_item(self, item: Key | None) -> "Transform":
        """What one item of a `PerItem` goes through, to be looked at: a copy with its own pipeline in that place."""
        return self

    def batch_roles(self, roles: Roles | None = None) -> Roles | None:
        """By which a batch is taken apart: `roles` or else its own, and those of each pipeline of a `PerItem`."""
        check_roles(roles)  # its copy is not used: a subclass of dict means something to `Parts`
        roles = self.roles if roles is None else roles
        if not (items := self.item_roles):
            return roles
        merged: Any = copy.copy(roles) if roles else {}
        for key, own in items.items():
            merged[key] = own | {key: merged[key]} if isinstance(merged.get(key), str) else merged.get(key, own)
        return merged

    def explain(self, example: Any = None, *, device: Any = None) -> str:
        """Say which steps fuse, which back end runs each kernel, and why anything falls to torch. Nothing is computed.

        Args:
            example: A batch like those to come, with its targets. By default, large images without targets.
            device: Where the batches will be. By default that is where `example` is; without one, CUDA if there is any.

        Returns:
            A few lines of text for each stage.

        Examples:
            >>> import lit_aug.transforms as T
            >>> print(T.Compose([T.CenterCrop(8), T.Normalize(0.5, 0.25)]).explain(device="cpu"))
            stage 1  one exact copy: CenterCrop
                     values: Normalize
                     kernel 1 on numba: resample, rescale
        """
        items: dict[Any, Parts]
        if example is not None:
            parts = Parts(example, OptionalRoles(self.batch_roles() or {}))
            items = {item: Parts(example, parts.roles_of(item)) for item in parts.images} or {None: parts}
        else:
            device = device or ("cuda" if torch.cuda.is_available() else "cpu")
            items = {item: Parts(_example_for(self.for_item(item))) for item in self.item_roles or [None]}
        texts = []
        for item, parts in items.items():
            view = View.of(parts)
            description = Description(view.frame(None, self.for_item(item).spacing))
            self._describe_all(description, 0, item=item)
            where = None if device is None else torch.device(device)
            program = program_for(description, [view.form()], self.backend, parts.image, where)
            texts.append(explain(program, "" if item is None else f" of {item!r}"))
        return "\n".join(texts)

    def draws(
        self,
        *batch: Any,
        seed: int | Tensor | None = None,
        sizes: Any = None,
        spacing: Any = None,
        roles: Roles | None = None,
    ) -> Draws:
        """Say what the call with the same arguments does to each sample: which transforms apply, and their numbers.

        No pixel is computed, except up to opaque code such as a `Lambda`, which may change the size.

        Args:
            *batch: As for the call.
            seed: As for the call.
            sizes: As for the call.
            spacing: As for the call.
            roles: As for the call.

        Returns:
            For each sample, a list of dicts in the order of application. Each has the `"transform"`'s name and plain
            numbers. The whole prints as a line for each dict.

        Examples:
            >>> import torch
            >>> import lit_aug.transforms as T
            >>> pipeline = T.Compose([T.RandomCrop(8), T.RandomRotation(30, p=0.5)])
            >>> print(pipeline.draws(torch.rand(2, 3, 16, 16), seed=0))
            sample 0
              RandomCrop top=8 left=0 height=8 width=8
              RandomRotation angle=-17.7
            sample 1
              RandomCrop top=4 left=3 height=8 width=8
        """
        if not self.is_plainly_called:
            raise InputError(f"draws cannot tell what the forward or the hooks of this {self.name} do to the batch")
        parts = Parts(batch[0] if len(batch) == 1 else batch, self.batch_roles(roles))
        if check_picture(parts.image, parts.is_clip).shape[0] == 0:
            return Draws()
        if not parts.images:
            return self._draws(self._begin(parts, sizes, spacing)[1], seed)
        seed, found = _for_all_items(parts, seed), []
        for item in parts.images:
            own = Parts(parts.rebuild(), parts.roles_of(item))
            found.append(self._draws(self._begin(own, _of(sizes, item), spacing, item)[1], seed, item))
        return Draws([entry for each in sample for entry in each] for sample in zip(*found, strict=True))

    def note(self, draw: Draw, *, rows: NDArray | None = None, **numbers: Any) -> None:
        """In `describe`, tell `draws` the numbers in your own terms, in the place of those that the steps hold.

        Args:
            draw: The one that `describe` was given.
            rows: A `(B,)` bool mask of the samples that they are about, as for a step. `p` needs none.
            **numbers: NumPy arrays with one row per sample, or plain values that hold for all.

        Examples:
            >>> import torch
            >>> import lit_aug.transforms as T
            >>> from lit_aug.engine import Rescale
            >>> class RandomExposure(T.Transform):
            ...     def describe(self, draw, frame):
            ...         stops = draw.integers(-2, 2, shape=(1,))
            ...         self.note(draw, stops=stops)
            ...         return Rescale(2.0**stops)
            >>> RandomExposure().draws(torch.ones(1, 1, 4, 4), seed=0)
            [[{'transform': 'RandomExposure', 'stops': -2}]]
        """
        if account := account_of(draw):
            account.add(rows, numbers)

    @property
    def is_plainly_called(self) -> bool:
        """Whether no `forward` or forward hook of the user's gets the batch."""
        return type(self).forward is Transform.forward and not has_forward_hooks(self)

    def extend(self, context: Context) -> None:
        """Add this transform's steps to a call. Containers override this instead of `describe`."""
        draw = context.draw_for(self)
        context = context.within(self.chosen(draw))
        steps, rows = self.describe(draw, context.description.frame), context.rows
        for step in steps if isinstance(steps, tuple | list | Iterator) else [steps]:
            if not isinstance(step, Step):
                raise InputTypeError(f"{self.name}.describe must give steps from lit_aug.engine, got {step!r}")
            if step.rows is not None:
                step = step.with_checked_rows(context.description.frame.batch_size, self.name)
            context.add(step if rows is None else step.only(rows), self.name)
        context.end_transform()

    def chosen(self, draw: Draw) -> NDArray | None:
        """Which samples take the steps; None is all."""
        return None if self.p == 1 else draw.fork("p").chance(self.p)

    def leaves(self) -> Iterator["Transform"]:
        """The transforms that describe steps, in order, with containers opened."""
        yield self

    @property
    def name(self) -> str:
        """What `explain` and error messages call this transform."""
        return type(self).__name__

    def extra_repr(self) -> str:
        shown = []
        for parameter in init_parameters(type(self)):
            value = getattr(self, parameter.name, parameter.default)
            if not (isinstance(value, nn.Module) or _is_default(parameter.name, value, parameter.default)):
                shown.append(f"{parameter.name}={value!r}")
        return ", ".join(shown)

    def _run(self, parts: Parts, item: Key | None = None) -> Run:
        return Run(parts, self.backend, self._checks_made, self.for_item(item).flip_pairs)

    def _begin(
        self, parts: Parts, sizes: Any = None, spacing: Any = None, item: Key | None = None
    ) -> tuple[Run, Description]:
        if spacing is None:
            spacing = next((parts.items[key] for key in parts.keys("spacing")), self.for_item(item).spacing)
        run = self._run(parts, item)
        if spacing is None and not parts.clips and parts.image.dtype != torch.int16 and not parts.image.is_complex():
            refuse_clip(parts.image, "If it is a volume, say so with Compose(spacing=(1, 1, 1))")
        return run, run.begin(sizes, spacing, self.reads)

    def _prepare(
        self, run: Run, description: Description, seed: Any, device: torch.device | None = None, item: Key | None = None
    ) -> Job:
        afterwards = self._describe_all(description, seed, item=item).afterwards
        return Job(run.prepare(description, device), afterwards=tuple(afterwards))

    def _execute(self, run: Run, parts: Parts, job: Job) -> None:
        device = parts.image.device
        run.execute(job.plan)
        for change in job.afterwards:
            change(parts)
        if "boxes" in self.reads:
            send_targets(parts, "boxes", device)
        if not run.checked <= self._checks_made:
            self._checks_made = frozenset(run.checked)

    def _draws(self, description: Description, seed: int | Tensor | None, item: Key | None = None) -> Draws:
        return self._describe_all(description, seed, WatchedContext, item).draws(description.frame.batch_size)

    def _describe_all(
        self, description: Description, seed: int | Tensor | None, kind: Any = Context, item: Key | None = None
    ) -> Any:
        keys = functools.partial(sample_keys, seed, description.frame.batch_size)
        draw = Draw(keys if seed is None else keys())
        self.extend(context := kind(description, draw, channels_last=self.channels_last, item=item))
        description.finish(context.channels_last)
        return context

    def _transform_for_export(self, parts: Parts, is_plain: bool) -> Any:
        """The engine needs the sizes as numbers, and here they are symbols."""
        from lit_aug.transforms._exporting import exported  # which knows the subclasses

        if not is_plain or parts.keys(*SPATIAL_TARGETS) or parts.clips or self.item_roles:
            raise InputError(
                "only images can be exported with free sizes: no clips, targets, PerItem, sizes= or return_geometry"
            )
        parts.image = exported(self, parts.image, parts.image.dtype)
        return parts.rebuild()

    def _transform_empty(self, parts: Parts, item: Key | None) -> Any:
        """One stand-in row finds the shapes that an empty batch comes out in."""

        def change_rows(change: Callable[[Tensor], Tensor]) -> None:
            for key in parts.keys("image", "label", "sizes", *SPATIAL_TARGETS):
                parts.items[key] = with_tensors(parts.items[key], change)

        for key in parts.keys(*SPATIAL_TARGETS):
            if isinstance(parts.items[key], list | tuple) and not parts.items[key]:
                parts.roles[key] = "ignore"  # one tensor for each of no samples
        change_rows(lambda part: part.new_zeros(1, *part.shape[1:]))
        run = Run(parts, self.backend)
        self._execute(run, parts, self._prepare(run, run.begin(None, self.for_item(item).spacing), 0, item=item))
        change_rows(lambda part: part[:0])
        return parts.rebuild()


def _example_for(pipeline: Transform) -> Tensor:
    hints = [each.example_hints() for each in pipeline.leaves()]
    shape: dict[str, Any] = {"channels": 3, "dims": len(pipeline.spacing or "xy"), "dtype": torch.uint8}
    shape |= {key: value for each in reversed(hints) for key, value in each.items()}
    sides = [_EXAMPLE_SIDES[shape["dims"]]] * shape["dims"]
    return torch.empty(1, shape["channels"], *sides, dtype=shape["dtype"], device="meta")


def _for_all_items(parts: Parts, seed: Any) -> Any:
    """Checks a batch for `PerItem`, and gives one seed, so that the transforms around it draw alike for all items."""
    check_every_target_has_an_image(parts)
    if len(counts := {len(check_picture(parts.items[key], key in parts.clips)) for key in parts.images.values()}) > 1:
        raise InputError(f"the items of PerItem must have the same number of samples, got {sorted(counts)}")
    return int(sample_keys(None, 1)[0] >> 1) if seed is None else seed


def _of(sizes: Any, item: Key) -> Any:
    if not isinstance(sizes, Mapping | None):
        raise InputError(f"under PerItem, sizes must be a dict with those of each item, got {type(sizes).__name__}")
    return sizes.get(item) if sizes else None


def _is_default(name: str, value: Any, default: Any) -> bool:
    """A number and its `(min, max)` form count as the same, as do None and 0 for a fill."""
    if isinstance(value, Tensor):
        return False
    values, defaults = checks.items(value), checks.items(default)
    return values in (defaults, defaults * 2) or (name == "fill" and value == 0)
