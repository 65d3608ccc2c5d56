"""Rewrites a command line before it is parsed: presets by name, and the settings in a checkpoint."""

import contextlib
import difflib
import itertools
import json
import tempfile
from pathlib import Path
from typing import Any

import yaml

from lit_aug.cli.overview import presets
from lit_aug.compat.cli import without_newer_defaults
from lit_aug.core import files
from lit_aug.core.errors import MissingDataError
from lit_aug.core.yaml_text import read_yaml, read_yaml_text

_CONFIG_FLAGS = ("--config", "-c")
_SECTIONS = "model: and data:"
_READ_EARLY = (*_CONFIG_FLAGS, "--ckpt_path", "--name")


def split_flags(args: list[str]) -> list[str]:
    """`--flag=value` as two arguments, for the flags that are read before parsing."""
    return [part for arg in args for part in (arg.split("=", 1) if arg.partition("=")[0] in _READ_EARLY else [arg])]


def values_of(args: list[str], *flags: str) -> list[str]:
    return [value for name, value in itertools.pairwise(args) if name in flags]


def has_config(args: list[str]) -> bool:
    return any(arg in _CONFIG_FLAGS or arg.partition("=")[0] == "--model" for arg in args)


def asks_for_help(args: list[str]) -> bool:
    flags = (arg.partition("=")[0] for arg in args if arg.startswith("-"))
    return any(flag in ("-h", "--help") or flag.endswith(".help") for flag in flags)


def has_positional(args: list[str]) -> bool:
    return any(
        not arg.startswith("-") and (not before.startswith("-") or "=" in before)
        for before, arg in zip(["", *args], args, strict=False)
    )


def preset_models(args: list[str]) -> list[str]:
    """The `class_path` of the model in each preset that `args` name."""
    named = (_preset(config) for config in values_of(args, *_CONFIG_FLAGS) if not _is_own_config(config))
    models = (read_yaml(path, _SECTIONS).get("model", {}) for path in named)
    return [model["class_path"] for model in models if "class_path" in model]


def partition(args: list[str], *flags: str) -> tuple[list[str], list[str]]:
    """The options that are one of `flags` or nested in one, with their values; and the other arguments."""
    chosen: list[str] = []
    others: list[str] = []
    remaining = iter(args)
    for arg in remaining:
        flag = arg.partition("=")[0].removesuffix("+")
        if not any(flag == each or flag.startswith(f"{each}.") for each in flags):
            others.append(arg)
            continue
        chosen.append(arg)
        if "=" not in arg:
            chosen += itertools.islice(remaining, 1)
    return chosen, others


def layered(args: list[str], stored: dict[str, Any] | None) -> list[str]:
    """A subcommand's arguments in rising order of precedence: presets, the checkpoint, then the user's own."""
    named: list[str] = []
    own: list[str] = []
    remaining = iter(args)
    for arg in remaining:
        if arg not in _CONFIG_FLAGS or (config := next(remaining, None)) is None:
            own.append(arg)
        elif _is_own_config(config):
            own += ["--config", config if _is_inline(config) else _checked_file(config)]
        else:
            # An overlay that follows a file of the user's must stay after it.
            (own if "--config" in own else named).extend(["--config", str(_preset(config))])
    return named + (["--config", json.dumps(_escaped(stored), ensure_ascii=False)] if stored else []) + own


def _is_inline(config: str) -> bool:
    return config.lstrip().startswith("{")


def _is_own_config(config: str) -> bool:
    if _is_inline(config):
        return True
    path = files.as_path(config)
    return isinstance(path, str) or (path.exists() and not path.is_dir())


def _preset(name: str) -> Path:
    known = presets()
    if (stem := name.removesuffix(".yaml")) in known:
        return known[stem]
    nearest = difflib.get_close_matches(stem, known, n=1)
    hint = f"; did you mean {nearest[0]!r}?" if nearest else ""
    raise MissingDataError(f"--config must be a file or a preset ({', '.join(known)}), got {name!r}{hint}")


def _checked_file(config: str) -> str:
    """The path of a sound YAML file, or its text if it had to be changed or is no local file, as a pipe or a URL."""
    path = files.as_path(config)
    text = read_yaml_text(path, _SECTIONS) if isinstance(path, Path) else _remote_text(path)
    with contextlib.suppress(yaml.YAMLError, ValueError):  # the parser has a message for that
        if (usable := without_newer_defaults(config := yaml.safe_load(text))) != config:
            return yaml.safe_dump(usable)
    # By path where possible: the names of other files in it are relative to its folder.
    return str(path) if isinstance(path, Path) and path.is_file() else text + "\n"


def _remote_text(url: str) -> str:
    if not files.is_file(url):
        raise MissingDataError(f"--config must be a file or a preset, but {url} is not a file")
    with tempfile.TemporaryDirectory() as scratch, files.opened(url) as file:
        (copy := Path(scratch, Path(url).name)).write_bytes(file.read())
        return read_yaml_text(copy, _SECTIONS)


def _escaped(value: Any) -> Any:
    """Stored text is final: a class called "${x}" must not be interpolated."""
    if isinstance(value, dict):
        return {key: _escaped(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_escaped(item) for item in value]
    return value.replace("${", r"\${") if isinstance(value, str) else value
