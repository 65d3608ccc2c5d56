"""Chooses the back end for a stage. Kernels are imported on first use."""

import functools
import importlib
import warnings
from types import ModuleType

import torch
from torch import Tensor

from lit_aug.core.errors import InputError, MissingDependencyError
from lit_aug.engine import torch_backend
from lit_aug.engine.fusion import Stage
from lit_aug.engine.lab import Hints

BACKENDS = ("auto", "torch", "numba")


def run_stage(image: Tensor, stage: Stage, backend: str) -> Tensor:
    return (_kernels_for(image, backend) or torch_backend).run_stage(image, stage)


def paint_hints(image: Tensor, hints: Hints, backend: str) -> tuple[Tensor, Tensor]:
    kernels = _kernels_for(image, backend)
    return hints.paint(image) if kernels is None else kernels.paint_hints(image, hints)


def _kernels_for(image: Tensor, backend: str) -> ModuleType | None:
    """The named back end, or for `"auto"` the fastest that can take `image`. None is torch."""
    needs_gradient = image.requires_grad and torch.is_grad_enabled()
    if backend == "numba":
        if needs_gradient or image.device.type != "cpu":
            got = "an image that needs a gradient" if needs_gradient else f"an image on {image.device}"
            raise InputError(f"backend='numba' runs on the CPU without gradients, got {got}; use 'auto'")
        kernels = _load_numba()
        if isinstance(kernels, Exception):
            raise MissingDependencyError(f"backend='numba' cannot be loaded: {kernels}") from kernels
        return kernels
    wants_kernels = backend == "auto" and image.device.type == "cpu" and not needs_gradient
    return _numba_or_warning() if wants_kernels and not _is_being_traced(image) else None


def _is_being_traced(image: Tensor) -> bool:
    """A tracer would record a kernel's output as a constant."""
    return torch.jit.is_tracing() or torch.compiler.is_exporting() or type(image) is not Tensor


@functools.cache
def _load_numba() -> ModuleType | Exception:
    try:
        return importlib.import_module("lit_aug.engine.numba_backend")
    except Exception as error:  # a broken LLVM or NumPy pairing raises more than ImportError
        return error


@functools.cache
def _numba_or_warning() -> ModuleType | None:
    kernels = _load_numba()
    if isinstance(kernels, Exception):
        warnings.warn(f"lit_aug's numba kernels cannot be loaded ({kernels}); using torch", stacklevel=2)
        return None
    return kernels
