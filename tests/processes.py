"""Runs modules as real processes that meet on loopback."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

ENVIRONMENT = {
    "PYTHONPATH": str(Path(__file__).parents[1]),
    "OMP_NUM_THREADS": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "MASTER_ADDR": "127.0.0.1",
    "NCCL_SOCKET_IFNAME": "lo",
}


def run_together(folder, *commands):
    """Each command's exit status, and the output of all. Whatever hangs is killed, and fails the test."""
    log, environment = folder / "output.txt", os.environ | ENVIRONMENT
    for name in ("PL_GLOBAL_SEED", "PL_SEED_WORKERS"):
        environment.pop(name, None)
    with log.open("w") as output:
        options = {"cwd": folder, "env": environment, "stdout": output, "stderr": output, "start_new_session": True}
        processes = [subprocess.Popen([sys.executable, "-m", *command], **options) for command in commands]
    try:
        return [process.wait(300) for process in processes], log.read_text()
    finally:
        for process in processes:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
