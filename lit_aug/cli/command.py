"""The LightningCLI behind `lit-aug`."""

import inspect
import logging
import pydoc
import warnings
from typing import Any, Literal

import jsonargparse
from lightning.pytorch import LightningDataModule, LightningModule, Trainer
from lightning.pytorch.callbacks import BasePredictionWriter, Checkpoint
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.utilities import rank_zero_info

from lit_aug.callbacks import MetricTracker, PredictionWriter
from lit_aug.cli import arguments, colorize, doctor, inspection, preview
from lit_aug.cli.outputs import SaveRun, default_checkpoints
from lit_aug.cli.stored import Stored
from lit_aug.core.errors import InputError
from lit_aug.datamodules import ClassificationDataModule
from lit_aug.datamodules.feeding import ignore_leaf_spec_warning
from lit_aug.datamodules.folder import FolderDataModule
from lit_aug.tasks import Classifier, Colorizer, checkpoints
from lit_aug.tasks.task import Task

_EVALUATION_LOGS = "lightning_logs/evaluations"
_SUMMARIES = {
    "fit": "Train a model, or resume a run from --ckpt_path.",
    "validate": "Score a checkpoint on the validation data.",
    "test": "Score a checkpoint on the test data.",
    "predict": "Write a classifier's predictions for files and folders as a CSV.",
    "preview": "Draw samples before and after augmentation, without training.",
    "colorize": "Colour photographs at their full resolution.",
    "inspect": "Report the classes, sizes, unreadable files and duplicates of a folder or a manifest.",
    "doctor": "Check each back end that runs on this machine against the reference, and time it.",
}
_WITHOUT_CONFIG: dict[str, Any] = {"inspect": inspection, "doctor": doctor}  # they build no model and no data module


class SetupError(Exception):
    """A class refused the arguments that the config gave it."""


class Command(LightningCLI):
    """Runs one `lit-aug` command line."""

    def __init__(self, args: list[str]) -> None:
        self.name, *self.args = arguments.split_flags(args or ["--help"])
        self.stored: Stored | None = None
        self.writer: PredictionWriter | None = None
        logging.getLogger("lightning.pytorch.utilities.rank_zero").addFilter(_is_worth_saying)
        ignore_leaf_spec_warning()
        warnings.filterwarnings("ignore", category=DeprecationWarning, module="lightning.pytorch.cli")  # jsonargparse's
        if self.name != "fit":
            warnings.filterwarnings("ignore", "Be aware that when using `ckpt_path`")  # training's callbacks
        jsonargparse.set_parsing_settings(omegaconf_absolute_to_relative_paths=True)
        super().__init__(
            save_config_callback=SaveRun,
            parser_kwargs={"prog": "lit-aug", "description": "Train with on-device augmentation."},
        )

    def init_parser(self, **kwargs: Any) -> LightningArgumentParser:
        epilog = f"Presets for --config: {', '.join(arguments.presets())}."
        return super().init_parser(
            **kwargs, parser_mode="omegaconf+", exit_on_error=False, allow_abbrev=False, epilog=epilog
        )

    def _add_subcommands(self, parser: LightningArgumentParser, **kwargs: Any) -> None:
        """Only the subcommand that runs gets its arguments, which take a while to collect."""
        self._subcommand_parsers = {name: self.init_parser(description=text) for name, text in _SUMMARIES.items()}
        if self.name in _SUMMARIES:
            self._fill(self._parser(self.name))
        choices = parser.add_subcommands()
        for name, summary in _SUMMARIES.items():
            choices.add_subcommand(name, self._parser(name), help=summary)

    def _fill(self, parser: LightningArgumentParser) -> None:
        if self.name in _WITHOUT_CONFIG:
            _WITHOUT_CONFIG[self.name].add_arguments(parser)
            return
        if self.name in ("predict", "colorize"):
            choices = Literal["raise", "skip"] | None
            parser.add_argument("--on_error", type=choices, help="With skip, a damaged file is only a warning.")
        if self.name == "predict":
            parser.add_argument("inputs", nargs="*", help="Image files and folders; by default --data.root.")
            parser.add_argument("--output", type=str, default="predictions.csv", help="The CSV to write.")
        elif self.name == "colorize":
            colorize.add_arguments(parser)
        elif self.name == "preview":
            preview.add_arguments(parser)
        self._add_arguments(parser)
        parser.link_arguments("data.num_classes", "model.init_args.num_classes", apply_on="instantiate")
        if supplied := self.subcommands().get(self.name):
            added = parser.add_method_arguments(Trainer, self.name, skip={*supplied})
            self._subcommand_method_arguments[self.name] = added
        else:  # a run's saved config holds the arguments of fit
            parser.add_method_arguments(Trainer, "fit", skip={*self.subcommands()["fit"], "ckpt_path"})

    def add_core_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_lightning_class_args(Trainer, "trainer")
        parser.add_lightning_class_args(LightningModule, "model", subclass_mode=True, required=self.name != "preview")
        parser.add_lightning_class_args(LightningDataModule, "data", subclass_mode=True, required=False)

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        if self.name not in _SUMMARIES or arguments.asks_for_help(self.args):
            self.config = parser.parse_args([self.name, *arguments.layered(self.args, None)])
            return
        if self.name in _WITHOUT_CONFIG:
            self.config = parser.parse_args([self.name, *self.args])
            return
        path = self._checkpoint_argument()
        if path is None:
            self._require_config()
            self.config = parser.parse_args([self.name, *arguments.layered(self.args, None)])
            path = self.config[self.name].get("ckpt_path")
        if path is not None and _is_local(path):
            self.stored = Stored(str(path))
            self.stored.check_use(self.name, self.args)
            stored = self.stored.config(self.name, has_inputs=arguments.has_positional(self.args))
            self.config = parser.parse_args([self.name, *arguments.layered(self.args, stored)])
            self.stored.check_complete(self.name, self.config[self.name])

    def _checkpoint_argument(self) -> str | None:
        """The local file that `--ckpt_path` names."""
        path = [None, *arguments.values_of(self.args, "--ckpt_path")][-1]
        # A config that is trained with `last` keeps Lightning's meaning: the last one of its own folder, if any.
        if path in ("best", "last") and not (self.name == "fit" and arguments.has_config(self.args)):
            path = arguments.newest_checkpoint(str(path), self.args)
            rank_zero_info(f"Using {path}")
        if path is not None:
            self.args += ["--ckpt_path", path]  # last, because a saved config has a ckpt_path of its own
        return path if path is not None and _is_local(path) else None

    def _require_config(self) -> None:
        if arguments.has_config(self.args) or any(arg.startswith("--print_config") for arg in self.args):
            return
        if self.name == "preview" and any(arg.partition("=")[0] == "--data" for arg in self.args):
            return
        if self.name in ("fit", "preview"):
            raise InputError(f"{self.name} needs --config, a file or one of: {', '.join(arguments.presets())}")
        raise InputError(f"{self.name} needs --ckpt_path, a checkpoint file or best or last")

    def _parse_ckpt_path(self) -> None:
        """Lightning would let the checkpoint override the command line; `parse_arguments` does the reverse."""

    def before_instantiate_classes(self) -> None:
        options = self.config[self.name]
        if self.name in ("fit", "preview", *_WITHOUT_CONFIG):
            return
        needs_weights = self.name == "colorize" or options.model.class_path.startswith("lit_aug.")
        if needs_weights and options.get("ckpt_path") is None:
            raise InputError(f"{self.name} needs --ckpt_path; without it the model is untrained")
        if self.name == "predict":
            options.return_predictions = False
            if options.inputs:
                if "inputs" not in (options.get("data.init_args") or {}):
                    raise InputError("files to predict need --ckpt_path, or a data module that reads folders")
                options.data.init_args.inputs = options.inputs
            if options.on_error:
                if "on_error" not in (options.get("data.init_args") or {}):
                    raise InputError("--on_error needs files to predict, or one of lit_aug's data modules")
                options.data.init_args.on_error = options.on_error

    def _set_seed(self) -> None:
        if self.name not in _WITHOUT_CONFIG:
            super()._set_seed()

    def instantiate_classes(self) -> None:
        if self.name in _WITHOUT_CONFIG:
            return
        try:
            self._build()
        except (ValueError, TypeError, OSError) as error:
            raise SetupError(str(error)) from error

    def _build(self) -> None:
        """The data comes first, so that its number of classes reaches the model and the network inside it."""
        options, parser = self.config[self.name], self._parser(self.name)
        data = jsonargparse.Namespace(data=options.get("data")).clone()
        if self.stored is not None and data.get("data.init_args.classes", True) is None:
            data["data.init_args.classes"] = self.stored.classes(numbered=self.name == "predict")
        self.datamodule = parser.instantiate(data).get("data")
        if self.name == "preview":
            if self.stored is not None:
                self.stored.give_statistics(self.datamodule)
            return
        if count := getattr(self.datamodule, "num_classes", None):
            _give_class_count(options, count)
        vars(self).pop("config_dump", None)  # Lightning's copy for hyperparameters, made before the change
        rest = options.clone()
        rest["data"] = self.datamodule
        self.config_init = jsonargparse.Namespace({self.name: parser.instantiate(rest)})
        self.model = self.config_init[self.name]["model"]
        if isinstance(self.model, Task) and self.model._network_config == checkpoints.HAND_BUILT:
            self.model._network_config = self.config_dump["model"]["init_args"]["network"]
        self._add_configure_optimizers_method_to_model(self.name)
        self.trainer = self.instantiate_trainer()

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        options = self.config_init[self.name]
        given = options.trainer.callbacks or []
        callbacks = list(given) if isinstance(given, list) else [given]
        saves = self.name == "fit" and options.trainer.enable_checkpointing is not False
        if saves and not any(isinstance(callback, Checkpoint) for callback in callbacks):
            callbacks += default_checkpoints()
        classifies = isinstance(self.model, Classifier) or isinstance(self.datamodule, ClassificationDataModule)
        if self.name == "predict" and classifies:
            self.writer = PredictionWriter(options.output)
            callbacks.append(self.writer)
        if self.name != "fit" and options.trainer.logger is None:
            # An evaluation is no new run, and needs a folder only for a tracker's pictures.
            kwargs["logger"] = False
            if self.name in ("validate", "test") and any(isinstance(each, MetricTracker) for each in callbacks):
                kwargs["logger"] = TensorBoardLogger(options.trainer.default_root_dir or "", _EVALUATION_LOGS)
        return super().instantiate_trainer(**kwargs, callbacks=callbacks)

    def _run_subcommand(self, subcommand: str) -> None:
        if subcommand == "colorize":
            colorize.run(self.model, self.config[subcommand], self.trainer.strategy.root_device)
        elif subcommand == "preview":
            preview.run(self.datamodule, self.config[subcommand])
        elif subcommand in _WITHOUT_CONFIG:
            _WITHOUT_CONFIG[subcommand].run(self.config[subcommand])
        else:
            super()._run_subcommand(subcommand)

    def before_fit(self) -> None:
        if isinstance(self.datamodule, FolderDataModule):
            self.datamodule.source("train")  # a wrong folder should not leave an empty run behind

    def before_predict(self) -> None:
        has_writer = any(isinstance(each, BasePredictionWriter) for each in self.trainer.callbacks)  # type: ignore[attr-defined]
        if isinstance(self.model, Colorizer) and not has_writer:
            raise InputError("predict writes a classifier's CSV, but this is a colorizer; use lit-aug colorize")

    def after_predict(self) -> None:
        if self.writer is not None and self.trainer.is_global_zero:
            skipped = len(getattr(self.datamodule, "skipped", ()))
            note = f", and skipped {skipped} damaged file{'' if skipped == 1 else 's'}" if skipped else ""
            print(f"Wrote {self.writer.count} predictions to {self.writer.path}{note}")


def _give_class_count(options: jsonargparse.Namespace, count: int) -> None:
    """Another number is only a warning: a run's saved config has one, and may be used with other data."""
    for owner in ("model", "model.init_args.network"):
        if (key := f"{owner}.init_args.num_classes") not in options:
            continue
        if options[key] not in (None, count, _default_class_count(options[owner].class_path)):
            warnings.warn(f"{key} is {options[key]}, but the data has {count} classes; using {count}", stacklevel=2)
        options[key] = count


def _default_class_count(class_path: str) -> Any:
    maker = pydoc.locate(class_path)
    parameter = inspect.signature(maker).parameters.get("num_classes") if callable(maker) else None
    return parameter and parameter.default


def _is_local(path: Any) -> bool:
    return str(path) not in ("best", "last", "hpc") and "://" not in str(path)


def _is_worth_saying(record: logging.LogRecord) -> bool:
    return not any(words in record.getMessage() for words in ("Tip:", "TPU available: False", "to estimate number"))
