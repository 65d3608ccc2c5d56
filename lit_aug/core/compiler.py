"""How loops are compiled. Without numba, those that draw and plan still run, slowly, as plain Python.

In compiled code, an array's index must not be negative.
"""

import functools
import os
import sys
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from lit_aug.core import kernel_cache

try:
    import numba

    from lit_aug.compat.numba import for_linking, on_compile
    from lit_aug.compat.numba_cache import cache_in
    from lit_aug.compat.numba_pipeline import KernelCompiler
except Exception:  # a broken LLVM or NumPy pairing raises more than ImportError
    numba = None

# No fastmath: it assumes that there is no NaN, and would reorder sums by batch shape.
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
FORCED_LANES = os.environ.get("LIT_AUG_LANES", "")  # lets tests try the vector width that their processor lacks
_PACKAGE = Path(__file__).parents[1]
# Besides a kernel's own folder, the files whose numbers are compiled into it.
_SHARED = [_PACKAGE / name for name in ("core/compiler.py", "engine/ops.py", "engine/table.py")]
_SHARED += sorted(_PACKAGE.glob("compat/numba*.py"))


@functools.cache
def _checksum(folder: Path) -> int:
    return zlib.crc32(b"".join(path.read_bytes() for path in [*_SHARED, *sorted(folder.glob("*.py"))]))


@functools.cache
def _announce_compiling() -> None:
    """Tell a person at a terminal, once, why the first batch takes so long."""
    given = False

    def notice(function: Callable[..., Any]) -> None:
        nonlocal given
        if not given and str(function.__module__).startswith(f"{_PACKAGE.name}."):
            given = True
            if sys.stderr and sys.stderr.isatty():
                print("lit_aug is compiling its CPU kernels, and keeps them for later runs.", file=sys.stderr)

    on_compile(notice)


def kernel(function: Callable[..., Any]) -> Any:
    """Called from Python. Compiled on first call, and kept on disk where some folder is writable."""
    if numba is None:
        return np.errstate(all="ignore")(function)  # hashes overflow on purpose
    _announce_compiling()
    # The disk cache would notice only the kernel's own file.
    function.__qualname__ += f"_{_checksum(Path(function.__code__.co_filename).parent):x}{FORCED_LANES}"
    compiled = numba.njit(pipeline_class=KernelCompiler, **_OPTIONS)(function)
    cache_in(kernel_cache, compiled)
    return compiled


def routine(function: Callable[..., Any], **options: bool) -> Any:
    """Called from kernels. It cannot allocate, and in return slicing an array costs no reference count."""
    return function if numba is None else for_linking(function, **_OPTIONS, **{"_nrt": False} | options)


def allocating(function: Callable[..., Any]) -> Any:
    """A routine that makes arrays."""
    return routine(function, _nrt=True)


def inlined(function: Callable[..., Any]) -> Any:
    """A routine for inner loops."""
    return routine(function, forceinline=True)
