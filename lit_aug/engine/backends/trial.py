"""When `"auto"` first runs a program on a GPU, a few rows of each kernel's result are compared with torch's."""

import contextlib
import warnings
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lit_aug.core.errors import LitAugError
from lit_aug.core.ragged import Picture
from lit_aug.engine.backends import choice
from lit_aug.engine.backends import torch as reference
from lit_aug.engine.backends.torch.batches import padded_rows, similar_rows, widened
from lit_aug.engine.backends.triton_cache import checked_cache
from lit_aug.engine.plan import Plan
from lit_aug.engine.program import Chain, PaintHints, Program

_TRIED_FIRST = ("triton",)  # compiled on the user's machine, for hardware that we may never have seen
_LEVELS, OUTLIERS = 2.5 / 255, 0.02  # posterize, solarize and equalize are steps, which rounding can fall off
_tried: "weakref.WeakKeyDictionary[Program, set[torch.device]]" = weakref.WeakKeyDictionary()
_failed: "weakref.WeakKeyDictionary[Program, str]" = weakref.WeakKeyDictionary()


def is_new(program: Program, device: torch.device) -> bool:
    return choice.TUNED.get(device.type) in _TRIED_FIRST and device not in _tried.get(program, ())


def failure(program: Program) -> str | None:
    """Why torch takes this program's place. Others keep their kernels, since the cause may lie in this one's data."""
    return _failed.get(program)


def note_as_tried(program: Program, device: torch.device) -> None:
    _tried.setdefault(program, set()).add(device)


def run(tuned: ModuleType, chain: Chain, source: Picture, plan: Plan) -> Picture | None:
    """The result if a few rows of each of its kernels are those of torch. The source stays as it is."""
    for part in chain.parts:
        result = _attempt(chain.backend, plan, partial(tuned.run, part, source, plan, False))
        if result is None:
            return None
        sizes = plan.layouts[part.kernels[-1].target_at].sizes
        for rows in similar_rows(source, _representative_rows(part, plan)):
            found = padded_rows(widened(result), rows, sizes, plan.dims)
            if not _agree(
                chain.backend,
                plan,
                [found],
                [reference.run_rows(part, widened(source), plan, rows, blank_padding=True)],
            ):
                return None
        source = result
    return source


def paint_hints(
    tuned: ModuleType, instruction: PaintHints, image: Tensor, plan: Plan, expected: tuple[Tensor, Tensor]
) -> tuple[Tensor, Tensor]:
    result = _attempt(instruction.backend, plan, lambda: tuned.paint_hints(instruction, image, plan))
    return result if result is not None and _agree(instruction.backend, plan, result, expected) else expected


def _representative_rows(chain: Chain, plan: Plan) -> NDArray:
    """The first and last samples, and one for each route and each op that the batch takes."""
    columns = [kernel.resampling.at for kernel in chain.kernels if kernel.resampling]
    columns += [slot.at for kernel in chain.kernels for slot in kernel.slots]
    firsts = [np.unique(plan.table[:, at], return_index=True)[1] for at in columns]
    return np.unique(np.concatenate([[0, len(plan.table) - 1], *firsts]))


def _attempt(backend: str, plan: Plan, launch: Callable[[], Any]) -> Any:
    if choice.is_given_up(backend) or failure(plan.program):
        return None
    try:
        with checked_cache() if backend == "triton" else contextlib.nullcontext():
            return launch()
    except (torch.OutOfMemoryError, LitAugError):
        raise
    except Exception as error:  # a missing C compiler, an old card, or a fault in this version of Triton
        choice.give_up(backend, f"cannot be built ({type(error).__name__}: {str(error).strip()[-300:]})")
        return None


def _agree(backend: str, plan: Plan, results: Sequence[Tensor], references: Sequence[Tensor]) -> bool:
    for result, expected in zip(results, references, strict=True):
        if (share := share_that_differs(result, expected)) > OUTLIERS:
            reason = f"lit_aug's {backend} kernels disagree with torch on {share:.0%} of a picture's values"
            if not _failed:
                warnings.warn(f"{reason}; using torch wherever they do. Run lit-aug doctor", stacklevel=2)
            _failed[plan.program] = reason
            return False
    return True


def share_that_differs(result: Tensor, expected: Tensor) -> float:
    """In the worst sample, by more than rounding explains. This reads from the device."""
    result, expected = result.reshape(len(result), -1), expected.reshape(len(expected), -1)
    if not result.is_floating_point():
        return float((result != expected).float().mean(1).max())
    found, wanted = result.float(), expected.float()
    low, high = wanted.aminmax(dim=1, keepdim=True)
    slack = (high - low).clamp(min=1) * _LEVELS + wanted.abs() * 2 * torch.finfo(result.dtype).eps
    # How far a value that is not finite spreads is left to each back end, so such samples do not count.
    differs = ~((found - wanted).abs() <= slack) & wanted.isfinite().all(1, keepdim=True)
    return float(differs.float().mean(1).max())
