"""What the observing callbacks share: leaving the run alone, and getting pictures out."""

import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from lightning.fabric.utilities.cloud_io import get_filesystem
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.strategies import DeepSpeedStrategy, FSDPStrategy, ModelParallelStrategy
from PIL import Image
from torch import Tensor

from lit_aug.callbacks._calls import CallRecorder
from lit_aug.core.errors import DataError
from lit_aug.core.files import replacing
from lit_aug.datamodules.hooks import AugmentingHooks


def stage_of(trainer: Trainer) -> str:
    return "train" if trainer.training else "test" if trainer.testing else "val"


def is_sharded(trainer: Trainer) -> bool:
    return isinstance(trainer.strategy, FSDPStrategy | DeepSpeedStrategy | ModelParallelStrategy)


def tensorboard_writers(trainer: Trainer) -> list[Any]:
    return [logger.experiment for logger in trainer.loggers if isinstance(logger, TensorBoardLogger)]


def datamodule_of(trainer: Trainer) -> Any:
    return getattr(trainer, "datamodule", None)


def class_names(datamodule: Any) -> Sequence[str]:
    """Empty unless the data module lists its `classes`."""
    names = getattr(datamodule, "classes", None)
    names = names.tolist() if isinstance(names, np.ndarray) else names
    return [str(name) for name in names] if isinstance(names, list | tuple) else []


def our_datamodule(trainer: Trainer) -> AugmentingHooks | None:
    datamodule = datamodule_of(trainer)
    return datamodule if isinstance(datamodule, AugmentingHooks) else None


def roles_of(trainer: Trainer, split: str) -> Any:
    datamodule = our_datamodule(trainer)
    return None if datamodule is None else datamodule.roles_for(split)


def save_png(picture: Image.Image, path: str | Path) -> None:
    if "://" in str(path):
        with get_filesystem(path).open(path, "wb") as file:
            picture.save(file, "PNG")
    else:
        with replacing(Path(path).expanduser()) as draft:
            picture.save(draft, "PNG")


class Observer(Callback):
    """A callback that leaves nothing behind, never stops a run over a picture, and says each thing once."""

    def __init__(self) -> None:
        self._said: set[str] = set()
        self._undo: list[Callable[[], Any]] = []

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        while self._undo:
            self._undo.pop()()

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self.teardown(trainer, pl_module, "")  # Lightning calls no teardown then

    def _on_leaving(self, undo: Callable[[], Any]) -> None:
        self._undo.append(undo)

    def _say_once(self, topic: str, message: str) -> None:
        if topic not in self._said:
            self._said.add(topic)
            warnings.warn(f"{type(self).__name__} {message}", stacklevel=2)

    def _publish(self, trainer: Trainer, picture: Image.Image, tag: str, file: str, folder: str | None = None) -> None:
        """Send a picture to TensorBoard under `tag`, and save it as `file` in `folder` or the log folder."""
        if trainer.fast_dev_run:  # type: ignore[attr-defined]
            return
        writers = tensorboard_writers(trainer)
        for writer in writers:
            writer.add_image(tag, np.array(picture), trainer.global_step, dataformats="HWC")
        path = f"{folder or log_folder(trainer)}/{file}"
        try:
            save_png(picture, path)
        except (DataError, OSError) as error:
            self._say_once("file", f"cannot save its pictures: {error}")
        else:
            if not writers:
                self._say_once("logger", f"has no TensorBoard logger, and only saves its pictures, as in {path}")


class PredictionObserver(Observer):
    """One that records how a step calls its networks, up to the step's backward pass."""

    def __init__(self) -> None:
        super().__init__()
        self._recorder = CallRecorder()

    def on_before_backward(self, trainer: Trainer, pl_module: LightningModule, loss: Tensor) -> None:
        self._recorder.end_at_backward()

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        super().teardown(trainer, pl_module, stage)
        self._recorder.close()


def log_folder(trainer: Trainer) -> str:
    """`trainer.log_dir` is a broadcast, which one rank alone must not start."""
    return str(getattr(trainer.logger, "log_dir", None) or trainer.default_root_dir)
