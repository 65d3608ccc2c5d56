"""The LightningCLI behind `lit-aug`."""

import inspect
import pydoc
import warnings
from types import MappingProxyType
from typing import Any

import jsonargparse
from lightning.pytorch import Trainer
from lightning.pytorch.cli import LightningArgumentParser
from lightning.pytorch.utilities import rank_zero_info

from lit_aug.checkpoint import HAND_BUILT
from lit_aug.checkpoint.saving import protect_checkpoints
from lit_aug.cli import arguments
from lit_aug.cli.outputs import SaveRun
from lit_aug.cli.reading import checked_reading
from lit_aug.cli.stored import Stored
from lit_aug.cli.subcommands import SUBCOMMANDS, Subcommand
from lit_aug.compat.cli import PARSER_MODE, OneSubcommand, keep_whole_numbers
from lit_aug.compat.lightning import ignore_leaf_spec_warning
from lit_aug.core.errors import InputError
from lit_aug.datamodules.base import DataModule
from lit_aug.tasks.task import Task


class SetupError(Exception):
    """A class refused the arguments that the config gave it."""


class Command(OneSubcommand):
    """Runs one `lit-aug` command line. The caller restores the warning filters."""

    summaries = MappingProxyType({name: each.summary for name, each in SUBCOMMANDS.items()})

    def __init__(self, args: list[str]) -> None:
        self.name, *self.args = arguments.split_flags(args or ["--help"])
        self.stored: Stored | None = None
        self.action = SUBCOMMANDS.get(self.name, Subcommand)()
        ignore_leaf_spec_warning()
        warnings.filterwarnings(
            "ignore", category=DeprecationWarning, module=f"{self.package.__name__}.cli"
        )  # jsonargparse's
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
            **kwargs, parser_mode=PARSER_MODE, exit_on_error=False, allow_abbrev=False, epilog=epilog
        )

    def fill(self, parser: LightningArgumentParser) -> None:
        self.action.add_arguments(parser)
        if self.action.builds != "nothing":
            self.add_class_arguments(parser)
            parser.link_arguments("data.num_classes", "model.init_args.num_classes", apply_on="instantiate")

    def add_core_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        package, needs_model = self.package, self.action.builds == "all"
        keep_whole_numbers(package.Trainer)
        parser.add_lightning_class_args(package.Trainer, "trainer")
        parser.add_lightning_class_args(package.LightningModule, "model", subclass_mode=True, required=needs_model)
        parser.add_lightning_class_args(package.LightningDataModule, "data", subclass_mode=True, required=False)

    @checked_reading()
    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        if self.name not in SUBCOMMANDS or arguments.asks_for_help(self.args):
            self.config = parser.parse_args([self.name, *arguments.layered(self.args, None)])
            return
        if self.action.builds == "nothing":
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
            self.stored.check_complete(self.name, self.config[self.name], self.args)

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
        if self.action.builds == "data" and any(arg.partition("=")[0] == "--data" for arg in self.args):
            return
        if self.action.needs_config:
            raise InputError(f"{self.name} needs --config, a file or one of: {', '.join(arguments.presets())}")
        raise InputError(f"{self.name} needs --ckpt_path, a checkpoint file or best or last")

    def instantiate_classes(self) -> None:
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
        data = jsonargparse.Namespace(data=options.get("data")).clone()
        if self.stored is not None and data.get("data.init_args.classes", True) is None:
            data["data.init_args.classes"] = self.stored.classes(numbered=self.name == "predict")
        if options.get("model.init_args.task") == "multilabel" and data.get("data.init_args.multilabel", True) is None:
            data["data.init_args.multilabel"] = True
        self.datamodule = parser.instantiate(data).get("data")
        if self.stored is not None and isinstance(self.datamodule, DataModule):
            self.datamodule.take_record(self.stored.data)
        if self.action.builds == "data":
            return
        if count := getattr(self.datamodule, "num_classes", None):
            _give_class_count(options, count)
        self.forget_dumped_config()
        rest = options.clone()
        rest["data"] = self.datamodule
        self.config_init = jsonargparse.Namespace({self.name: parser.instantiate(rest)})
        self.model = self.config_init[self.name]["model"]
        if isinstance(self.model, Task) and self.model._network_config == HAND_BUILT:
            self.model._network_config = self.config_dump["model"]["init_args"]["network"]
        self.attach_optimizer()
        self.trainer = self.instantiate_trainer()
        protect_checkpoints(self.trainer)

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        options = self.config_init[self.name].trainer
        given = options.callbacks or []
        callbacks = list(given) if isinstance(given, list) else [given]
        return super().instantiate_trainer(**kwargs, **self.action.trainer_arguments(self, options, callbacks))

    def dispatch(self) -> None:
        self.action.run(self, self.config[self.name])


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
