"""`lit-aug validate` and `lit-aug test`."""

import posixpath
import warnings
from typing import Any

from jsonargparse import ArgumentParser, Namespace

from lit_aug.callbacks import HintCurve, MetricTracker, MistakeReport
from lit_aug.callbacks.base import Observer
from lit_aug.callbacks.tables import write_csv
from lit_aug.cli.names import EVALUATIONS, LOGS
from lit_aug.cli.outputs import shown
from lit_aug.cli.subcommands.base import FromCheckpoint, add_outputs, checked_folder
from lit_aug.core.errors import InputError
from lit_aug.datamodules import ClassificationDataModule, ColorizationDataModule
from lit_aug.datamodules.base import DataModule
from lit_aug.tasks import Classifier, Colorizer

_LOGS = f"{LOGS}/{EVALUATIONS}"


class Validate(FromCheckpoint):
    report: MistakeReport | HintCurve | None = None

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--output", type=str | None, help="The folder for the report's tables and pictures.")
        add_outputs(parser)

    def prepare(self, options: Namespace) -> None:
        super().prepare(options)
        self._output, self._outputs = options.output and checked_folder(options.output), options.outputs

    def trainer_arguments(self, command: Any, options: Namespace, callbacks: list[Any]) -> dict[str, Any]:
        if (kind := _report_for(command.model, command.datamodule)) is not None:
            self.report = next((each for each in callbacks if isinstance(each, kind)), None)
            if self.report is None:
                folder = posixpath.join(options.default_root_dir or "", _LOGS) if options.logger is False else None
                self.report = kind(self._output or folder)
                callbacks = [*callbacks, self.report]
            elif self._output:
                self.report.folder = self._output
        if self._outputs is not None:
            if not isinstance(self.report, MistakeReport):
                raise InputError("--outputs is for a classifier with one of lit_aug's data modules")
            self.report.outputs = self._outputs
        arguments = super().trainer_arguments(command, options, callbacks)
        has_scores = self.report or any(isinstance(each, MetricTracker) for each in callbacks)
        if options.logger is None and has_scores and not self._output:
            arguments["logger"] = command.package.loggers.TensorBoardLogger(options.default_root_dir or "", _LOGS)
        self._observers = [each for each in callbacks if isinstance(each, Observer)]
        for observer in self._observers:
            observer._output = self._output
        return arguments

    def run(self, command: Any, options: Namespace) -> None:
        self._score(command, options)
        if not command.trainer.is_global_zero:
            return
        written = [path for observer in self._observers for path in observer._published]
        written += self.report.written if self.report else []
        if self._output and not isinstance(self.report, HintCurve):  # whose own table has the scores
            stage = "test" if command.trainer.state.fn == "test" else "val"
            metrics = [[name, f"{float(each):.8g}"] for name, each in sorted(command.trainer.callback_metrics.items())]
            write_csv(path := posixpath.join(self._output, f"{stage}_metrics.csv"), [["metric", "value"], *metrics])
            written.append(path)
        for path in written:
            print(f"Wrote {shown(path)}")

    def _score(self, command: Any, options: Namespace) -> None:
        command.run_trainer()


class Test(Validate):
    def _score(self, command: Any, options: Namespace) -> None:
        data = command.datamodule
        if isinstance(data, ColorizationDataModule) and data.source("test") is None and data.source("val") is not None:
            warnings.warn(
                "there is no test split, so only the validation photographs are scored, which without a val/ folder "
                "are a share of the training ones; to score all of some photographs, put them in ROOT/test/",
                stacklevel=1,
            )
            command.trainer.validate(command.model, datamodule=data, ckpt_path=options.ckpt_path)
        else:
            command.run_trainer()


def _report_for(model: Any, data: Any) -> type[MistakeReport | HintCurve] | None:
    if isinstance(data, ClassificationDataModule) or (isinstance(model, Classifier) and isinstance(data, DataModule)):
        return MistakeReport
    return HintCurve if isinstance(model, Colorizer) else None
