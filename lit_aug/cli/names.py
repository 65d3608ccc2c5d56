"""`--name`: what a run is called, and the folder that this gives it."""

import posixpath
import re
from pathlib import Path
from typing import Any

from jsonargparse import Namespace

from lit_aug.cli.places import is_class
from lit_aug.core.errors import InputError

LOGS = "lightning_logs"
EVALUATIONS = "evaluations"
_LONGEST = 200  # bytes; file systems take 255


def check_name(name: str) -> None:
    is_one_folder = name.isprintable() and not {"/", "\\"} & set(name) and 0 < len(name.encode()) <= _LONGEST
    if not is_one_folder or name != name.strip() or name.startswith("."):
        raise InputError(f"--name must be a short name for one folder, with no slash or leading dot, got {name!r:.80}")
    if re.fullmatch(r"[-+]?[\d._]+e[-+]?\d+", name, re.IGNORECASE):
        raise InputError(f"--name cannot be {name}, which a config would read as a number; start it with a letter")
    if name == EVALUATIONS or name.startswith("version_"):
        raise InputError(f"--name cannot be {name!r}, since {LOGS}/ has such a folder for another purpose")


def name_loggers(trainer: Any, name: str, package: str) -> None:
    """Have the loggers of a config's `trainer` put `name` after their own, which for most is a folder."""
    loggers = trainer.get("logger")
    if loggers is False or loggers == []:
        raise InputError("--name needs a logger, which gives each run its folder; leave out trainer.logger=false")
    if loggers is None or loggers is True:
        usual = Namespace(save_dir=str(trainer.get("default_root_dir") or Path.cwd()), name=LOGS)
        loggers = trainer["logger"] = Namespace(class_path=f"{package}.loggers.TensorBoardLogger", init_args=usual)
    for logger in filter(is_class, loggers if isinstance(loggers, list) else [loggers]):
        arguments = logger.get("init_args") or {}
        if key := next((each for each in ("run_name", "name") if each in arguments), None):
            arguments[key] = posixpath.join(arguments[key] or "", name)
