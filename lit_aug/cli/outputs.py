"""What a run leaves behind: its config, and a word on where things are."""

import os
from pathlib import Path
from typing import Any

import yaml
from jsonargparse import Namespace
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.cli import LightningArgumentParser, SaveConfigCallback

from lit_aug.callbacks.loggers import is_tensorboard, run_folder
from lit_aug.checkpoint import record_of
from lit_aug.cli.places import default_of, is_class
from lit_aug.compat.lightning import Callback
from lit_aug.core.files import as_path, beside, write_atomically
from lit_aug.core.yaml_text import check_yaml


class SaveRun(SaveConfigCallback, Callback):
    """Writes the resolved config beside the logs, and into every checkpoint."""

    def __init__(self, parser: LightningArgumentParser, config: Namespace) -> None:
        super().__init__(parser, config, save_to_log_dir=False)
        self.text = resolved_text(parser, config)
        self._folder: str | None = None

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._folder = run_folder(trainer) if trainer.is_global_zero else None
        if stage == "fit":
            super().setup(trainer, pl_module, stage)
        elif trainer.logger is not None and trainer.is_global_zero:
            print(f"Logs: {shown(str(self._folder))}", flush=True)

    def save_config(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        write_atomically(config_path(self._folder), self.text.encode())
        print(f"Logs and config: {shown(self._folder or '.')}", flush=True)

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        config = yaml.safe_load(self.text)
        config.pop("ckpt_path", None)
        record_of(checkpoint)["config"] = config

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if bar := trainer.progress_bar_callback:
            bar.teardown(trainer, pl_module, "fit")  # a live bar would stay below the paths
        if trainer.is_global_zero:
            print("\n".join(f"{label + ':':17}{path}" for label, path in self._output_paths(trainer)), flush=True)

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        if isinstance(exception, KeyboardInterrupt) and trainer.state.fn == "fit":
            self.on_fit_end(trainer, pl_module)

    def _output_paths(self, trainer: Trainer) -> list[tuple[str, str]]:
        paths = []
        for callback in trainer.checkpoint_callbacks:
            if best := getattr(callback, "best_model_path", None):
                monitor, score = callback.monitor, callback.best_model_score  # type: ignore[attr-defined]
                note = f" ({monitor} {score:.4f})" if monitor and score is not None else ""
                paths.append(("Best checkpoint" if note else "Last checkpoint", shown(best) + note))
            if last := getattr(callback, "last_model_path", None):
                paths.append(("Last checkpoint", shown(last)))
        paths.append(("Config", shown(config_path(self._folder))))
        if is_tensorboard(trainer.logger):
            paths.append(("TensorBoard", f"tensorboard --logdir {shown(beside(str(self._folder), ''))}"))
        return paths


def resolved_text(parser: LightningArgumentParser, config: Namespace) -> str:
    # With linked values: a model's own num_classes must survive where the data has none to give.
    _drop_idle_nulls(config := config.clone())
    text = parser.dump(config, skip_link_targets=False, skip_none=False, skip_validation=True, format="yaml")
    check_yaml(text, "the resolved config")  # its parts may add up to what no checkpoint could hold
    return text


def _drop_idle_nulls(node: Any, owner: Any = None) -> None:
    """All but those that replace a default of the class `owner`, as in `cache: null`."""
    if isinstance(node, list | dict):
        for each in node.values() if isinstance(node, dict) else node:
            _drop_idle_nulls(each)
    elif isinstance(node, Namespace):
        for key, each in list(node.items(branches=True)):
            if "." in key:
                continue
            if each is None and (owner is None or default_of(owner, key) is None):
                del node[key]
            _drop_idle_nulls(each, node if key == "init_args" and is_class(node) else None)


def config_path(folder: str | None) -> str:
    """Without a logger the folder is the user's own, where a config.yaml may well be theirs."""
    name = "config.yaml" if Path(folder or ".").name.startswith("version_") else "resolved_config.yaml"
    return f"{folder or '.'}/{name}"  # a Path would spoil a URL


def shown(path: str | os.PathLike[str]) -> str:
    path = as_path(path)
    if isinstance(path, str):
        return path.rstrip("/")
    absolute = path.absolute()
    return str(absolute.relative_to(Path.cwd()) if absolute.is_relative_to(Path.cwd()) else path)
