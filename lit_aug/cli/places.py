"""Options that name an item of a list by its place, as in `--data.train_transform.2.degrees 37`."""

import argparse
import inspect
import pydoc
import re
from collections.abc import Mapping
from typing import Any

import jsonargparse
import yaml
from jsonargparse import ArgumentParser, Namespace
from omegaconf import OmegaConf

from lit_aug.checkpoint.record import PIPELINES
from lit_aug.compat.cli import PARSER_MODE
from lit_aug.core.config import to_config
from lit_aug.core.errors import InputError

_PLACE = re.compile(r"-?[0-9]+")
_FLAG = "--by_place"


class Places:
    """The parser cannot reach such an item, so these options are applied when it has read all the others.

    That is before it resolves interpolations, checks the types and prints the config.

    Attributes:
        stored: A checkpoint's pipelines, which stand for those that the config leaves out.
        written_out: The config of each recipe that had to be replaced by its transforms.
    """

    def __init__(self) -> None:
        self.stored: Mapping[str, Any] = {}
        self.written_out: list[Any] = []
        self._options: list[tuple[str, str]] = []

    def parse(self, parser: ArgumentParser, args: list[str]) -> Namespace:
        self._options, others = split_places(args)
        return parser.parse_args([*others, _FLAG] if self._options else others)

    def add_to(self, parser: ArgumentParser) -> None:
        apply = self._apply

        class Apply(argparse.Action):
            def __call__(self, parser: Any, config: Any, *_: Any) -> None:
                apply(parser, config)

        parser.add_argument(_FLAG, action=Apply, nargs=0, default=argparse.SUPPRESS, help=argparse.SUPPRESS)

    def _apply(self, parser: ArgumentParser, config: Namespace) -> None:
        for flag, text in self._options:
            try:
                value = jsonargparse.get_loader(PARSER_MODE)(text)
                owner, key = self._find(parser, config, flag.removeprefix("--").removesuffix("+").split("."))
                _set(owner, key, value, appends=flag.endswith("+"))
            except InputError as error:
                raise InputError(f"{flag}: {error}") from None
            except yaml.YAMLError:
                raise InputError(f"{flag}: the value must be YAML, got {text!r:.80}") from None

    def _find(self, parser: ArgumentParser, config: Namespace, steps: list[str]) -> tuple[Any, Any]:
        """The list or mapping that holds what `steps` lead to, and its key there."""
        steps = [step for step in steps if step != "init_args"]
        if steps[-1] == "class_path":  # another class takes the whole place
            steps.pop()
        owner: Any = {"": config}
        key: Any = ""
        path: list[Any] = []  # to `owner[key]`, with every key spelled out

        def enter(container: Any, *keys: Any) -> None:
            nonlocal owner, key
            owner, key = container, keys[-1]
            path.extend(keys)

        while steps:
            step, where = steps[0], ".".join(str(each) for each in path if each != "init_args")
            node = owner[key] = self._opened(owner, key, where)
            is_place = _PLACE.fullmatch(step)
            if isinstance(node, list):
                if not is_place and node:  # as in the parser, a name alone means the last item's
                    enter(node, len(node) - 1)
                    continue
                enter(node, _index(node, step, where))
            elif not is_class(node):
                if isinstance(node, Namespace) and step not in node:
                    raise InputError(f"there is no option {'.'.join([*filter(None, [where]), step])}")
                enter(node, int(step) if is_place and int(step) in list(node) else step)
            elif step == "dict_kwargs":
                node[step] = node.get(step) or {}
                enter(node, step)
            elif not is_place:
                enter(_arguments_with(node, step, where), "init_args", step)
            elif inspect.isfunction(pydoc.locate(node["class_path"])):
                owner[key] = self._write_out(_resolved(parser, config, path), where)
                continue
            else:
                name = "pipelines" if "pipelines" in _parameters(node) else "transforms"
                if name not in _parameters(node):
                    raise InputError(f"{where} is one {short_name(node)}, and no list; leave out the .{step}")
                enter(_arguments_with(node, name, where), "init_args", name)
                continue
            steps.pop(0)
        return owner, key

    def _opened(self, owner: Any, key: Any, where: str) -> Any:
        """`owner[key]`, as something that has parts."""
        node = owner[key] if isinstance(owner, list) else owner.get(key)
        if node is None and key in PIPELINES:
            if not self.stored.get(key):
                raise InputError(f"the config has no {where}, so it has no places; write the list in --config")
            return yaml.safe_load(yaml.safe_dump(self.stored[key]))  # a copy
        if node is None and key in ("roles", "columns", "splits"):
            return {}
        if isinstance(node, str) and callable(pydoc.locate(node)):
            return {"class_path": node}
        if isinstance(node, tuple):
            return list(node)
        if not isinstance(node, list | dict | Namespace):
            raise InputError(f"{where} is {node!r}, and no list; set it as a whole")
        return node

    def _write_out(self, recipe: dict[str, Any], where: str) -> Any:
        function: Any = pydoc.locate(recipe["class_path"])
        given = {name: each for name, each in recipe.get("init_args", {}).items() if name in _parameters(recipe)}
        try:
            config = to_config(function(**given, **recipe.get("dict_kwargs", {})))
        except TypeError as error:
            raise InputError(f"{where} cannot be built: {error}") from error
        if config is None:
            raise InputError(f"the transforms that {short_name(recipe)} makes cannot be written as a config")
        self.written_out.append(recipe)
        return config


def split_places(args: list[str]) -> tuple[list[tuple[str, str]], list[str]]:
    """The options that have a place, with their values; and the other arguments."""
    options, others, remaining = [], [], iter(args)
    for arg in remaining:
        flag, equals, text = arg.partition("=")
        if not (flag.startswith("--") and any(map(_PLACE.fullmatch, flag.removesuffix("+").split(".")[1:]))):
            others.append(arg)
            continue
        value = text if equals else next(remaining, "--")
        if not equals and value.startswith("--"):
            raise InputError(f"{flag} needs a value")
        options.append((flag, value))
    return options, others


def is_class(node: Any) -> bool:
    """Whether it is the config of a class, or of a function that makes one."""
    return isinstance(node, dict | Namespace) and "class_path" in node


def short_name(node: Any) -> str:
    return str(node["class_path"] if is_class(node) else node).rpartition(".")[2]


def default_of(node: Any, name: str) -> Any:
    """That of an argument of the class; None if it has none."""
    parameter = _parameters(node).get(name)
    return None if parameter is None or parameter.default is parameter.empty else parameter.default


def _parameters(node: Any) -> Mapping[str, inspect.Parameter]:
    maker = pydoc.locate(node["class_path"])
    return inspect.signature(maker).parameters if callable(maker) else {}


def _index(items: list[Any], step: str, where: str) -> int:
    if not items:
        raise InputError(f"{where} is an empty list")
    if not -len(items) <= int(step) < len(items):
        listed = ", ".join(
            f"{place} {short_name(each) if is_class(each) else each}" for place, each in enumerate(items)
        )
        raise InputError(f"{where} has no place {step}; it has {listed}")
    return int(step) % len(items)


def _arguments_with(node: Any, name: str, where: str) -> Any:
    """The class's `init_args`, in which `name` has its default unless it was given."""
    parameters = _parameters(node)
    takes_others = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    if parameters and name not in parameters and not takes_others:
        raise InputError(f"{where} is {short_name(node)}, which has no {name}; it takes {', '.join(parameters)}")
    if node.get("init_args") is None:
        node["init_args"] = type(node)()
    if name not in node["init_args"]:
        node["init_args"][name] = default_of(node, name)
    return node["init_args"]


def _resolved(parser: ArgumentParser, config: Namespace, path: list[Any]) -> Any:
    """A part of the config, with the values of its interpolations."""
    node: Any = OmegaConf.create(parser.dump(config, skip_validation=True, skip_none=False, skip_link_targets=False))
    for key in path:
        is_dumped_as_text = OmegaConf.is_dict(node) and key not in node  # a Schedule's epochs
        node = node[str(key) if is_dumped_as_text else key]
    return OmegaConf.to_container(node, resolve=True)


def _set(owner: Any, key: Any, value: Any, appends: bool) -> None:
    if appends:
        earlier = owner[key] if isinstance(owner, list) else owner.get(key)
        if not isinstance(earlier, list):
            raise InputError("only a list can be added to")
        value = [*earlier, *(value if isinstance(value, list) else [value])]
    if value is None and isinstance(owner, list) and is_class(owner[key]):
        raise InputError("a place cannot be empty; to turn a transform off, set its p to 0")
    owner[key] = value
