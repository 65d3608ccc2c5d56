"""What each rank holds in the midst of a run and Lightning does not save, as data that `weights_only=True` loads."""

import io
import random
import time
from collections.abc import Collection
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Trainer
from lightning_utilities import apply_to_collection
from torch import Tensor, distributed
from torchmetrics import Metric

from lit_aug.compat.lightning import package_of

State = dict[str, Any]

_LOG_OPTIONS = ("fx", "name", "prog_bar", "logger", "on_step", "on_epoch", "metric_attribute")
_CHUNK = 2**22  # bytes; the store refuses values over 8 MiB


def generators(device: torch.device) -> State:
    """The states of the global generators. They are on the host, so this does not wait for the device."""
    states = {"python": random.getstate(), "numpy": np.random.get_state(legacy=False), "cpu": torch.get_rng_state()}
    if hasattr(module := getattr(torch, device.type, None), "get_rng_state"):
        states[device.type] = module.get_rng_state(device)  # type: ignore[union-attr]
    return states


def set_generators(states: State, device: torch.device) -> None:
    random.setstate(states["python"])
    np.random.set_state(states["numpy"])
    torch.set_rng_state(states["cpu"])
    if device.type != "cpu" and device.type in states:
        torch.get_device_module(device).set_rng_state(states[device.type], device)


def storable(states: State) -> State:
    return states | {"numpy": apply_to_collection(states["numpy"], np.ndarray, np.ndarray.tolist)}


def gradients(trainer: Trainer) -> dict[int, Tensor]:
    """By the parameter's place in the optimisers. Sharded gradients are left out."""
    return {
        place: _on_host(parameter.grad)
        for place, parameter in enumerate(_parameters(trainer))
        if type(parameter.grad) is Tensor
    }


def mean_gradients(ranks: list[dict[int, Tensor]]) -> dict[int, Tensor]:
    """DDP averages over the ranks, so any number of ranks that each hold the mean take the same step."""
    means: dict[int, Tensor] = {}
    for each in ranks:
        for place, gradient in each.items():
            share = gradient / len(ranks)
            means[place] = means[place] + share if place in means else share
    return means


def set_gradients(saved: dict[int, Tensor], trainer: Trainer) -> None:
    for place, parameter in enumerate(_parameters(trainer)):
        if place in saved and parameter.requires_grad and saved[place].shape == parameter.shape:
            parameter.grad = saved[place].to(parameter.device, parameter.dtype)


def step_outputs(outputs: Any) -> State:
    """What `training_step` has returned, under `"outputs"`, unless it holds more than tensors and numbers."""
    values = outputs.values() if type(outputs) is dict else [outputs]
    if all(isinstance(each, Tensor) or type(each) in (int, float, bool, str, type(None)) for each in values):
        return {"outputs": apply_to_collection(outputs, Tensor, _on_host)}
    return {}


def updated_metrics(trainer: Trainer) -> dict[str, Metric]:
    modules = trainer.lightning_module.named_modules()
    return {name: each for name, each in modules if isinstance(each, Metric) and each.update_called}


def logged(trainer: Trainer, metrics: Collection[str], *, with_step: bool) -> State:
    """What a scheduler or a callback may monitor: the latest values, and the sums of the epoch so far.

    Args:
        metrics: The names of the module's torchmetrics to keep.
        with_step: Whether to add the values of the last training step, which Lightning publishes after its hooks.
    """
    results = trainer.fit_loop.epoch_loop._results
    # Not `trainer.callback_metrics`, which may reduce over the ranks.
    latest = dict(trainer._logger_connector._callback_metrics)
    if with_step:
        latest |= results.metrics(on_step=True)["callback"]
    states = {}
    for name, metric in updated_metrics(trainer).items():
        state = {key: getattr(metric, key) for key in metric._defaults}
        if name in metrics and all(map(_is_tensors, state.values())):
            states[name] = state | {"_update_count": metric._update_count}
    sums = {key: _entry_state(entry) for key, entry in results.items() if entry.meta.on_epoch and not entry.has_reset}
    latest = {name: value for name, value in latest.items() if isinstance(value, Tensor)}
    return apply_to_collection({"latest": latest, "sums": sums, "metrics": states}, Tensor, _on_host)


def set_logged(saved: State, trainer: Trainer) -> None:
    saved = apply_to_collection(saved, Tensor, Tensor.to, trainer.strategy.root_device)
    trainer._logger_connector._callback_metrics.update(saved["latest"])
    modules = dict(trainer.lightning_module.named_modules())
    for name in saved["metrics"].keys() & modules.keys():
        vars(modules[name]).update(saved["metrics"][name], _computed=None)
    internals = package_of(trainer).trainer.connectors.logger_connector.result
    for key, state in saved["sums"].items():
        meta = internals._Metadata(**state["options"])
        meta.sync = internals._Sync(trainer.strategy.reduce, **state["sync"])
        is_tensor = bool(state["values"])
        if not is_tensor and meta.metric_attribute not in saved["metrics"].keys() & modules.keys():
            continue
        entry = internals._ResultMetric(meta, is_tensor).to(trainer.strategy.root_device)
        vars(entry).update(state["values"] or {"value": modules[meta.metric_attribute]}, _update_count=1)
        entry.meta = _StoredOptions(entry, meta)
        trainer.fit_loop.epoch_loop._results[key] = entry


def on_rank_zero(state: State, trainer: Trainer, name: str, patience: float) -> list[State | None]:
    """Each rank's `state`, or None for one that has not offered it under `name` within `patience` seconds.

    It goes through the process group's store. A collective would hang when one rank saves alone, as after an
    exception, or pair up with a step's when a signal handler saves. Other ranks get only their own.
    """
    states: list[State | None] = [None] * trainer.world_size
    states[trainer.global_rank] = state
    if trainer.world_size == 1 or not (distributed.is_available() and distributed.is_initialized()):
        return states
    store = distributed.PrefixStore(f"lit_aug/{name}", distributed.distributed_c10d._get_default_store())
    if not trainer.is_global_zero:
        _send(state, store, trainer.global_rank)
        return states
    deadline = time.monotonic() + patience
    for rank in range(1, trainer.world_size):
        while not (has_come := store.check([str(rank)])) and time.monotonic() < deadline:
            time.sleep(0.005)
        if has_come:
            states[rank] = _receive(store, rank)
    return states


def _send(state: State, store: Any, rank: int) -> None:
    torch.save(state, file := io.BytesIO())
    contents = file.getbuffer()
    starts = range(0, len(contents), _CHUNK)
    for number, start in enumerate(starts):
        store.set(f"{rank}/{number}", bytes(contents[start : start + _CHUNK]))
    store.add(str(rank), len(starts))


def _receive(store: Any, rank: int) -> State:
    keys = [f"{rank}/{number}" for number in range(store.add(str(rank), 0))]
    contents = b"".join(map(store.get, keys))
    for key in (*keys, str(rank)):
        store.delete_key(key)
    return torch.load(io.BytesIO(contents), weights_only=True)


class _StoredOptions:
    """Those of a restored entry, until it is logged again. Lightning would refuse options that differ from them."""

    def __init__(self, entry: Any, meta: Any) -> None:
        self.entry, self.meta = entry, meta

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("meta"), name)

    def __ne__(self, given: object) -> bool:
        self.entry.meta = given
        return False


def _entry_state(entry: Any) -> State:
    meta = entry.meta
    return {
        "options": {name: getattr(meta, name) for name in _LOG_OPTIONS} | {"reduce_fx": meta.reduce_fx.__name__},
        "sync": {"_should": meta.sync.should, "rank_zero_only": meta.sync.rank_zero_only},
        "values": {name: getattr(entry, name) for name in entry._defaults},
    }


def _parameters(trainer: Trainer) -> list[Tensor]:
    return [each for optimizer in trainer.optimizers for group in optimizer.param_groups for each in group["params"]]


def _is_tensors(value: Any) -> bool:
    return all(isinstance(each, Tensor) for each in (value if isinstance(value, list) else [value]))


def _on_host(tensor: Tensor) -> Tensor:
    copy = tensor.detach().to("cpu", copy=True)
    return copy if type(copy) is Tensor else copy.as_subclass(Tensor)
