"""What the observing callbacks share: leaving the run alone, and getting pictures out."""

import contextlib
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from PIL import Image
from torch import Tensor

from lit_aug.callbacks.calls import CallRecorder
from lit_aug.callbacks.loggers import SHOWING_LOGGERS, run_folder, save_png, send_picture
from lit_aug.compat.lightning import Callback
from lit_aug.core.errors import DataError


class Observer(Callback):
    """A callback that leaves nothing behind, never stops a run over a picture, and says each thing once."""

    def __init__(self) -> None:
        self._said: set[str] = set()
        self._undo: list[Callable[[], Any]] = []
        self._output: str | None = None  # a folder for its pictures, in place of the run's
        self._published: dict[str, None] = {}  # their paths, each once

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
        """Send a picture to the loggers, and save it as `file` in the run's folder, or by its name in `folder`."""
        if trainer.fast_dev_run:  # type: ignore[attr-defined]
            return
        shown = False
        for logger in trainer.loggers:
            with self._or_warning_of(logger):
                shown |= send_picture(logger, picture, tag, file, trainer.global_step)
        path = (
            f"{self._output or run_folder(trainer)}/{file}" if folder is None else f"{folder}/{file.rpartition('/')[2]}"
        )
        try:
            save_png(picture, path)
        except (DataError, OSError) as error:
            self._say_once("file", f"cannot save its pictures: {error}")
        else:
            self._published[path] = None
            if not shown and self._output is None:
                self._say_once("logger", f"has no {SHOWING_LOGGERS}, and only saves its pictures, as in {path}")

    @contextlib.contextmanager
    def _or_warning_of(self, logger: Any) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # a client raises anything when its store is out of reach
            self._say_once("logger", f"cannot reach the {type(logger).__name__}: {error}")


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
