"""The config that a checkpoint stands for."""

import copy
from typing import Any

from jsonargparse import Namespace

from lit_aug.checkpoint import HAND_BUILT, check_task, read_checkpoint, record_of
from lit_aug.checkpoint.record import LAYOUT, PIPELINES, Record
from lit_aug.cli import arguments
from lit_aug.compat.cli import without_newer_defaults
from lit_aug.core import checks
from lit_aug.core.errors import InputError

_DATA_FOR_TASK = {
    "classification": "lit_aug.ClassificationDataModule",
    "colorization": "lit_aug.ColorizationDataModule",
}
_EVALUATIONS = ("validate", "test", "predict")
_TASK_OF_MODEL = {"lit_aug.Classifier": "classification", "lit_aug.Colorizer": "colorization"}


class Stored:
    """What a checkpoint says about the model and the data that it was trained with."""

    def __init__(self, path: str, args: list[str]) -> None:
        flags = (f"--data.{middle}{name}" for middle in ("", "init_args.") for name in ("root", "manifest"))
        self._has_other_files = bool(arguments.values_of(args, *flags))
        self._checkpoint = read_checkpoint(path)
        self.record = record_of(self._checkpoint)
        self.data = Record.of(self._checkpoint)
        self._hparams = self._checkpoint.get("hyper_parameters", {})
        self._lacks_network = self.record.get("model", {}).get("init_args", {}).get("network") == HAND_BUILT

    def check_use(self, subcommand: str, args: list[str]) -> None:
        """Refuse a command line that this checkpoint cannot serve."""
        tasks = [_TASK_OF_MODEL[model] for model in arguments.preset_models(args) if model in _TASK_OF_MODEL]
        for task in ["colorization"] if subcommand == "colorize" else tasks:
            check_task(self._checkpoint, task)
        if subcommand == "fit" and "optimizer_states" not in self._checkpoint:
            raise InputError("fit cannot resume from this checkpoint: it has only weights, and no optimiser state")
        if arguments.has_config(args):
            return
        if subcommand == "fit" and "config" not in self.record:
            raise InputError("the checkpoint was not made by lit-aug fit and lacks the run's settings; add --config")
        if subcommand != "preview" and "model" not in self.config(subcommand, has_inputs=False):
            raise InputError("the checkpoint does not say how to build its model; name it in --config")

    def check_complete(self, subcommand: str, options: Namespace, args: list[str]) -> None:
        """Refuse a default in the place of something that the checkpoint could not store."""
        if self._lacks_network and subcommand != "preview" and options.get("model.init_args.network", True) is None:
            raise InputError(
                "the checkpoint's network was built by hand and cannot be rebuilt; give model.init_args.network in "
                "--config"
            )
        data, size = options.get("data.init_args") or {}, self.data.settings.get("image_size")
        if (
            "inputs" in data
            and not any(map(self.data.pipelines.get, PIPELINES[1:]))
            and subcommand in _EVALUATIONS
            and not any(map(data.get, PIPELINES[1:]))
        ):
            raise InputError(
                "the checkpoint does not hold its preprocessing; give data.init_args.eval_transform in --config"
            )
        for section in ("optimizer", "lr_scheduler") if subcommand == "fit" and "config" in self.record else ():
            given, stored = options.get(section), self.record["config"].get(section)
            if _scalars(given and given.as_dict()) != _scalars(stored):
                raise InputError(f"a resumed run keeps its {section}, so it cannot be changed; start a new run")
        is_own = arguments.has_config(args) or any("_transform" in arg for arg in args)
        if (
            subcommand == "fit"
            and size
            and data.get("image_size") != size
            and any(map(data.get, PIPELINES))
            and not is_own
        ):
            raise InputError(
                f"image_size is {data['image_size']}, but the checkpoint's transforms are for {size}; give them too"
            )

    def config(self, subcommand: str, has_inputs: bool) -> dict[str, Any]:
        """Resuming takes every setting of the run; the other subcommands the model, the data and the metrics."""
        run = without_newer_defaults(copy.deepcopy(self.record.get("config", {})))
        sections = {
            "model": self._model(run.get("model"), subcommand),
            "data": None if subcommand == "colorize" else self._data(run.get("data"), subcommand, has_inputs),
        }
        kept = run if subcommand == "fit" else {"seed_everything": run.get("seed_everything")}
        if subcommand in ("validate", "test") and (trackers := _trackers(run)):
            kept["trainer"] = {"callbacks": trackers}
        return {name: section for name, section in (kept | sections).items() if section is not None}

    def model_arguments(self, names: list[str]) -> dict[str, Any]:
        """Those of them that the checkpoint has."""
        stored = (self._model(None, "validate") or {}).get("init_args", {})
        return {name: stored[name] for name in names if name in stored}

    def _model(self, from_run: dict[str, Any] | None, subcommand: str) -> dict[str, Any] | None:
        if model := copy.deepcopy(self.record.get("model")):
            if self._lacks_network:
                del model["init_args"]["network"]
            if subcommand == "fit" and from_run:  # with what only training needs, such as an extra loss
                model["init_args"] = from_run.get("init_args", {}) | model["init_args"]
            return model
        if from_run is None and "_class_path" in self._hparams:  # trained by another LightningCLI
            arguments = {name: value for name, value in self._hparams.items() if not name.startswith("_")}
            return {"class_path": self._hparams["_class_path"], "init_args": arguments}
        return from_run

    def _data(self, from_run: dict[str, Any] | None, subcommand: str, has_inputs: bool) -> dict[str, Any] | None:
        """What the record holds is left to it, unless a resumed run's config should say it."""
        record = self.data
        if record.settings:
            data = from_run or {"class_path": record.class_path, "init_args": {}}
            data["init_args"] |= {**record.settings, "load_size": record.load_size}
        elif subcommand == "predict" and (has_inputs or from_run is None):
            # Trained on other data; a folder of photographs still goes through the stored pipeline.
            data = {"class_path": _DATA_FOR_TASK[self.record.get("task", "classification")], "init_args": {}}
        elif (data := from_run) is None:  # type: ignore[assignment]
            return None
        given = data.get("init_args", {})
        given.pop("classes", None)
        if record.settings and (subcommand != "fit" or self._has_other_files):  # other files have their own layout
            for name in LAYOUT:
                given.pop(name, None)
        if subcommand != "fit" and record.settings:
            given.pop("backend", None)  # it suited the device that trained
            given |= {name: None for name in PIPELINES[1:] if record.pipelines.get(name)}
        return data

    def classes(self, numbered: bool) -> list[str] | None:
        """The names, else perhaps numbers. They bypass the config, whose YAML would read a class "1e3" as a number."""
        if (names := self.data.classes) or not numbered:
            return names
        linked = self.record.get("config", {}).get("model", {}).get("init_args", {}).get("num_classes")
        count = self.record.get("num_classes") or self._hparams.get("num_classes") or linked or 1
        return [str(number) for number in range(count)]


def _scalars(config: dict[str, Any] | None) -> Any:
    arguments = (config or {}).get("init_args") or {}
    scalars = {
        name: each for name, each in arguments.items() if isinstance(each, int | float) and not isinstance(each, bool)
    }
    return config and (config["class_path"].rpartition(".")[2], scalars)


def _trackers(run: dict[str, Any]) -> list[dict[str, Any]]:
    callbacks = checks.items(run.get("trainer", {}).get("callbacks") or [])
    return [callback for callback in callbacks if callback["class_path"].endswith(".MetricTracker")]
