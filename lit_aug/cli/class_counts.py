"""Gives the data's number of classes to the model, its network, recipes and mixing."""

import warnings
from collections.abc import Iterator
from typing import Any

from jsonargparse import Namespace

from lit_aug.checkpoint.record import PIPELINES
from lit_aug.cli.places import default_of, is_class

_NAME = "num_classes"


def give_to_model(options: Namespace, count: int) -> None:
    for owner in ("model", "model.init_args.network"):
        if (key := f"{owner}.init_args.{_NAME}") in options:
            if options[key] not in (None, count, default_of(options[owner], _NAME)):
                _warn(key, options[key], count)
            options[key] = count


def is_wanted_by_pipelines(options: Namespace) -> bool:
    return bool(list(_counting([options.get(f"data.init_args.{name}") for name in PIPELINES])))


def give_to_pipelines(options: Namespace, count: int, has_class_numbers: bool, written_out: list[Any]) -> bool:
    """Whether that changed any of them.

    Args:
        has_class_numbers: Whether the labels are known to need the count. Mixing leaves it out for masks and for
            binary targets.
        written_out: The recipes whose default count is now an argument of their transforms.
    """
    model_follows = options.get("model") is None or f"model.init_args.{_NAME}" in options
    defaults = [default_of(recipe, _NAME) for recipe in written_out]
    has_changed = False
    for name in PIPELINES:
        for node in _counting(options.get(f"data.init_args.{name}")):
            given, default = node["init_args"][_NAME], default_of(node, _NAME)
            if given is None and (default is not None or not has_class_numbers):  # None turns a recipe's mixing off
                continue
            if given not in (None, count, default, *defaults):
                if not model_follows:  # it may have more outputs than the data has classes
                    continue
                _warn(f"{_NAME} in data.{name}", given, count)
            has_changed |= given != count
            node["init_args"][_NAME] = count
    return has_changed


def _counting(node: Any) -> Iterator[Any]:
    """The config of each of our transforms and recipes that takes a number of classes."""
    if is_class(node):
        arguments = node.get("init_args") or {}
        if node["class_path"].startswith("lit_aug.") and _NAME in arguments:
            yield node
        yield from _counting(arguments)
    elif isinstance(node, list):
        for each in node:
            yield from _counting(each)
    elif isinstance(node, dict | Namespace):
        yield from _counting(list((node if isinstance(node, dict) else vars(node)).values()))


def _warn(key: str, given: Any, count: int) -> None:
    """Another number is no error: a run's saved config has one, and may be used with other data."""
    warnings.warn(f"{key} is {given}, but the data has {count} classes; using {count}", stacklevel=3)
