"""How every kernel is compiled."""

from collections.abc import Callable
from typing import Any

import numba

# Fused multiply-add only: full fastmath assumes there is no NaN, and would reorder sums by batch shape.
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Callable[..., Any], fastmath: tuple[str, ...] = ("contract",)) -> Any:
    """Compile on first call, and keep the result on disk where some folder is writable.

    The disk cache notices changes to a kernel's own file only, so kernels do not call across files.
    """
    try:
        return numba.njit(cache=True, fastmath=set(fastmath), **_OPTIONS)(function)
    except RuntimeError:  # a read-only install and no home folder
        return numba.njit(fastmath=set(fastmath), **_OPTIONS)(function)


def reduction(function: Callable[..., Any]) -> Any:
    """A kernel whose sums may be reordered, so that they vectorise."""
    return kernel(function, ("contract", "reassoc"))
