"""Reads a transform from a YAML file."""

import re
from pathlib import Path

import yaml

from lit_aug.core.config import from_config
from lit_aug.core.errors import DataError
from lit_aug.core.yaml_text import read_yaml_text
from lit_aug.transforms._base import Transform
from lit_aug.transforms._members import as_transform


class _Loader(yaml.SafeLoader):
    """PyYAML by itself takes `1e-3` for text."""


_Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[-+]?[\d.]*\d[eE][-+]?\d+$"), "-+.0123456789")


def load_transform(path: str | Path) -> Transform:
    """The transform that a file describes by `class_path` and `init_args`, such as an exported policy."""
    try:
        config = yaml.load(read_yaml_text(Path(path), "class_path: and init_args:"), _Loader)
    except yaml.YAMLError as error:
        raise DataError(f"{path} cannot be read as YAML: {error}") from error
    is_config = isinstance(config, dict) and isinstance(config.get("class_path"), str)
    if not is_config or config.keys() - {"class_path", "init_args"}:
        raise DataError(f"{path} must hold one transform's class_path and init_args, got {config!r:.200}")
    try:
        return as_transform(from_config(config), str(path))
    except (TypeError, ValueError) as error:
        raise DataError(f"{path} does not describe a transform: {error}") from error
