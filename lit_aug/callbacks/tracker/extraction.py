"""The predictions and the target that `MetricTracker` scores, or an error that says how to point at them."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from lit_aug.callbacks import step_tensors
from lit_aug.callbacks.calls import ModuleCall
from lit_aug.callbacks.scores import holds_rows, widened
from lit_aug.callbacks.tracker.records import are_records, records_in
from lit_aug.core.errors import InputError, InputTypeError
from lit_aug.core.images import plain
from lit_aug.core.nested import fields_of
from lit_aug.core.roles import Roles

_STEPS = {"train": "training_step", "val": "validation_step", "test": "test_step"}


def was_skipped(outputs: Any, calls: list[ModuleCall]) -> bool:
    return not calls and not holds_rows(outputs) and "preds" not in (fields_of(outputs) or {})


def preds_and_target(
    outputs: Any,
    batch: Any,
    calls: list[ModuleCall],
    roles: Roles | None,
    source: str | None,
    extract: Callable | None,
    task: str | None,
) -> Sequence[Any]:
    """Two tensors, or two lists with a dict for each sample.

    With a `source`, `calls` are those of that submodule, and they count before the step's own output.
    """
    given = (fields_of(outputs) or {}).get("target")
    outputs = outputs if source is None else None
    if extract is not None:
        preds, target = _pair(extract(outputs if holds_rows(outputs) else step_tensors.network_output(calls), batch))
        _check_form(preds, task)
    else:
        preds = _predictions(outputs, calls, task)
        _check_form(preds, task)
        target = _target(given, batch, roles, preds, task)
    if are_records(preds) and len(preds) != len(target):
        raise InputError(f"there must be a prediction for each target, got {len(preds)} and {len(target)}")
    return preds, target


def for_metrics(tensor: Tensor, device: torch.device) -> Tensor:
    return widened(torch.atleast_1d(plain(tensor).detach().to(device)))  # `squeeze()` meets a batch of one


def no_predictions(stage: str, reason: str) -> InputError:
    return InputError(
        f"MetricTracker cannot find the predictions of {_STEPS[stage]}: {reason}. Return "
        "{'preds': ..., 'target': ...} from the step, or name the submodule that makes them with source=, "
        f"or map (output, batch) to (preds, target) with extract=, or leave {stage!r} out of stages="
    )


def _predictions(outputs: Any, calls: list[ModuleCall], task: str | None) -> Any:
    shown = (fields_of(outputs) or {}).get("preds")
    if are_records(shown):
        return shown
    if task == "segmentation":
        return step_tensors.maps_of(step_tensors.network_output(calls) if shown is None else shown)
    if isinstance(shown, Tensor):
        return shown
    if task == "detection" and shown is not None:
        raise InputTypeError(f"detection needs 'preds' as a list with a dict for each picture, got {shown!r:.200}")
    if task in (None, "detection") and are_records(outputs) and holds_rows(outputs):
        return outputs
    if are_records(output := step_tensors.network_output(calls)):
        return output
    if task == "detection":
        raise step_tensors.NotFound("it returns no 'preds', and the network's output is no list of dicts")
    return step_tensors.predictions_of(None, calls)


def _check_form(preds: Any, task: str | None) -> None:
    if task == "detection" and not are_records(preds):
        raise InputTypeError("detection needs a list with a dict for each picture, got a tensor")
    if task not in (None, "detection") and are_records(preds):
        raise InputTypeError(f"{task} needs tensors, got a list of dicts; for that, pass task='detection' or no task")


def _target(given: Any, batch: Any, roles: Roles | None, preds: Any, task: str | None) -> Any:
    target: Any
    if not isinstance(preds, Tensor):
        if not (given is None or are_records(given)):
            raise InputTypeError(f"'target' must be a list of dicts, as the predictions are, got {given!r:.200}")
        target = records_in(batch, roles)[0] if given is None else given
    elif isinstance(given, Tensor):
        target = given
    elif task == "segmentation":
        target = step_tensors.mask_of(batch, roles)
    else:
        target = step_tensors.target_of(batch, roles)
    if target is None:
        raise InputError(
            f"MetricTracker cannot find the target among the batch's items {list(fields_of(batch) or [0])}. "
            "Return it from the step as 'target', or map (output, batch) to (preds, target) with extract="
        )
    return target


def _pair(extracted: Any) -> Sequence[Any]:
    if isinstance(extracted, dict) and {"preds", "target"} <= extracted.keys():
        extracted = extracted["preds"], extracted["target"]
    is_pair = isinstance(extracted, tuple | list) and len(extracted) == 2
    if is_pair and (all(isinstance(each, Tensor) for each in extracted) or all(map(are_records, extracted))):
        return extracted
    raise InputTypeError(
        f"extract must return two tensors or two lists of dicts, (preds, target), got {extracted!r:.200}"
    )
