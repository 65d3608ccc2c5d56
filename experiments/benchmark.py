"""Times lit_aug beside its peers: a uint8 batch in memory to a float32 batch, drawing included.

python experiments/benchmark.py [WORKLOAD ...] [--rounds 15] [--threads 1]
"""

import argparse
import importlib.metadata
import os
import platform
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import peers
import torch
from workloads import WORKLOADS, photographs

import lit_aug.transforms as T

WARM_UP_ROUNDS = 2
OURS = "lit_aug"
REFERENCE = "lit_aug, torch back end"


def checked_runs(name: str) -> dict[str, Callable[[], Any]]:
    """Ours must agree with the reference back end, and every peer must give a batch of the same kind."""
    count, side, transforms = WORKLOADS[name]
    images = photographs(count, side)
    fast, reference = T.Compose(transforms), T.Compose(transforms, backend="torch")
    result = fast(images, seed=0)
    torch.testing.assert_close(result, reference(images, seed=0), atol=1 / 255, rtol=0)
    others = peers.installed(name, images)
    for peer, run in others.items():
        for ours, theirs in zip(_tensors(result), _tensors(run()), strict=True):
            if sorted(theirs.shape) != sorted(ours.shape) or theirs.dtype != ours.dtype:
                raise RuntimeError(f"{peer} gives {theirs.dtype} {tuple(theirs.shape)} for {name}")
    return {OURS: lambda: fast(images), REFERENCE: lambda: reference(images)} | others


def _tensors(batch: Any) -> list[torch.Tensor]:
    return [torch.as_tensor(part) for part in (batch if isinstance(batch, tuple) else [batch])]


def interleaved(runs: dict[str, Callable[[], Any]], rounds: int) -> dict[str, list[float]]:
    """Milliseconds per run. The libraries take turns, so that a noisy moment falls on all of them."""
    times: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(WARM_UP_ROUNDS + rounds):
        for name, run in runs.items():
            start = time.perf_counter()
            run()
            times[name].append((time.perf_counter() - start) * 1000)
    return {name: values[WARM_UP_ROUNDS:] for name, values in times.items()}


def report(name: str, times: dict[str, list[float]]) -> None:
    medians = {library: statistics.median(values) for library, values in times.items()}
    print(f"\n{name}: median ms (quartiles)")
    for library in sorted(medians, key=medians.__getitem__):
        low, _, high = statistics.quantiles(times[library], n=4)
        print(f"  {library:26}{medians[library]:9.1f}  ({low:.1f} to {high:.1f})")
    if rivals := medians.keys() - {OURS, REFERENCE}:
        fastest = min(rivals, key=medians.__getitem__)
        print(f"  {medians[fastest] / medians[OURS]:.1f} times as fast as {fastest}, the fastest peer", flush=True)


def describe_machine() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    processor = next((line.partition(": ")[2] for line in lines if "model name" in line), platform.processor())
    wanted = ("torch", "numba", "nvidia-dali", *peers.NAMES)
    versions = sorted(
        f"{each.name} {each.version}" for each in importlib.metadata.distributions() if each.name.startswith(wanted)
    )
    return f"{processor}, {torch.get_num_threads()} of {os.cpu_count()} threads; {', '.join(versions)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"any of {', '.join(WORKLOADS)}")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(WORKLOADS):
        parser.error(f"unknown workloads {sorted(unknown)}; choose from {', '.join(WORKLOADS)}")
    torch.set_num_threads(options.threads)
    print(describe_machine())
    for name in options.workloads or WORKLOADS:
        report(name, interleaved(checked_runs(name), options.rounds))


if __name__ == "__main__":
    main()
