"""Schedule: from the steps' signatures to a program. It is pure, and done once for each pipeline and form of batch."""

import copyreg
import dataclasses
import functools
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any

import torch

from lit_aug.core.errors import InputError
from lit_aug.core.images import result_dtype
from lit_aug.core.nested import Key
from lit_aug.engine import fusion, ops
from lit_aug.engine.backends.choice import Choice
from lit_aug.engine.columns import Columns
from lit_aug.engine.describe import Signature
from lit_aug.engine.program import (
    BatchForm,
    Chain,
    Control,
    Deformation,
    Fill,
    FinalForm,
    Finalize,
    Instruction,
    ItemForm,
    Kernel,
    MixLabels,
    MovePoints,
    PaintHints,
    Program,
    ProgramKey,
    Resampling,
    RunNested,
    SlotAt,
    Stage,
)
from lit_aug.engine.steps.base import Barrier, Call, Finish, JoinViews, Nested, OpenView, Pair
from lit_aug.engine.steps.batches import Hints, Mix
from lit_aug.engine.steps.deformations import Deform, Displace
from lit_aug.engine.steps.geometry import Geometric
from lit_aug.engine.steps.values import PixelStep
from lit_aug.engine.table import DEFORMATION_LENGTH, INTERPOLATIONS

_CHANNELS_LAST = {2: torch.channels_last, 3: torch.channels_last_3d}


def schedule(signatures: Sequence[Signature], forms: Sequence[BatchForm], choice: Choice) -> Program:
    """The program for the batch `forms[0]`. Further forms are those of the views that are open."""
    key: Any = ProgramKey(tuple(signatures), tuple(forms), choice)
    return _scheduled(key)


@functools.lru_cache(256)
def _scheduled(key: ProgramKey) -> Program:
    scheduler = _Scheduler(*key)
    for step in range(len(key.signatures)):
        scheduler.add(step)
    return scheduler.program(key)


# Back ends know a program by its identity, so one from another process must become this one's own.
copyreg.pickle(Program, lambda program: (_scheduled, (program.key,)))


@dataclasses.dataclass
class _View:
    """The batch, or a view of it, as far as the schedule has come."""

    items: dict[Key, ItemForm]
    has_names: bool
    range_is_known: bool
    layout_at: int | None = None
    finished_views: int = 0

    @classmethod
    def of(cls, form: BatchForm) -> "_View":
        view = cls({item.key: item for item in form.items}, form.has_names, False)
        view.range_is_known = view.image.dtype == torch.uint8
        return view

    @property
    def image(self) -> ItemForm:
        return self.with_role("image")[0]

    def with_role(self, *roles: str) -> list[ItemForm]:
        return [item for item in self.items.values() if item.role in roles]


class _Scheduler:
    def __init__(self, signatures: Sequence[Signature], forms: Sequence[BatchForm], choice: Choice) -> None:
        self.signatures, self.choice, self.dims = signatures, choice, forms[-1].dims
        self.views = list(map(_View.of, forms))
        self.columns = Columns(signatures, self.dims)
        self.instructions: list[Instruction] = []
        self.stages: list[Stage] = []
        self.moves_targets = False
        self.chains: dict[Key, list[Chain]] = {}  # that wait, so that each picture's kernels stay together
        self.moves: list[int] = []  # of the open stage
        self.values: list[int] = []
        self.range_for: str | None = None

    @property
    def view(self) -> _View:
        return self.views[-1]

    def program(self, key: ProgramKey) -> Program:
        columns = self.columns
        parts = tuple(self.instructions), tuple(self.stages), self.dims, tuple(columns.layouts), columns.blank_row()
        return Program(key, *parts, columns.needs_doubles, self.moves_targets)

    def add(self, step: int) -> None:
        signature = self.signatures[step]
        kind = signature.kind
        if issubclass(kind, Geometric):
            moves = [self.signatures[each] for each in self.moves]
            if reason := "geometry follows a change of values" if self.values else fusion.conflict(moves, signature):
                self._end_stage(reason)
            self.moves.append(step)
        elif issubclass(kind, PixelStep):
            self._add_values(step, signature)
        elif kind is Barrier:
            self._end_stage(signature.name)
        elif issubclass(kind, Deform):
            self._add_deformation(step)
        elif kind is Finish:
            self._finish(step, signature)
        elif kind is Nested:
            self._add_nested(step, signature)
        elif kind is Hints:
            self._add_hints(step, signature)
        else:
            self._control(step, kind)

    def _add_values(self, step: int, signature: Signature) -> None:
        if signature.needs_unit_range and not self.view.range_is_known:
            if self.values:  # they may change the range, which is checked on a stage's input
                self._end_stage(None)
            self.range_for = signature.name
        self.view.range_is_known |= signature.needs_unit_range or signature.gives_unit_range
        self.values.append(step)

    def _end_stage(self, reason: str | None) -> None:
        moves, values, view = tuple(self.moves), tuple(self.values), self.view
        if not moves and not values:
            return
        self.moves, self.values = [], []
        slots = list(self._slots(values))
        mixes = [slot for slot in slots if slot.has(ops.Kind.MIX)]
        if moves and view.with_role("boxes", "keypoints"):
            self.instructions.append(MovePoints(moves))
        self.instructions += [MixLabels(slot.steps) for slot in mixes]
        self.moves_targets |= bool(moves or mixes) or any(item.variant for item in view.items.values())
        source_at = self._layout((*moves, *values)[0])
        if not all(self.signatures[step].keeps_size for step in moves):
            view.layout_at = self.columns.layout(moves[-1] + 1)
        resampling = functools.cache(lambda nearest: self.columns.resampling(moves, nearest) if moves else None)
        for item in view.with_role("image", "paired", "mask"):
            own = slots if item.takes_every_step else mixes
            if item.variant == "paired_normalized":
                own = [slot for slot in slots if slot in mixes or _normalizes(self.signatures[slot.steps[0]], item)]
            self._add_kernels(item, source_at, resampling(item.role == "mask"), own)
        self.stages.append(Stage(moves, values, reason))

    def _slots(self, steps: Sequence[int]) -> Iterator[SlotAt]:
        """Mixes from different branches of a choice share no sample, so they share a slot."""
        groups: list[list[int]] = []
        for step in steps:
            joined = [self.signatures[each] for each in (*groups[-1], step)] if groups else []
            if (
                joined
                and all(each.kind is Mix for each in joined)
                and all(_are_exclusive(*two) for two in combinations(joined, 2))
            ):
                groups[-1].append(step)
            else:
                groups.append([step])
        for group in groups:
            members = [self.signatures[step] for step in group]
            choices = tuple(dict.fromkeys(op for member in members for op in member.ops))
            yield SlotAt(tuple(group), choices, " + ".join(member.name for member in members))

    def _add_kernels(self, item: ItemForm, source_at: int, resampling: Resampling | None, slots: list[SlotAt]) -> None:
        """Cut one picture's share of a stage into kernels."""
        target_at, kernel = self._layout(0), None
        if resampling is not None:
            first = self.signatures[slots[0].steps[0]] if slots else None
            fill = self._fill(item, resampling, first.name if first and first.needs_unit_range else None)
            kernel = self._kernel(item, source_at, target_at, resampling=resampling, fill=fill)
            is_photograph = _is_photograph(item, self.signatures[resampling.steps[0]])
            if is_photograph and resampling.interpolation == "bicubic":  # which overshoots
                slots = [SlotAt((), (ops.clamp,), "clamp"), *slots]
            reason = self.choice.lacks(resampling, item)
            item = _working(item)
        for slot in slots:
            own_reason = self.choice.lacks(slot, item)
            reads_around = any(op.kind is not ops.Kind.POINTWISE for op in slot.ops)
            if kernel is None or reads_around or bool(own_reason) != bool(reason):
                if kernel is not None:
                    self._chain(item, kernel, reason)
                kernel, reason = self._kernel(item, target_at, target_at), own_reason
            elif own_reason and own_reason not in str(reason):
                reason = f"{reason}; {own_reason}"
            placed = self.columns.slot(slot, item.channels)
            item = _working(item, self.signatures[slot.steps[0]] if slot.steps and item.takes_every_step else None)
            kernel = dataclasses.replace(kernel, slots=(*kernel.slots, placed), channels=item.channels)
        if kernel is not None:
            self._chain(item, kernel, reason)

    def _kernel(self, source: ItemForm, source_at: int, target_at: int, **work: Any) -> Kernel:
        assert source.dtype is not None
        return Kernel(len(self.stages), source.dtype, source.channels, source.channels, source_at, target_at, **work)

    def _fill(self, item: ItemForm, resampling: Resampling, unit_range_for: str | None) -> Fill | None:
        if resampling.padding != "constant":
            return None
        step = next(step for step in resampling.steps if self.signatures[step].border)
        return self._fill_from(step, item, unit_range_for)

    def _fill_from(self, step: int, item: ItemForm, unit_range_for: str | None = None) -> Fill:
        at = None if item.role == "mask" else self.columns.take(item.channels)
        has_class_map = not all(each.is_instances for each in self.view.with_role("mask"))
        has_own_scale = item.role == "paired" and item.given_dtype not in (None, self.view.image.given_dtype)
        return Fill(step, at, item, has_class_map, has_own_scale, unit_range_for)

    def _chain(self, item: ItemForm, kernel: Kernel, reason: str | None) -> None:
        """Append `kernel`, whose result is `item`."""
        self.view.items[item.key], range_for = item, None
        if item.role == "image":
            range_for, self.range_for = self.range_for, None
        chains, backend = self.chains.setdefault(item.key, []), "torch" if reason else self.choice.backend
        if chains and not range_for and (chains[-1].backend, chains[-1].reason) == (backend, reason):
            chains[-1] = dataclasses.replace(chains[-1], kernels=(*chains[-1].kernels, kernel))
        else:
            chains.append(Chain(item.key, item.role, (kernel,), backend, reason, range_for))

    def _layout(self, step: int) -> int:
        """That of the view's pictures now, which `step` meets if there is none yet."""
        if self.view.layout_at is None:
            self.view.layout_at = self.columns.layout(step)
        return self.view.layout_at

    def _emit(self, reason: str | None = None) -> None:
        self._end_stage(reason)
        self.instructions += [chain for chains in self.chains.values() for chain in chains]
        self.chains = {}

    def _add_deformation(self, step: int) -> None:
        self._end_stage(None)
        at, self.moves_targets = self._layout(step), True
        if self.view.with_role("boxes", "keypoints"):
            self.instructions.append(MovePoints((step,)))
        signature, record = self.signatures[step], self.columns.take(DEFORMATION_LENGTH)
        assert signature.filter is not None
        for item in self.view.with_role("image", "paired", "mask"):
            is_mask = item.role == "mask"
            radius = 0 if is_mask else INTERPOLATIONS.index(signature.filter.interpolation)
            clamps = radius == 2 and _is_photograph(item, signature)
            deformation = Deformation(step, record, radius, issubclass(signature.kind, Displace), clamps)
            fill = self._fill_from(step, item)
            reason = self.choice.lacks(None if signature.has_kernel else signature.name, item)
            self._chain(_working(item), self._kernel(item, at, at, deformation=deformation, fill=fill), reason)
        self.stages.append(Stage((), (), alone=step))

    def _add_nested(self, step: int, signature: Signature) -> None:
        self._emit()
        view = self.view
        range_for = signature.name if signature.needs_unit_range and not view.range_is_known else None
        view.range_is_known |= signature.needs_unit_range or signature.gives_unit_range
        for item in view.with_role("image", "paired"):
            if item.variant == "paired_normalized" and signature.normalizes:
                raise InputError(f"the paired_normalized at {item.key!r} cannot follow a Normalize in {signature.name}")
            if item.takes_every_step:
                after = _working(item)
                own = ItemForm(0, "image", item.dtype, 1 if signature.by_channel else item.channels, after.dtype)
                program = schedule(signature.inner, [BatchForm((own,), self.dims, False)], self.choice)
                self.instructions.append(RunNested(step, len(self.stages), item.key, program, range_for))
                view.items[item.key] = after
        self.stages.append(Stage((), (), alone=step))

    def _add_hints(self, step: int, signature: Signature) -> None:
        self._emit()
        image, range_for = self.view.image, None if self.view.range_is_known else signature.name
        reason = self.choice.lacks(None, image)
        backend = "torch" if reason else self.choice.backend
        self.instructions.append(PaintHints(step, len(self.stages), self.columns.take(3), backend, reason, range_for))
        self._become_pair(_working(image, signature), 2)
        self.stages.append(Stage((), (), alone=step))

    def _become_pair(self, image: ItemForm, channels: int) -> ItemForm:
        """As `Parts.become_pair`. Returns the target."""
        view = self.view
        if not view.has_names:
            view.items, image = {}, image._replace(key=0)
        target = ItemForm("target" if view.has_names else 1, "paired", image.dtype, channels)
        view.items |= {image.key: image, target.key: target}
        return target

    def _control(self, step: int, kind: type) -> None:
        self._emit("the views begin" if kind is OpenView else None)
        self.instructions.append(Control(step))
        view = self.view
        if kind is OpenView:
            self.views.append(dataclasses.replace(view, items=dict(view.items), finished_views=0))
            return
        if kind is Pair:
            self._copy(self._become_pair(view.image, view.image.channels), step)
        elif kind is Call:
            view.items |= {key: _working(item) for key, item in view.items.items() if item.takes_every_step}
        if kind is not JoinViews:
            self.stages.append(Stage((), (), alone=step))

    def _copy(self, item: ItemForm, step: int) -> None:
        """A kernel that does nothing but make a buffer of the picture's own."""
        at = self._layout(step)
        self._chain(_working(item), self._kernel(item, at, at), self.choice.lacks(None, item))

    def _finish(self, step: int, signature: Signature) -> None:
        is_view, has_views = len(self.views) > 1, bool(signature.name)
        self._end_stage(f"view {self.views[-2].finished_views + 1} ends" if is_view else None)
        (chosen, channels_last), view = signature.form, self.view
        assert view.image.given_dtype is not None
        dtype = chosen or result_dtype(view.image.given_dtype)
        layout = _CHANNELS_LAST[self.dims] if channels_last else None
        forms: dict[Key, FinalForm] = {}
        for item in [] if has_views else view.with_role("image", "paired"):
            keeps_dtype = item.role == "paired" and not item.variant
            forms[item.key] = result_dtype(item.given_dtype or dtype) if keeps_dtype else dtype, layout
        self._write_final_forms(step, forms)
        self._emit()
        self.instructions.append(Finalize(step, tuple(forms.items())))
        if is_view:
            self.views.pop()
            self.view.finished_views += 1

    def _write_final_forms(self, step: int, forms: dict[Key, FinalForm]) -> None:
        """Let the last kernel of each picture write its final form, where the back end can."""
        last = self.instructions[-1] if self.instructions else None
        if isinstance(last, PaintHints) and not self.chains and len(set(forms.values())) == 1:
            self.instructions[-1] = dataclasses.replace(last, final=next(iter(forms.values())))
            return
        for key, form in forms.items():
            item = self.view.items[key]
            if key not in self.chains and form != (item.dtype, None) and self.choice.converts(item):
                self._copy(item, step)
                self.stages.append(Stage((), ()))
            if chains := self.chains.get(key):
                chains[-1] = dataclasses.replace(chains[-1], final=form)


def _normalizes(step: Signature, item: ItemForm) -> bool:
    """Whether a `paired_normalized` picture takes `step`. It keeps its channels where the image's change."""
    if step.normalizes and step.channels not in (1, item.channels):
        raise InputError(
            f"{step.name} meets an image of {step.channels} channels, but the paired_normalized at {item.key!r} has "
            f"{item.channels}; change the channels of both in the dataset, or give it the role 'image' or 'paired'"
        )
    return step.normalizes


def _is_photograph(item: ItemForm, step: Signature) -> bool:
    """Whether `step` meets it in 0..1, since it came as whole numbers."""
    return step.value_scale > 1 if item.takes_every_step else item.dtype == torch.uint8


def _are_exclusive(first: Signature, second: Signature) -> bool:
    """Whether two steps are in different branches of one choice."""
    taken = dict(first.branch)
    return any(taken.get(choice, number) != number for choice, number in second.branch)


def _working(item: ItemForm, step: Signature | None = None) -> ItemForm:
    """The picture after a kernel, or after `step`. A mask keeps its dtype."""
    if item.role == "mask":
        return item
    assert item.dtype is not None
    dtype = torch.promote_types(item.dtype, torch.float32)
    if step is None:
        return item._replace(dtype=dtype)
    return item._replace(dtype=dtype.to_complex() if step.is_complex else dtype.to_real(), channels=step.channels)
