"""Reads YAML as people type and paste it. Every YAML text passes `check_yaml` before it is loaded."""

import re
from pathlib import Path
from typing import Any

import yaml

from lit_aug.core.errors import DataError
from lit_aug.core.limits import composed
from lit_aug.core.text import read_text

_OCTAL_OR_BASE_60 = re.compile(r"[-+]?0+[1-7][0-7]+|.*:.*")  # 010 is 8, and a ratio of 3:4 is 184


def read_yaml(path: Path, keys: str) -> dict[Any, Any]:
    """The mapping in a file. `keys` are examples, for the error if it holds none."""
    from jsonargparse import get_loader  # slow to import

    text = read_yaml_text(path, keys)
    try:
        return get_loader("yaml")(text)  # as the command line reads it; PyYAML takes 1e-3 for text
    except (yaml.YAMLError, ValueError) as error:
        raise DataError(f"{path} cannot be read as YAML: {error}") from error


def read_yaml_text(path: Path, keys: str) -> str:
    """The text of a file that holds one sound mapping. `keys` are examples, for the error if it holds none."""
    text = with_plain_spaces(read_text(path))
    try:
        document = check_yaml(text, str(path))
    except yaml.YAMLError as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", error)
        hint = "; indent with spaces, not tabs" if "'\\t'" in str(problem) else ""
        raise DataError(f"{path}{f', line {mark.line + 1}' if mark else ''} is not YAML: {problem}{hint}") from None
    if not isinstance(document, yaml.MappingNode):
        raise DataError(f"{path} must be a YAML config with sections such as {keys}, but has none")
    return text


def with_plain_spaces(text: str) -> str:
    """Text pasted from a web page has no-break spaces where YAML needs plain ones."""
    return "\n".join(line.rstrip(" \t") for line in text.replace("\xa0", " ").split("\n"))


def check_yaml(text: str, name: str, loader: Any = yaml.SafeLoader) -> yaml.Node | None:
    """Its nodes, if it is within the limits and unambiguous. Raises `yaml.YAMLError` if it is no YAML.

    `loader` must have the parser that will read the text: PyYAML's two do not accept the same.
    """
    document = composed(text, name, loader)
    if isinstance(document, yaml.CollectionNode):
        _refuse_misreadings(document, name)
    return document


def _refuse_misreadings(node: yaml.Node, name: str) -> None:
    if isinstance(node, yaml.ScalarNode):
        if node.tag.endswith((":int", ":float")) and _OCTAL_OR_BASE_60.fullmatch(node.value):
            base = 60 if ":" in node.value else 8
            raise DataError(
                f"{name}, line {node.start_mark.line + 1}: YAML would read {node.value} as a number in base {base}; "
                "write a plain decimal number, or quote it if it is text"
            )
        return
    is_mapping, seen = isinstance(node, yaml.MappingNode), set()
    for key, _ in node.value if is_mapping else ():
        if str(key.value) in seen:  # YAML readers keep the last one, and drop the other's whole section in silence
            raise DataError(f"{name}, line {key.start_mark.line + 1}: the key {key.value!r} appears twice; merge them")
        seen.add(str(key.value))
    for item in node.value:
        _refuse_misreadings(item[1] if is_mapping else item, name)
