"""`--model.init_from`, `--optimizer` and `--lr_scheduler`, where they meet a preset, a config or a resumed run."""

import contextlib
import itertools
import pkgutil
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml
from jsonargparse import Namespace

from lit_aug.checkpoint import read_checkpoint
from lit_aug.checkpoint.record import Record
from lit_aug.cli import runs
from lit_aug.cli.overview import presets
from lit_aug.cli.places import default_of
from lit_aug.compat.cli import PARSERS_LOADER
from lit_aug.core.errors import InputError, MissingDataError
from lit_aug.core.text import read_text
from lit_aug.datamodules.base import DataModule
from lit_aug.tasks.factories import RATES
from lit_aug.tasks.optimization import PARTS
from lit_aug.tasks.preprocessing import hand_over, has_other_values
from lit_aug.tasks.source import Source, check_resumable
from lit_aug.tasks.task import Task

_MODEL = "model.init_args"
_OF_SOURCE = ("network", "loss", "input_size", "temperature")
_PIPELINES = ("data.train_transform", "data.eval_transform")
_PREPROCESSING = ("image_size", "train_transform", "eval_transform", "compute_statistics")


def settle(command: Any, options: Namespace) -> None:
    """Make the options say what the run will use, before anything is built from them."""
    if options.get("data.init_args.folds") and _Given(command).by_preset("data.val_fraction"):
        options["data.init_args.val_fraction"] = None
    if not _task_class(options):
        return
    if options.get(f"{_MODEL}.init_from") is not None:
        _settle_source(command, options, _Given(command))
    if any(options.get(key) for name in PARTS for key in (name, f"{_MODEL}.{name}")) and _optimizes(command, options):
        _settle_rates(options, _Given(command))


def inform_data(command: Any, options: Namespace) -> None:
    """A preview then shows the run's pipelines, and a split that would leak is refused before a file is written."""
    path = options.get(f"{_MODEL}.init_from") if _task_class(options) else None
    if path is not None and isinstance(command.datamodule, DataModule):
        record = Record.of(read_checkpoint(path))
        hand_over(record, record, command.datamodule, None)
        _warn_of_preset(record, command.datamodule, options, _Given(command))


def attach(command: Any, options: Namespace) -> None:
    """Give the model the `--optimizer` and the `--lr_scheduler`."""
    given = {name: options[name].as_dict() for name in PARTS if options.get(name)}
    if given and _task_class(options) and _optimizes(command, options):
        for name in RATES if "optimizer" in given else ():  # the model has them by now
            given["optimizer"].get("init_args", {}).pop(name, None)
        command.model.use_optimizer(**given)
        return
    if list(given) == ["lr_scheduler"] and command.name == "fit":
        if command.stored is None:
            raise InputError("--lr_scheduler needs --optimizer, since this model has its own configure_optimizers")
        options.lr_scheduler = None  # the run that is resumed has never used it
    command.attach_optimizer()


class _Given:
    """Which configs and flags give a key. Parsed options cannot tell, since they have every default too."""

    def __init__(self, command: Any) -> None:
        preset_files = set(map(str, presets().values()))
        self._layers: list[tuple[str, set[str]]] = []
        # Also as they were typed, since a flag for one transform of a list does not reach the parser.
        self._typed = [_key(arg) for arg in command.args if arg.startswith("--")]
        for arg, following in itertools.pairwise([*command.parser.args, ""]):
            value = arg.partition("=")[2] or following
            if arg == "--config":
                self._layers.append(("preset" if value in preset_files else "config", set(_keys("", _loaded(value)))))
            elif arg.startswith("--"):
                is_config = value.lstrip().startswith("{") or value.endswith((".yaml", ".yml", ".json"))
                self._layers.append(("flag", set(_keys(_key(arg), _loaded(value) if is_config else value))))

    def last(self, key: str) -> tuple[int, str | None]:
        """The place and the kind of the last one that gives `key`, or anything inside it."""
        for place, (kind, keys) in reversed(list(enumerate(self._layers))):
            if any(f"{each}.".startswith(f"{key}.") for each in keys):
                return place, kind
        return -1, None

    def by_preset(self, key: str) -> bool:
        return self.last(key)[1] == "preset" and not any(f"{each}.".startswith(f"{key}.") for each in self._typed)


def _settle_source(command: Any, options: Namespace, given: _Given) -> None:
    model, stored = options[_MODEL], command.stored
    if stored is None:
        try:
            model.init_from = command._checkpoint_file(command.parser, str(model.init_from))
        except MissingDataError as error:
            raise MissingDataError(str(error).replace("--ckpt_path", "--model.init_from")) from None
        record = Source(model.init_from, _task_class(options).task, "meta").record
        for name in _OF_SOURCE:
            if given.by_preset(f"model.{name}"):
                model[name] = None
    else:  # the checkpoint has it all, and its source may be gone
        origin = stored.record.get("init_from")
        check_resumable(origin if origin and model.init_from in runs.NAMES else str(model.init_from), origin)
        model.init_from, record = None, stored.data
        missing = [name for name in _OF_SOURCE if model.get(name) is None or given.by_preset(f"model.{name}")]
        section = options.model.as_dict()
        section["init_args"] |= stored.model_arguments(missing)
        options.model = command.own_parser.parse_object({"model": section}).model
    # As with --ckpt_path, the checkpoint ranks above a preset.
    data = options.get("data.init_args") or {}
    is_own = any(given.last(key)[1] and not given.by_preset(key) for key in _PIPELINES)
    if record.pipelines.get("eval_transform") and not is_own:
        for name in _PREPROCESSING:
            if name in data and given.by_preset(f"data.{name}"):
                data[name] = None


def _warn_of_preset(source: Record, data: DataModule, options: Namespace, given: _Given) -> None:
    """Changing one transform keeps the rest of the preset's preprocessing, where the checkpoint's would have held."""
    size, then = options.get("data.init_args.image_size"), source.settings.get("image_size")
    if size and then and size != then and given.by_preset("data.image_size"):
        warnings.warn(
            f"the run does not take the pipelines of init_from, so image_size is the preset's {size} and not {then}; "
            "give --data.image_size to choose",
            stacklevel=2,
        )
    is_presets = options.get("data.init_args.train_transform") and given.last(_PIPELINES[0])[1] == "preset"
    if is_presets and has_other_values(source, data):
        warnings.warn(
            "the run takes the preset's transforms, which normalize otherwise than those of init_from",
            stacklevel=2,
        )


def _settle_rates(options: Namespace, given: _Given) -> None:
    """The model and the optimizer both have a rate and a decay. The one that is given later holds for both."""
    model = options[_MODEL]
    for name in PARTS:
        if options.get(name) and model.get(name):
            if given.last(f"model.{name}") > given.last(name):
                options[name] = None
            else:
                model[name] = None
    optimizer, scheduler = (name if options.get(name) else f"model.{name}" for name in PARTS)
    for name in RATES:
        owner, key = optimizer, name
        if name == "lr" and isinstance(_arguments(options, scheduler).get("max_lr"), int | float):
            owner, key = scheduler, "max_lr"  # it ignores the optimizer's
        if key not in (theirs := _arguments(options, owner)) or name not in model:
            continue
        ours_at, theirs_at = given.last(f"model.{name}"), given.last(f"{owner}.{key}")
        if model[name] not in (None, theirs[key]) and ours_at[1] == theirs_at[1] == "flag":
            raise InputError(f"--model.{name} is {model[name]}, but --{owner}.{key} is {theirs[key]}; give only one")
        if model[name] not in (None, theirs[key]) and ours_at == theirs_at and ours_at[1] == "config":
            _warn_of_rate(f"model.{name}", model[name], f"{owner}.{key}", theirs[key])
        # A preset's numbers are for AdamW.
        if model[name] is None or given.by_preset(f"model.{name}") or theirs_at[0] >= ours_at[0]:
            model[name] = theirs[key]
        theirs[key] = model[name]
        if key == "max_lr" and "lr" in (own := _arguments(options, optimizer)):
            if own["lr"] not in (model[name], default_of(_section(options, optimizer), "lr")):
                _warn_of_rate(f"{optimizer}.lr", own["lr"], f"{owner}.{key}", theirs[key])
            if optimizer != "optimizer":
                own["lr"] = model[name]


def _warn_of_rate(unused: str, value: Any, used: str, instead: Any) -> None:
    """It is no error, since a printed config has both, and so has that of an earlier release's run."""
    warnings.warn(f"{unused} is {value}, but {used} is {instead}; using {instead}", stacklevel=3)


def _section(options: Namespace, key: str) -> Any:
    return options.get(key.replace("model.", f"{_MODEL}."))


def _arguments(options: Namespace, key: str) -> Any:
    section = _section(options, key)
    return section.get("init_args", {}) if isinstance(section, Namespace) else {}


def _task_class(options: Namespace) -> Any:
    """None for a model that is no task of ours."""
    kind = pkgutil.resolve_name(options.model.class_path) if options.get("model") else None
    return kind if isinstance(kind, type) and issubclass(kind, Task) else None


def _optimizes(command: Any, options: Namespace) -> bool:
    """Whether the task builds the optimizer. A run that Lightning's `--optimizer` began goes on with that."""
    if command.stored is not None and "optimization" not in command.stored.record:
        return False
    return _task_class(options).configure_optimizers is Task.configure_optimizers


def _key(flag: str) -> str:
    return flag.removeprefix("--").partition("=")[0].removesuffix("+").replace(".init_args", "")


def _loaded(value: str) -> Any:
    """What a config holds, which may be a file. The parser has read and checked it."""
    with contextlib.suppress(OSError, ValueError):
        value = read_text(value) if Path(value).is_file() else value
    with contextlib.suppress(yaml.YAMLError):
        return yaml.load(value, PARSERS_LOADER)
    return value


def _keys(start: str, value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        for key, each in value.items():
            yield from _keys(_key(f"{start}.{key}".lstrip(".")), each)
    elif value is not None:
        yield start
