"""The LightningCLI behind `lit-aug`."""

import logging
import warnings
from typing import Any

import jsonargparse
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI

from lit_aug.callbacks import PredictionWriter
from lit_aug.cli import arguments
from lit_aug.cli.outputs import SaveRun, default_checkpoints
from lit_aug.cli.stored import Stored
from lit_aug.core.errors import InputError
from lit_aug.datamodules import ClassificationDataModule
from lit_aug.datamodules.folder import FolderDataModule
from lit_aug.tasks import Classifier, checkpoints
from lit_aug.tasks.task import Task


class SetupError(Exception):
    """A class refused the arguments that the config gave it."""


class Command(LightningCLI):
    """Runs one `lit-aug` command line."""

    def __init__(self, args: list[str]) -> None:
        self.stored: Stored | None = None
        self.writer: PredictionWriter | None = None
        logging.getLogger("lightning.pytorch.utilities.rank_zero").addFilter(_is_no_advertisement)
        # Between Lightning and torch: nothing that a user could act on.
        warnings.filterwarnings("ignore", r"`isinstance\(treespec, LeafSpec\)` is deprecated")
        jsonargparse.set_parsing_settings(omegaconf_absolute_to_relative_paths=True)
        parser = {"parser_mode": "omegaconf+", "exit_on_error": False}
        presets = f"Presets for --config: {', '.join(arguments.presets())}."
        super().__init__(
            args=args,
            save_config_callback=SaveRun,
            parser_kwargs=parser
            | {"prog": "lit-aug", "description": "Train with on-device augmentation.", "epilog": presets}
            | {name: parser | {"epilog": presets} for name in self.subcommands()},
        )

    def _prepare_subcommand_parser(self, klass: type, subcommand: str, **kwargs: Any) -> LightningArgumentParser:
        parser = super()._prepare_subcommand_parser(klass, subcommand, **kwargs)
        parser.link_arguments("data.num_classes", "model.init_args.num_classes", apply_on="instantiate")
        if subcommand == "predict":
            parser.add_argument("inputs", nargs="*", help="Image files and folders; by default --data.root.")
            parser.add_argument("--output", type=str, default="predictions.csv", help="The CSV to write.")
        return parser

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        subcommand, *rest = arguments.split_flags(args or ["--help"])
        if subcommand not in self.subcommands():
            self.config = parser.parse_args([subcommand, *rest])
            return
        if not rest:
            raise InputError(f"{subcommand} needs --config, a file or one of: {', '.join(arguments.presets())}")
        path = arguments.value_of(rest, "--ckpt_path")
        if path is None or not _is_local(path):
            self.config = parser.parse_args([subcommand, *arguments.layered(rest, None)])
            path = self.config[subcommand].get("ckpt_path")
        if path is not None and _is_local(path):
            self.stored = Stored(str(path))
            stored = self.stored.config(subcommand, has_inputs=_has_positional(rest))
            self._require_what_is_missing(self.stored, stored, rest)
            self.config = parser.parse_args([subcommand, *arguments.layered(rest, stored)])

    def _parse_ckpt_path(self) -> None:
        """Lightning would let the checkpoint override the command line; `parse_arguments` does the reverse."""

    def _require_what_is_missing(self, stored: Stored, config: dict[str, Any], args: list[str]) -> None:
        if any(arg in ("--config", "-c") or arg.startswith("--model") for arg in args):
            return
        if "model" not in config or stored.lacks_network:
            raise InputError("the checkpoint's model was built by hand and cannot be rebuilt; name it in --config")
        if stored.lacks_pipeline and not any(arg.startswith("--data.eval_transform") for arg in args):
            raise InputError(
                "the checkpoint's evaluation pipeline cannot be rebuilt (it has a lambda or a local class, or is "
                "not lit_aug's); give data.init_args.eval_transform in --config"
            )

    def before_instantiate_classes(self) -> None:
        options = self.config[self.subcommand]
        if self.subcommand == "fit":
            return
        if options.get("ckpt_path") is None and options.model.class_path.startswith("lit_aug."):
            raise InputError(f"{self.subcommand} needs --ckpt_path; without it the model is untrained")
        if options.trainer.logger is None:
            options.trainer.logger = False  # an evaluation is no new run
        if self.subcommand == "predict":
            options.return_predictions = False
            if options.inputs:
                if "inputs" not in (options.get("data.init_args") or {}):
                    raise InputError("files to predict need --ckpt_path, or a data module that reads folders")
                options.data.init_args.inputs = options.inputs

    def instantiate_classes(self) -> None:
        try:
            self._build()
        except (ValueError, TypeError, OSError) as error:
            raise SetupError(str(error)) from error

    def _build(self) -> None:
        """The data comes first, so that its number of classes reaches the model and the network inside it."""
        options, parser = self.config[self.subcommand], self._parser(self.subcommand)
        self.datamodule = parser.instantiate(jsonargparse.Namespace(data=options.get("data"))).get("data")
        for key in ("model.init_args.num_classes", "model.init_args.network.init_args.num_classes"):
            if key in options and (count := getattr(self.datamodule, "num_classes", None)):
                options[key] = count
        vars(self).pop("config_dump", None)  # Lightning's copy for hyperparameters, made before the change
        rest = options.clone()
        rest["data"] = self.datamodule
        self.config_init = jsonargparse.Namespace({self.subcommand: parser.instantiate(rest)})
        self.model = self.config_init[self.subcommand]["model"]
        if isinstance(self.model, Task) and self.model.network_config == checkpoints.HAND_BUILT:
            self.model.network_config = self.config_dump["model"]["init_args"]["network"]
        self._add_configure_optimizers_method_to_model(self.subcommand)
        self.trainer = self.instantiate_trainer()

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        options = self.config_init[self.subcommand]
        given = options.trainer.callbacks or []
        callbacks = list(given) if isinstance(given, list) else [given]
        saves = self.subcommand == "fit" and options.trainer.enable_checkpointing is not False
        if saves and not any(isinstance(callback, Checkpoint) for callback in callbacks):
            callbacks += default_checkpoints()
        classifies = isinstance(self.model, Classifier) or isinstance(self.datamodule, ClassificationDataModule)
        if self.subcommand == "predict" and classifies:
            self.writer = PredictionWriter(options.output)
            callbacks.append(self.writer)
        return super().instantiate_trainer(**kwargs, callbacks=callbacks)

    def before_fit(self) -> None:
        if isinstance(self.datamodule, FolderDataModule):
            self.datamodule.source("train")  # a wrong folder should not leave an empty run behind

    def after_predict(self) -> None:
        if self.writer is not None and self.trainer.is_global_zero:
            print(f"Wrote {self.writer.count} predictions to {self.writer.path}")


def _is_local(path: Any) -> bool:
    return str(path) not in ("best", "last", "hpc") and "://" not in str(path)


def _has_positional(args: list[str]) -> bool:
    return any(
        not arg.startswith("-") and (not before.startswith("-") or "=" in before)
        for before, arg in zip(["", *args], args, strict=False)
    )


def _is_no_advertisement(record: logging.LogRecord) -> bool:
    return "Tip:" not in record.getMessage()
