"""Chooses the back end for a stage. Kernels are imported on first use."""

import functools
import importlib
import warnings
from types import ModuleType

import torch
from torch import Tensor

from lit_aug.core.errors import InputError, MissingDependencyError
from lit_aug.engine import lab, torch_backend
from lit_aug.engine.fusion import Stage
from lit_aug.engine.lab import Hints

BACKENDS = ("auto", "torch", "numba", "triton")
_DEVICES = {"numba": "the CPU", "triton": "CUDA"}


def run_stage(image: Tensor, stage: Stage, backend: str) -> Tensor:
    return (_kernels_for(image, backend) or torch_backend).run_stage(image, stage)


def paint_hints(image: Tensor, hints: Hints, backend: str) -> tuple[Tensor, Tensor]:
    return (_kernels_for(image, backend) or lab).paint_hints(image, hints)


def _kernels_for(image: Tensor, backend: str) -> ModuleType | None:
    """The named back end, or for `"auto"` the fastest that can take `image`. None is torch."""
    needs_gradient = _needs_gradient(image)
    if backend in _DEVICES:
        kernels = _load(backend)
        if isinstance(kernels, Exception):
            raise MissingDependencyError(f"backend={backend!r} cannot be loaded: {kernels}") from kernels
        if needs_gradient or not kernels.runs_on(image.device):
            got = "an image that needs a gradient" if needs_gradient else f"an image on {image.device}"
            raise InputError(
                f"backend={backend!r} runs on {_DEVICES[backend]} without gradients, got {got}; use 'auto'"
            )
        return kernels
    wants_kernels = backend == "auto" and image.device.type == "cpu" and not needs_gradient
    return _numba_or_warning() if wants_kernels and not _is_being_traced(image) else None


def _needs_gradient(image: Tensor) -> bool:
    """Backward, forward, or under `torch.func`."""
    if (image.requires_grad and torch.is_grad_enabled()) or torch._C._are_functorch_transforms_active():
        return True
    return image.dtype != torch.uint8 and torch.autograd.forward_ad.unpack_dual(image).tangent is not None


def _is_being_traced(image: Tensor) -> bool:
    """A tracer would record a kernel's output as a constant."""
    return torch.jit.is_tracing() or torch.compiler.is_exporting() or type(image) is not Tensor


@functools.cache
def _load(backend: str) -> ModuleType | Exception:
    try:
        return importlib.import_module(f"lit_aug.engine.{backend}_backend")
    except Exception as error:  # a broken LLVM or NumPy pairing raises more than ImportError
        return error


@functools.cache
def _numba_or_warning() -> ModuleType | None:
    kernels = _load("numba")
    if isinstance(kernels, Exception):
        warnings.warn(f"lit_aug's numba kernels cannot be loaded ({kernels}); using torch", stacklevel=2)
        return None
    return kernels
