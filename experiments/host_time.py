"""The host's time for one batch on the GPU path, beside that of another checkout. No GPU is needed.

python experiments/host_time.py --against CHECKOUT

We run on Triton with its launches left out. The other checkout runs its torch back end on the meta device. For both,
the time inside torch's ops is taken off, since a GPU would spend it. Each has a process of its own with recycled
memory, and they take turns.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import torch
from reporting import table
from torch.utils._python_dispatch import TorchDispatchMode

NAMES = ("imagenet", "imagenet-v2", "bicubic-randaug", "simclr")
RECYCLED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "4000000000"}
_COUNT, _SIDE, _CALLS_A_TURN = 256, 256, 5


class _InsideTorch(TorchDispatchMode):
    seconds = 0.0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        start = time.perf_counter()
        result = func(*args, **(kwargs or {}))
        self.seconds += time.perf_counter() - start
        return result


def _serve(device: str) -> None:
    """For each line with a pipeline's config, print the median milliseconds of a few calls."""
    from lit_aug.core.config import from_config

    if device == "cpu":
        from triton.runtime.interpreter import GridExecutor

        GridExecutor.__call__ = lambda *arguments, **options: None
    torch.set_num_threads(1)
    batch = torch.zeros(_COUNT, 3, _SIDE, _SIDE, dtype=torch.uint8, device=device), torch.arange(_COUNT, device=device)
    pipelines: dict[str, Any] = {}
    for turn, line in enumerate(sys.stdin):
        pipeline, times = pipelines.setdefault(line, from_config(json.loads(line))), []
        for call in range(_CALLS_A_TURN):
            with _InsideTorch() as inside:
                start = time.perf_counter()
                pipeline(batch, seed=turn * _CALLS_A_TURN + call)
                times.append(time.perf_counter() - start - inside.seconds)
        print(1000 * statistics.median(times), flush=True)


def host_times(against: Path, rounds: int) -> str:
    import lit_aug.transforms as T
    from lit_aug.cli.doctor.recipes import RECIPES
    from lit_aug.core.config import to_config

    def server(checkout: Path, device: str) -> subprocess.Popen:
        environment = os.environ | RECYCLED_MEMORY | {"PYTHONPATH": str(checkout.resolve()), "TRITON_INTERPRET": "1"}
        command = [sys.executable, __file__, "--serve", device]
        return subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def turn(process: Any, name: str, backend: str) -> float:
        print(
            json.dumps(to_config(T.Compose(RECIPES[name].transforms(), backend=backend))),
            file=process.stdin,
            flush=True,
        )
        return float(process.stdout.readline())

    if not (against / "lit_aug").is_dir():
        raise SystemExit(f"--against must be a checkout of lit_aug, got {against}")
    rows = []
    with server(Path(T.__file__).parents[2], "cpu") as ours, server(against, "meta") as theirs:
        for name in NAMES:
            pairs = [(turn(ours, name, "triton"), turn(theirs, name, "torch")) for _ in range(rounds + 2)][2:]
            own, other = map(statistics.median, zip(*pairs, strict=True))
            low, ratio, high = statistics.quantiles([second / first for first, second in pairs], method="inclusive")
            rows.append((name, f"{own:.2f}", f"{other:.1f}", f"**{ratio:.1f}** ({low:.1f} to {high:.1f})"))
    return table([f"A batch of {_COUNT}", "Triton, ms", "The other checkout, ms", "Times as fast"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    choice = parser.add_mutually_exclusive_group(required=True)
    choice.add_argument("--against", type=Path, help="a checkout of the version to compare with")
    choice.add_argument("--serve", help=argparse.SUPPRESS)
    parser.add_argument("--rounds", type=int, default=21)
    options = parser.parse_args()
    _serve(options.serve) if options.serve else print(host_times(options.against, options.rounds))
