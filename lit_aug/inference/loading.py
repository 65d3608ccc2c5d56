"""Builds a predictor from what a checkpoint holds."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import torch
from torch import nn

from lit_aug import transforms as T
from lit_aug.checkpoint import HAND_BUILT, read_checkpoint, record_of
from lit_aug.checkpoint.record import HOOKS, Record
from lit_aug.compat.lightning import is_overridden
from lit_aug.compat.tracing import renamed_for
from lit_aug.core.config import Config, from_config
from lit_aug.core.errors import DataError, InputError
from lit_aug.core.logits import OutputKind
from lit_aug.datamodules.pipelines import lacks_pixels, useful_size
from lit_aug.datamodules.schedule import as_compose
from lit_aug.datasets.images.depth import ValueRange
from lit_aug.inference.predictor import Predictor
from lit_aug.tasks.task import Task


def load(
    path: str | Path,
    device: str | torch.device = "cpu",
    *,
    network: nn.Module | None = None,
    transform: nn.Module | Sequence[nn.Module] | None = None,
    classes: Sequence[str] | None = None,
    outputs: OutputKind | None = None,
    value_range: ValueRange = None,
) -> Predictor:
    """A checkpoint's model with its class names and its preprocessing, ready to predict.

    A checkpoint names classes to import and build. Use only those that you trust.

    Args:
        path: The checkpoint.
        device: Where the model runs.
        network: The untrained network, if it was built by hand. For a LightningModule of your own, that module.
        transform: Replaces the stored pipeline of prediction, for instance by one with several views. A stored
            `load_size` grows if this one resizes to more than that and than the stored pipeline.
        classes: Replace the stored names.
        outputs: Whether the model gives `"logits"` or `"probabilities"`, as for `Predictor`.
        value_range: Replaces the stored values of black and white in deep images.

    Returns:
        A `Predictor` whose model is in evaluation mode.

    Examples:
        >>> import torch
        >>> import lightning as L
        >>> import lit_aug
        >>> data = lit_aug.ClassificationDataModule(image_size=16, batch_size=8)  # the built-in demo pictures
        >>> model = lit_aug.Classifier(num_classes=data.num_classes)
        >>> quiet = {"enable_progress_bar": False, "enable_model_summary": False, "limit_val_batches": 0}
        >>> trainer = L.Trainer(devices=1, max_steps=1, **quiet)
        >>> trainer.fit(model, data)
        >>> trainer.save_checkpoint("model.ckpt")
        >>> predictor = lit_aug.load("model.ckpt")
        >>> [[best]] = predictor.predict(torch.rand(3, 40, 60))  # resized and normalised as in evaluation
        >>> best.label in data.classes
        True
    """
    checkpoint = read_checkpoint(path, "cpu", "path")
    record = Record.of(checkpoint)
    model, pipeline = _model(checkpoint, path, network), as_compose("transform", transform)
    stored = record.pipelines.get("predict_transform", record.pipelines.get("eval_transform"))
    if pipeline is None and record_of(checkpoint).get("task") != "colorization":
        hooks = record.hooks or [name for name in HOOKS if is_overridden(name, model)]
        if stored is None or hooks:
            cause = (
                f"a part of it was in {hooks[0]}"
                if hooks
                else "that has a lambda or a local class, or was done in the dataset"
            )
            raise DataError(
                f"{path} does not hold its preprocessing ({cause}); pass it as transform=, or transform=[] for none"
            )
    if pipeline is None:
        pipeline = T.Compose([]) if stored is None else cast(T.Compose, from_config(stored))
    if classes is not None and (count := len(record.classes or classes)) != len(classes):
        raise InputError(f"classes must be {count} names, as in the checkpoint, got {len(classes)}")
    return Predictor(
        model.to(device),
        pipeline,
        record.classes if classes is None else classes,
        load_size=_load_size(record, pipeline, stored),
        apply_profile=record.settings.get("apply_profile", False),
        value_range=record.settings.get("value_range") if value_range is None else value_range,
        photographs="root" in record.settings,
        task=record.task,
        outputs=outputs,
    )


def _load_size(record: Record, pipeline: T.Compose, stored: Config | None) -> int | None:
    """A stored number holds, unless another pipeline would enlarge what was shrunk to it."""
    size, useful = record.load_size, useful_size([pipeline], record.resizes_on_load)
    if isinstance(size, str):
        return useful
    if size is None or useful is None or stored is None or not lacks_pixels(pipeline, size):
        return size
    with contextlib.suppress(DataError):  # `transform` may stand in for code that is gone
        if useful > (useful_size([cast(T.Compose, from_config(stored))]) or 0):
            return useful
    return size


def _model(checkpoint: dict[str, Any], path: str | Path, network: nn.Module | None) -> nn.Module:
    record = record_of(checkpoint)
    if "model" in record:
        arguments = record["model"]["init_args"] | ({} if network is None else {"network": network})
        if isinstance(arguments.get("network"), dict) and arguments["network"] == HAND_BUILT:
            raise DataError(f"the network of {path} was built by hand and cannot be rebuilt; pass it as network=")
        model = from_config(record["model"] | {"init_args": arguments})
    elif network is not None:
        model = network
    elif "model" in record.get("config", {}):
        model = from_config(record["config"]["model"])
    else:
        raise DataError(f"{path} is not from a lit_aug Classifier or Colorizer; pass its LightningModule as network=")
    if isinstance(model, Task):
        model.on_load_checkpoint(checkpoint)
    try:
        model.load_state_dict(renamed_for(model, checkpoint["state_dict"]))
    except RuntimeError as error:
        raise InputError(f"the weights of {path} do not fit the network: {error!s:.400}") from None
    return model
