"""Checks of the arguments that several callbacks take."""

from collections.abc import Callable
from typing import Any

from lit_aug.core import checks
from lit_aug.core.errors import InputTypeError

STAGES = ("train", "val", "test")


def stages(value: Any) -> tuple[str, ...]:
    return tuple(checks.one_of("stages", stage, STAGES) for stage in checks.items(value))


def text(name: str, value: Any, expected: str) -> str:
    if not isinstance(value, str):
        raise InputTypeError(f"{name} must be {expected}, got a {type(value).__name__}")
    return value


def source(value: Any) -> str | None:
    return None if value is None else text("source", value, "the name of a submodule")


def function(name: str, value: Any, arguments: str) -> Callable | None:
    """None, or something to call. A class is a forgotten pair of brackets."""
    if isinstance(value, type) or not (value is None or callable(value)):
        raise InputTypeError(f"{name} must be a function of ({arguments}), got {value!r}")
    return value
