"""The predictions and the target that `MetricTracker` scores, or an error that says how to point at them."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from lit_aug.callbacks import step_tensors
from lit_aug.callbacks.calls import ModuleCall
from lit_aug.callbacks.scores import holds_rows, widened
from lit_aug.core.errors import InputError, InputTypeError
from lit_aug.core.images import plain
from lit_aug.core.nested import fields_of
from lit_aug.core.roles import Roles

_STEPS = {"train": "training_step", "val": "validation_step", "test": "test_step"}


def was_skipped(outputs: Any, calls: list[ModuleCall]) -> bool:
    return not calls and not holds_rows(outputs) and "preds" not in (fields_of(outputs) or {})


def preds_and_target(
    outputs: Any, batch: Any, calls: list[ModuleCall], roles: Roles | None, source: str | None, extract: Callable | None
) -> Sequence[Tensor]:
    """With a `source`, `calls` are those of that submodule, and they count before the step's own output."""
    given = (fields_of(outputs) or {}).get("target")
    outputs = outputs if source is None else None
    if extract is not None:
        return _pair(extract(outputs if holds_rows(outputs) else step_tensors.network_output(calls), batch))
    preds = step_tensors.predictions_of(outputs, calls)
    target = given if isinstance(given, Tensor) else step_tensors.target_of(batch, roles)
    if target is None:
        raise InputError(
            f"MetricTracker cannot find the target among the batch's items {list(fields_of(batch) or [0])}. "
            "Return it from the step as 'target', or map (output, batch) to (preds, target) with extract="
        )
    return preds, target


def for_metrics(tensor: Tensor, device: torch.device) -> Tensor:
    return widened(torch.atleast_1d(plain(tensor).detach().to(device)))  # `squeeze()` meets a batch of one


def no_predictions(stage: str, reason: str) -> InputError:
    return InputError(
        f"MetricTracker cannot find the predictions of {_STEPS[stage]}: {reason}. Return "
        "{'preds': ..., 'target': ...} from the step, or name the submodule that makes them with source=, "
        f"or map (output, batch) to (preds, target) with extract=, or leave {stage!r} out of stages="
    )


def _pair(extracted: Any) -> Sequence[Tensor]:
    if isinstance(extracted, dict) and {"preds", "target"} <= extracted.keys():
        extracted = extracted["preds"], extracted["target"]
    if not (isinstance(extracted, tuple | list) and [isinstance(each, Tensor) for each in extracted] == [True, True]):
        raise InputTypeError(f"extract must return two tensors, (preds, target), got {extracted!r:.200}")
    return extracted
