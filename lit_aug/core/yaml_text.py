"""Reads YAML as people type and paste it."""

import re
from pathlib import Path

import yaml

from lit_aug.core.errors import DataError
from lit_aug.core.text import read_text


def read_yaml_text(path: Path, keys: str) -> str:
    """The text of a file that holds one sound mapping. `keys` are examples, for the error if it holds none."""
    # Text pasted from a web page has no-break spaces where YAML needs plain ones.
    text = re.sub(r"(?m)(^|(?<=[-:,]))[ \xa0]+", lambda spaces: " " * len(spaces[0]), read_text(path))
    text = re.sub(r"(?m)[ \t]+$", "", text)
    try:
        document = yaml.compose(text)
    except yaml.YAMLError as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", error)
        hint = "; indent with spaces, not tabs" if "'\\t'" in str(problem) else ""
        raise DataError(f"{path}{f', line {mark.line + 1}' if mark else ''} is not YAML: {problem}{hint}") from None
    if not isinstance(document, yaml.MappingNode):
        raise DataError(f"{path} must be a YAML config with sections such as {keys}, but has none")
    _refuse_repeated_keys(document, path, set())
    return text


def _refuse_repeated_keys(node: yaml.Node, path: Path, visited: set[int]) -> None:
    """YAML readers keep the last one, and drop the other's whole section in silence."""
    if isinstance(node, yaml.ScalarNode) or id(node) in visited:
        return
    visited.add(id(node))
    is_mapping, seen = isinstance(node, yaml.MappingNode), set()
    for key, _ in node.value if is_mapping else ():
        if str(key.value) in seen:
            raise DataError(f"{path}, line {key.start_mark.line + 1}: the key {key.value!r} appears twice; merge them")
        seen.add(str(key.value))
    for item in node.value:
        _refuse_repeated_keys(item[1] if is_mapping else item, path, visited)
