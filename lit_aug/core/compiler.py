"""How loops are compiled. Without numba, those that draw and plan still run, slowly, as plain Python."""

import contextlib
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from lit_aug.core import kernel_cache

try:
    import numba
    from numba.extending import register_jitable

    from lit_aug.compat.numba import on_compile
except Exception:  # a broken LLVM or NumPy pairing raises more than ImportError
    numba = None

FORCED_LANES = os.environ.get("LIT_AUG_LANES", "")  # lets tests try the vector width that their processor lacks


def kernel(function: Callable[..., Any]) -> Any:
    """Called from Python. Compiled on first call, and kept on disk where some folder is writable."""
    if numba is None:
        return np.errstate(all="ignore")(function)  # hashes overflow on purpose
    function.__qualname__ += FORCED_LANES
    # No fastmath: it assumes that there is no NaN, and would reorder sums by batch shape.
    compiled = numba.njit(nogil=True, error_model="numpy")(function)
    with contextlib.suppress(Exception):  # no folder is writable, or numba's cache has changed: each run compiles
        from lit_aug.compat.numba_cache import cache_in

        cache_in(kernel_cache, compiled)
    return compiled


def routine(function: Callable[..., Any], **options: bool) -> Any:
    """Called from kernels. It cannot allocate, and in return slicing an array costs no reference count."""
    return function if numba is None else register_jitable(error_model="numpy", **{"_nrt": False} | options)(function)


def allocating(function: Callable[..., Any]) -> Any:
    """A routine that makes arrays."""
    return routine(function, _nrt=True)


def inlined(function: Callable[..., Any]) -> Any:
    """A routine for inner loops."""
    return routine(function, forceinline=True)


def _announce(function: Callable[..., Any]) -> None:
    if str(function.__module__).startswith("lit_aug."):
        kernel_cache.announce_compiling("CPU")


if numba is not None:
    on_compile(_announce)
