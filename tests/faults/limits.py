"""Real faults, for this process or a fork of it."""

import contextlib
import logging
import os
import signal

import pytest
import torch

resource = pytest.importorskip("resource")


@contextlib.contextmanager
def disk_full_after(size):
    """A write past `size` bytes of any file fails."""
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, usual[1]))
    logging.disable(logging.INFO)  # pytest captures Lightning's log in a file, which would be full too
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)


def killed_after(size, write):
    """Runs `write` in a process that the system kills once it has written `size` bytes of a file."""
    if not (child := os.fork()):
        try:
            torch.set_num_threads(1)  # the parent's threads are not in the fork
            signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            with disk_full_after(size):
                write()
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGXFSZ
