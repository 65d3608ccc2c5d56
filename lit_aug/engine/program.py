"""A program: what one pipeline does to one form of batch, without any drawn number.

`step` and `steps` are positions among the described steps. Names that end in `at` are columns of the table.
"""

import functools
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch
from numpy.typing import NDArray

from lit_aug.core.nested import Key
from lit_aug.engine.describe import Signature
from lit_aug.engine.ops import Kind, Op
from lit_aug.engine.steps.geometry import STRETCH
from lit_aug.engine.table import INTERPOLATIONS, PADDINGS

FinalForm = tuple[torch.dtype, torch.memory_format | None]


class ItemForm(NamedTuple):
    """The image, or a target that moves with it."""

    key: Key
    role: str
    dtype: torch.dtype | None = None  # of a picture
    channels: int = 0
    given_dtype: torch.dtype | None = None  # in which it came into the call, if it did
    variant: str | None = None  # of a paired image that also takes changes of values: see `core.roles`
    is_instances: bool = False  # of masks: whether there is one for each object

    @property
    def takes_every_step(self) -> bool:
        return "image" in (self.role, self.variant)


class BatchForm(NamedTuple):
    """All that a program depends on in a batch. Neither its length nor its sizes are among that."""

    items: tuple[ItemForm, ...]
    dims: int
    has_names: bool  # whether it keeps its items when it gains a target


class Stage(NamedTuple):
    """Steps that fuse: at most one resampling, then changes of values."""

    moves: tuple[int, ...]
    values: tuple[int, ...]
    reason: str | None = None  # why the next step does not join
    alone: int | None = None  # in place of those, a step that fuses with nothing


@dataclass(frozen=True, eq=False)
class Resampling:
    """A stage's moves as one pass, and for the samples that need it a pass before that."""

    steps: tuple[int, ...]
    kinds: NDArray  # see `planner.folding.Moves`
    rules: tuple[int, int, int]  # the filter's radius, whether it antialiases, and the padding: see `engine.table`
    bounds: int
    at: int
    first_at: int | None  # the layout of the first pass's result, which that pass follows

    @property
    def interpolation(self) -> str:
        return INTERPOLATIONS[self.rules[0]]

    @property
    def may_turn(self) -> bool:
        """Whether a sample's axes may stop following the source's."""
        return bool((self.kinds[:, 0] > STRETCH).any())

    @property
    def padding(self) -> str | None:
        return PADDINGS[self.rules[2]]


class Deformation(NamedTuple):
    """A `Deform` step in the table."""

    step: int
    at: int
    radius: int  # of the filter
    is_field: bool  # and not a homography
    clamps: bool  # a photograph's overshoot


class Fill(NamedTuple):
    """Where a kernel's fill comes from."""

    step: int
    at: int | None  # a mask's is not in the table, which could not hold every integer
    item: ItemForm  # that is filled
    has_class_map: bool = False  # whether some mask of the batch is no set of instances
    has_own_scale: bool = False  # a paired image on another scale than the image, to which the fill means nothing
    unit_range_for: str | None = None  # a transform that follows, and expects 0..1


class SlotAt(NamedTuple):
    """A `Slot` in the table, or several that share no sample. Without ops it is a `TorchStep`."""

    steps: tuple[int, ...]  # none for the clamp after a bicubic filter
    ops: tuple[Op, ...]
    name: str
    at: int = 0
    end: int = 0
    channels: int = 0  # of the picture that it meets

    def has(self, kind: Kind) -> bool:
        return any(op.kind is kind for op in self.ops)


@dataclass(frozen=True, eq=False)
class Kernel:
    """One sweep over a picture: a resampling or none, then slots. An op that is not pointwise must begin it."""

    stage: int
    source_dtype: torch.dtype
    source_channels: int
    channels: int
    source_at: int  # layouts
    target_at: int
    resampling: Resampling | None = None
    deformation: Deformation | None = None
    fill: Fill | None = None
    slots: tuple[SlotAt, ...] = ()

    @property
    def moves(self) -> bool:
        return self.resampling is not None or self.deformation is not None

    @property
    def mixes(self) -> bool:
        return bool(self.slots) and self.slots[0].has(Kind.MIX)

    @property
    def sets_channels(self) -> bool:
        return bool(self.slots) and self.slots[0].has(Kind.CHANNELS)

    @property
    def keeps_places(self) -> bool:
        """Whether each value of the result may take the place of its source."""
        return not (self.moves or self.mixes or self.sets_channels)


@dataclass(frozen=True, eq=False)
class Chain:
    """Kernels that follow each other on one picture and one back end."""

    key: Key
    role: str
    kernels: tuple[Kernel, ...]
    backend: str
    reason: str | None  # why that is torch, if another was chosen
    range_for: str | None = None  # a transform for which the source must be in 0..1
    final: FinalForm | None = None  # that nothing changes after this

    @functools.cached_property
    def parts(self) -> list["Chain"]:
        """The chain, cut before each kernel that needs a buffer of its own."""
        starts = [n for n, kernel in enumerate(self.kernels) if n == 0 or not kernel.keeps_places]
        spans = zip(starts, [*starts[1:], None], strict=True)
        return [
            replace(self, kernels=self.kernels[start:end], final=None if end else self.final) for start, end in spans
        ]


@dataclass(frozen=True, eq=False)
class PaintHints:
    """The image becomes a colorizer's inputs, and the batch gains its target."""

    step: int
    stage: int
    at: int  # each sample's first hint in the list of all, the one after its last, and whether it shows all colour
    backend: str
    reason: str | None
    range_for: str | None
    final: FinalForm | None = None


@dataclass(frozen=True, eq=False)
class RunNested:
    """An image goes through the program of a `Nested` step."""

    step: int
    stage: int
    key: Key
    program: "Program"
    range_for: str | None


class MovePoints(NamedTuple):
    """Boxes and keypoints follow moves, or one deformation."""

    steps: tuple[int, ...]


class MixLabels(NamedTuple):
    steps: tuple[int, ...]


class Finalize(NamedTuple):
    """End a view or the call."""

    step: int
    forms: tuple[tuple[Key, FinalForm], ...]


class Control(NamedTuple):
    """A `Call`, `Pair`, `OpenView` or `JoinViews`, which the executor carries out itself."""

    step: int


Instruction = Chain | PaintHints | RunNested | MovePoints | MixLabels | Finalize | Control


class ProgramKey(NamedTuple):
    """What a program is scheduled from."""

    signatures: tuple[Signature, ...]
    forms: tuple[BatchForm, ...]  # of the batch, and of the views that are open
    choice: Any  # of the back end


@dataclass(frozen=True, eq=False)
class Program:
    """It is made once for each pipeline and form of batch, so its identity serves as its hash."""

    key: ProgramKey = field(repr=False)
    instructions: tuple[Instruction, ...]
    stages: tuple[Stage, ...]
    dims: int
    layouts: tuple[tuple[int, int], ...]  # each one's column, and the step that meets its sizes
    blank_row: NDArray = field(repr=False)  # of the table: what all samples of all batches share
    needs_doubles: bool  # nearest-neighbour sampling settles its ties below float32's precision
    moves_targets: bool

    @functools.cached_property
    def has_geometry(self) -> bool:
        return any(each.is_geometry for each in self.key.signatures)

    @functools.cached_property
    def unit_input_for(self) -> str | None:
        """A `Normalize` for which the input must be in 0..1."""
        return next((each.name for each in self.key.signatures if each.needs_unit_input), None)
