"""Reads a transform from a YAML file."""

from pathlib import Path

from lit_aug.core.config import from_config
from lit_aug.core.errors import DataError
from lit_aug.core.yaml_text import read_yaml
from lit_aug.transforms._base import Transform
from lit_aug.transforms._members import as_transform


def load_transform(path: str | Path) -> Transform:
    """The transform that a file describes by `class_path` and `init_args`, such as an exported policy."""
    config = read_yaml(Path(path), "class_path: and init_args:")
    if not isinstance(config.get("class_path"), str) or config.keys() - {"class_path", "init_args"}:
        raise DataError(f"{path} must hold one transform's class_path and init_args, got {config!r:.200}")
    try:
        return as_transform(from_config(config), str(path))
    except (TypeError, ValueError) as error:
        raise DataError(f"{path} does not describe a transform: {error}") from error
