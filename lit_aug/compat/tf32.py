"""Turns reduced-precision float32 off for a while.

Torch has two sets of flags for this, and reading the older set raises whenever the newer one disagrees with it.
"""

import contextlib
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch

_backends: Any = torch.backends
_NEWER = (
    _backends.cuda.matmul,
    _backends.cudnn.conv,
    _backends.cudnn.rnn,
    _backends.mkldnn.matmul,
    _backends.mkldnn.conv,
)
# How each older flag is read and written, and its value for full precision.
_OLDER: tuple[tuple[Callable, Callable, Any], ...] = (
    (torch.get_float32_matmul_precision, torch.set_float32_matmul_precision, "highest"),
    (partial(getattr, _backends.cudnn, "allow_tf32"), partial(setattr, _backends.cudnn, "allow_tf32"), False),
)


@contextlib.contextmanager
def full_precision() -> Iterator[None]:
    """Both sets of flags stay as readable as they were, inside the block and after it."""
    newer = [(kind, kind.fp32_precision) for kind in _NEWER]
    older = [(write, value, full) for read, write, full in _OLDER if (value := _quietly(read)) not in (None, full)]
    try:
        for write, _, full in older:
            _quietly(write, full)
        for kind, precision in newer:
            if precision in ("tf32", "bf16"):
                kind.fp32_precision = "ieee"
        yield
    finally:
        for write, value, _ in older:
            _quietly(write, value)
        for kind, precision in newer:
            if kind.fp32_precision != precision:
                kind.fp32_precision = precision


def _quietly(access: Callable, *value: Any) -> Any:
    """None if the user has set the newer flags. Torch 2.9 also warns of any use of the older ones."""
    with contextlib.suppress(RuntimeError), warnings.catch_warnings(action="ignore"):
        return access(*value)
