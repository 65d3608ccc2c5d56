"""How every kernel is compiled."""

import os
import sys
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core import event
from numba.core.registry import cpu_target

FEATURES = cpu_target.target_context.codegen().magic_tuple()[2].split(",")
# Lanes wider than a register spill to memory. Tests set the variable to try the width that their processor lacks.
LANES = {"8": 8, "16": 16}.get(os.environ.get("LIT_AUG_LANES", ""), 16 if "+avx512bw" in FEATURES else 8)

# No fastmath: it assumes that there is no NaN, and would reorder sums by batch shape.
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_SOURCES = zlib.crc32(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))


class _Notice(event.Listener):
    """Tells a person at a terminal, once, why the first batch takes so long."""

    given = False

    def on_start(self, happening: Any) -> None:
        if not self.given and str(happening.data["dispatcher"].py_func.__module__).startswith(f"{__package__}."):
            self.given = True
            if sys.stderr and sys.stderr.isatty():
                print("lit_aug is compiling its CPU kernels, and keeps them for later runs.", file=sys.stderr)

    def on_end(self, happening: Any) -> None:
        pass


event.register("numba:compile", _Notice())


def kernel(function: Callable[..., Any]) -> Any:
    """Called from Python. Compiled on first call, and kept on disk where some folder is writable."""
    function.__qualname__ += f"_{_SOURCES:x}_{LANES}"  # the disk cache would notice only the kernel's own file
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # a read-only install and no home folder
        return numba.njit(**_OPTIONS)(function)


def routine(function: Callable[..., Any], **options: bool) -> Any:
    """Called from kernels. It cannot allocate, and in return slicing an array costs no reference count."""
    compiled = numba.njit(_nrt=False, no_cpython_wrapper=True, **_OPTIONS, **options)(function)
    # Numba would compile it anew for each constant that it is given, and LLVM folds those anyway.
    template = compiled.get_call_template
    compiled.get_call_template = lambda kinds, named: template(tuple(map(numba.types.unliteral, kinds)), named)
    return compiled


def inlined(function: Callable[..., Any]) -> Any:
    """A routine for inner loops."""
    return routine(function, forceinline=True)
