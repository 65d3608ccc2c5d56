"""The parts of the benchmark that look at lit_aug by itself: profile, threads, growth, device costs, cold start."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest import mock

import peers
import torch
from device_ops import DeviceOps
from reporting import table
from timing import WARM_UP_ROUNDS, interleaved
from torch.utils._pytree import tree_leaves
from workloads import WORKLOADS, photographs

import lit_aug.transforms as T

_CPU = torch.device("cpu")
_COLD_START = """
import time, torch
start = time.perf_counter()
import lit_aug.transforms as T
times = [time.perf_counter() - start]
from workloads import WORKLOADS
workload = WORKLOADS["{name}"]
pipeline, batch = T.Compose(workload.transforms), workload.inputs(workload.batch().to("{device}"))
for seed in range(2):
    start = time.perf_counter()
    float(pipeline(batch, seed=seed)[0][0, 0, 0, 0])
    times.append(time.perf_counter() - start)
print(*(f"{{each:.2f}}" for each in times))
"""


def _call_of(name: str) -> Callable[[], object]:
    workload = WORKLOADS[name]
    return partial(T.Compose(workload.transforms), workload.inputs(workload.batch()))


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


def threads(names: list[str], rounds: int) -> str:
    """On the CPU. A matrix product, which has no serial part, shows what the second core is worth."""

    def with_threads(count: int, run: Callable[[], object]) -> None:
        torch.set_num_threads(count)
        run()

    def row(name: str, run: Callable[[], object]) -> list[object]:
        runs = {count: partial(with_threads, count, run) for count in (1, 2)}
        one, two = interleaved(runs, 4 * rounds, _CPU).values()
        return [name, one, two, f"{one.median / two.median:.2f}"]

    before, square = torch.get_num_threads(), torch.rand(768, 768)
    rows = [row(name, _call_of(name)) for name in names]
    rows.append(row("control: `torch.mm`", partial(torch.mm, square, square)))
    torch.set_num_threads(before)
    return table(["Workload", "One thread, ms", "Two threads, ms", "Gain"], rows)


def profile(names: list[str], rounds: int) -> str:
    """On the CPU: each kernel's time in a batch. The rest is Python and NumPy."""
    rows = []
    for name in names:
        run = _call_of(name)
        shares = [_kernel_times(run) for _ in range(WARM_UP_ROUNDS + 4 * rounds)][WARM_UP_ROUNDS:]
        medians = {part: statistics.median(each[part] for each in shares) for part in set().union(*shares)}
        whole, python = medians.pop("all"), medians.pop("python")
        kernels = ", ".join(f"{part} {ms:.1f}" for part, ms in Counter(medians).most_common() if ms >= 0.15)
        rows.append((name, f"{whole:.1f}", f"{python:.1f}", kernels))
    return table(["Workload", "All, ms", "Python and NumPy", "Kernels"], rows)


def _kernel_times(run: Callable[[], object]) -> Counter[str]:
    from numba.core.registry import CPUDispatcher

    times, call = Counter[str](), CPUDispatcher.__call__

    def timed(kernel: CPUDispatcher, *arguments: object) -> object:
        start, result = time.perf_counter(), call(kernel, *arguments)
        times[kernel.__name__.lstrip("_")] += 1000 * (time.perf_counter() - start)
        return result

    with mock.patch.object(CPUDispatcher, "__call__", timed):
        start = time.perf_counter()
        run()
        whole = 1000 * (time.perf_counter() - start)
    return times + Counter(all=whole, python=whole - times.total())


def small_batches(names: list[str], rounds: int, device: torch.device) -> str:
    """With so few pixels, nearly all of the time is the host's."""
    rows, backends = [], ["auto", "torch"]
    for name in (name for name in names if name.startswith("small")):
        batch = WORKLOADS[name].batch()[:8].to(device)
        runs = (partial(T.Compose(WORKLOADS[name].transforms, backend=each), batch) for each in backends)
        rows.append((name, *(interleaved({8: run}, 40 * rounds, device)[8] for run in runs)))
    return table(["A batch of 8", *(f'`backend="{each}"`, ms' for each in backends)], rows)


def device_costs(names: list[str]) -> str:
    rows = []
    for name in names:
        batch = WORKLOADS[name].batch().to("meta")
        with DeviceOps() as ours:
            output = sum(each.nbytes for each in tree_leaves(T.Compose(WORKLOADS[name].transforms)(batch, seed=0)))
        shares = (f"{size / output:.2f}" for size in (ours.peak_bytes, sum(ours.on_pixels(output))))
        rows.append((name, len(ours.names), len(ours.on_pixels(output)), _kornias_ops(name, batch), *shares))
    return table(
        [
            "Workload",
            "lit_aug's ops",
            "Those on pixels",
            "kornia's ops",
            "Peak memory / output",
            "Bytes written / output",
        ],
        rows,
    )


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
    rows, path = [], os.pathsep.join(map(str, [Path(T.__file__).parents[2], Path(__file__).parent]))
    for name in ("imagenet", "imagenet-v2"):
        with tempfile.TemporaryDirectory() as cache:
            for state in ("never compiled", "compiled before"):
                command = [sys.executable, "-c", _COLD_START.format(name=name, device=device)]
                environment = os.environ | {"NUMBA_CACHE_DIR": cache, "PYTHONPATH": path}
                done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
                rows.append((name, state, *done.stdout.split()))
    return table(["Workload", "Kernels", "Import after torch, s", "First batch, s", "Second batch, s"], rows)
