"""What a run leaves behind: checkpoints, its config, and a word on where they are."""

import os
import shutil
from pathlib import Path
from typing import Any

import yaml
from jsonargparse import Namespace
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.cli import LightningArgumentParser, SaveConfigCallback

from lit_aug.core.files import replacing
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

    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        """A resumed run has a new folder. It starts with a copy of the best so far, which it has to beat."""
        score = checkpoint["callbacks"].get(self.state_key, {}).get("best_model_score")
        earlier, path = Path(str(trainer.ckpt_path)).with_name("best.ckpt"), Path(str(self.dirpath), "best.ckpt")
        if score is None or not trainer.strategy.broadcast(earlier.is_file()):
            return
        if trainer.is_global_zero and earlier.resolve() != path.resolve():
            with replacing(path) as draft:
                shutil.copyfile(earlier, draft)
        self.monitor = checkpoint["callbacks"][self.state_key]["monitor"]
        self.best_model_path = self.kth_best_model_path = str(path)
        self.best_model_score = self.kth_value = score
        self.best_k_models = {str(path): score}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """`on_load_checkpoint` has done it."""

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        logged = [(name + end, mode) for name, mode in _MONITORS.items() for end in ("", "/dataloader_idx_0")]
        if found := next((each for each in logged if each[0] in trainer.callback_metrics), None):
            self.monitor, self.mode = found
            super().on_validation_end(trainer, pl_module)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Only validation decides."""


class LastCheckpoint(ModelCheckpoint):
    """Keeps `last.ckpt` after every epoch."""

    def __init__(self) -> None:
        super().__init__(filename="last", enable_version_counter=False, save_on_train_epoch_end=True)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Nothing carries over into a resumed run's new folder."""


def default_checkpoints() -> list[ModelCheckpoint]:
    return [BestCheckpoint(), LastCheckpoint()]


class SaveRun(SaveConfigCallback):
    """Writes the resolved config beside the logs, and into every checkpoint."""

    def __init__(self, parser: LightningArgumentParser, config: Namespace) -> None:
        super().__init__(parser, config, save_to_log_dir=False)
        # With linked values: a model's own num_classes must survive where the data has none to give.
        self.text = self.parser.dump(self.config, skip_link_targets=False, format="yaml")
        self._folder: str | None = None

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._folder = trainer.log_dir  # a broadcast, so every rank asks
        if stage == "fit":
            super().setup(trainer, pl_module, stage)
        elif trainer.logger is not None and trainer.is_global_zero:
            print(f"Logs: {_shown(str(self._folder))}", flush=True)

    def save_config(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        path = config_path(self._folder)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(self.text, encoding="utf-8")
        print(f"Logs and config: {_shown(path.parent)}", flush=True)

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        config = yaml.safe_load(self.text)
        config.pop("ckpt_path", None)
        checkpoints.record_of(checkpoint)["config"] = config
        checkpoints.add_data(checkpoint, trainer)

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if bar := trainer.progress_bar_callback:
            bar.teardown(trainer, pl_module, "fit")  # a live bar would stay below the places
        if trainer.is_global_zero:
            print("\n".join(f"{label + ':':17}{place}" for label, place in self._places(trainer)), flush=True)

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        if isinstance(exception, KeyboardInterrupt) and trainer.state.fn == "fit":
            self.on_fit_end(trainer, pl_module)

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
