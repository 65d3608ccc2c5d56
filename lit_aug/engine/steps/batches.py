"""Steps that change more of the batch than its pictures: mixing, and a colorization's hints."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from numpy.typing import NDArray

from lit_aug.engine.steps.base import Step
from lit_aug.engine.steps.values import Slot


class Labels(NamedTuple):
    """How a mixing transform finds the batch's labels."""

    name: str  # the transform's
    num_classes: int | None
    getter: Any  # "default", or a function of the batch
    carries: tuple[str, ...]  # the spatial roles that can be mixed along


@dataclass(eq=False, kw_only=True)
class Mix(Slot):
    """A slot whose first parameter is each sample's partner. It is applied to masks and paired images too."""

    share: NDArray  # (B,): the partner's weight in the label; 0 for a sample that is not mixed
    labels: Labels


@dataclass(eq=False)
class Hints(Step):
    """Turn RGB images into a colorizer's inputs and target. Each sample's square patches lie inside the picture."""

    top: NDArray  # (B, N)
    left: NDArray
    side: NDArray  # 0 where a sample has fewer than N
    revealed: NDArray | None  # (B,): the samples that show all their colour
    mask: bool
