"""What a run's model gives and which label does not count, as all who read its outputs agree on them."""

from collections.abc import Iterable
from typing import Any

from lightning.pytorch import Trainer
from torch import Tensor

from lit_aug.core.errors import InputError
from lit_aug.core.logits import Outputs
from lit_aug.datamodules.ranks import from_all_ranks
from lit_aug.metrics._classification import IGNORE_INDEX


class OutputReader:
    """A callback that reads the model's outputs. What one is told holds for all that take part in the run."""

    outputs: str | None = None
    ignore_index = IGNORE_INDEX

    def _reads_model(self, trainer: Trainer) -> bool:
        """Whether it reads the model's own outputs in this run."""
        raise NotImplementedError


def outputs_of(trainer: Trainer) -> Outputs:
    """By a callback's `outputs=`, else by the task, else by the first batch."""
    return Outputs(_agreed(trainer, "outputs", None) or getattr(trainer.lightning_module, "output_kind", None))


def ignore_index_of(trainer: Trainer) -> int:
    return _agreed(trainer, "ignore_index", IGNORE_INDEX)


def thresholds_of(trainer: Trainer) -> Tensor | None:
    """With several labels, what the model's classes are scored by in the running stage; None for a half."""
    own = getattr(trainer.lightning_module, "scoring_thresholds", None)
    return None if own is None else own()


def check_outputs(outputs: Outputs, trainer: Trainer, of_stages: Iterable[Outputs] = ()) -> None:
    """Every rank must call this. Stages may differ only by a softmax, since logits can lie in 0..1 too."""
    kinds = outputs.verdicts()
    if kinds and not outputs.add_up_to_one:
        kinds = kinds.union(*(each.verdicts() for each in of_stages if not each.add_up_to_one))
    outputs.check(from_all_ranks(kinds) if trainer.world_size > 1 else [kinds])


def _agreed(trainer: Trainer, name: str, default: Any) -> Any:
    readers = [each for each in trainer.callbacks if isinstance(each, OutputReader)]  # type: ignore[attr-defined]
    given = {getattr(each, name) for each in readers if each._reads_model(trainer)} - {default}
    if len(given) > 1:
        raise InputError(f"the callbacks of one run must agree on {name}=, got {sorted(given)}")
    return given.pop() if given else default
