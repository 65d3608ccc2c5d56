"""Notes how a step hands its batch to its network, so that the call can be repeated on another batch."""

from typing import Any

import torch
from torch import Tensor, nn

from lit_aug.callbacks import step_tensors
from lit_aug.callbacks.calls import ModuleCall
from lit_aug.core.errors import InputError
from lit_aug.core.nested import fields_of, named_tensors

CallPattern = dict[str, Any]  # plain values only, since checkpoints hold it


def pattern_of(calls: list[ModuleCall], batch: Any) -> CallPattern:
    """From the calls that a step made on `batch`."""
    output = step_tensors.network_output(calls)
    call = next(call for call in calls if call.output is output)
    step_tensors.predictions_of(None, [call])
    return {
        "name": call.name,
        "args": [_origin(value, batch, call) for value in call.args],
        "kwargs": {key: _origin(value, batch, call) for key, value in call.kwargs.items()},
    }


def repeat_call(pattern: CallPattern, module: nn.Module, batch: Any) -> Tensor:
    """The predictions for `batch`."""
    tensors = named_tensors(batch)

    def value_of(origin: dict[str, Any]) -> Any:
        if "item" not in origin:
            return origin.get("constant", batch)
        if (tensor := tensors.get(origin["item"])) is None:
            raise InputError(
                f"PolicyLearner needs held-out batches like the training ones, which have the item {origin['item']!r}, "
                f"but eval_transform gives {list(tensors)}; map (module, batch) to the predictions with forward="
            )
        return tensor if origin["shape"] is None else tensor.reshape(len(tensor), *origin["shape"])

    network = module.get_submodule(pattern["name"])
    output = network(
        *map(value_of, pattern["args"]), **{key: value_of(each) for key, each in pattern["kwargs"].items()}
    )
    return step_tensors.predictions_of(None, [ModuleCall(pattern["name"], network, (), {}, output)])


def _origin(value: Any, batch: Any, call: ModuleCall) -> dict[str, Any]:
    """A constant, an item of the batch, or (empty) the whole batch."""
    if value is None or type(value) in (bool, int, float, str):
        return {"constant": value}
    items = named_tensors(batch)
    if isinstance(value, Tensor):
        for matches in (lambda item: item is value, lambda item: _holds_the_same(item, value)):
            for path, item in items.items():
                if matches(item):
                    return {"item": path, "shape": None if item.shape == value.shape else list(value.shape[1:])}
    elif fields_of(value) is not None:
        given = named_tensors(value)  # DDP rebuilds containers, so their tensors tell
        if given.keys() == items.keys() and all(given[path] is items[path] for path in items):
            return {}
    raise step_tensors.NotFound(f"it gives {call.name or 'forward'} something other than the batch or its items")


def _holds_the_same(item: Tensor, value: Tensor) -> bool:
    """A flattened image, or one in another memory format or precision. This reads from the device, once."""
    alike = item.numel() == value.numel() and item.shape[:1] == value.shape[:1] and item.device == value.device
    if not (alike and item.is_floating_point() and value.is_floating_point()) or item.is_meta:
        return False
    return torch.equal(item.to(value.dtype).flatten(), value.flatten())
