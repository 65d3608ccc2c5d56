"""Times calls against each other."""

import importlib.metadata
import os
import platform
import random
import statistics
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch

WARM_UP_ROUNDS = 2
_LIBRARIES = (
    "torch",
    "numba",
    "triton",
    "nvidia-dali",
    "kornia",
    "albumentations",
    "batchgenerators",
    "monai",
    "opencv",
    "scikit-image",
)


class Time(NamedTuple):
    """Quartiles, in milliseconds."""

    low: float
    median: float
    high: float

    def __str__(self) -> str:
        digits = 2 if self.median < 3 else 1 if self.median < 100 else 0
        return f"{self.median:.{digits}f} ({self.low:.{digits}f} to {self.high:.{digits}f})"


def interleaved(
    runs: Mapping[Any, Callable[[], Any]],
    rounds: int,
    device: torch.device,
    clock: Callable[[], float] = time.perf_counter,
) -> dict[Any, Time]:
    """The calls take turns in a new order each round, so that noise and cold caches fall on all of them."""
    wait = torch.get_device_module(device).synchronize
    times: dict[Any, list[float]] = {name: [] for name in runs}
    order = random.Random(0)
    for _ in range(WARM_UP_ROUNDS + rounds):
        for name, run in order.sample(list(runs.items()), len(runs)):
            wait(device)
            start = clock()
            run()
            wait(device)
            times[name].append((clock() - start) * 1000)
    return {
        name: Time(*statistics.quantiles(each[WARM_UP_ROUNDS:], method="inclusive")) for name, each in times.items()
    }


def hardware(device: torch.device) -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    processor = next((line.partition(": ")[2] for line in lines if "model name" in line), platform.processor())
    card = f"{torch.cuda.get_device_name(device)}; " if device.type == "cuda" else ""
    vectors = torch.backends.cpu.get_cpu_capability()
    return f"{card}{processor} ({vectors}), {torch.get_num_threads()} of {os.cpu_count()} threads"


def versions() -> str:
    found = {each.name: each.version for each in importlib.metadata.distributions()}
    return ", ".join(f"{name} {found[name]}" for name in sorted(found) if name.startswith(_LIBRARIES))
