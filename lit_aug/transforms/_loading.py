"""Reads a transform from a YAML file."""

from pathlib import Path

import yaml

from lit_aug.core.config import from_config
from lit_aug.core.errors import DataError, MissingDataError
from lit_aug.transforms._base import Transform, as_transform


def load_transform(path: str | Path) -> Transform:
    """The transform that a file describes by `class_path` and `init_args`, such as an exported policy."""
    try:
        config = yaml.safe_load(Path(path).read_bytes())
    except FileNotFoundError:
        raise MissingDataError(f"{path} does not exist") from None
    except (OSError, yaml.YAMLError) as error:
        raise DataError(f"{path} cannot be read as YAML: {error}") from error
    if not isinstance(config, dict) or "class_path" not in config or config.keys() - {"class_path", "init_args"}:
        got = f"the keys {list(config)}" if isinstance(config, dict) else type(config).__name__
        raise DataError(f"{path} must hold one transform's class_path and init_args, got {got}")
    try:
        return as_transform(from_config(config), str(path))
    except (TypeError, ValueError) as error:
        raise DataError(f"{path} does not describe a transform: {error}") from error
