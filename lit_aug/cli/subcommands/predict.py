"""`lit-aug predict`."""

from typing import Any

from jsonargparse import ArgumentParser, Namespace

from lit_aug.callbacks import PredictionWriter
from lit_aug.cli.subcommands.base import FromCheckpoint, add_on_error, add_outputs
from lit_aug.compat.lightning import is_a
from lit_aug.core.errors import InputError
from lit_aug.datamodules import ClassificationDataModule
from lit_aug.tasks import Classifier, Colorizer


class Predict(FromCheckpoint):
    writer: PredictionWriter | None = None

    def add_arguments(self, parser: ArgumentParser) -> None:
        add_on_error(parser)
        add_outputs(parser)
        parser.add_argument("inputs", nargs="*", default=[], help="Image files and folders; by default --data.root.")
        parser.add_argument("--output", type=str, default="predictions.csv", help="The CSV to write.")
        parser.add_argument("--top_k", type=int | None, help="How many classes to write for each file.")

    def prepare(self, options: Namespace) -> None:
        super().prepare(options)
        options.return_predictions, self._output, self._top_k = False, options.output, options.top_k
        self._outputs = options.outputs
        if options.inputs:
            if "inputs" not in (options.get("data.init_args") or {}):
                raise InputError("files to predict need --ckpt_path, or a data module that reads folders")
            options.data.init_args.inputs = options.inputs
        if options.on_error:
            if "on_error" not in (options.get("data.init_args") or {}):
                raise InputError("--on_error needs files to predict, or one of lit_aug's data modules")
            options.data.init_args.on_error = options.on_error

    def trainer_arguments(self, command: Any, options: Namespace, callbacks: list[Any]) -> dict[str, Any]:
        if isinstance(command.model, Classifier) or isinstance(command.datamodule, ClassificationDataModule):
            self.writer = PredictionWriter(self._output, self._top_k, outputs=self._outputs)
            callbacks = [*callbacks, self.writer]
        return super().trainer_arguments(command, options, callbacks)

    def run(self, command: Any, options: Namespace) -> None:
        has_writer = any(is_a(each, "callbacks.BasePredictionWriter") for each in command.trainer.callbacks)
        if isinstance(command.model, Colorizer) and not has_writer:
            raise InputError("predict writes a classifier's CSV, but this is a colorizer; use lit-aug colorize")
        command.run_trainer()
        if self.writer is not None and command.trainer.is_global_zero:
            skipped = len(getattr(command.datamodule, "skipped", ()))
            note = f", and skipped {skipped} damaged file{'' if skipped == 1 else 's'}" if skipped else ""
            print(f"Wrote {self.writer.count} predictions to {self.writer.path}{note}")
