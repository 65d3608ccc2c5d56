"""Hands a chain to its back end."""

from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from lit_aug.core.ragged import Picture, values_of
from lit_aug.engine.backends import choice, trial
from lit_aug.engine.backends import torch as reference
from lit_aug.engine.plan import Plan
from lit_aug.engine.program import Chain, PaintHints


def run(chain: Chain, source: Picture, plan: Plan, is_owned: bool, on_trial: bool) -> tuple[Picture, bool]:
    """The chain's result, and whether that is sure to share no memory with `source`."""
    values, tuned = values_of(source), _tuned(chain.backend, source, chain.role, plan)
    may_overwrite = is_owned and not values.requires_grad and values.is_contiguous()
    if tuned is not None and not on_trial:
        return tuned.run(chain, source, plan, may_overwrite), True
    if tuned is not None and (result := trial.run(tuned, chain, source, plan)) is not None:
        return result, True
    return reference.run(chain, source, plan, may_overwrite), reference.allocates(chain, values.dtype)


def paint_hints(instruction: PaintHints, image: Any, plan: Plan, on_trial: bool) -> tuple[Tensor, Tensor]:
    tuned = _tuned(instruction.backend, image, "image", plan)
    if tuned is not None and not on_trial:
        return tuned.paint_hints(instruction, image, plan)
    expected = reference.paint_hints(instruction, image, plan)
    return expected if tuned is None else trial.paint_hints(tuned, instruction, image, plan, expected)


def _tuned(backend: str, source: Picture, role: str, plan: Plan) -> ModuleType | None:
    """None for what no schedule could know: what a torch function gave, or a picture too large for the kernels."""
    if backend == "torch" or choice.needs_gradient(source) or choice.is_being_traced(source):
        return None
    module = choice.load(backend)
    is_real = role == "mask" or not (source.dtype.is_complex or source.dtype == torch.float64)
    fits = module.takes(source.shape[-plan.dims :]) and module.takes(plan.canvas.tolist())
    return module if is_real and fits and module.runs_on(source.device) else None
