"""`lit-aug validate` and `lit-aug test`."""

from pathlib import Path
from typing import Any

from jsonargparse import ArgumentParser, Namespace

from lit_aug.callbacks import MetricTracker, MistakeReport
from lit_aug.cli.outputs import shown
from lit_aug.cli.subcommands.base import FromCheckpoint
from lit_aug.datamodules import ClassificationDataModule
from lit_aug.datamodules.base import DataModule
from lit_aug.tasks import Classifier

_LOGS = "lightning_logs/evaluations"


class Validate(FromCheckpoint):
    summary = "Score a checkpoint on the validation data."
    report: MistakeReport | None = None

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--output", type=str | None, help="The folder for a classifier's report of its mistakes.")

    def prepare(self, options: Namespace) -> None:
        super().prepare(options)
        self._output = options.output

    def trainer_arguments(self, command: Any, options: Namespace, callbacks: list[Any]) -> dict[str, Any]:
        is_ours = isinstance(command.model, Classifier) and isinstance(command.datamodule, DataModule)
        if is_ours or isinstance(command.datamodule, ClassificationDataModule):
            folder = Path(options.default_root_dir or "", _LOGS) if options.logger is False else None
            self.report = MistakeReport(self._output or folder)
            callbacks = [*callbacks, self.report]
        arguments = super().trainer_arguments(command, options, callbacks)
        if options.logger is None and any(isinstance(each, MetricTracker | MistakeReport) for each in callbacks):
            arguments["logger"] = command.package.loggers.TensorBoardLogger(options.default_root_dir or "", _LOGS)
        return arguments

    def run(self, command: Any, options: Namespace) -> None:
        command.run_trainer()
        for path in self.report.written if self.report else ():
            print(f"Wrote {shown(path)}")


class Test(Validate):
    summary = "Score a checkpoint on the test data."
