"""Reads the runs in a folder, and puts together those that differ only in their seed or fold."""

import dataclasses
import json
import math
import posixpath
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from lit_aug.cli.history import HISTORY_FILE
from lit_aug.cli.outputs import shown
from lit_aug.cli.runs import training_folders
from lit_aug.core import checks, files
from lit_aug.core.errors import InputError
from lit_aug.core.limits import check_values

# What says where a run writes, what it prints or how fast it reads, and changes no result.
_NO_SETTINGS = {
    (): ("name", "ckpt_path", "weights_only"),
    ("trainer",): ("logger", "default_root_dir", "enable_progress_bar", "enable_model_summary", "log_every_n_steps"),
    ("data", "init_args"): ("num_workers", "pin_memory", "persistent_workers", "cache"),
}


@dataclasses.dataclass
class Run:
    folder: str
    name: str | None
    seed: Any  # None if it had none
    data_seed: Any
    fold: Any
    settings: dict[str, Any]
    epochs: dict[int, dict[str, float]]
    best_by: list[str] | None  # the metric of its best checkpoint, and "min" or "max"
    saved_at: float

    def curve(self, metric: str) -> dict[float, float]:
        return {epoch: values[metric] for epoch, values in sorted(self.epochs.items()) if metric in values}

    def scores(self, at_best: bool) -> dict[str, float]:
        """Each metric's latest value, at the end or at the best epoch."""
        last = self._best_epoch() if at_best else math.inf
        return {
            name: value for epoch, own in sorted(self.epochs.items()) if epoch <= last for name, value in own.items()
        }

    def _best_epoch(self) -> float:
        metric, mode = self.best_by or ("", "")
        curve = {epoch: value for epoch, value in self.curve(metric).items() if not math.isnan(value)}
        if not curve:
            raise InputError(f"--epoch best needs a metric that chose a best checkpoint, and {self.folder} has none")
        return (max if mode == "max" else min)(curve, key=curve.__getitem__)


def read_groups(root: str) -> tuple[list[list[Run]], dict[str, str]]:
    """The groups, oldest first; and by folder, why a run is in none."""
    runs, left_out = [], {}
    for folder in training_folders(root):
        found = _read(folder)
        if isinstance(found, Run):
            runs.append(found)
        else:
            left_out[shown(folder)] = found
    latest: dict[str, Run] = {}
    for run in sorted(runs, key=lambda each: each.saved_at):
        key = _text(run.name, run.settings, run.folder if run.seed is None else run.seed, run.data_seed, run.fold)
        if key in latest:
            left_out[latest[key].folder] = f"{run.folder} repeats it, with the same settings and seed"
        latest[key] = run
    alike = _grouped(latest.values(), lambda run: _text(run.settings))
    return [group for own in alike for group in _by_name(own)], left_out


def _by_name(runs: list[Run]) -> list[list[Run]]:
    """Names keep runs of equal settings apart, unless each seed or fold got a name of its own."""
    named = _grouped(runs, lambda run: run.name)
    repeats = {_text(run.seed, run.data_seed, run.fold) for run in runs}
    return [runs] if len(named) == len(repeats) == len(runs) and all(run.name for run in runs) else named


def _grouped(runs: Iterable[Run], key: Any) -> list[list[Run]]:
    groups = defaultdict(list)
    for run in runs:
        groups[key(run)].append(run)
    return list(groups.values())


def _text(*values: Any) -> str:
    return json.dumps(values, sort_keys=True)


def _read(folder: str) -> Run | str:
    """The run, or why it cannot be compared."""
    path = posixpath.join(folder, HISTORY_FILE)
    if not files.is_file(path):
        return f"it has no {HISTORY_FILE}"
    try:
        with files.opened(path) as file:
            history = json.load(file)
        check_values(history["config"], path)
        if not history["is_finished"]:
            return "it has not finished"
        return _run_of(shown(folder), history)
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return f"its {HISTORY_FILE} is damaged"


def _run_of(folder: str, history: dict[str, Any]) -> Run:
    config = history["config"]
    name, seed = config.get("name"), config.pop("seed_everything", False)
    data = _section(config, ("data", "init_args"))
    data_seed, fold = data.pop("seed", None), data.pop("fold", None)
    for path, keys in _NO_SETTINGS.items():
        for key in keys:
            _section(config, path).pop(key, None)
    for callback in checks.items(_section(config, ("trainer",)).get("callbacks") or []):
        _section(callback, ("init_args",)).pop("dirpath", None)
    epochs = {int(at): {key: float(each) for key, each in own.items()} for at, own in history["epochs"].items()}
    return Run(
        folder=folder,
        name=None if name is None else str(name),
        seed=None if seed is False else seed,
        data_seed=data_seed,
        fold=fold,
        settings=config,
        epochs=epochs,
        best_by=history["best_by"],
        saved_at=float(history["saved_at"]),
    )


def _section(config: dict[str, Any], path: tuple[str, ...]) -> dict[str, Any]:
    for key in path:
        config = config.get(key) or {}
    return config
