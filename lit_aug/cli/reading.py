"""Holds all that the parser reads to lit_aug's rules: configs, the files that they name, and options' values."""

import contextlib
from collections.abc import Iterator
from typing import Any

import yaml

from lit_aug.checkpoint.migrations import with_earlier_meanings
from lit_aug.compat.cli import PARSERS_LOADER, intercepted_reading, watched_interpolations
from lit_aug.core.errors import DataError
from lit_aug.core.text import read_text
from lit_aug.core.yaml_text import check_yaml, with_plain_spaces

_MAX_REFERENCES = 2_000
_MAX_CHARACTERS = 500_000


class _Refusal(BaseException):
    """The parser would catch an Exception, and go on to try the same text as another type."""


@contextlib.contextmanager
def checked_reading() -> Iterator[None]:
    paths: dict[str, str] = {}  # by their text
    references = characters = 0

    def count(value: Any) -> None:
        nonlocal references, characters
        references, characters = references + 1, characters + len(str(value))
        if references > _MAX_REFERENCES or characters > _MAX_CHARACTERS:
            raise _Refusal(
                f"the config's interpolations repeat more than {_MAX_REFERENCES:,} values or {_MAX_CHARACTERS:,} "
                "characters"
            )

    def read_file(path: str) -> str:
        paths[text := with_plain_spaces(read_text(path))] = path
        return text

    def before_loading(text: str) -> str:
        try:
            check_yaml(text, paths.get(text, f"the value {_start(text)}"), PARSERS_LOADER)
        except DataError as error:
            raise _Refusal(str(error)) from None
        except yaml.YAMLError:  # the parser knows whether it had to be YAML
            return text
        return _upgraded(text) if "init_args" in text else text

    try:
        with intercepted_reading(read_file, before_loading), watched_interpolations(count):
            yield
    except _Refusal as refusal:
        raise DataError(str(refusal)) from None
    except RecursionError:
        raise DataError("the config's interpolations refer to each other in a circle, or nest too deeply") from None


def _upgraded(text: str) -> str:
    stored = yaml.load(text, PARSERS_LOADER)
    current = with_earlier_meanings(stored, is_checkpoint=False)
    return text if current == stored else yaml.safe_dump(current, sort_keys=False)


def _start(text: str) -> str:
    return repr(text if len(text) <= 40 else f"{text[:40]}...")
