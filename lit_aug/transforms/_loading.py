"""Reads a transform from a YAML file."""

import json
import re
from pathlib import Path
from typing import Any

import yaml

from lit_aug.core.config import from_config
from lit_aug.core.errors import DataError, MissingDataError
from lit_aug.transforms._base import Transform
from lit_aug.transforms._compose import as_transform


class _Loader(yaml.SafeLoader):
    """PyYAML by itself keeps the last of a repeated key in silence, and takes `1e-3` for text."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [key.value for key, _ in node.value]
        for place, (key, _) in enumerate(node.value):
            if key.value in keys[:place]:
                raise yaml.MarkedYAMLError(problem=f"the key {key.value!r} appears twice", problem_mark=key.start_mark)
        return super().construct_mapping(node, deep)


_Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[-+]?[\d.]*\d[eE][-+]?\d+$"), "-+.0123456789")


def load_transform(path: str | Path) -> Transform:
    """The transform that a file describes by `class_path` and `init_args`, such as an exported policy."""
    try:
        config = yaml.load(_text_of(Path(path).expanduser().read_bytes()), _Loader)
    except FileNotFoundError:
        raise MissingDataError(f"{path} does not exist") from None
    except (OSError, ValueError, yaml.YAMLError) as error:
        hint = "\nIndent with spaces, not tabs" if "'\\t'" in str(error) else ""
        raise DataError(f"{path} cannot be read as YAML: {error}{hint}") from error
    is_config = isinstance(config, dict) and isinstance(config.get("class_path"), str)
    if not is_config or config.keys() - {"class_path", "init_args"}:
        raise DataError(f"{path} must hold one transform's class_path and init_args, got {config!r:.200}")
    try:
        return as_transform(from_config(config), str(path))
    except (TypeError, ValueError) as error:
        raise DataError(f"{path} does not describe a transform: {error}") from error


def _text_of(raw: bytes) -> str:
    """In any editor's encoding, without the no-break spaces and trailing tabs that pasting brings."""
    try:
        text = raw.decode(json.detect_encoding(raw))  # YAML tells UTF-8, 16 and 32 apart as JSON does
    except UnicodeError:
        text = raw.decode("cp1252")
    return "\n".join(line.rstrip() for line in text.strip("\ufeff\x1a").replace("\xa0", " ").splitlines())
