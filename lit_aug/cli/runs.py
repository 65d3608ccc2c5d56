"""Finds the checkpoint that `best` or `last` stands for, in a folder of runs on any file system."""

import os
import posixpath
import re
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from lit_aug.cli.names import LOGS
from lit_aug.cli.outputs import config_path, shown
from lit_aug.compat.cli import PARSERS_LOADER
from lit_aug.core import files
from lit_aug.core.errors import DataError, MissingDataError
from lit_aug.core.yaml_text import check_yaml

NAMES = ("best", "last")
LIGHTNINGS_NAMES = (*NAMES, "hpc")
_DEPTH = 4  # a logger's name may have slashes

Settings = Mapping[str, Any]  # the `trainer` section of a config


def find_checkpoint(
    name: str, trainer: Settings, run_name: str | None = None, *, may_start: bool = False
) -> str | None:
    """`best.ckpt` or `last.ckpt` of the latest run in the folder that `trainer` logs to, or of those called `run_name`.

    With `may_start`, the settings are enough for a new run, and None means that there is nothing to resume.
    """
    if may_start and (own := _fixed_folder(trainer, run_name)) is not None:
        return _newest(name, _checkpoints_in(own))
    root = _log_folder(trainer)
    runs = [run for run in map(_Run, _folders_under(root)) if run.is_training and run_name in (None, run.name)]
    if not runs:
        if may_start:
            return None
        problem = f"{LOGS if root == '.' else shown(root)} has none"
        if run_name is not None:
            problem += f" called {run_name!r}"
    else:
        latest = max(runs, key=lambda run: (max(run.saved.values(), default=run.started), run.started))
        if path := latest.checkpoint(name):
            return path
        # An older run may be of other data or settings, so it is never taken instead.
        problem = f"that run, {shown(latest.folder)}, saved none"
        if latest.saved:
            problem = f"that run has only others, such as {shown(max(latest.saved))}"
    raise MissingDataError(f"--ckpt_path {name} means the latest run's {name}.ckpt, but {problem}")


def training_folders(root: str) -> list[str]:
    """The folders of the runs in `root`."""
    return [run.folder for run in map(_Run, _folders_under(root)) if run.is_training]


class _Run:
    """A folder that may hold a run: the config that `fit` writes as it starts, or a Trainer's checkpoints."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.started = files.modified(config_path(folder)) or 0.0
        config = _read_config(config_path(folder)) if self.started else {}
        trainer = config.get("trainer") or {}
        self.name, self.resumed_from = config.get("name"), config.get("ckpt_path")
        self.saved: dict[str, float] = {}  # when each checkpoint was written
        if self.started or posixpath.basename(folder).startswith("version_"):
            if sub_dir := _logger_arguments(trainer).get("sub_dir"):
                folder = folder.removesuffix(f"/{sub_dir}")
            self.saved = _checkpoints_in(_dirpath(trainer) or f"{folder}/checkpoints")
        if _fixed_folder(trainer) is not None:  # earlier runs saved there too
            self.saved = {path: time for path, time in self.saved.items() if time >= self.started}
        # Another LightningCLI writes a config for its evaluations too.
        is_evaluation = "verbose" in config or "return_predictions" in config
        self.is_training = bool(self.saved) or bool(self.started and not (is_evaluation or trainer.get("fast_dev_run")))

    def checkpoint(self, name: str) -> str | None:
        """Until a resumed run has saved its own, it is still where it was resumed."""
        if path := _newest(name, self.saved):
            return path
        if self.resumed_from in (None, *LIGHTNINGS_NAMES):
            return None
        origin = str(self.resumed_from)
        if name == "best":
            best = files.beside(origin, "best.ckpt")
            return best if files.is_file(best) else None
        if any(posixpath.basename(path) != "best.ckpt" for path in self.saved) or not files.is_file(origin):
            return None
        warnings.warn(
            f"{shown(self.folder)} saved nothing after it was resumed, so last is still {shown(origin)}, "
            "with the settings of that checkpoint",
            stacklevel=2,
        )
        return origin


def _log_folder(trainer: Settings) -> str:
    logger = _logger_arguments(trainer)
    folder = str(files.as_path(logger.get("save_dir") or trainer.get("default_root_dir") or "."))
    if logger.get("name") in (None, "", LOGS):
        return folder
    return posixpath.join(folder, logger["name"])


def _fixed_folder(trainer: Settings, run_name: str | None = None) -> str | None:
    """Where the checkpoints go, if every run with these settings uses the same folder."""
    if dirpath := _dirpath(trainer):
        return dirpath
    if trainer.get("logger") is False:
        return posixpath.join(_log_folder(trainer), "checkpoints")
    logger = _logger_arguments(trainer)
    if (version := logger.get("version")) is None:
        return None
    version = version if isinstance(version, str) else f"version_{version}"
    folder = posixpath.join(logger.get("save_dir") or ".", logger.get("name") or "")
    return posixpath.join(folder, "" if logger.get("project") else run_name or "", version, "checkpoints")


def _logger_arguments(trainer: Settings) -> dict[str, Any]:
    """Those of the first logger, which decides where checkpoints go."""
    for logger in _classes(trainer.get("logger")):
        arguments = dict(logger.get("init_args") or {})
        if logger["class_path"].endswith("WandbLogger"):  # its folder is named after the project
            arguments["name"] = arguments.get("project")
        return arguments
    return {}


def _dirpath(trainer: Settings) -> str | None:
    """The folder of the user's own checkpoint callback."""
    for callback in _classes(trainer.get("callbacks")):
        if "Checkpoint" in callback["class_path"] and (folder := (callback.get("init_args") or {}).get("dirpath")):
            return str(files.as_path(folder))
    return None


def _classes(value: Any) -> list[dict[str, Any]]:
    listed = value if isinstance(value, list) else [value]
    return [each for each in listed if isinstance(each, dict) and "class_path" in each]


def _folders_under(root: str) -> Iterator[str]:
    if files.is_remote(root) or Path(root).resolve() != Path.cwd().resolve():
        yield from _walk(root, _DEPTH)
        return
    # The current folder also holds data and other projects, so only the folders that loggers make are searched.
    yield root
    for folder in files.subfolders(root):
        name = posixpath.basename(folder)
        if name == LOGS or name.startswith("version_") or _has_versions(folder):
            yield from _walk(folder, _DEPTH)


def _has_versions(folder: str) -> bool:
    return os.access(folder, os.R_OK | os.X_OK) and any(Path(folder).glob("version_*"))


def _walk(folder: str, depth: int) -> Iterator[str]:
    yield folder
    if depth > 0:
        for each in files.subfolders(folder):
            yield from _walk(each, depth - 1)


def _checkpoints_in(folder: str) -> dict[str, float]:
    times = {path: files.modified(path) for path in files.listing(folder) if path.endswith(".ckpt")}
    return {path: time for path, time in times.items() if time is not None}  # a link may have lost its file


def _newest(name: str, saved: dict[str, float]) -> str | None:
    """Lightning numbers a checkpoint whose name is taken."""
    named = [path for path in saved if re.fullmatch(rf"{name}(-v\d+)?\.ckpt", posixpath.basename(path))]
    return max(named, key=saved.__getitem__, default=None)


def _read_config(path: str) -> dict[str, Any]:
    """Empty if it is damaged, which must not hide the other runs."""
    try:
        with files.opened(path) as file:
            text = file.read().decode()
        check_yaml(text, path, PARSERS_LOADER)
        config = yaml.load(text, PARSERS_LOADER)
    except (OSError, ValueError, DataError, yaml.YAMLError):
        return {}
    return config if isinstance(config, dict) and isinstance(config.get("trainer"), dict) else {}
