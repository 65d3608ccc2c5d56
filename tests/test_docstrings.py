"""The docstrings are the reference. pytest runs their examples as doctests."""

import importlib
import inspect
import re

import pytest

PACKAGES = ("", ".transforms", ".recipes", ".functional", ".engine", ".datasets", ".metrics", ".nn")
GIVEN = ("Draw", "Frame", "Geometry", "Geometries", "HostTargets")  # users receive these, and never construct them


def public_names():
    for package in (importlib.import_module(f"lit_aug{suffix}") for suffix in PACKAGES):
        for name in package.__all__:
            if callable(value := getattr(package, name)) and value.__module__.startswith("lit_aug"):
                yield pytest.param(value, id=f"{package.__name__}.{name}")


def section(text, title):
    return "".join(re.findall(rf"^{title}:\n((?:(?: +.*)?\n)+)", f"{text}\n", re.M))


def arguments(value):
    if value.__name__ in GIVEN or (inspect.isclass(value) and issubclass(value, Exception | str)):
        return []
    constructor = value.__init__ if inspect.isclass(value) and not issubclass(value, tuple) else value
    names = [name for name in inspect.signature(constructor).parameters if name != "self"]
    return [] if names == ["args", "kwargs"] else names  # no constructor of its own


@pytest.mark.parametrize("value", list(public_names()))
def test_a_public_name_has_every_argument_and_an_example(value):
    text = inspect.cleandoc(value.__doc__ or "")
    described = re.findall(r"^    \**(\w+): \S", section(text, "Args"), re.M)
    assert sorted(described) == sorted(arguments(value))
    assert ">>> " in section(text, "Examples")
    if inspect.isfunction(value) and inspect.signature(value).return_annotation not in (None, "None"):
        assert section(text, "Returns").strip()
