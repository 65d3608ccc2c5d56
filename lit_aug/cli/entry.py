"""Runs the command, and turns a user's mistake into a short message."""

import argparse
import os
import re
import sys
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import lightning.pytorch
from omegaconf.errors import OmegaConfBaseException

from lit_aug.cli.command import Command, SetupError
from lit_aug.compat.lightning import is_a, pytorch_lightning
from lit_aug.compat.resumer import fail_on_sigterm
from lit_aug.core.errors import InputError, LitAugError

# What the parser says about each member of a Union that a value was not meant for.
_PARSER_NOISE = re.compile(
    "Does not validate against|Subtypes:|Errors:|Not a valid subclass|Subclass types expect|a class path |a dict with"
    "|Expected a <class 'NoneType'>|Given value type|Problem with given class_path|object_type="
    "|Given value: NestedArg|Expected a path but"
)


def main(args: Sequence[str] | None = None) -> None:
    """`lit-aug`. Set `LIT_AUG_DEBUG=1` to see the traceback of a reported error."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))  # a class_path may name a module beside the config, as with `python -m`
    debug, usual_format = os.environ.get("LIT_AUG_DEBUG"), warnings.formatwarning
    warnings.formatwarning = usual_format if debug else _brief_warning
    try:
        with warnings.catch_warnings():
            _run(sys.argv[1:] if args is None else list(args))
    except SystemExit as error:
        fail_on_sigterm(error)
        raise
    except Exception as error:
        message = _message(error)
        if message is None or debug:
            raise
        print(f"lit-aug: error: {message}", file=sys.stderr)
        raise SystemExit(2) from None
    finally:
        warnings.formatwarning = usual_format


def _run(args: list[str]) -> None:
    """With the Trainer of `lightning.pytorch`, unless the config names a class of `pytorch_lightning`."""
    refusals = []
    for package in (lightning.pytorch, pytorch_lightning):
        try:
            Command.for_package(package)(args)
        except argparse.ArgumentError as error:
            if "does not correspond to a subclass" not in str(error):
                raise
            refusals.append(_shortened(str(error)))
        else:
            return
    new, old = refusals
    both = f"with lightning.pytorch, {new}\nWith pytorch_lightning, {old}\nThe two cannot be mixed; use one throughout"
    raise InputError(new if new == old else both)


def _brief_warning(message: Warning | str, *where: Any, **more: Any) -> str:
    return f"lit-aug: warning: {message}\n"


def _message(error: BaseException) -> str | None:
    """What to tell the user, or None if this is no mistake of theirs."""
    if isinstance(error, argparse.ArgumentError | OmegaConfBaseException):
        return _shortened(str(error))
    if ours := next((each for each in _causes(error) if isinstance(each, LitAugError)), None):
        return str(ours)
    if isinstance(error, SetupError) or is_a(error, "utilities.exceptions.MisconfigurationException"):
        return _shortened(str(error))
    if isinstance(error, RuntimeError) and "loading state_dict" in str(error):
        return f"the checkpoint does not fit the model. {_shortened(str(error))}"
    return None


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _shortened(text: str) -> str:
    """The key that was refused, and the complaints that say why."""
    key_pattern = r'Parser key "([^"]+)":'
    keys = re.findall(key_pattern, text)
    lines = [line.strip(" -\t") for line in re.sub(key_pattern, "", text).splitlines()]
    lines = [line for line in lines if line and not _PARSER_NOISE.match(line)]
    values = [line for line in lines if line.startswith("Given value")]
    kept = [*dict.fromkeys(line for line in lines if line not in values)][:8]
    kept += [line for line in values[:1] if len(line) < 80]
    body = "\n  ".join(line if len(line) < 400 else f"{line[:400]}..." for line in kept)
    body = re.sub(r"a <class '([^']+)'>", r"\1", body)
    return f"{'.'.join(dict.fromkeys(keys))}: {body}" if keys else body
