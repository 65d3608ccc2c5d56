"""Runs the command, and turns a user's mistake into a short message."""

import argparse
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from lightning.pytorch.utilities.exceptions import MisconfigurationException

from lit_aug.cli.command import Command, SetupError
from lit_aug.core.errors import LitAugError


def main(args: Sequence[str] | None = None) -> None:
    """`lit-aug`. Set `LIT_AUG_DEBUG=1` to see the traceback of a reported error."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))  # a class_path may name a module beside the config, as with `python -m`
    try:
        Command(sys.argv[1:] if args is None else list(args))
    except Exception as error:
        message = _message(error)
        if message is None or os.environ.get("LIT_AUG_DEBUG"):
            raise
        print(f"lit-aug: error: {message}", file=sys.stderr)
        raise SystemExit(2) from None


def _message(error: BaseException) -> str | None:
    """What to tell the user, or None if this is no mistake of theirs."""
    if isinstance(error, argparse.ArgumentError):
        return _shortened(str(error))
    if ours := next((each for each in _causes(error) if isinstance(each, LitAugError)), None):
        return str(ours)
    if isinstance(error, SetupError | MisconfigurationException):
        return _shortened(str(error))
    if isinstance(error, RuntimeError) and "loading state_dict" in str(error):
        return f"the checkpoint does not fit the model. {_shortened(str(error))}"
    return None


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _shortened(text: str) -> str:
    """The parser lists its complaint about every member of a Union; an unknown key or class is the cause."""
    lines = [line.strip(" -\t") for line in text.splitlines() if line.strip()]
    telling = (
        "does not accept option",
        "is not expected",
        "has no attribute",
        "No module named",
        "is required",
    )
    causes = [line for line in lines[1:] if any(words in line for words in telling)]
    kept = [lines[0], *dict.fromkeys(causes)] if causes else lines[:12]
    return "\n  ".join(line if len(line) < 400 else f"{line[:400]}..." for line in kept)
