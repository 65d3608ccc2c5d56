"""`lit-aug fit`."""

from typing import Any

import yaml
from jsonargparse import Namespace

from lit_aug.cli.checkpoints import BestCheckpoint, LastCheckpoint
from lit_aug.cli.history import RunHistory
from lit_aug.cli.outputs import resolved_text
from lit_aug.cli.subcommands.base import Subcommand
from lit_aug.compat.lightning import is_a
from lit_aug.datamodules.folder import FolderDataModule


class Fit(Subcommand):
    needs_config = True

    def trainer_arguments(self, command: Any, options: Namespace, callbacks: list[Any]) -> dict[str, Any]:
        is_settled = options.enable_checkpointing is False or any(
            is_a(each, "callbacks.Checkpoint") for each in callbacks
        )
        config = yaml.safe_load(resolved_text(command.own_parser, command.config["fit"]))
        earlier = command.stored and command.stored.record.get("config")
        callbacks = [RunHistory(config, command.from_checkpoint, earlier), *callbacks]
        return {"callbacks": callbacks if is_settled else [*callbacks, BestCheckpoint(), LastCheckpoint()]}

    def run(self, command: Any, options: Namespace) -> None:
        if isinstance(command.datamodule, FolderDataModule):
            command.datamodule.source("train")  # a wrong folder should not leave an empty run behind
        command.run_trainer()
