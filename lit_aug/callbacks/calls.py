"""Sees what a step feeds to its networks and what they return, without changing either."""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import nn
from torchmetrics import Metric, MetricCollection

from lit_aug.compat.tracing import Loss, inside_compiled
from lit_aug.transforms import Transform

_NO_NETWORKS = (Metric, MetricCollection, Transform, Loss)


class ModuleCall(NamedTuple):
    """One call of a module. The root's name is empty."""

    name: str
    module: nn.Module
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    output: Any


class Spy:
    """Stands in for a module's `forward` during one step.

    A forward hook would miss `self.forward(x)`, and under DDP it would see the whole step as the root's call.
    """

    def __init__(self, module: nn.Module) -> None:
        self.module = module
        self.recorders: dict[CallRecorder, str] = {}

    def install(self) -> None:
        self._shadowed = vars(self.module).get("forward")
        self.__wrapped__ = self.module.forward
        vars(self.module)["forward"] = self

    def remove(self) -> None:
        vars(self.module).pop("forward", None)
        if self._shadowed is not None:
            vars(self.module)["forward"] = self._shadowed

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        for recorder in self.recorders:
            recorder.depth += 1
        try:
            output = self.__wrapped__(*args, **kwargs)
        finally:
            for recorder in self.recorders:
                recorder.depth -= 1
        for recorder, name in self.recorders.items():
            if recorder.depth == 0:
                recorder.calls.append(ModuleCall(name, self.module, args, kwargs, output))
        return output

    def __reduce__(self) -> tuple[Callable, tuple[Any, ...]]:
        """A model that is copied or pickled in mid-step gets its own `forward`."""
        return _itself, (self.__wrapped__,)


class CallRecorder:
    """Keeps the outermost calls of some modules between `start` and `stop`."""

    def __init__(self) -> None:
        self.calls: list[ModuleCall] = []
        self.depth = 0
        self._spies: list[Spy] = []
        self._known: dict[nn.Module, Spy] = {}  # a new spy at every step would make torch.compile start again

    def start(self, modules: dict[str, nn.Module]) -> None:
        self.stop()
        for name, module in modules.items():
            if not isinstance(spy := vars(module).get("forward"), Spy):
                spy = self._known.setdefault(module, Spy(module))
                spy.install()
            if self not in spy.recorders:
                spy.recorders[self] = name
                self._spies.append(spy)

    def end_at_backward(self) -> None:
        """What follows a backward pass repeats the step: LBFGS, SAM, activation checkpointing."""
        if self.calls:
            self._release()

    def stop(self) -> list[ModuleCall]:
        """Put the modules back as they were, and return the calls."""
        self._release()
        calls, self.calls = self.calls, []
        return calls

    def close(self) -> None:
        self.stop()
        self._known.clear()

    def _release(self) -> None:
        for spy in self._spies:
            del spy.recorders[self]
            if not spy.recorders:
                spy.remove()
        self._spies = []


def unwrapped(module: nn.Module) -> nn.Module:
    """The model inside `torch.compile` and data-parallel wrappers."""
    if isinstance(module, nn.parallel.DistributedDataParallel | nn.DataParallel):
        return unwrapped(module.module)
    inner = inside_compiled(module)
    return module if inner is None else unwrapped(inner)


def has_forward(module: nn.Module) -> bool:
    """Whether `module` has more than the placeholder of `nn.Module` or of `LightningModule`."""
    owner = next(kind for kind in type(module).__mro__ if "forward" in vars(kind))
    return not (owner is nn.Module or owner.__name__ == "LightningModule")


def has_weights(module: nn.Module) -> bool:
    return next(module.parameters(), None) is not None


def networks_in(module: nn.Module, prefix: str = "") -> dict[str, nn.Module]:
    """The children that could be networks, by name, with lists and dicts of modules opened."""
    found: dict[str, nn.Module] = {}
    for name, child in module.named_children():
        if isinstance(child, _NO_NETWORKS):
            continue
        is_container = isinstance(child, nn.ModuleList | nn.ModuleDict)
        found |= networks_in(child, f"{prefix}{name}.") if is_container else {prefix + name: child}
    return found


def _itself(value: Any) -> Any:
    return value
