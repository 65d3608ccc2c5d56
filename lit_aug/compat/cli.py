"""The private steps of `LightningCLI` that `lit-aug` replaces, and what older versions of it refuse."""

import contextlib
import importlib
import inspect
from collections.abc import Callable, Iterator, Mapping
from types import ModuleType
from typing import TYPE_CHECKING, Annotated, Any, get_args

import jsonargparse
import lightning.pytorch
import omegaconf
import yaml
from jsonargparse import _loaders_dumpers, _paths
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI

from lit_aug.compat.schedulers import counts_steps

if TYPE_CHECKING:
    _Base = LightningCLI
else:
    _Base = object  # `for_package` adds the real one


class OneSubcommand(_Base):
    """A LightningCLI that collects the arguments of only the subcommand that runs, since that takes a while."""

    package: ModuleType = lightning.pytorch
    name: str
    summaries: Mapping[str, str]

    @classmethod
    def for_package(cls, package: ModuleType) -> Any:
        """This class on the LightningCLI of `lightning.pytorch` or `pytorch_lightning`."""
        return type(
            cls.__name__, (cls, importlib.import_module(f"{package.__name__}.cli").LightningCLI), {"package": package}
        )

    def fill(self, parser: LightningArgumentParser) -> None:
        """Add the subcommand's arguments."""
        raise NotImplementedError

    def dispatch(self) -> None:
        raise NotImplementedError

    @property
    def own_parser(self) -> LightningArgumentParser:
        return self._parser(self.name)

    def add_class_arguments(self, parser: LightningArgumentParser) -> None:
        """The seed, the Trainer, the model, the data and the optimiser; and those of the Trainer's method."""
        self._add_arguments(parser)
        if supplied := self.subcommands().get(self.name):
            added = parser.add_method_arguments(self.package.Trainer, self.name, skip={*supplied})
            self._subcommand_method_arguments[self.name] = added
        else:  # a run's saved config holds the arguments of fit
            parser.add_method_arguments(self.package.Trainer, "fit", skip={*self.subcommands()["fit"], "ckpt_path"})

    def forget_dumped_config(self) -> None:
        """Lightning's copy for hyperparameters, which it makes when the first class is built."""
        vars(self).pop("config_dump", None)

    def attach_optimizer(self) -> None:
        """Give the model the `--optimizer`, if there is one."""
        self._add_configure_optimizers_method_to_model(self.name)

    @staticmethod
    def configure_optimizers(lightning_module: Any, optimizer: Any, lr_scheduler: Any = None) -> Any:
        """Lightning would step every scheduler once an epoch."""
        if counts_steps(lr_scheduler):
            return {"optimizer": optimizer, "lr_scheduler": {"scheduler": lr_scheduler, "interval": "step"}}
        if hasattr(lr_scheduler, "monitor"):
            return {"optimizer": optimizer, "lr_scheduler": lr_scheduler, "monitor": lr_scheduler.monitor}
        return LightningCLI.configure_optimizers(lightning_module, optimizer, lr_scheduler)

    def run_trainer(self) -> None:
        super()._run_subcommand(self.name)

    def _add_subcommands(self, parser: LightningArgumentParser, **kwargs: Any) -> None:
        self._subcommand_parsers = {name: self.init_parser(description=text) for name, text in self.summaries.items()}
        if self.name in self.summaries:
            self.fill(self.own_parser)
        choices = parser.add_subcommands()
        for name, summary in self.summaries.items():
            choices.add_subcommand(name, self._parser(name), help=summary)

    def _parse_ckpt_path(self) -> None:
        """Lightning would let the checkpoint override the command line."""

    def _set_seed(self) -> None:
        if "seed_everything" in self.config[self.name]:
            super()._set_seed()

    def _run_subcommand(self, subcommand: str) -> None:
        self.dispatch()


def keep_whole_numbers(trainer: Any) -> None:
    """Have `limit_train_batches: 1` mean one batch, and not 1.0, which is all.

    jsonargparse takes the first member of a union that fits, and `typing` hands out a cached union in the order of
    whichever module wrote it first. No other module writes one with this `Annotated`.
    """
    annotations = trainer.__init__.__annotations__
    for name, annotation in annotations.items():
        if set(get_args(annotation)) == {int, float, type(None)}:
            annotations[name] = Annotated[int, "a count"] | float | None


PARSER_MODE = "omegaconf+"
PARSERS_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


@contextlib.contextmanager
def intercepted_reading(read_file: Callable[[str], str], before_loading: Callable[[str], str]) -> Iterator[None]:
    """Inside, jsonargparse reads local files with `read_file`, and each YAML text goes through `before_loading`."""
    _loaders_dumpers.set_omegaconf_loader(PARSER_MODE)
    load, read = jsonargparse.get_loader(PARSER_MODE), _paths.Path.read_text

    def read_text(path: Any) -> str:
        return read(path) if path._std_io or path.is_url or path.is_fsspec else read_file(path.absolute)

    jsonargparse.set_loader(PARSER_MODE, lambda text: load(before_loading(text)), (yaml.YAMLError,))
    _paths.Path.read_text = read_text  # type: ignore[method-assign, assignment]
    try:
        yield
    finally:
        jsonargparse.set_loader(PARSER_MODE, load, (yaml.YAMLError,))
        _paths.Path.read_text = read  # type: ignore[method-assign]


@contextlib.contextmanager
def watched_interpolations(watch: Callable[[Any], None]) -> Iterator[None]:
    """Inside, `watch` gets the value of every `${...}` that OmegaConf resolves. It has no limit of its own."""
    resolve = omegaconf.Container.resolve_parse_tree

    def watched(*args: Any, **kwargs: Any) -> Any:
        watch(value := resolve(*args, **kwargs))
        return value

    omegaconf.Container.resolve_parse_tree = watched  # type: ignore[method-assign]
    try:
        yield
    finally:
        omegaconf.Container.resolve_parse_tree = resolve  # type: ignore[method-assign]


# What a later Lightning writes into a run's config and an earlier one refuses, with the values that change nothing.
_NEWER_TRAINER_DEFAULTS = {"enable_autolog_hparams": True}
_NEWER_METHOD_DEFAULTS = {"weights_only": None}


def without_newer_defaults(config: dict[str, Any]) -> dict[str, Any]:
    """A run's config without the arguments that the installed Lightning lacks and the run left at their defaults."""

    def known(values: dict[str, Any], function: Any, newer: dict[str, Any]) -> dict[str, Any]:
        lacking = newer.keys() - inspect.signature(function).parameters.keys()
        return {key: value for key, value in values.items() if key not in lacking or value != newer[key]}

    trainer = lightning.pytorch.Trainer
    config = known(config, trainer.fit, _NEWER_METHOD_DEFAULTS)
    if isinstance(config.get("trainer"), dict):
        config["trainer"] = known(config["trainer"], trainer, _NEWER_TRAINER_DEFAULTS)
    return config
