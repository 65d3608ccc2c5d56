"""`lit-aug fit`."""

from typing import Any

from jsonargparse import Namespace

from lit_aug.cli.checkpoints import BestCheckpoint, LastCheckpoint
from lit_aug.cli.subcommands.base import Subcommand
from lit_aug.compat.lightning import is_a
from lit_aug.datamodules.folder import FolderDataModule


class Fit(Subcommand):
    summary = "Train a model, or resume a run from --ckpt_path."
    needs_config = True

    def trainer_arguments(self, command: Any, options: Namespace, callbacks: list[Any]) -> dict[str, Any]:
        is_settled = options.enable_checkpointing is False or any(
            is_a(each, "callbacks.Checkpoint") for each in callbacks
        )
        return {"callbacks": callbacks if is_settled else [*callbacks, BestCheckpoint(), LastCheckpoint()]}

    def run(self, command: Any, options: Namespace) -> None:
        if isinstance(command.datamodule, FolderDataModule):
            command.datamodule.source("train")  # a wrong folder should not leave an empty run behind
        command.run_trainer()
