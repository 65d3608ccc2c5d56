"""What data modules, previews and predictors may ask of a transform. They do not look at its class."""

import contextlib
import copy
import math
import weakref
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from lit_aug.core import checks
from lit_aug.core.images import value_scale
from lit_aug.core.random import generator_states, seeded_globally
from lit_aug.engine.describe import Description
from lit_aug.engine.frame import Frame
from lit_aug.engine.steps.geometry import Flip, Rot90

_SAMPLES, _SIDE = 16, 64  # of the batch in a dry run
# What dry runs showed, and for which arguments: data modules ask for every batch.
_INFERRED: weakref.WeakKeyDictionary["Traits", tuple[str, bool, bool | None]] = weakref.WeakKeyDictionary()


class _Inferred:
    """A default that an instance can assign, unlike a property."""

    def __init__(self, place: int) -> None:
        self.place = place

    def __get__(self, transform: "Traits | None", owner: type) -> Any:
        return self if transform is None else _inferred(transform)[self.place]


class Traits:
    """The defaults. A subclass overrides an attribute or a property with a class attribute."""

    reads: Any = ()  # the roles that it looks at, `"mask"` or `"boxes"`, whose items had better stay on the host
    makes_target = False  # whether a tuple comes out as `(input, target)`, whatever its second item was
    makes_hints = False  # whether those two are a colorizer's
    makes_views = False  # whether a tuple of `views` images comes out
    # Whether computed statistics are measured after it. With None they are if it treats copies of a sample alike.
    is_preprocessing: bool | None = None
    # How it sets the size: by a `"fixed"` or a `"random"` window of its `size`, or by `"padding"`.
    sizing: Literal["fixed", "random", "padding"] | None = None
    sets_channels = False  # whether as many come out of a grey batch as of a colour one
    # Whether it would act otherwise on a photograph that was shrunk first, as a blur or a crop would.
    counts_pixels: Any = _Inferred(0)
    rescales: Any = _Inferred(1)  # whether the values come out on another scale, whatever it draws; None if they may
    only_converts: Any = False  # whether it gives the values of an empty pipeline, and only marks them as float

    def needed_side(self, following: float) -> float:
        """The short side that it needs of a photograph, given the one that what follows needs. `inf` is every pixel."""
        return math.inf if self.counts_pixels else following

    def unrolled(self) -> list[Any]:
        """Itself, or the members of a container that takes every sample through all of them."""
        return [self]

    def route(self, view: int) -> list[Any]:
        """The transforms that one image of the view may go through, with one branch of each choice."""
        return [self]

    def undone(self, image: Tensor) -> Tensor:
        """A result on the scale that it had before, to be looked at. `image` itself if that cannot be done."""
        return image

    def example_hints(self) -> dict[str, Any]:
        """What the arguments tell of the input's `channels`, `dims` and `dtype`, where there is no batch."""
        hints: dict[str, Any] = {"dims": 3} if len(checks.items(getattr(self, "size", None))) == 3 else {}
        fills = [each for each in checks.items(getattr(self, "fill", 0)) if isinstance(each, int | float)]
        return hints if all(fill == 0 or 1 <= fill <= 255 for fill in fills) else hints | {"dtype": torch.float32}


def _inferred(transform: Traits) -> tuple[bool, bool | None]:
    """`counts_pixels` and `rescales`, where they are not declared."""
    if type(transform).__module__.startswith("lit_aug."):
        return True, False  # ours declare theirs: a checkpoint's `load_size="auto"` must keep its meaning
    with contextlib.suppress(Exception):  # it may not take the stand-in batch, or may not be copied or printed
        arguments = repr(transform)
        if transform not in _INFERRED or _INFERRED[transform][0] != arguments:
            _INFERRED[transform] = arguments, True, None  # so that a failure is not repeated
            _INFERRED[transform] = arguments, *_dry_run(transform)
        return _INFERRED[transform][1:]
    return True, None


def _dry_run(transform: Any) -> tuple[bool, bool | None]:
    hints, cpu = {"channels": 3, "dims": 2, "dtype": torch.uint8} | transform.example_hints(), torch.device("cpu")
    sizes, dtype = np.full((_SAMPLES, hints["dims"]), _SIDE), hints["dtype"]
    description = Description(before := Frame(sizes, hints["channels"], value_scale(dtype), dtype.is_complex))
    with seeded_globally(0, cpu):
        states = generator_states(cpu)
        copy.deepcopy(transform)._describe_all(description, None)  # a copy, as it may count its calls
        is_random = generator_states(cpu) != states
    steps, after = description.signatures[:-1], description.frame  # the last one only ends the call
    others = [each for each in steps if each.kind not in (Flip, Rot90)]
    only_recolors = all(each.ops and all(op.is_colour_matrix for op in each.ops) for each in others)
    counts_pixels = not (steps and only_recolors)  # one without steps may have some in a later epoch
    if after.with_values_of(before) is after and after.is_complex == before.is_complex:
        return counts_pixels, False
    return counts_pixels, None if is_random else True  # a random gain is augmentation
