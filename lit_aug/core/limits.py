"""How deep a config may nest, and how much its aliases may repeat, whether it is YAML text or stored values."""

from collections.abc import Callable, Collection
from typing import Any

import yaml

from lit_aug.core.errors import DataError

MAX_DEPTH = 64
MAX_REPEATED = 10_000  # values; the command line's parser allows no more either
_CHARACTERS_PER_VALUE = 100  # a long text counts as several values


def composed(text: str, name: str, loader: Any) -> yaml.Node | None:
    """The nodes of a YAML text that is within the limits. Raises `yaml.YAMLError` if it is no YAML."""
    depth = 0
    try:
        for event in yaml.parse(text, loader):  # composing recurses, and in C that overflows the stack
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH:
                raise _too_deep(name)
    except yaml.MarkedYAMLError as error:
        if "nesting depth" in str(error.problem):  # newer scanners read ahead, and meet their own limit first
            raise _too_deep(name) from None
        raise
    document = yaml.compose(text, loader)
    _check(document, name, _node_contents)
    return document


def check_values(config: Any, name: str) -> None:
    """The same limits for dicts and lists. A pickle can share and nest them as YAML's aliases do."""
    _check(config, name, _value_contents)


def _check(root: Any, name: str, contents_of: Callable[[Any], Collection[Any]]) -> None:
    """Measures each shared part once, so nothing is expanded."""
    measured: dict[int, tuple[int, int] | None] = {}  # by id: the size and the height, or None while inside it
    repeated = 0

    def measure(item: Any, depth: int) -> tuple[int, int]:
        nonlocal repeated
        contents = contents_of(item)
        if _is_short_text(contents):
            return 1, 0  # no longer than an alias, and Python shares small values by itself
        if id(item) in measured:
            if (known := measured[id(item)]) is None:
                raise DataError(f"{name} has an alias inside the value that it refers to")
            if (repeated := repeated + known[0]) > MAX_REPEATED:
                raise DataError(f"{name} has aliases that repeat more than {MAX_REPEATED:,} values")
        elif isinstance(contents, str):
            known = 1 + len(contents) // _CHARACTERS_PER_VALUE, 0
        elif depth >= MAX_DEPTH:
            raise _too_deep(name)
        else:
            measured[id(item)] = None
            parts = [measure(part, depth + 1) for part in contents]
            known = 1 + sum(size for size, _ in parts), 1 + max((height for _, height in parts), default=0)
        if depth + known[1] > MAX_DEPTH:
            raise _too_deep(name)
        measured[id(item)] = known
        return known

    measure(root, 0)


def _node_contents(node: yaml.Node | None) -> Collection[Any]:
    """A collection's members, or a scalar's text. A key counts only if it is more than a short text."""
    if isinstance(node, yaml.MappingNode):
        keys = [key for key, _ in node.value if not _is_short_text(key.value)]
        return [*keys, *(value for _, value in node.value)]
    return "" if node is None else node.value


def _value_contents(value: Any) -> Collection[Any]:
    if isinstance(value, dict):
        return [*(key for key in value if not _is_short_text(key)), *value.values()]
    return value if isinstance(value, str | list | tuple | set) and len(value) else ""


def _is_short_text(value: Any) -> bool:
    return isinstance(value, str) and len(value) < _CHARACTERS_PER_VALUE


def _too_deep(name: str) -> DataError:
    return DataError(f"{name} is nested more than {MAX_DEPTH} levels deep")
