"""The settings in which some configs differ, named as their options are."""

import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from lit_aug.cli.places import is_class, short_name

Cells = dict[int, Any]  # by row; a row that lacks the setting has none


def differences(configs: list[dict[str, Any]]) -> dict[str, Cells]:
    columns: dict[str, Cells] = defaultdict(dict)
    for path, cells in _differing((), dict(enumerate(configs))):
        columns[".".join(path)] |= cells
    return dict(columns)


def _differing(path: tuple[str, ...], values: Cells) -> Iterator[tuple[tuple[str, ...], Cells]]:
    """What each row has at `path`, and then the parts of those that have the same kind of thing there."""
    if len({json.dumps(each, sort_keys=True) for each in values.values()}) == 1:
        return
    kinds: dict[str, Cells] = defaultdict(dict)
    for row, value in values.items():
        kinds[_kind(value)][row] = value
    if len(kinds) > 1 and all(map(_is_list_of_classes, values.values())):
        yield from _of_other_lengths(path, values)
        return
    if len(kinds) > 1:
        labels = {row: _label(each) for row, each in values.items()}
        if len(set(labels.values())) < len(kinds):  # as for one name in two libraries
            labels |= {row: each["class_path"] for row, each in values.items() if is_class(each)}
        yield path, labels
    for alike in kinds.values():
        parts = {row: _parts(each) for row, each in alike.items()}
        for key in dict.fromkeys(key for own in parts.values() for key in own):
            yield from _differing((*path, key), {row: own.get(key) for row, own in parts.items()})


def _of_other_lengths(path: tuple[str, ...], lists: Cells) -> Iterator[tuple[tuple[str, ...], Cells]]:
    """The classes that all lists start and end with are compared by place, and those between are named."""
    shortest = min(map(len, lists.values()))

    def is_shared(place: int) -> bool:
        return len({each[place]["class_path"] for each in lists.values()}) == 1

    first = next((place for place in range(shortest) if not is_shared(place)), shortest)
    last = next((place for place in range(shortest - first) if not is_shared(-1 - place)), shortest - first)
    between = {row: each[first : len(each) - last] for row, each in lists.items()}
    before, after = ["..."] if first else [], ["..."] if last else []
    yield path, {row: " ".join([*before, _label(each) if each else "(none)", *after]) for row, each in between.items()}
    for place in [*range(first), *range(-last, 0)]:
        yield from _differing((*path, str(place)), {row: each[place] for row, each in lists.items()})
    for place in range(max(map(len, between.values()))):
        by_class: dict[str, Cells] = defaultdict(dict)
        for row, each in between.items():
            if place < len(each):
                by_class[each[place]["class_path"]][row] = each[place]
        for alike in by_class.values():
            yield from _differing((*path, str(first + place)), alike)


def _is_list_of_classes(value: Any) -> bool:
    return isinstance(value, list) and all(map(is_class, value))


def _kind(value: Any) -> str:
    if is_class(value):
        return f"class {value['class_path']}"
    if _is_list_of_classes(value):
        return f"{len(value)} classes"
    return "section" if isinstance(value, dict) else json.dumps(value, sort_keys=True)


def _label(value: Any) -> str:
    if is_class(value):
        return short_name(value)
    if value and _is_list_of_classes(value):
        return " ".join(map(short_name, value))
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _parts(value: Any) -> dict[str, Any]:
    if is_class(value):
        return (value.get("init_args") or {}) | (value.get("dict_kwargs") or {})
    if _is_list_of_classes(value):
        return {str(place): each for place, each in enumerate(value)}
    return value if isinstance(value, dict) else {}
