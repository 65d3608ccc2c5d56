"""What a run leaves behind: checkpoints, its config, and a word on where they are."""

import copy
import os
from pathlib import Path
from typing import Any

import yaml
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.cli import SaveConfigCallback

from lit_aug.tasks import checkpoints

_MONITORS = {"val/accuracy": "max", "val/psnr": "max", "val/loss": "min", "val_loss": "min", "val_acc": "max"}


class BestCheckpoint(ModelCheckpoint):
    """Keeps `best.ckpt` by the first usual validation metric that the run turns out to log."""

    def __init__(self) -> None:
        super().__init__(
            filename="best", monitor="val/loss", enable_version_counter=False, save_on_train_epoch_end=False
        )

    @property
    def state_key(self) -> str:
        return "BestCheckpoint"

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        logged = [(name + end, mode) for name, mode in _MONITORS.items() for end in ("", "/dataloader_idx_0")]
        if found := next((each for each in logged if each[0] in trainer.callback_metrics), None):
            self.monitor, self.mode = found
            super().on_validation_end(trainer, pl_module)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Only validation decides."""


def default_checkpoints() -> list[ModelCheckpoint]:
    last = ModelCheckpoint(filename="last", enable_version_counter=False, save_on_train_epoch_end=True)
    return [BestCheckpoint(), last]


class SaveRun(SaveConfigCallback):
    """Writes the resolved config beside the logs, and into every checkpoint."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs, save_to_log_dir=False)
        # With linked values: a model's own num_classes must survive where the data has none to give.
        self.text = self.parser.dump(self.config, skip_link_targets=False, format="yaml")
        self._folder: str | None = None

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._folder = trainer.log_dir  # a broadcast, so every rank asks
        if stage == "fit":
            super().setup(trainer, pl_module, stage)

    def save_config(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        path = config_path(self._folder)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(self.text, encoding="utf-8")
        print(f"Logs and config: {_shown(path.parent)}", flush=True)

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        config = copy.deepcopy(yaml.safe_load(self.text))
        config.pop("ckpt_path", None)
        checkpoints.record_of(checkpoint)["config"] = config
        checkpoints.add_data(checkpoint, trainer)

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.is_global_zero:
            print("\n".join(f"{label + ':':17}{place}" for label, place in self._places(trainer)), flush=True)

    def _places(self, trainer: Trainer) -> list[tuple[str, str]]:
        places = []
        for keeper in trainer.checkpoint_callbacks:
            if best := getattr(keeper, "best_model_path", None):
                monitor, score = keeper.monitor, keeper.best_model_score  # type: ignore[attr-defined]
                note = f" ({monitor} {score:.4f})" if monitor and score is not None else ""
                places.append(("Best checkpoint" if note else "Last checkpoint", _shown(best) + note))
            if last := getattr(keeper, "last_model_path", None):
                places.append(("Last checkpoint", _shown(last)))
        places.append(("Config", _shown(config_path(self._folder))))
        if type(trainer.logger).__name__ == "TensorBoardLogger":
            places.append(("TensorBoard", f"tensorboard --logdir {_shown(Path(str(self._folder)).parent)}"))
        return places


def config_path(folder: str | None) -> Path:
    """Without a logger the folder is the user's own, where a config.yaml may well be theirs."""
    path = Path(folder or ".")
    return path / ("config.yaml" if path.name.startswith("version_") else "resolved_config.yaml")


def _shown(path: str | os.PathLike[str]) -> str:
    absolute = Path(path).absolute()
    return str(absolute.relative_to(Path.cwd()) if absolute.is_relative_to(Path.cwd()) else path)
