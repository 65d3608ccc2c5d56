"""Compiles several kernels at once. numba holds one lock for all compiling, so that takes processes."""

import contextlib
import gc
import os
import select
import signal
import sys
import time
import warnings
from collections.abc import Sequence
from typing import Any

from lit_aug.compat.numba_cache import compile_for, is_missing

KernelCall = tuple[Any, tuple[Any, ...]]  # a kernel, and arguments of the types that it will get


def compile_together(calls: Sequence[KernelCall]) -> None:
    """Bring the kernels into the disk cache, the slowest first. Whatever fails here is compiled when it is called."""
    missing = [call for call in calls if is_missing(*call)]
    count = min(len(missing), len(os.sched_getaffinity(0))) if sys.platform == "linux" else 0  # others fork unsafely
    if count < 2:
        return
    (queue, filling), (ended, alive) = os.pipe(), os.pipe()
    os.write(filling, bytes(range(len(missing))))
    os.close(filling)
    start, helpers = time.monotonic(), list[int]()
    try:
        try:
            helpers.extend(_helper(missing, queue) for _ in range(count - 1))
        except OSError:  # no memory, or no processes left
            pass
        finally:
            os.close(alive)
        _work(missing, queue)
        # A helper may wait for ever for a lock that another thread held at the fork.
        with select.epoll() as watcher:
            watcher.register(ended)
            watcher.poll(10 + 2 * (time.monotonic() - start))
    finally:
        for helper in helpers:
            with contextlib.suppress(OSError):  # where SIGCHLD is ignored, it is gone
                os.kill(helper, signal.SIGKILL)
                os.waitpid(helper, 0)
        os.close(queue)
        os.close(ended)


def _helper(calls: Sequence[KernelCall], queue: int) -> int:
    """A fork has torch and numba loaded already, which would take a new process as long as a kernel."""
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # about other threads
        if process := os.fork():
            return process
    try:
        gc.disable()  # it must not finalize the parent's tensors and loaders
        sys.stderr = None
        _work(calls, queue)
    finally:
        os._exit(0)


def _work(calls: Sequence[KernelCall], queue: int) -> None:
    while number := os.read(queue, 1):
        compile_for(*calls[number[0]])
