"""Copies batches to a GPU on a stream of their own, so that a copy runs beside the model's step."""

import dataclasses
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from lightning.fabric.utilities import move_data_to_device
from torch import Tensor

from lit_aug.core.nested import fields_of, rebuilt, with_leaves
from lit_aug.core.ragged import Picture, Ragged, values_of

_MAX_AHEAD = 4  # batches that may be on the device before the model has come to them


class Arrival(NamedTuple):
    """A copy that may still be running."""

    sender: "Sender"
    done: Any  # an event
    tensors: list[Tensor]

    def wait(self) -> None:
        """Make the model's stream wait for it. The host goes on."""
        stream = self.sender.api.current_stream(self.sender.device)
        stream.wait_event(self.done)
        for tensor in self.tensors:  # or the allocator would hand its memory to the next copy too soon
            tensor.record_stream(stream)


class Sender:
    """For one device, whose streams and events are those of `api`."""

    def __init__(self, device: torch.device, api: Any = torch.cuda) -> None:
        self.device, self.api = device, api
        self._stream = api.Stream(device)
        self._running: deque[tuple[Any, list[Tensor]]] = deque()  # a loader must not fill these buffers again yet
        self._steps: deque[Any] = deque()  # where the model's stream was at each copy

    def start(self, batch: Any) -> tuple[Any, Arrival]:
        """`batch` with its pinned tensors on their way."""
        self._steps.append(self.api.current_stream(self.device).record_event())
        if len(self._steps) > _MAX_AHEAD and not (oldest := self._steps.popleft()).query():
            oldest.synchronize()
        self.release(keep=_MAX_AHEAD)
        sources, copies = [], []

        def send(item: Picture) -> Picture:
            if not (source := values_of(item)).is_pinned():
                return item
            sources.append(source)
            copies.append(source.to(self.device, non_blocking=True))
            return item.holding(copies[-1]) if isinstance(item, Ragged) else copies[-1]

        with self.api.stream(self._stream):
            batch = with_leaves(batch, Tensor | Ragged, send)
        self._running.append((done := self._stream.record_event(), sources))
        return batch, Arrival(self, done, copies)

    def release(self, keep: int = 0) -> None:
        """Let go of the host's memory of the copies that are done, and of all but the last `keep`."""
        while self._running and (len(self._running) > keep or self._running[0][0].query()):
            if not self._running[0][0].query():
                self._running[0][0].synchronize()
            self._running.popleft()


_senders: dict[torch.device, Sender] = {}


def sent(batch: Any, device: Any) -> tuple[Any, Arrival | None]:
    """`batch` on `device`, and what to wait for before it is used."""
    device, arrival = torch.device(device), None
    if device.type == "cuda":
        device = torch.device("cuda", torch.cuda.current_device() if device.index is None else device.index)
        if device not in _senders:
            _senders[device] = Sender(device)
        batch, arrival = _senders[device].start(batch)
    return moved(batch, device), arrival


def release_all() -> None:
    for sender in _senders.values():
        sender.release()


def moved(batch: Any, device: Any) -> Any:
    """Lightning's transfer, which by itself refuses a frozen dataclass."""
    return opening_dataclasses(lambda item: move_data_to_device(item, device), batch)


def opening_dataclasses(function: Callable[[Any], Any], batch: Any) -> Any:
    if dataclasses.is_dataclass(batch) and not hasattr(batch, "to") and not hasattr(batch, "pin_memory"):
        fields = fields_of(batch) or {}
        return rebuilt(batch, {key: opening_dataclasses(function, item) for key, item in fields.items()})
    return function(batch)
