"""`lit-aug validate` and `lit-aug test`."""

from typing import Any

from jsonargparse import Namespace

from lit_aug.callbacks import MetricTracker
from lit_aug.cli.subcommands.base import FromCheckpoint

_LOGS = "lightning_logs/evaluations"


class Validate(FromCheckpoint):
    summary = "Score a checkpoint on the validation data."

    def trainer_arguments(self, command: Any, options: Namespace, callbacks: list[Any]) -> dict[str, Any]:
        arguments = super().trainer_arguments(command, options, callbacks)
        if options.logger is None and any(isinstance(each, MetricTracker) for each in callbacks):  # for its pictures
            arguments["logger"] = command.package.loggers.TensorBoardLogger(options.default_root_dir or "", _LOGS)
        return arguments


class Test(Validate):
    summary = "Score a checkpoint on the test data."
