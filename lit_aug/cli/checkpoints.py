"""The checkpoints that `lit-aug fit` keeps unless it is given a callback for that."""

import posixpath
import shutil
from typing import Any

from lightning.pytorch import LightningModule, Trainer

from lit_aug.compat.lightning import Checkpointer
from lit_aug.core import files

_MONITORS = {
    "val/mean_average_precision": "max",
    "val/accuracy": "max",
    "val/psnr": "max",
    "val/miou": "max",
    "val/map": "max",
    "val/loss": "min",
    "val_loss": "min",
    "val_acc": "max",
}


class BestCheckpoint(Checkpointer):
    """Keeps `best.ckpt` by the first usual validation metric that the run turns out to log."""

    def __init__(self) -> None:
        super().__init__(
            filename="best", monitor="val/loss", enable_version_counter=False, save_on_train_epoch_end=False
        )

    @property
    def state_key(self) -> str:
        return "BestCheckpoint"

    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        """A resumed run has a new folder. It starts with a copy of the best so far, which it has to beat."""
        score = checkpoint["callbacks"].get(self.state_key, {}).get("best_model_score")
        earlier, path = (
            files.beside(str(trainer.ckpt_path), "best.ckpt"),
            posixpath.join(str(self.dirpath), "best.ckpt"),
        )
        if score is None or not trainer.strategy.broadcast(files.is_file(earlier)):
            return
        if trainer.is_global_zero and not files.is_same(earlier, path):
            with files.replacing(path, suffix=".part") as draft, files.opened(earlier) as old, draft.open("wb") as new:
                shutil.copyfileobj(old, new)
        self.monitor = checkpoint["callbacks"][self.state_key]["monitor"]
        self.best_model_path = self.kth_best_model_path = path
        self.best_model_score = self.kth_value = score
        self.best_k_models = {path: score}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """`on_load_checkpoint` has done it."""

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        logged = [(name + end, mode) for name, mode in _MONITORS.items() for end in ("", "/dataloader_idx_0")]
        if found := next((each for each in logged if each[0] in trainer.callback_metrics), None):
            self.monitor, self.mode = found
            super().on_validation_end(trainer, pl_module)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Only validation decides."""


class LastCheckpoint(Checkpointer):
    """Keeps `last.ckpt` after every epoch."""

    def __init__(self) -> None:
        super().__init__(filename="last", enable_version_counter=False, save_on_train_epoch_end=True)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Nothing carries over into a resumed run's new folder."""
