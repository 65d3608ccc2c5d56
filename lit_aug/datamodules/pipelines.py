"""The forms that a data module's pipeline argument takes, and the one `Compose` that a batch goes through."""

import copy
import math
from collections import UserDict
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

from torch import nn

from lit_aug import transforms as T
from lit_aug.core import checks
from lit_aug.core.errors import InputError
from lit_aug.core.nested import Key
from lit_aug.datamodules.schedule import Schedule, as_compose
from lit_aug.datasets.images.decode import AtLeast
from lit_aug.transforms._compose import Container

Pipeline = nn.Module | list[nn.Module] | None
Pipelines = nn.Module | list[nn.Module] | dict[str, Pipeline] | None
LoadSize = int | Literal["auto"] | None

_HEADROOM = 2  # a random crop of a quarter of the area still has a source pixel for each of its own


class ByLoader(UserDict[Key, T.Compose | Schedule | None]):
    """One pipeline for each loader of a dict. An entry that is assigned takes effect."""

    def __init__(self, name: str, backend: str, pipelines: Mapping[Key, Any]) -> None:
        self.name, self.backend = name, backend
        super().__init__(pipelines)

    def __setitem__(self, key: Key, transform: Any) -> None:
        self.data[key] = _checked_one(f"{self.name}[{key!r}]", transform, self.backend)

    def check_keys(self, split: str, keys: Iterable[Key | None]) -> None:
        if set(keys := list(keys)) != set(self):
            found = "no dict of loaders" if None in keys else f"the loaders {list(dict.fromkeys(keys))}"
            hint = "; for epochs, write lit_aug.Schedule({...})" if all(str(key).isdigit() for key in self) else ""
            raise InputError(f"{self.name} has pipelines for {list(self)}, but {split} has {found}{hint}")


Checked = T.Compose | Schedule | ByLoader | None


def checked(name: str, transform: Any, backend: str) -> Checked:
    """The argument `name` in its stored form, with `backend` wherever it names none."""
    if not isinstance(transform, Mapping):
        return _checked_one(name, transform, backend)
    if "class_path" in transform or "_target_" in transform:
        raise InputError(f"{name} must be built already, got the config {dict(transform)!r:.200}")
    return ByLoader(name, backend, transform)


def select(pipelines: Checked, epoch: int, loader: Key | None) -> T.Compose | None:
    if isinstance(pipelines, ByLoader):
        if loader not in pipelines:
            raise InputError(
                f"{pipelines.name} has pipelines for {list(pipelines)}, but none for the loader {loader!r}"
            )
        pipelines = pipelines[loader]  # type: ignore[index]
    return pipelines.at(epoch) if isinstance(pipelines, Schedule) else pipelines


def members(pipelines: Checked, loader: Key | None = None) -> list[T.Compose | None]:
    """Every pipeline that a batch may meet, of all loaders or of one."""
    if isinstance(pipelines, ByLoader):
        return [each for key in pipelines if loader in (None, key) for each in members(pipelines[key])]
    return list(pipelines.pipelines.values()) if isinstance(pipelines, Schedule) else [pipelines]


def mapped(pipelines: Any, change: Callable[[T.Compose], T.Compose]) -> Any:
    """The same form, with each `Compose` changed. What does not change is not copied."""
    if not isinstance(pipelines, ByLoader | Schedule):
        return None if pipelines is None else change(pipelines)
    old: Mapping[Any, Any] = pipelines if isinstance(pipelines, ByLoader) else pipelines.pipelines
    new = {key: mapped(each, change) for key, each in old.items()}
    if all(new[key] is old[key] for key in old):
        return pipelines
    return ByLoader(pipelines.name, pipelines.backend, new) if isinstance(pipelines, ByLoader) else Schedule(new)


def structure(transform: Any) -> list[Any]:
    """The members and options of each container in a pipeline. A copy shares all else with its original."""
    modules = transform.modules() if isinstance(transform, T.Compose | Schedule) else ()
    options = ("roles", "spacing", "backend", "channels_last", "flip_pairs", "fuse", "p", "views")
    return [[*each, *map(vars(each).get, options)] for each in modules if isinstance(each, Container)]


def with_backend(pipeline: T.Compose, old: str, new: str) -> T.Compose:
    """`pipeline`, or if it has the back end `old` a copy with `new`. The transforms in it are shared."""
    if old == new or pipeline.backend != old:
        return pipeline
    other = copy.copy(pipeline)
    vars(other)["backend"] = new
    return other


def checked_load_size(load_size: Any) -> Any:
    return load_size if load_size in ("auto", None) else checks.integer("load_size", load_size, 1)


def useful_size(pipelines: Iterable[T.Compose | None], resizes: bool = False) -> int | None:
    """The short side beyond which none of `pipelines` gains; None if one counts in the photograph's pixels."""
    side = max(math.inf if each is None else each.needed_side(math.inf) for each in pipelines)
    return None if side == math.inf else (int if resizes else AtLeast)(_HEADROOM * int(side))


def lacks_pixels(pipeline: T.Compose | None, load_size: int) -> bool:
    """Whether `pipeline` would enlarge what was shrunk to `load_size`, or count in its pixels."""
    useful = useful_size([pipeline])
    return useful is None or useful > _HEADROOM * load_size


def _checked_one(name: str, transform: Any, backend: str) -> T.Compose | Schedule | None:
    if isinstance(transform, Schedule) and not name.startswith("train"):
        raise InputError(f"{name} cannot be a Schedule: evaluating a checkpoint has no epoch to choose by")
    given = transform if isinstance(transform, Schedule) else as_compose(name, transform)
    return mapped(given, lambda pipeline: with_backend(pipeline, "auto", backend))
