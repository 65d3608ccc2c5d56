"""Pins memory that torch has not allocated, such as a worker's buffer, so that a GPU can copy straight from it."""

import contextlib
import os

import torch
from numpy.typing import NDArray

_PORTABLE = 1  # pinned for every device


def pin_in_place(memory: NDArray) -> bool:
    """Whether the driver has agreed. If not, the loader copies each batch into torch's pinned memory."""
    if not int(torch.cuda.cudart().cudaHostRegister(memory.ctypes.data, memory.nbytes, _PORTABLE)):
        return True
    with contextlib.suppress(RuntimeError):  # CUDA reports the refusal again at the next launch
        torch.ones(1, device="cuda")
    return False


def unpin(memory: NDArray, owner: int) -> None:
    if os.getpid() == owner:  # a forked worker cannot use CUDA
        torch.cuda.cudart().cudaHostUnregister(memory.ctypes.data)
