"""The record, under the key "lit_aug", that makes a checkpoint enough to predict from. Plain values only."""

from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer

from lit_aug.core.config import class_path
from lit_aug.core.errors import DataError, MissingDataError
from lit_aug.datamodules.hooks import FORMAT_VERSION, AugmentingHooks, check_format

KEY = "lit_aug"
HAND_BUILT = {"hand_built": True}  # stands in for a network that no config describes


def record_of(checkpoint: dict[str, Any]) -> dict[str, Any]:
    return checkpoint.setdefault(KEY, {"format_version": FORMAT_VERSION})


def add_model(checkpoint: dict[str, Any], model: LightningModule, arguments: dict[str, Any]) -> None:
    """Store how to build `model`, for the command line and for `load_from_checkpoint`."""
    hparams = {name: value for name, value in model.hparams.items() if not name.startswith("_")} | arguments
    checkpoint[model.CHECKPOINT_HYPER_PARAMS_KEY] = hparams
    record_of(checkpoint).update(task=model.task, model={"class_path": class_path(type(model)), "init_args": hparams})


def add_data(checkpoint: dict[str, Any], trainer: Trainer) -> None:
    """Store the class names and the evaluation pipeline, also in a checkpoint of weights only."""
    if isinstance(datamodule := getattr(trainer, "datamodule", None), AugmentingHooks):
        state = datamodule.state_dict()
        data = {key: state.get(key) for key in ("class_path", "settings", "eval_transform")}
        if "predict_transform" in state:
            data["predict_transform"] = state["predict_transform"]
        record_of(checkpoint)["data"] = data


def check_task(checkpoint: dict[str, Any], task: str) -> None:
    record = record_of(checkpoint)
    check_format(record)
    if record.get("task", task) != task:
        raise DataError(f"this needs a {task} checkpoint, but was given one that was trained for {record['task']}")


def read(path: str | Path, device: str = "meta") -> dict[str, Any]:
    """The checkpoint at `path`; by default without its tensors' data."""
    if not Path(path).is_file():
        raise MissingDataError(f"ckpt_path must be a checkpoint file, but {path} is not a file")
    try:
        checkpoint = torch.load(path, map_location=device, weights_only=True)
    except Exception as error:  # unpickling raises almost anything on the wrong file
        raise DataError(
            f"ckpt_path must be a checkpoint of tensors and plain values, but {path} cannot be read as one "
            f"({type(error).__name__})"
        ) from error
    if not isinstance(checkpoint, dict) or "state_dict" not in checkpoint:
        raise DataError(f"ckpt_path must be a Lightning checkpoint, but {path} has no state_dict")
    check_format(record_of(checkpoint))
    return checkpoint
