"""Walks the tensors in nested tuples, lists, mappings and dataclasses.

torch's pytree would take any dataclass or mapping class that nobody has registered for a leaf, and batches have those.
"""

import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping, MutableMapping, MutableSequence
from types import UnionType
from typing import Any

from torch import Tensor

Key = int | str


def fields_of(batch: Any) -> dict[Key, Any] | None:
    """The items of a container by name or position, or None if `batch` is no container."""
    if isinstance(batch, Tensor):
        return None
    if isinstance(batch, Mapping):
        return dict(batch)
    if isinstance(batch, tuple | list):
        return dict(zip(getattr(batch, "_fields", range(len(batch))), batch, strict=True))
    if dataclasses.is_dataclass(batch) and not isinstance(batch, type):
        return {field.name: getattr(batch, field.name) for field in dataclasses.fields(batch)}
    return None


def own_name(key: Key) -> str:
    """The last part of a key with dots."""
    return str(key).rpartition(".")[2]


def item_at(fields: dict[Key, Any], key: Key) -> Any:
    """The item under `key`, which may lead through containers with dots. None if there is none."""
    for name, item in fields.items():
        if str(name) == str(key):
            return item
    for name, item in fields.items():
        if str(key).startswith(f"{name}."):
            return item_at(fields_of(item) or {}, str(key).removeprefix(f"{name}."))
    return None


def rebuilt(container: Any, items: dict[Key, Any]) -> Any:
    """A container like the given one that holds `items`: the way back from `fields_of`."""
    if isinstance(container, tuple | list):
        return getattr(type(container), "_make", type(container))(items.values())
    if isinstance(container, MutableMapping):
        mapping = copy.copy(container)
        mapping.update(items)
        return mapping
    if isinstance(container, Mapping):
        return dict(items)
    instance = copy.copy(container)
    for name, item in items.items():
        object.__setattr__(instance, str(name), item)  # also fills a frozen dataclass
    return instance


def leaves_in(value: Any, kind: type | UnionType, keys: tuple[Key, ...] = ()) -> Iterator[tuple[tuple[Key, ...], Any]]:
    """Each instance of `kind`, after the keys that lead to it."""
    if isinstance(value, kind):
        yield keys, value
    else:
        for key, item in (fields_of(value) or {}).items():
            yield from leaves_in(item, kind, (*keys, key))


def with_plain_lists(value: Any) -> Any:
    """An argument with Python's lists in the place of other libraries' ones, such as Hydra's, at any depth."""
    if type(value) is tuple:
        return tuple(map(with_plain_lists, value))
    return list(map(with_plain_lists, value)) if isinstance(value, MutableSequence) else value


def tensors_in(value: Any) -> list[Tensor]:
    return [tensor for _, tensor in leaves_in(value, Tensor)]


def named_tensors(value: Any, prefix: str = "") -> dict[str, Tensor]:
    """By their keys, joined by dots."""
    leaves = leaves_in(value, Tensor, (prefix,) if prefix else ())
    return {".".join(map(str, keys)): tensor for keys, tensor in leaves}


def with_leaves(value: Any, kind: type | UnionType, function: Callable[[Any], Any]) -> Any:
    """With each instance of `kind` replaced. A container in which nothing changes is not copied."""
    if isinstance(value, kind):
        return function(value)
    fields = fields_of(value) or {}
    items = {key: with_leaves(item, kind, function) for key, item in fields.items()}
    return value if all(items[key] is item for key, item in fields.items()) else rebuilt(value, items)


def with_tensors(value: Any, function: Callable[[Tensor], Tensor]) -> Any:
    """The same containers, with each tensor replaced."""
    if isinstance(value, Tensor):
        return function(value)
    if (fields := fields_of(value)) is None:
        return value
    return rebuilt(value, {key: with_tensors(item, function) for key, item in fields.items()})
