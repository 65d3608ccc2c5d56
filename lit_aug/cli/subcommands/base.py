"""The base classes of the subcommands."""

from typing import Any, ClassVar, Literal

from jsonargparse import ArgumentParser, Namespace

from lit_aug.core.errors import InputError
from lit_aug.core.files import as_path, is_file
from lit_aug.core.logits import OutputKind


class Subcommand:
    """`command` is the `Command` that runs it, with its `model`, `datamodule` and `trainer`."""

    builds: ClassVar[Literal["nothing", "data", "all"]] = "all"  # of the classes that a config names
    needs_config: ClassVar[bool] = False  # else a checkpoint says enough
    takes_checkpoint: ClassVar[bool] = False  # although it builds nothing

    def add_arguments(self, parser: ArgumentParser) -> None:
        """Its own, beside those of a config."""

    def prepare(self, options: Namespace) -> None:
        """Check and complete the options, before any class is built."""

    def trainer_arguments(self, command: Any, options: Namespace, callbacks: list[Any]) -> dict[str, Any]:
        """Those that replace the config's `options`."""
        return {"callbacks": callbacks}

    def run(self, command: Any, options: Namespace) -> None:
        command.run_trainer()


class FromCheckpoint(Subcommand):
    """One that uses a trained model, and is no new run."""

    def prepare(self, options: Namespace) -> None:
        if options.model.class_path.startswith("lit_aug."):
            self.require_weights(options)

    def trainer_arguments(self, command: Any, options: Namespace, callbacks: list[Any]) -> dict[str, Any]:
        return {"callbacks": callbacks} | ({"logger": False} if options.logger is None else {})

    def require_weights(self, options: Namespace) -> None:
        if options.get("ckpt_path") is None:
            raise InputError(f"{type(self).__name__.lower()} needs --ckpt_path; without it the model is untrained")


def required_checkpoint(subcommand: str, path: str | None) -> str:
    """The file that `--ckpt_path` names, for a subcommand that takes no config."""
    if path is None:
        raise InputError(f"{subcommand} needs --ckpt_path, a checkpoint file or best or last")
    return path


def checked_folder(output: str) -> str:
    """An `--output` that is to hold several files."""
    if is_file(output) or output.lower().endswith((".csv", ".png")):
        raise InputError(f"--output must be a folder, but {output} is a file's name")
    return str(as_path(output))


def add_outputs(parser: ArgumentParser) -> None:
    parser.add_argument("--outputs", type=OutputKind | None, help="What a classifier of your own gives.")


def add_on_error(parser: ArgumentParser) -> None:
    choices = Literal["raise", "skip"] | None
    parser.add_argument("--on_error", type=choices, help="With skip, a damaged file is only a warning.")
