"""Walks the tensors in nested tuples, lists, mappings and dataclasses."""

from collections.abc import Callable, Iterator
from types import UnionType
from typing import Any

from torch import Tensor

from lit_aug.core.batch import Key, fields_of, rebuilt


def leaves_in(value: Any, kind: type | UnionType, keys: tuple[Key, ...] = ()) -> Iterator[tuple[tuple[Key, ...], Any]]:
    """Each instance of `kind`, after the keys that lead to it."""
    if isinstance(value, kind):
        yield keys, value
    else:
        for key, item in (fields_of(value) or {}).items():
            yield from leaves_in(item, kind, (*keys, key))


def tensors_in(value: Any) -> list[Tensor]:
    return [tensor for _, tensor in leaves_in(value, Tensor)]


def named_tensors(value: Any, prefix: str = "") -> dict[str, Tensor]:
    """By their keys, joined by dots."""
    leaves = leaves_in(value, Tensor, (prefix,) if prefix else ())
    return {".".join(map(str, keys)): tensor for keys, tensor in leaves}


def with_tensors(value: Any, function: Callable[[Tensor], Tensor]) -> Any:
    """The same containers, with each tensor replaced."""
    if isinstance(value, Tensor):
        return function(value)
    if (fields := fields_of(value)) is None:
        return value
    return rebuilt(value, {key: with_tensors(item, function) for key, item in fields.items()})
