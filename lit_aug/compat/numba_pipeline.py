"""A shorter way through numba's compiler, for the plain loops that kernels are. Importing this imports numba.

Passes for features that no kernel uses are left out, an operator is typed once for each pair of types, and a routine
is optimised only as part of the kernel that calls it.
"""

import contextlib
import gc
from collections.abc import Iterator
from typing import Any

from llvmlite import binding
from numba import types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.typed_passes import NativeLowering

from lit_aug.compat.numba_indexing import DirectIndexing

# For closures, `with`, `raise`, array expressions, unrolling and branches on types.
_UNUSED_PASSES = {
    *("WithLifting", "InlineClosureLikes", "RewriteDynamicRaises", "MakeFunctionToJitFunction", "InlineInlinables"),
    *("FindLiterallyCalls", "LiteralUnroll", "LiteralPropagationSubPipelinePass", "NopythonRewrites"),
    *("DeadBranchPrune", "RewriteSemanticConstants"),
}
_signatures: dict[Any, Any] = {}


class _KernelLibrary(JITCodeLibrary):
    def _optimize_functions(self, module: Any) -> None:
        """Only tidy up. The whole kernel is optimised once its routines are linked in."""
        if not hasattr(self._codegen, "_pass_builder"):  # before numba 0.62
            super()._optimize_functions(module)
            return
        module.data_layout = self._codegen._data_layout
        for function in (each for each in module.functions if not each.is_declaration):
            passes = binding.create_new_function_pass_manager()
            passes.add_sroa_pass()
            passes.add_simplify_cfg_pass()
            passes.add_instruction_combine_pass()
            passes.run(function, self._codegen._pass_builder(opt=1))


class _RoutineLibrary(_KernelLibrary):
    """Keeps a function as LLVM's IR. The kernel that links it in makes the only machine code."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalize_dynamic_globals()
        self._finalized = True


class _Lean(Compiler):
    def define_pipelines(self) -> Any:
        (manager,) = super().define_pipelines()
        kept = [(each, about) for each, about in manager.passes if each.__name__ not in _UNUSED_PASSES]
        manager.passes = [(DirectIndexing if each is NativeLowering else each, about) for each, about in kept]
        manager.finalize()
        return [manager]


class KernelCompiler(_Lean):
    """The `pipeline_class` of a function that Python calls."""

    def compile_extra(self, function: Any) -> Any:
        self.state.library = _KernelLibrary(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        with _without_collector(), _remembering_operators(self.state.typingctx):
            return super().compile_extra(function)


class RoutineCompiler(_Lean):
    """The `pipeline_class` of a function that only kernels call."""

    def compile_extra(self, function: Any) -> Any:
        state = self.state
        state.library, state.flags.no_compile = _RoutineLibrary(state.targetctx.codegen(), function.__qualname__), True
        result = super().compile_extra(function)
        result = result._replace(entry_point=object())  # what callers look it up by
        state.targetctx.insert_user_function(result.entry_point, result.fndesc, [result.library])
        return result


@contextlib.contextmanager
def _without_collector() -> Iterator[None]:
    """It would walk all of torch again and again."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@contextlib.contextmanager
def _remembering_operators(context: Any) -> Iterator[None]:
    """numba tries dozens of rules for each `+`. Its lock keeps other threads from compiling meanwhile."""
    resolve = context.resolve_function_type

    def remembered(function: Any, kinds: Any, named: Any) -> Any:
        is_operator = getattr(function, "__module__", None) == "_operator" and not isinstance(function, types.Type)
        if named or not is_operator:
            return resolve(function, kinds, named)
        if (key := (function, *kinds)) not in _signatures:
            _signatures[key] = resolve(function, kinds, named)
        return _signatures[key]

    context.resolve_function_type = remembered
    try:
        yield
    finally:
        context.resolve_function_type = resolve
