"""Writes reference.md from the signatures and docstrings of the public names."""

import importlib
import inspect
from pathlib import Path
from typing import Any

PACKAGES = ("", ".transforms", ".recipes", ".functional", ".engine", ".datasets", ".metrics", ".nn")
GIVEN = ("Draw", "Frame", "Geometry")  # users receive these, and never construct them
PREFACE = """Every public name. `help(name)` describes its arguments. The classes of `lit_aug` can also be imported from
`lit_aug.datamodules`, `lit_aug.callbacks` and `lit_aug.tasks`. Any other module is internal, and may change."""
PAGE = Path(__file__).with_name("reference.md")


def _arguments(value: Any) -> str:
    if not callable(value) or (inspect.isclass(value) and issubclass(value, Exception | str)):
        return ""
    constructor = value.__init__ if inspect.isclass(value) and not issubclass(value, tuple) else value
    parameters = inspect.signature(constructor).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    bare = [] if [each.name for each in bare] == ["args", "kwargs"] else bare  # no constructor of its own
    return str(inspect.Signature(bare)).replace("<factory>", "...")


def _summary(value: Any) -> str:
    if isinstance(value, tuple):
        return f"`{value}`" if len(value) < 4 else f"{len(value)} names."
    return " ".join((inspect.getdoc(value) or "").partition("\n\n")[0].split()).replace("|", r"\|")


def reference() -> str:
    lines = ["# Reference", "", PREFACE]
    for suffix in PACKAGES:
        package = importlib.import_module(f"lit_aug{suffix}")
        lines += ["", f"## `{package.__name__}`", "", "| Name | What it is |", "|---|---|"]
        for name in sorted(package.__all__, key=str.lower):
            value = getattr(package, name)
            arguments = "" if name in GIVEN else _arguments(value)
            lines.append(f"| `{name}{arguments}` | {_summary(value)} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
