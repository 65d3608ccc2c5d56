"""The one rule for what a model depends on: what is given, else what is stored, else the default."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from lit_aug.core import checks
from lit_aug.core.errors import InputError


class Setting:
    """An argument of a data module, as an attribute. Assigning it is giving it.

    Args:
        check: Takes the name and a given value, and returns the value to use.
        default: Its value, or a function of the data module.
        unset: The value that says that it is not given.
    """

    def __init__(self, check: Callable[[str, Any], Any], default: Any = None, unset: Any = None) -> None:
        self.check, self.default, self.unset = check, default, unset

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, datamodule: Any, owner: type) -> Any:
        if datamodule is None:
            return self
        for source in (datamodule._given, datamodule._stored_settings()):
            if self.name in source:
                return source[self.name]
        return self.default(datamodule) if callable(self.default) else self.default

    def __set__(self, datamodule: Any, value: Any) -> None:
        given = {name: each for name, each in datamodule._given.items() if name != self.name}
        is_unset = value is self.unset or (isinstance(value, str) and value == self.unset)
        datamodule._given = given if is_unset else given | {self.name: self.check(self.name, value)}
        datamodule._take_setting()


def flag(name: str, value: Any) -> bool:
    return bool(value)


def path(name: str, value: Any) -> Path:
    if not str(value).strip():
        raise InputError(f"{name} is empty, as an unset shell variable leaves it; write '.' for the current folder")
    return Path(value).expanduser().absolute()


def fraction(name: str, value: Any) -> float:
    if checks.number(name, value, 0, 1) == 1:
        raise InputError(f"{name} must be below 1, got 1, which leaves nothing to train on")
    return float(value)


def names(name: str, value: Any) -> list[str]:
    if isinstance(value, str) or len(set(value)) != len(value) or not len(value):
        raise InputError(f"{name} must be a list of different names, got {value!r}")
    return [str(each) for each in value]
