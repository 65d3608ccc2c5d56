"""Each epoch's metrics, kept for `lit-aug compare` whatever the logger, and printed where there is no progress bar."""

import json
import time
import warnings
from collections.abc import Mapping
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from torch import Tensor

from lit_aug.callbacks.loggers import run_folder
from lit_aug.compat.lightning import Callback, is_a
from lit_aug.core.files import WriteError, write_atomically
from lit_aug.core.limits import check_values

HISTORY_FILE = "run_history.json"


class RunHistory(Callback):
    """An epoch is reported when the next starts, since a module's own hook logs after those of callbacks.

    Args:
        config: The run's resolved config.
        stored: The part of it that came from a checkpoint, if the run is resumed.
        earlier: The config of that checkpoint's run.
    """

    def __init__(
        self, config: dict[str, Any], stored: dict[str, Any] | None = None, earlier: dict[str, Any] | None = None
    ) -> None:
        self._config, self._stored, self._earlier = config, stored, earlier
        self._epochs: dict[int, dict[str, float]] = {}
        self._epoch: int | None = None  # the one that is not reported yet
        self._started = 0.0
        self._latest: Mapping[str, Tensor] = {}  # the Trainer's own dict, which it keeps up to date
        self._reported: dict[str, Tensor] = {}

    def state_dict(self) -> dict[str, Any]:
        self._take_metrics()
        return {"config": self._settings(), "epochs": {epoch: dict(each) for epoch, each in self._epochs.items()}}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        check_values(state_dict, "the checkpoint's history")
        self._earlier, self._epochs = state_dict["config"], dict(state_dict["epochs"])

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._started = time.monotonic()

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._epoch != trainer.current_epoch:
            self._report(trainer)
        self._save(trainer, is_finished=False)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not trainer.sanity_checking:
            self.on_train_epoch_end(trainer, pl_module)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Asking for the metrics may need all ranks, and a checkpoint may be saved by one alone.
        self._epoch, self._latest = trainer.current_epoch, trainer.callback_metrics

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._report(trainer)
        self._save(trainer, is_finished=True)
        if trainer.should_stop and trainer.is_global_zero and not trainer.fast_dev_run:  # type: ignore[attr-defined]
            print(f"Stopped early after epoch {max(self._epochs, default=0)}{_reason(trainer)}", flush=True)

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._save(trainer, is_finished=True)  # a run that is resumed at its end does not train

    def _take_metrics(self) -> None:
        if self._epoch is not None:
            # The dict also keeps what earlier epochs logged, as where only some of them validate.
            new = {name: each for name, each in self._latest.items() if each is not self._reported.get(name)}
            values = {name: float(each) for name, each in new.items() if not _is_a_twin(name, self._latest)}
            self._epochs[self._epoch] = self._epochs.get(self._epoch, {}) | values

    def _report(self, trainer: Trainer) -> None:
        if self._epoch is None:
            return
        self._take_metrics()
        if trainer.is_global_zero and trainer.progress_bar_callback is None:
            last = f"/{trainer.max_epochs - 1}" if (trainer.max_epochs or 0) > 0 else ""  # type: ignore[operator]
            place = f"Epoch {self._epoch}{last}  step {trainer.global_step}  {time.monotonic() - self._started:.1f} s"
            metrics = (f"  {name} {value:.4g}" for name, value in sorted(self._epochs[self._epoch].items()))
            print(place, *metrics, sep="", flush=True)
        self._epoch, self._reported, self._started = None, dict(self._latest), time.monotonic()

    def _settings(self) -> dict[str, Any]:
        if self._stored is None or self._earlier is None:
            return self._config
        return _as_started(self._config, self._stored, self._earlier)

    def _save(self, trainer: Trainer, is_finished: bool) -> None:
        if not trainer.is_global_zero or trainer.fast_dev_run:  # type: ignore[attr-defined]
            return
        if trainer.logger is None:  # the folder is then the user's own, and all runs share it
            return
        keepers: list[Any] = [each for each in trainer.checkpoint_callbacks if getattr(each, "monitor", None)]
        contents = {
            "is_finished": is_finished,
            "saved_at": time.time(),
            "best_by": [keepers[0].monitor, keepers[0].mode] if keepers else None,
            "config": self._settings(),
            "epochs": self._epochs,
        }
        try:
            write_atomically(f"{run_folder(trainer)}/{HISTORY_FILE}", json.dumps(contents, default=str).encode())
        except WriteError as error:  # no reason to lose the run
            warnings.warn(str(error), stacklevel=1)


def _is_a_twin(name: str, logged: Mapping[str, Any]) -> bool:
    """What is logged for both the step and the epoch gets three names."""
    stem, _, ending = name.rpartition("_")
    return ending in ("step", "epoch") and {stem, f"{stem}_epoch"} <= logged.keys()


def _as_started(now: Any, stored: Any, earlier: Any) -> Any:
    """A checkpoint spells out the defaults of its run, which is no change of settings."""
    if now == stored:
        return earlier
    if not all(isinstance(each, dict) for each in (now, stored, earlier)):
        return now
    # Also what only the start needed, such as `init_from`.
    parts = {key: _as_started(now.get(key), stored.get(key), earlier.get(key)) for key in now | earlier}
    nulls = {key for key, each in (earlier | now).items() if each is None} | (now.keys() & earlier.keys())
    return {key: each for key, each in parts.items() if each is not None or key in nulls}


def _reason(trainer: Trainer) -> str:
    for callback in trainer.callbacks:  # type: ignore[attr-defined]
        if not is_a(callback, "callbacks.EarlyStopping"):
            continue
        if callback.wait_count >= max(callback.patience, 1):
            return f": {callback.monitor} has not improved on {callback.best_score:.4g} (patience {callback.patience})"
        if message := getattr(callback, "stopping_reason_message", None):  # a threshold, or NaN
            return f": {message}"
    return ""
