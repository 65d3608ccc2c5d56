"""Reads a transform from a YAML file."""

from pathlib import Path

from lit_aug.core.config import from_config
from lit_aug.core.errors import DataError
from lit_aug.core.yaml_text import read_yaml
from lit_aug.transforms._base import Transform
from lit_aug.transforms._members import as_transform


def load_transform(path: str | Path) -> Transform:
    """Build the transform that a YAML file describes, such as an exported policy.

    Args:
        path: A file with one transform's `class_path` and `init_args`.

    Returns:
        The transform.

    Raises:
        DataError: If the file does not describe a transform.

    Examples:
        >>> from pathlib import Path
        >>> import lit_aug.transforms as T
        >>> _ = Path("crop.yaml").write_text("{class_path: lit_aug.transforms.CenterCrop, init_args: {size: 8}}")
        >>> T.load_transform("crop.yaml")
        CenterCrop(size=8)
    """
    config = read_yaml(Path(path), "class_path: and init_args:")
    if not isinstance(config.get("class_path"), str) or config.keys() - {"class_path", "init_args"}:
        raise DataError(f"{path} must hold one transform's class_path and init_args, got {config!r:.200}")
    try:
        return as_transform(from_config(config), str(path))
    except (TypeError, ValueError) as error:
        raise DataError(f"{path} does not describe a transform: {error}") from error
