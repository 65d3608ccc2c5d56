"""The LightningCLI behind `lit-aug`."""

import argparse
import contextlib
import sys
import warnings
from typing import Any

import jsonargparse
import lightning.pytorch
from lightning.pytorch import Trainer
from lightning.pytorch.cli import LightningArgumentParser
from lightning.pytorch.utilities import rank_zero_info

from lit_aug.checkpoint import HAND_BUILT
from lit_aug.checkpoint.saving import protect_checkpoints
from lit_aug.cli import arguments, class_counts, names, runs, tuning
from lit_aug.cli.messages import SetupError, shortened
from lit_aug.cli.outputs import SaveRun, shown
from lit_aug.cli.overview import SUMMARIES, about_presets, presets
from lit_aug.cli.places import Places, split_places
from lit_aug.cli.reading import checked_reading
from lit_aug.cli.stored import Stored
from lit_aug.cli.subcommands import SUBCOMMANDS, Subcommand
from lit_aug.compat.cli import PARSER_MODE, OneSubcommand, keep_whole_numbers
from lit_aug.compat.cli_help import with_brief_help
from lit_aug.compat.lightning import ignore_leaf_spec_warning, is_a, pytorch_lightning
from lit_aug.core import files
from lit_aug.core.errors import InputError
from lit_aug.datamodules import ClassificationDataModule
from lit_aug.datamodules.base import DataModule
from lit_aug.tasks.task import Task

# What a run's config holds beside `trainer` and `ckpt_path`.
_OTHER_SECTIONS = ("seed_everything", "model", "data", "optimizer", "lr_scheduler", "weights_only")


def run(args: list[str]) -> None:
    """With the Trainer of `lightning.pytorch`, unless the config names a class of `pytorch_lightning`."""
    refusals = []
    for package in (lightning.pytorch, pytorch_lightning):
        try:
            Command.for_package(package)(args)
        except argparse.ArgumentError as error:
            if "does not correspond to a subclass" not in str(error):
                raise
            refusals.append(shortened(str(error)))
        else:
            return
    new, old = refusals
    both = f"with lightning.pytorch, {new}\nWith pytorch_lightning, {old}\nThe two cannot be mixed; use one throughout"
    raise InputError(new if new == old else both)


class Command(OneSubcommand):
    """Runs one `lit-aug` command line. The caller restores the warning filters."""

    summaries = SUMMARIES

    def __init__(self, args: list[str]) -> None:
        self.name, *self.args = arguments.split_flags(args)
        self.stored: Stored | None = None
        self.from_checkpoint: dict[str, Any] | None = None  # the part of the config that it gave
        self.action = SUBCOMMANDS.get(self.name, Subcommand)()
        for name in arguments.values_of(self.args, "--name"):
            names.check_name(name)
        self.places = Places()
        ignore_leaf_spec_warning()
        warnings.filterwarnings(
            "ignore", category=DeprecationWarning, module=f"{self.package.__name__}.cli"
        )  # jsonargparse's
        if self.name != "fit":
            warnings.filterwarnings("ignore", "Be aware that when using `ckpt_path`")  # training's callbacks
        jsonargparse.set_parsing_settings(omegaconf_absolute_to_relative_paths=True)
        super().__init__(
            save_config_callback=SaveRun,
            parser_class=with_brief_help(self.package.cli.LightningArgumentParser),
        )

    def init_parser(self, **kwargs: Any) -> LightningArgumentParser:
        epilog = about_presets() if self.action.needs_config else None
        return super().init_parser(
            **kwargs, parser_mode=PARSER_MODE, exit_on_error=False, allow_abbrev=False, epilog=epilog
        )

    def fill(self, parser: LightningArgumentParser) -> None:
        self.action.add_arguments(parser)
        if self.action.builds != "nothing" or self.action.takes_checkpoint:
            _add_name(parser)
        if self.action.builds != "nothing":
            self.places.add_to(parser)
            self.add_class_arguments(parser)
            parser.link_arguments("data.num_classes", "model.init_args.num_classes", apply_on="instantiate")
        elif self.action.takes_checkpoint:
            _accept(parser, "trainer", *_OTHER_SECTIONS)  # a run's config may say where best and last are

    def add_core_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        package, needs_model = self.package, self.action.builds == "all"
        keep_whole_numbers(package.Trainer)
        parser.add_lightning_class_args(package.Trainer, "trainer")
        parser.add_lightning_class_args(package.LightningModule, "model", subclass_mode=True, required=needs_model)
        parser.add_lightning_class_args(package.LightningDataModule, "data", subclass_mode=True, required=False)

    @checked_reading()
    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        if self.name in SUBCOMMANDS:
            self.own_parser.prog = f"lit-aug {self.name}"
        if self.name not in SUBCOMMANDS or arguments.asks_for_help(self.args):
            self.config = parser.parse_args([self.name, *arguments.layered(split_places(self.args)[1], None)])
            return
        if self.action.builds == "nothing" and not self.action.takes_checkpoint:
            self.config = parser.parse_args([self.name, *self.args])
            return
        if self.action.builds == "nothing":
            _, own = arguments.partition(self.args, "--trainer")
            self.config = parser.parse_args([self.name, *arguments.layered(own, None)])
            options = self.config[self.name]
            options.seed_everything = False  # nothing is drawn, and Lightning would warn that there is no seed
            path = [options.ckpt_path, *arguments.values_of(self.args, "--ckpt_path")][-1]
            if path and path != "null":
                options.ckpt_path = self._checkpoint_file(parser, path, by_name=True)
            return
        path = [None, *arguments.values_of(self.args, "--ckpt_path")][-1]
        if path in (None, "null"):
            self._require_config()
            self.config = self.places.parse(parser, [self.name, *arguments.layered(self.args, None)])
            path = self.config[self.name].get("ckpt_path")
        if path is not None:
            path = self._checkpoint_file(parser, str(path), by_name=True)
            self.args += ["--ckpt_path", path]  # last, because a saved config has a ckpt_path of its own
            if path not in runs.LIGHTNINGS_NAMES:
                self.stored = Stored(path, self.args)
                self.stored.check_use(self.name, self.args)
                self.from_checkpoint = self.stored.config(self.name, has_inputs=arguments.has_positional(self.args))
                self.places.stored = self.stored.data.pipelines
            self.config = self.places.parse(parser, [self.name, *arguments.layered(self.args, self.from_checkpoint)])
            if self.stored is not None:
                self.stored.check_complete(self.name, self.config[self.name], split_places(self.args)[1])
        trainer = self.config[self.name].trainer
        _use_plain_paths(trainer)
        if self.stored is not None and isinstance(callbacks := trainer.callbacks, list):
            # Repeating a command with `callbacks+=` adds one that its checkpoint has already.
            trainer.callbacks = [each for place, each in enumerate(callbacks) if each not in callbacks[:place]]

    def _checkpoint_file(self, parser: LightningArgumentParser, path: str, by_name: bool = False) -> str:
        """The file that `path` stands for, or a name that is left to Lightning. `--ckpt_path` goes `by_name`."""
        if path in runs.NAMES:
            may_start = by_name and self.name == "fit" and path == "last" and arguments.has_config(self.args)
            given = self._own_settings(parser)
            run_name = given.name if by_name else None
            if found := runs.find_checkpoint(path, given.trainer.as_dict(), run_name, may_start=may_start):
                rank_zero_info(f"Using {shown(found)}")
                path = found
        # Absolute, since the run's saved config must name the same file from any folder.
        return path if path in runs.LIGHTNINGS_NAMES else files.absolute(path)

    def _own_settings(self, parser: LightningArgumentParser) -> jsonargparse.Namespace:
        """The `trainer` section and the `name` that the user gave, before a checkpoint adds to them."""
        args = arguments.layered([arg for arg in self.args if not arg.startswith("--print_config")], None)
        if self.action.builds != "nothing" and arguments.has_config(args):
            with contextlib.suppress(argparse.ArgumentError, InputError):  # it may need the checkpoint's model or data
                return self.places.parse(parser, [self.name, *args])[self.name]
        _, args = arguments.partition(split_places(args)[1], "--trainer.callbacks")  # they may refine the checkpoint's
        args, _ = arguments.partition(args, "--config", "--trainer", "--name")
        lenient = self.init_parser()
        lenient.add_lightning_class_args(self.package.Trainer, "trainer")
        _add_name(lenient)
        own_options = self.own_parser.get_defaults().as_dict()
        _accept(lenient, *{*_OTHER_SECTIONS, "ckpt_path", *own_options} - {"config", "trainer", "name"})
        return lenient.parse_args(args)

    def _require_config(self) -> None:
        if arguments.has_config(self.args) or any(arg.startswith("--print_config") for arg in self.args):
            return
        if self.action.builds == "data" and any(arg.partition("=")[0] == "--data" for arg in self.args):
            return
        if self.action.needs_config:
            raise InputError(f"{self.name} needs --config, a file or one of: {', '.join(presets())}")
        raise InputError(f"{self.name} needs --ckpt_path, a checkpoint file or best or last")

    def instantiate_classes(self) -> None:
        if (name := self.config[self.name].get("name")) is not None:  # a config may have given it
            names.check_name(name)
        self.action.prepare(self.config[self.name])
        if self.action.builds == "nothing":
            return
        try:
            self._build()
        except (ValueError, TypeError, OSError) as error:
            raise SetupError(str(error)) from error

    def _build(self) -> None:
        """The data comes first, so that its number of classes reaches the model and the network inside it."""
        options, parser = self.config[self.name], self.own_parser
        tuning.settle(self, options)
        self._build_data(options)
        # Nothing but a recipe or mixing makes a preview ask for the classes.
        if self.action.builds == "all" or class_counts.is_wanted_by_pipelines(options):
            self._give_class_count(options)
        if self.action.builds == "data":
            return
        self.forget_dumped_config()
        rest = options.clone()
        rest["data"] = self.datamodule
        if self.name == "fit" and options.name is not None:
            names.name_loggers(rest.trainer, options.name, self.package.__name__)
        self.config_init = jsonargparse.Namespace({self.name: parser.instantiate(rest)})
        self.model = self.config_init[self.name]["model"]
        if isinstance(self.model, Task) and self.model._network_config == HAND_BUILT:
            self.model._network_config = self.config_dump["model"]["init_args"]["network"]
        tuning.attach(self, options)
        self.trainer = self.instantiate_trainer()
        protect_checkpoints(self.trainer)

    def _build_data(self, options: jsonargparse.Namespace) -> None:
        data = jsonargparse.Namespace(data=options.get("data")).clone()
        if self.stored is not None and data.get("data.init_args.classes", True) is None:
            data["data.init_args.classes"] = self.stored.classes(numbered=self.name == "predict")
        if options.get("model.init_args.task") == "multilabel" and data.get("data.init_args.multilabel", True) is None:
            data["data.init_args.multilabel"] = True
        self.datamodule = self.own_parser.instantiate(data).get("data")
        if self.stored is not None and isinstance(self.datamodule, DataModule):
            self.datamodule.take_record(self.stored.data)
        tuning.inform_data(self, options)

    def _give_class_count(self, options: jsonargparse.Namespace) -> None:
        if not (count := getattr(self.datamodule, "num_classes", None)):
            return
        class_counts.give_to_model(options, count)
        is_classifier = options.get("model.class_path") == "lit_aug.Classifier"
        has_class_numbers = isinstance(self.datamodule, ClassificationDataModule) or (is_classifier and count > 2)
        if class_counts.give_to_pipelines(options, count, has_class_numbers, self.places.written_out):
            self._build_data(options)

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        options = self.config_init[self.name].trainer
        given = options.callbacks or []
        callbacks = list(given) if isinstance(given, list) else [given]
        has_own_bar = any(is_a(each, "callbacks.ProgressBar") for each in callbacks)
        if options.enable_progress_bar is None and not has_own_bar and not sys.stdout.isatty():
            kwargs["enable_progress_bar"] = False
        return super().instantiate_trainer(**kwargs, **self.action.trainer_arguments(self, options, callbacks))

    def dispatch(self) -> None:
        self.action.run(self, self.config[self.name])


def _add_name(parser: LightningArgumentParser) -> None:
    about = "What fit calls its run. With --ckpt_path best or last, only the runs of this name count."
    parser.add_argument("--name", type=str | None, help=about)


def _accept(parser: LightningArgumentParser, *keys: str) -> None:
    """Let a config have these keys, with any value."""
    for key in keys:
        parser.add_argument(f"--{key}", type=Any, help=argparse.SUPPRESS)


def _use_plain_paths(trainer: jsonargparse.Namespace) -> None:
    """Lightning would take a `file://` folder for a relative path."""
    places = [(trainer, "default_root_dir")]
    for section, key in (("logger", "init_args.save_dir"), ("callbacks", "init_args.dirpath")):
        listed = trainer[section] if isinstance(trainer[section], list) else [trainer[section]]
        places += [(each, key) for each in listed if isinstance(each, jsonargparse.Namespace)]
    for owner, key in places:
        if isinstance(folder := owner.get(key), str) and folder:
            owner[key] = str(files.as_path(folder))
