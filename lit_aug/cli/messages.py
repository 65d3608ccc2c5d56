"""What to tell a user about a mistake, in place of a traceback."""

import argparse
import re
from collections.abc import Iterator

from omegaconf.errors import OmegaConfBaseException

from lit_aug.compat.lightning import is_a
from lit_aug.core.errors import LitAugError

# What the parser says about each member of a Union that a value was not meant for.
_PARSER_NOISE = re.compile(
    "Does not validate against|Subtypes:|Errors:|Not a valid subclass|Subclass types expect|a class path |a dict with"
    "|Expected a <class 'NoneType'>|Given value type|Problem with given class_path|object_type="
    "|Given value: NestedArg|Expected a path but"
)


class SetupError(Exception):
    """A class refused the arguments that the config gave it."""


def message_for(error: BaseException) -> str | None:
    """What to tell the user, or None if this is no mistake of theirs."""
    if isinstance(error, argparse.ArgumentError | OmegaConfBaseException):
        return shortened(str(error))
    if ours := next((each for each in _causes(error) if isinstance(each, LitAugError)), None):
        return str(ours)
    if isinstance(error, SetupError) or is_a(error, "utilities.exceptions.MisconfigurationException"):
        return shortened(str(error))
    if isinstance(error, RuntimeError) and "loading state_dict" in str(error):
        return f"the checkpoint does not fit the model. {shortened(str(error))}"
    return None


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def shortened(text: str) -> str:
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
