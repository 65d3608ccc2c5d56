"""What the ranks tell each other. Every rank must make the same calls."""

import weakref
from typing import Any, TypeVar

import torch
from torch import distributed

Value = TypeVar("Value")

_host_groups: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()  # one for each default group


def host_group() -> Any:
    """All ranks, talking on the host, so that no step waits for the device."""
    if distributed.get_backend() == "gloo":
        return None
    if (world := distributed.group.WORLD) not in _host_groups:
        _host_groups[world] = distributed.new_group(backend="gloo")
    return _host_groups[world]


def close_host_group() -> None:
    """Its threads and sockets would stay until the process ends."""
    if distributed.is_initialized() and (group := _host_groups.pop(distributed.group.WORLD, None)) is not None:
        distributed.barrier(group)  # a rank that is behind still needs the others' sockets
        distributed.destroy_process_group(group)


def from_all_ranks(value: Value, group: Any = None) -> list[Value]:
    values: list[Any] = [None] * distributed.get_world_size(group)
    distributed.all_gather_object(values, value, group)
    return values


def from_rank_zero(value: Value) -> Value:
    values = [value]
    distributed.broadcast_object_list(values, 0, host_group())
    return values[0]


def all_equal(value: Any) -> bool:
    return len(set(from_all_ranks(value, host_group()))) == 1


def count(condition: bool) -> int:
    """On how many ranks it holds."""
    total = torch.tensor(int(condition), device="cpu")
    distributed.all_reduce(total, group=host_group())
    return int(total)
