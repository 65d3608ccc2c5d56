"""How loops are compiled. Without numba, those that draw and plan still run, slowly, as plain Python."""

import functools
import os
import sys
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

try:
    import numba
    from numba.core import event
except Exception:  # a broken LLVM or NumPy pairing raises more than ImportError
    numba = None

# No fastmath: it assumes that there is no NaN, and would reorder sums by batch shape.
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
FORCED_LANES = os.environ.get("LIT_AUG_LANES", "")  # lets tests try the vector width that their processor lacks
_PACKAGE = Path(__file__).parents[1]
# Besides a kernel's own folder, the files whose numbers are compiled into it.
_SHARED = [_PACKAGE / name for name in ("core/compiler.py", "engine/ops.py", "engine/table.py")]


@functools.cache
def _checksum(folder: Path) -> int:
    return zlib.crc32(b"".join(path.read_bytes() for path in [*_SHARED, *sorted(folder.glob("*.py"))]))


@functools.cache
def _announce_compiling() -> None:
    """Tell a person at a terminal, once, why the first batch takes so long."""

    class Notice(event.Listener):
        given = False

        def on_start(self, happening: Any) -> None:
            if not self.given and str(happening.data["dispatcher"].py_func.__module__).startswith(f"{_PACKAGE.name}."):
                self.given = True
                if sys.stderr and sys.stderr.isatty():
                    print("lit_aug is compiling its CPU kernels, and keeps them for later runs.", file=sys.stderr)

        def on_end(self, happening: Any) -> None:
            pass

    event.register("numba:compile", Notice())


def kernel(function: Callable[..., Any]) -> Any:
    """Called from Python. Compiled on first call, and kept on disk where some folder is writable."""
    if numba is None:
        return np.errstate(all="ignore")(function)  # hashes overflow on purpose
    _announce_compiling()
    # The disk cache would notice only the kernel's own file.
    function.__qualname__ += f"_{_checksum(Path(function.__code__.co_filename).parent):x}{FORCED_LANES}"
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # a read-only install and no home folder
        return numba.njit(**_OPTIONS)(function)


def routine(function: Callable[..., Any], **options: bool) -> Any:
    """Called from kernels. It cannot allocate, and in return slicing an array costs no reference count."""
    if numba is None:
        return function
    compiled = numba.njit(_nrt=False, no_cpython_wrapper=True, **_OPTIONS, **options)(function)
    if hasattr(compiled, "get_call_template"):  # not with NUMBA_DISABLE_JIT
        # Numba would compile it anew for each constant that it is given, and LLVM folds those anyway.
        template = compiled.get_call_template
        compiled.get_call_template = lambda kinds, named: template(tuple(map(numba.types.unliteral, kinds)), named)
    return compiled


def inlined(function: Callable[..., Any]) -> Any:
    """A routine for inner loops."""
    return routine(function, forceinline=True)
