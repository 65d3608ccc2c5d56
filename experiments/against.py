"""Times this checkout beside another: the host's share of the GPU path, and whole batches on the CPU.

python experiments/against.py CHECKOUT

Each checkout has a process of its own with recycled memory, and they take turns. No GPU is needed: we run on Triton
with its launches left out, and the other runs its torch back end on the meta device. For both, the time inside
torch's ops is taken off, since a GPU would spend it.
"""

import argparse
import contextlib
import inspect
import json
import os
import pkgutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from reporting import table
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map

_FIRST_COMPILE = """
import json, sys, time, torch
from lit_aug.core.config import from_config
pipeline, batch = from_config(json.loads(sys.argv[1])), torch.load(sys.argv[2])
start = time.perf_counter()
for seed in range(8):
    pipeline(batch, seed=seed)
print(time.perf_counter() - start)
"""
HOST_RECIPES = ("imagenet", "imagenet-v2", "bicubic-randaug", "simclr")
RECYCLED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "4000000000"}
_HOST_BATCH, _CALLS_A_TURN, _WARM_UP_TURNS = (256, 3, 256, 256), 5, 2


class _InsideTorch(TorchDispatchMode):
    seconds = 0.0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        start = time.perf_counter()
        result = func(*args, **(kwargs or {}))
        self.seconds += time.perf_counter() - start
        return result


def _serve() -> None:
    """For each line that names a job, print the median milliseconds of a few calls. It uses only released names."""
    from triton.runtime.interpreter import GridExecutor

    from lit_aug.core.config import from_config

    GridExecutor.__call__ = lambda *arguments, **options: None
    torch.set_num_threads(1)
    job = None
    for turn, line in enumerate(sys.stdin):
        if line != job:
            job, (config, path, device, host_only) = line, json.loads(line)
            pipeline, batch = from_config(config), tree_map(lambda item: item.to(device), torch.load(path))  # noqa: B023
        times = []
        for call in range(_CALLS_A_TURN):
            with _InsideTorch() if host_only else contextlib.nullcontext() as inside:
                start = time.perf_counter()
                pipeline(batch, seed=turn * _CALLS_A_TURN + call)
                times.append(time.perf_counter() - start - (inside.seconds if inside else 0))
        print(1000 * statistics.median(times), flush=True)


def _without_defaults(config: Any) -> Any:
    """An older checkout does not know the arguments that were added since."""
    if isinstance(config, list):
        return [_without_defaults(each) for each in config]
    if not (isinstance(config, dict) and "class_path" in config):
        return config
    parameters = inspect.signature(pkgutil.resolve_name(config["class_path"])).parameters
    defaults = {
        name: list(each.default) if isinstance(each.default, tuple) else each.default
        for name, each in parameters.items()
    }
    given = {name: value for name, value in config["init_args"].items() if value != defaults[name]}
    return config | {"init_args": {name: _without_defaults(value) for name, value in given.items()}}


def sections(other: Path, names: list[str], rounds: int) -> Iterator[tuple[str, str]]:
    """`names` are the workloads to time on the CPU."""
    from workloads import WORKLOADS

    import lit_aug.transforms as T
    from lit_aug.core.config import to_config

    def server(checkout: Path) -> subprocess.Popen:
        environment = os.environ | RECYCLED_MEMORY | {"PYTHONPATH": str(checkout.resolve()), "TRITON_INTERPRET": "1"}
        command = [sys.executable, "-c", "import against; against._serve()"]
        return subprocess.Popen(
            command,
            cwd=Path(__file__).parent,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def turn(process: Any, name: str, backend: str, device: str) -> float:
        config = _without_defaults(to_config(T.Compose(WORKLOADS[name].transforms, backend=backend)))
        print(json.dumps([config, f"{folder}/batch.pt", device, backend != "auto"]), file=process.stdin, flush=True)
        return float(process.stdout.readline())

    def first_compile(checkout: Path) -> float:
        config = json.dumps(_without_defaults(to_config(T.Compose(WORKLOADS["imagenet-v2"].transforms))))
        environment = os.environ | {
            "PYTHONPATH": str(checkout.resolve()),
            "NUMBA_CACHE_DIR": tempfile.mkdtemp(dir=folder),
        }
        command = [sys.executable, "-c", _FIRST_COMPILE, config, f"{folder}/batch.pt"]
        return float(subprocess.check_output(command, cwd=folder, env=environment, text=True))

    def row(name: str, images: torch.Tensor, own: tuple[str, str], others: tuple[str, str]) -> list[str]:
        torch.save(WORKLOADS[name].inputs(images), f"{folder}/batch.pt")
        pairs = [(turn(ours, name, *own), turn(theirs, name, *others)) for _ in range(_WARM_UP_TURNS + rounds)][
            _WARM_UP_TURNS:
        ]
        low, ratio, high = statistics.quantiles([second / first for first, second in pairs], method="inclusive")
        return [
            name,
            *(f"{statistics.median(each):.2f}" for each in zip(*pairs, strict=True)),
            f"**{ratio:.2f}** ({low:.2f} to {high:.2f})",
        ]

    if not (other / "lit_aug").is_dir():
        raise SystemExit(f"{other} is no checkout of lit_aug")
    header, blank = (
        ["Workload", "This checkout, ms", "The other, ms", "Times as fast"],
        torch.zeros(_HOST_BATCH, dtype=torch.uint8),
    )
    with tempfile.TemporaryDirectory() as folder, server(Path(T.__file__).parents[2]) as ours, server(other) as theirs:
        rows = [row(name, blank, ("triton", "cpu"), ("torch", "meta")) for name in HOST_RECIPES]
        yield f"The host's time on the GPU path, for a batch of {len(blank)}", table(header, rows)
        torch.save(WORKLOADS["imagenet-v2"].inputs(WORKLOADS["imagenet-v2"].batch()), f"{folder}/batch.pt")
        now, then = map(first_compile, (Path(T.__file__).parents[2], other))
        cells = ["imagenet-v2", f"{now:.1f}", f"{then:.1f}", f"**{then / now:.2f}**"]
        yield "The first compile", table([each.replace("ms", "s") for each in header], [cells])
        if names:
            rows = [row(name, WORKLOADS[name].batch(), ("auto", "cpu"), ("auto", "cpu")) for name in names]
            yield "Beside the other checkout on the CPU", table(header, rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help="to time on the CPU as well")
    parser.add_argument("--rounds", type=int, default=21)
    options = parser.parse_args()
    for title, text in sections(options.checkout, options.workloads, options.rounds):
        print(f"## {title}\n\n{text}\n", flush=True)
