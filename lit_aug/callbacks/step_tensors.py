"""Finds the predictions of a step, and the image and the target in its batch."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from lit_aug.callbacks.calls import ModuleCall, has_weights, networks_in
from lit_aug.callbacks.scores import holds_rows
from lit_aug.core.batch import parts_of
from lit_aug.core.errors import InputError
from lit_aug.core.nested import fields_of, named_tensors
from lit_aug.core.roles import Roles

NO_NETWORK = "it returns no 'preds', and calls no network that returns a tensor"

_PREDICTION_KEYS = ("preds", "logits")
_IMAGE_KEYS = ("image", "images", "img", "pixel_values", "inputs", "input", "x")
_TARGET_KEYS = ("target", "label", "targets", "labels", "y", "mask")


class NotFound(InputError):
    """A step does not show its predictions, or shows several candidates."""


def watched(module: nn.Module, source: str | None) -> dict[str, nn.Module]:
    """The modules whose output may be the predictions."""
    if source is None:
        return {"": module} | networks_in(module)
    try:
        return {source: module.get_submodule(source)}
    except AttributeError:
        children = [name for name, _ in module.named_children()]
        raise InputError(f"source must name a submodule, got {source!r}; the module has {children}") from None


def network_output(calls: list[ModuleCall]) -> Any:
    """What the module's own forward returned, else the one child network that was called."""
    calls = [call for call in calls if holds_rows(call.output)]
    own = [call for call in calls if not call.name]
    learned = [call for call in calls if has_weights(call.module)]
    calls = own or learned or calls
    if not calls:
        raise NotFound(NO_NETWORK)
    if len(calls) > 1:
        names = list(dict.fromkeys(call.name or "forward" for call in calls))
        raise NotFound(f"it calls {names[0]} {len(calls)} times" if len(names) == 1 else f"it calls each of {names}")
    return calls[0].output


def predictions_of(step_output: Any, calls: list[ModuleCall]) -> Tensor:
    """`preds` in the step's output, else the one tensor that the network returned."""
    if isinstance(preds := (fields_of(step_output) or {}).get("preds"), Tensor):
        return preds
    found = {path: tensor for path, tensor in named_tensors(network_output(calls)).items() if tensor.ndim}
    if len(found) == 1:
        return next(iter(found.values()))
    if named := [found[key] for key in _PREDICTION_KEYS if key in found]:
        return named[0]
    raise NotFound(f"the network returns several tensors, {list(found)}")


def maps_of(output: Any) -> Tensor:
    """A segmenter's main output: by its name, or the first of a list, as under deep supervision."""
    if isinstance(output, Tensor):
        return output
    fields = {key: item for key, item in (fields_of(output) or {}).items() if holds_rows(item)}
    if named := [fields[key] for key in (*_PREDICTION_KEYS, "out") if key in fields]:
        return maps_of(named[0])
    if len(fields) == 1 and not isinstance(output, list):
        return maps_of(*fields.values())
    first = next(iter(fields.values()), None)
    # A list may also have a map for each sample, and its first must not be scored as the batch.
    if type(output) in (list, tuple) and isinstance(first, Tensor) and first.is_floating_point() and first.ndim > 3:
        return first
    shapes = {name: tuple(tensor.shape) for name, tensor in named_tensors(output).items()}
    raise NotFound(f"it is not plain which of {shapes} holds the scores of the whole batch")


def input_of(batch: Any, roles: Roles | None) -> Tensor | None:
    return batch if isinstance(batch, Tensor) else _item(batch, roles, ["image"], _IMAGE_KEYS, 0)


def target_of(batch: Any, roles: Roles | None) -> Tensor | None:
    if isinstance(target := (fields_of(batch) or {}).get("target"), Tensor):
        return target
    return _item(batch, roles, ["label", "mask"], _TARGET_KEYS, 1)


def mask_of(batch: Any, roles: Roles | None) -> Tensor | None:
    """As `target_of`, but a mask counts before the picture's label. Of several, only one that is named `mask` does."""
    fields, masks = fields_of(batch) or {}, with_role(batch, roles, "mask")
    if not masks or isinstance(fields.get("target"), Tensor):
        return target_of(batch, roles)
    if len(masks) > 1:
        masks = [mask for mask in masks if mask is fields.get("mask")]
    return masks[0] if masks else None


def with_role(batch: Any, roles: Roles | None, role: str) -> list[Tensor]:
    if (parts := parts_of(batch, roles)) is None:
        return []
    items: dict[Any, Any] = parts.items
    return [items[key] for key in parts.keys(role) if isinstance(items[key], Tensor)]


def _item(batch: Any, roles: Roles | None, wanted: Sequence[str], names: Sequence[str], position: int) -> Tensor | None:
    """By its role, else by a customary name or position."""
    fields: dict[Any, Any] = fields_of(batch) or {}
    found = [item for role in wanted for item in with_role(batch, roles, role)]
    found += [fields[key] for key in (*names, position) if isinstance(fields.get(key), Tensor)]
    return found[0] if found else None
