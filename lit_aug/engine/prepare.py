"""Prepare: from described steps to a job. It needs no pixel, so a loader's worker can do it ahead."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from numpy.typing import NDArray

from lit_aug.core.batch import Parts
from lit_aug.core.ragged import Picture
from lit_aug.engine.backends import choice, trial
from lit_aug.engine.describe import Description
from lit_aug.engine.plan import Plan
from lit_aug.engine.program import BatchForm, Program
from lit_aug.engine.schedule import schedule


class Job(NamedTuple):
    """All that is to be done to one batch. It is pickled with its program's key in the place of the program."""

    plan: Plan
    windows: NDArray | None = None  # (B, 2, n): the corners of the part of each source that the plan expects
    afterwards: tuple[Callable[[Parts], None], ...] = ()  # for the finished batch


def program_for(
    description: Description, forms: list[BatchForm], backend: str, image: Picture, device: torch.device | None = None
) -> Program:
    """On the back end that `backend` stands for, with `image` where it is or on `device`."""
    program = schedule(description.signatures, forms, choice.choose(backend, image, device))
    if backend == "auto" and (reason := trial.failure(program)):
        return schedule(description.signatures, forms, choice.Choice("torch", reason))
    return program


def runs_as_prepared(job: Job, backend: str, image: Picture) -> bool:
    """Whether the job's back end is still the one for `image`. A worker does not learn that kernels have failed."""
    program = job.plan.program
    return program.key.choice == choice.choose(backend, image) and not trial.failure(program)
