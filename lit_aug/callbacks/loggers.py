"""Sends pictures and pages to each kind of logger in a form that it shows, and finds a run's folder."""

import io
from pathlib import Path
from typing import Any

import numpy as np
from lightning.pytorch import Trainer
from PIL import Image

from lit_aug.compat.lightning import is_a
from lit_aug.core.files import write_atomically

SHOWING_LOGGERS = "TensorBoard, W&B or MLflow logger"


def is_tensorboard(logger: Any) -> bool:
    return is_a(logger, "loggers.TensorBoardLogger")


def shows_pages(logger: Any) -> bool:
    return is_a(logger, "loggers.WandbLogger", "loggers.MLFlowLogger")


def send_picture(logger: Any, picture: Image.Image, tag: str, file: str, step: int) -> bool:
    """Whether `logger` shows pictures. MLflow keeps it as the artifact `file`, and the others under `tag`."""
    if is_tensorboard(logger):
        logger.experiment.add_image(tag, np.array(picture), step, dataformats="HWC")
    elif is_a(logger, "loggers.WandbLogger"):
        logger.log_image(tag, [picture], step)
    elif is_a(logger, "loggers.MLFlowLogger"):
        logger.experiment.log_image(logger.run_id, picture, file)
    else:
        return False
    return True


def send_page(logger: Any, html: str, tag: str, step: int) -> None:
    """To a logger that `shows_pages`."""
    if is_a(logger, "loggers.WandbLogger"):
        import wandb

        logger.log_metrics({tag: wandb.Html(html, inject=False)}, step)
    else:
        logger.experiment.log_text(logger.run_id, html, f"{tag}.html")


def run_folder(trainer: Trainer) -> str:
    """Where Lightning puts the run's `checkpoints`. Only rank 0 is sure to know; `trainer.log_dir` would broadcast."""
    if (logger := trainer.logger) is None or is_a(logger, "loggers.logger.DummyLogger"):
        return trainer.default_root_dir
    if (folder := getattr(logger, "log_dir", None)) is not None:
        return str(folder)
    version = logger.version if isinstance(logger.version, str) else f"version_{logger.version}"
    return f"{logger.save_dir or trainer.default_root_dir}/{logger.name}/{version}"


def save_png(picture: Image.Image, path: str | Path) -> None:
    picture.save(contents := io.BytesIO(), "PNG")
    write_atomically(path, contents.getvalue())
