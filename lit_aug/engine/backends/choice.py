"""The choice among the back ends. A back end only runs what it is given.

Each is a module with `run(chain, source, plan, may_overwrite)` and `paint_hints(instruction, image, plan)`. The tuned
ones are imported on first use, and also say what they can take: `runs_on`, `takes`, `lacks` and `CONVERTS`.
"""

import functools
import importlib
import warnings
from types import ModuleType
from typing import NamedTuple

import torch

from lit_aug.compat.tensors import needs_derivative
from lit_aug.core.errors import InputError, MissingDependencyError
from lit_aug.core.ragged import Picture, values_of
from lit_aug.engine.program import ItemForm, Resampling, SlotAt

BACKENDS = ("auto", "torch", "numba", "triton")
TUNED = {"cpu": "numba", "cuda": "triton"}  # what "auto" takes on each kind of device
_DEVICES = {"numba": "the CPU", "triton": "CUDA"}
_given_up: dict[str, str] = {}  # the back ends that have failed in this process, and why


class Choice(NamedTuple):
    """The back end of a call."""

    backend: str
    reason: str | None = None  # why it is torch, unless that was asked for

    def lacks(self, work: Resampling | SlotAt | str | None, item: ItemForm) -> str | None:
        """Why `work` on `item` falls to torch, if it does. A name is of a step without a kernel."""
        if self.backend == "torch":
            return self.reason
        if isinstance(work, str):
            return f"{self.backend} has no kernel for {work}"
        if isinstance(work, SlotAt) and not work.ops:
            return f"{work.name} is a torch function"
        assert item.dtype is not None
        if item.dtype.itemsize > 8 if item.role == "mask" else item.dtype.is_complex or item.dtype == torch.float64:
            return f"{self.backend} has no kernels for {item.dtype}"
        missing = isinstance(work, SlotAt) and next(
            filter(None, (load(self.backend).lacks(op, item) for op in work.ops)), None
        )
        return f"{self.backend} has no kernel for {missing}" if missing else None

    def converts(self, item: ItemForm) -> bool:
        """Whether a kernel should change the dtype or memory format of a picture that nothing else is done to."""
        return self.backend != "torch" and load(self.backend).CONVERTS and not self.lacks(None, item)


def choose(backend: str, image: Picture, device: torch.device | None = None) -> Choice:
    """The named back end, or for `"auto"` the fastest that can take `image`, on its own device or on `device`."""
    if backend != "auto":
        load(backend)
        return Choice(backend)
    kind = (device or image.device).type
    if (tuned := TUNED.get(kind)) is None:
        return Choice("torch", f"no kernels run on {kind}")
    if needs_gradient(image):
        return Choice("torch", "the image needs a gradient")
    if is_being_traced(image):
        return Choice("torch", "the call is being traced")
    if tuned not in _given_up and isinstance(error := _imported(tuned), Exception):
        give_up(tuned, f"cannot be loaded ({error})")
    return Choice("torch", _given_up[tuned]) if tuned in _given_up else Choice(tuned)


def give_up(backend: str, problem: str) -> None:
    """From now on, `"auto"` takes torch in place of `backend`."""
    _given_up[backend] = f"lit_aug's {backend} kernels {problem}"
    warnings.warn(f"{_given_up[backend]}; using torch", stacklevel=2)


def is_given_up(backend: str) -> bool:
    return backend in _given_up


def require_usable(backend: str, image: Picture) -> None:
    """Refuse an image that a back end which was asked for by name cannot take."""
    if backend in _DEVICES and (needs_gradient(image) or not load(backend).runs_on(image.device)):
        got = "an image that needs a gradient" if needs_gradient(image) else f"an image on {image.device}"
        raise InputError(f"backend={backend!r} runs on {_DEVICES[backend]} without gradients, got {got}; use 'auto'")


def needs_gradient(picture: Picture) -> bool:
    return needs_derivative(values_of(picture))


def is_being_traced(picture: Picture) -> bool:
    """A tracer would record a kernel's output as a constant."""
    return torch.jit.is_tracing() or torch.compiler.is_exporting() or type(values_of(picture)) is not torch.Tensor


def load(backend: str) -> ModuleType:
    if isinstance(module := _imported(backend), Exception):
        raise MissingDependencyError(f"backend={backend!r} cannot be loaded: {module}") from module
    return module


@functools.cache
def _imported(backend: str) -> ModuleType | Exception:
    try:
        return importlib.import_module(f"{__package__}.{backend}")
    except Exception as error:  # a broken LLVM or NumPy pairing raises more than ImportError
        return error
