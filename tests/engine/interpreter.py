"""Triton's interpreter, made to check addresses, and ways to watch what a call launches and leaves to torch."""

import contextlib
import sys
from unittest import mock

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from triton.runtime import interpreter


def _span(tensor):
    """The first byte of a tensor, and the one after its last."""
    last = sum((side - 1) * stride for side, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.element_size() * (tensor.numel() > 0)


@contextlib.contextmanager
def checked_interpreter():
    """Each load and store must lie inside one of the launch's tensors."""
    builder, spans = interpreter.InterpreterBuilder, []
    prepare, load, store = (
        interpreter.GridExecutor._init_args_hst,
        builder.create_masked_load,
        builder.create_masked_store,
    )

    def prepared(self, arguments, options):
        on_host = prepare(self, arguments, options)
        spans[:] = [_span(each) for each in tree_leaves(on_host) if isinstance(each, torch.Tensor)]
        return on_host

    def check(pointers, mask):
        used = pointers.data[np.broadcast_to(mask.data.astype(bool), pointers.data.shape)]
        if used.size:
            low, high = int(used.min()), int(used.max()) + pointers.get_element_ty().primitive_bitwidth // 8
            assert any(start <= low and high <= end for start, end in spans), "an address is out of bounds"

    def checked_load(self, pointers, mask, *others):
        check(pointers, mask)
        return load(self, pointers, mask, *others)

    def checked_store(self, pointers, value, mask, *others):
        check(pointers, mask)
        return store(self, pointers, value, mask, *others)

    def called(self, *arguments, call=interpreter.InterpretedFunction.__call__, **options):
        """The launch has patched the language already, and doing so for each call takes most of the time."""
        is_ours = self.fn.__module__.startswith("lit_aug.")
        return self.rewrite()(*arguments, **options) if is_ours else call(self, *arguments, **options)

    with (
        mock.patch.object(interpreter.GridExecutor, "_init_args_hst", prepared),
        mock.patch.multiple(builder, create_masked_load=checked_load, create_masked_store=checked_store),
        mock.patch.object(interpreter.InterpretedFunction, "__call__", called),
        # Without debugging, the interpreter works its overflow checks out and then drops them.
        mock.patch.object(
            interpreter.interpreter_builder, "options", interpreter.InterpreterOptions(sanitize_overflow=False)
        ),
        np.errstate(all="ignore"),
    ):
        yield


@contextlib.contextmanager
def counted_launches():
    """Gives a list of each launch's arguments. No kernel runs."""
    launches = []
    with mock.patch.object(
        interpreter.GridExecutor, "__call__", lambda self, *arguments, **_: launches.append(arguments)
    ):
        yield launches


class TorchOps(TorchDispatchMode):
    """Collects each op that torch computes, with the shapes that it touches. Views and allocations are left out."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        frame = sys._getframe()
        while frame and frame.f_code.co_filename != interpreter.__file__:
            frame = frame.f_back
        # The interpreter copies its arguments, which a launch does not.
        if not (frame or func.is_view or func.__name__.startswith(("empty", "_unsafe_view"))):
            self.calls.append(
                (func.__name__, [each.shape for each in tree_leaves((args, result)) if torch.is_tensor(each)])
            )
        return result

    def on_pictures(self):
        """Tables and labels have two axes at most. A flat buffer of pictures has one, and is long."""
        return [
            name
            for name, shapes in self.calls
            if any(len(each) > 2 or (len(each) == 1 and each[0] > 999) for each in shapes)
        ]
