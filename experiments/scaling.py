"""The parts of the benchmark that look at lit_aug by itself: growth, threads, device costs and cold start."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import peers
import torch
from device_ops import DeviceOps
from reporting import table
from timing import interleaved
from torch.utils._pytree import tree_leaves
from workloads import WORKLOADS, photographs

import lit_aug.transforms as T

_COLD_START = """
import time, torch
images, times = torch.zeros(64, 3, 256, 256, dtype=torch.uint8, device="{device}"), [time.perf_counter()]
import lit_aug.transforms as T
times.append(time.perf_counter())
pipeline = T.Compose([T.RandomResizedCrop(224), T.RandomAffine(30), T.ColorJitter(0.4, 0.4, 0.4), T.Normalize(0, 1)])
for _ in range(2):
    float(pipeline(images)[0, 0, 0, 0])
    times.append(time.perf_counter())
print(*(f"{{later - earlier:.2f}}" for earlier, later in zip(times, times[1:])))
"""


def growth(rounds: int, device: torch.device) -> str:
    def run(count: int, side: int) -> partial:
        steps = [T.RandomResizedCrop(side * 7 // 8), *WORKLOADS["crop-affine"].transforms[1:]]
        return partial(T.Compose(steps), photographs(64, side).repeat(count // 64, 1, 1, 1).to(device))

    times = interleaved(
        {"64 of 256²": run(64, 256), "640 of 256²": run(640, 256), "64 of 810²": run(64, 810)}, rounds, device
    )
    base = times["64 of 256²"].median
    return table(
        ["crop-affine", "ms", "Growth"], ((name, time, f"{time.median / base:.1f}") for name, time in times.items())
    )


def threads_and_small_batches(names: list[str], rounds: int, device: torch.device) -> str:
    def with_threads(count: int, pipeline: T.Compose, batch: torch.Tensor) -> None:
        torch.set_num_threads(count)
        pipeline(batch)

    rows, before = [], torch.get_num_threads()
    for name in names:
        pipeline, batch = T.Compose(WORKLOADS[name].transforms), WORKLOADS[name].batch().to(device)
        times = interleaved(
            {count: partial(with_threads, count, pipeline, batch) for count in (1, 2)}, 4 * rounds, device
        )
        torch.set_num_threads(before)
        small = (
            interleaved({8: partial(pipeline, batch[:8])}, 20 * rounds, device)[8] if name.startswith("small") else ""
        )
        rows.append((name, times[1], times[2], f"{times[1].median / times[2].median:.2f}", small))
    return table(["Workload", "One thread, ms", "Two threads, ms", "Gain", "A batch of 8, ms"], rows)


def device_costs(names: list[str]) -> str:
    rows = []
    for name in names:
        batch = WORKLOADS[name].batch().to("meta")
        with DeviceOps() as ours:
            output = sum(each.nbytes for each in tree_leaves(T.Compose(WORKLOADS[name].transforms)(batch, seed=0)))
        shares = (f"{size / output:.2f}" for size in (ours.peak_bytes, ours.bytes_written))
        rows.append((name, len(ours.names), _kornias_ops(name, batch), *shares))
    return table(["Workload", "lit_aug's ops", "kornia's ops", "Peak memory / output", "Bytes written / output"], rows)


def _kornias_ops(name: str, batch: torch.Tensor) -> int | str:
    if (kornia := peers.module_of("kornia")) is None:
        return "not installed"
    torch.manual_seed(0)
    try:
        with DeviceOps() as ops:
            kornia.build(name, batch)()
    except (RuntimeError, NotImplementedError):
        return "reads from the device"
    return len(ops.names)


def cold_start(device: torch.device) -> str:
    rows = []
    with tempfile.TemporaryDirectory() as cache:
        for state in ("never compiled", "compiled before"):
            command = [sys.executable, "-c", _COLD_START.format(device=device)]
            environment = os.environ | {"NUMBA_CACHE_DIR": cache, "PYTHONPATH": str(Path(T.__file__).parents[2])}
            done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
            rows.append((state, *done.stdout.split()))
    return table(["Kernels", "Import after torch, s", "First batch, s", "Second batch, s"], rows)
