"""What the kernels need from below numba's documented extension API. Importing this imports numba."""

from collections.abc import Callable
from typing import Any

from numba import njit, types
from numba.core import cgutils, event
from numba.core.registry import cpu_target

from lit_aug.compat.numba_pipeline import RoutineCompiler


def cpu_features() -> list[str]:
    """Those that numba compiles for, as LLVM names them: `"+avx2"`, `"-avx512bw"`."""
    return cpu_target.target_context.codegen().magic_tuple()[2].split(",")


def on_compile(callback: Callable[[Callable[..., Any]], None]) -> None:
    """From now on, call `callback` with each function that is compiled and not loaded from the cache."""

    class Listener(event.Listener):
        def on_start(self, happening: Any) -> None:
            callback(happening.data["dispatcher"].py_func)

        def on_end(self, happening: Any) -> None:
            pass

    event.register("numba:compile", Listener())


def for_linking(function: Callable[..., Any], **options: Any) -> Any:
    """`njit` for a function that only compiled code calls, which saves most of its compile.

    It is compiled once for each type that it is called with, and not for each constant: LLVM folds those anyway.
    """
    compiled = njit(no_cpython_wrapper=True, pipeline_class=RoutineCompiler, **options)(function)
    compiled._insert = lambda *entry: None  # into the table of calls from Python
    if hasattr(compiled, "get_call_template"):  # not with NUMBA_DISABLE_JIT
        template = compiled.get_call_template
        compiled.get_call_template = lambda kinds, named: template(tuple(map(types.unliteral, kinds)), named)
    return compiled


def declared_function(builder: Any, signature: Any, name: str) -> Any:
    """For an intrinsic: the LLVM function of that name, declared in the module that is being built."""
    return cgutils.get_or_insert_function(builder.module, signature, name)


def array_fields(context: Any, builder: Any, kind: Any, array: Any) -> Any:
    """For an intrinsic: an array's `data`, `itemsize` and `nitems`, as LLVM values."""
    return context.make_array(kind)(context, builder, array)


def borrowed_array(context: Any, builder: Any, kind: Any, **fields: Any) -> Any:
    """For an intrinsic: an array that owns no memory, from its `data`, `shape`, `strides` and `itemsize`."""
    array = context.make_array(kind)(context, builder)
    context.populate_array(array, meminfo=None, **fields)
    return array._getvalue()
