"""Helpers on numba's extension API. Importing this imports numba."""

from collections.abc import Callable
from typing import Any

from llvmlite import binding
from numba import config
from numba.core import cgutils, event


def cpu_features() -> list[str]:
    """Those that numba compiles for, as LLVM names them: `"+avx2"`, `"-avx512bw"`."""
    given = config.CPU_FEATURES
    features = (binding.get_host_cpu_features().flatten() if given is None else given).split(",")
    return [each for each in features if config.ENABLE_AVX or not each.startswith("+avx")]


def on_compile(callback: Callable[[Callable[..., Any]], None]) -> None:
    """From now on, call `callback` with each function that is compiled and not loaded from the cache."""

    class Listener(event.Listener):
        def on_start(self, happening: Any) -> None:
            callback(happening.data["dispatcher"].py_func)

        def on_end(self, happening: Any) -> None:
            pass

    event.register("numba:compile", Listener())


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
