"""Steps that change more of the batch than its pictures: mixing, and a colorization's hints."""

from collections.abc import Callable
from dataclasses import dataclass, field

from numpy.typing import NDArray

from lit_aug.core.batch import Parts
from lit_aug.core.nested import Key
from lit_aug.engine.steps.base import Step
from lit_aug.engine.steps.values import Slot


@dataclass(eq=False, kw_only=True)
class Mix(Slot):
    """A slot whose first parameter is each sample's partner. It is applied to masks and paired images too."""

    share: NDArray  # (B,): the partner's weight in the label; 0 for a sample that is not mixed
    # Checks the batch, and gives its labels' keys with their numbers of classes.
    find_labels: Callable[[Parts], dict[Key, int]] = field(repr=False)


@dataclass(eq=False)
class Hints(Step):
    """Turn RGB images into a colorizer's inputs and target. Each sample's square patches lie inside the picture."""

    top: NDArray  # (B, N)
    left: NDArray
    side: NDArray  # 0 where a sample has fewer than N
    revealed: NDArray | None  # (B,): the samples that show all their colour
    mask: bool
