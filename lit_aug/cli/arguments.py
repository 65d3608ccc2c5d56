"""Rewrites a command line before it is parsed: presets by name, and the settings in a checkpoint."""

import difflib
import itertools
import json
from pathlib import Path
from typing import Any

from lit_aug.core.errors import MissingDataError

_CONFIG_FLAGS = ("--config", "-c")


def presets() -> dict[str, Path]:
    """By name. The wheel has them inside the package, and a checkout beside it."""
    package = Path(__file__).parents[1]
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def split_flags(args: list[str], flags: tuple[str, ...] = (*_CONFIG_FLAGS, "--ckpt_path")) -> list[str]:
    """`--flag=value` as two arguments."""
    return [part for arg in args for part in (arg.split("=", 1) if arg.partition("=")[0] in flags else [arg])]


def value_of(args: list[str], flag: str) -> str | None:
    """The last value given for `flag`."""
    return next((value for name, value in reversed(list(itertools.pairwise(args))) if name == flag), None)


def layered(args: list[str], stored: dict[str, Any] | None) -> list[str]:
    """A subcommand's arguments in rising order of precedence: presets, the checkpoint, then the user's own."""
    named: list[str] = []
    own: list[str] = []
    remaining = iter(args)
    for arg in remaining:
        if arg not in _CONFIG_FLAGS or (config := next(remaining, None)) is None:
            own.append(arg)
        elif _is_own_config(config):
            own += ["--config", config]
        else:
            # An overlay that follows a file of the user's must stay after it.
            (own if "--config" in own else named).extend(["--config", str(_preset(config))])
    return named + (["--config", json.dumps(_escaped(stored))] if stored else []) + own


def _is_own_config(config: str) -> bool:
    return config.lstrip().startswith("{") or (Path(config).exists() and not Path(config).is_dir())


def _preset(name: str) -> Path:
    known = presets()
    if (stem := name.removesuffix(".yaml")) in known:
        return known[stem]
    nearest = difflib.get_close_matches(stem, known, n=1)
    hint = f"; did you mean {nearest[0]!r}?" if nearest else ""
    raise MissingDataError(f"--config must be a file or a preset ({', '.join(known)}), got {name!r}{hint}")


def _escaped(value: Any) -> Any:
    """Stored text is final: a class called "${x}" must not be interpolated."""
    if isinstance(value, dict):
        return {key: _escaped(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_escaped(item) for item in value]
    return value.replace("${", r"\${") if isinstance(value, str) else value
