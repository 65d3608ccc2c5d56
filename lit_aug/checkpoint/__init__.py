"""What lit_aug keeps in a Lightning checkpoint, and the format's version. Plain values and tensors only.

Format 2 has three places:

- Under the data module's class name: its `seed`, its `progress`, the state of a wrapped `datamodule`, and a `Record`.
- Under `"lit_aug"`, what makes even a checkpoint of weights only enough to predict from: `task`, `model` (a
  `class_path` and `init_args`), `data` (that `Record` again), the run's `config` if the command line made it, and a
  task's own `num_classes`, `classes`, `labels` (their kind), `has_loss`, `input_shape`, `has_perceptual_loss`,
  `input_size`, `thresholds`, `init_from` (where it started) or `optimization`. Readers take any of these to be missing.
- Under `"callbacks"`, each callback's state. `PolicyLearner`'s is `versioned`.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypedDict

import torch

from lit_aug.checkpoint import migrations
from lit_aug.core import files
from lit_aug.core.config import class_path, plain_value
from lit_aug.core.errors import DataError, MissingDataError
from lit_aug.core.limits import check_values

FORMAT_VERSION = 2
KEY = "lit_aug"
HAND_BUILT = {"hand_built": True}  # stored in place of a network that no config describes


class LoaderState(TypedDict):
    """Tells whether a training loader still reads what it read."""

    length: int | None
    fingerprint: str | None
    order: str | None  # a hash of the epoch's indices, if the checkpoint is from inside it
    per_step: int  # the samples that all ranks together take in a step


class ProgressState(TypedDict):
    samples: int  # that all ranks together have had in the epoch
    loaders: list[LoaderState]


def versioned(state: Mapping[str, Any]) -> dict[str, Any]:
    return {"format_version": FORMAT_VERSION, **state}


def check_format(state: Mapping[str, Any]) -> None:
    """Refuse what a later lit_aug has `versioned`."""
    if state["format_version"] > FORMAT_VERSION:
        raise DataError(
            f"the checkpoint has format version {state['format_version']}, and this lit_aug reads up to "
            f"{FORMAT_VERSION}; upgrade lit_aug"
        )


def is_of_wrapper(state: Mapping[str, Any]) -> bool:
    """Whether it is the state of a wrapper, and not the state of the module inside."""
    return {"format_version", "datamodule"} <= state.keys()


def record_of(checkpoint: dict[str, Any]) -> dict[str, Any]:
    return checkpoint.setdefault(KEY, versioned({}))


def add_model(checkpoint: dict[str, Any], model: Any, arguments: dict[str, Any], training: dict[str, Any]) -> None:
    """Store how to build a task. Only `load_from_checkpoint` gets the arguments that are for `training`."""
    hparams = {name: plain_value(each) for name, each in model.hparams.items() if not name.startswith("_")} | arguments
    checkpoint[model.CHECKPOINT_HYPER_PARAMS_KEY] = hparams | training
    hparams = {name: each for name, each in hparams.items() if name not in training}
    record_of(checkpoint).update(
        task=type(model).task, model={"class_path": class_path(type(model)), "init_args": hparams}
    )


def add_data(checkpoint: dict[str, Any], record: Any) -> None:
    record_of(checkpoint)["data"] = record.state()


def check_task(checkpoint: dict[str, Any], task: str) -> None:
    record = record_of(checkpoint)
    check_format(record)
    if record.get("task", task) != task:
        raise DataError(f"this needs a {task} checkpoint, but was given one that was trained for {record['task']}")


def read_checkpoint(path: str | Path, device: str = "meta", name: str = "ckpt_path") -> dict[str, Any]:
    """The checkpoint at a path or URL; by default without its tensors' data. Errors call the argument `name`."""
    if not files.is_file(path):
        raise MissingDataError(f"{name} must be a checkpoint file, but {path} is not a file")
    try:
        with files.opened(path) as file:
            checkpoint = torch.load(file, map_location=device, weights_only=True)
    except Exception as error:  # unpickling raises almost anything on the wrong file
        raise DataError(
            f"{name} must be a checkpoint of tensors and plain values, but {path} cannot be read as one "
            f"({type(error).__name__})"
        ) from error
    if not isinstance(checkpoint, dict) or "state_dict" not in checkpoint:
        raise DataError(f"{name} must be a Lightning checkpoint, but {path} has no state_dict")
    check_format(record_of(checkpoint))
    configs = dict(record_of(checkpoint))
    if "_class_path" in (hparams := checkpoint.get("hyper_parameters") or {}):  # another LightningCLI's config
        configs["hyper_parameters"] = hparams
    for key, config in configs.items():
        check_values(config, f"the {key} in {path}")
    for owner, key in ((record_of(checkpoint), "config"), (checkpoint, "hyper_parameters")):
        if key in configs:
            owner[key] = migrations.with_earlier_meanings(owner[key])
    return checkpoint
