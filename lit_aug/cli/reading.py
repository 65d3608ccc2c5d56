"""Holds all that the parser reads to lit_aug's rules: configs, the files that they name, and options' values."""

import contextlib
from collections.abc import Iterator

import yaml

from lit_aug.compat.cli import PARSERS_LOADER, intercepted_reading
from lit_aug.core.errors import DataError
from lit_aug.core.text import read_text
from lit_aug.core.yaml_text import check_yaml, with_plain_spaces


class _Refusal(BaseException):
    """The parser would catch an Exception, and go on to try the same text as another type."""


@contextlib.contextmanager
def checked_reading() -> Iterator[None]:
    paths: dict[str, str] = {}  # by their text

    def read_file(path: str) -> str:
        paths[text := read_text(path)] = path
        return text

    def before_loading(text: str) -> str:
        name, text = (paths[text], with_plain_spaces(text)) if text in paths else (f"the value {_start(text)}", text)
        try:
            check_yaml(text, name, PARSERS_LOADER)
        except DataError as error:
            raise _Refusal(str(error)) from None
        except yaml.YAMLError:  # the parser knows whether it had to be YAML
            pass
        return text

    try:
        with intercepted_reading(read_file, before_loading):
            yield
    except _Refusal as refusal:
        raise DataError(str(refusal)) from None


def _start(text: str) -> str:
    return repr(text if len(text) <= 40 else f"{text[:40]}...")
