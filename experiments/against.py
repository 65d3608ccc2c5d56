"""Times this checkout beside another: what the training process spends on the GPU path, and batches on the CPU.

python experiments/against.py CHECKOUT [WORKLOAD ...] [--photos DIR]

Each checkout has a process of its own with recycled memory, and they take turns. No GPU is needed: both run on Triton
with its launches left out.
"""

import argparse
import inspect
import itertools
import json
import os
import pkgutil
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from reporting import table

_FIRST_COMPILE = """
import json, sys, time, torch
from lit_aug.core.config import from_config
pipeline, batch = from_config(json.loads(sys.argv[1])), torch.load(sys.argv[2])
start = time.perf_counter()
for seed in range(8):
    pipeline(batch, seed=seed)
print(time.perf_counter() - start)
"""
HOST_RECIPES = ("imagenet", "imagenet-v2", "bicubic-randaug", "simclr", "crop-hints", "crop-affine", "recipes.deit")
RECYCLED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "4000000000"}
_HOST_BATCH, _BATCHES_AN_EPOCH, _CALLS_A_TURN, _WARM_UP_TURNS = 256, 4, 5, 2


def _serve() -> None:
    """For each line that names a job, print the milliseconds that it takes. It uses only released names."""
    from triton.runtime.interpreter import GridExecutor

    from lit_aug.core.config import from_config

    GridExecutor.__call__ = lambda *arguments, **options: None
    torch.set_num_threads(1)
    job = None
    for line in sys.stdin:
        if line != job:
            job, (config, path, measure) = line, json.loads(line)
            timer = {"calls": _time_calls, "epochs": _time_epochs, "hooks": _time_hooks}[measure]
            times = timer(from_config(config), Path(path))
        print(1000 * next(times), flush=True)


def _time_calls(pipeline: Any, path: Path) -> Iterator[float]:
    """The median of a few, on a stored batch."""
    batch, seeds = torch.load(path), itertools.count()
    while True:
        yield statistics.median(
            timeit.repeat(lambda: pipeline(batch, seed=next(seeds)), number=1, repeat=_CALLS_A_TURN)
        )


def _time_epochs(pipeline: Any, root: Path) -> Iterator[float]:
    """This process's CPU time for a photograph, with one worker."""
    loader = _from_files(pipeline, root).loader("train")
    while True:
        start = time.process_time()
        count = sum(len(loader.indices) for _ in loader)
        yield (time.process_time() - start) / count


def _time_hooks(pipeline: Any, root: Path) -> Iterator[float]:
    """The CPU time of `on_after_batch_transfer` for a batch from a worker."""
    data = _from_files(pipeline, root)
    loader = data.train_dataloader()
    while True:
        batches = (data.transfer_batch_to_device(each, torch.device("cpu"), 0) for each in loader)
        hooks = (partial(data.on_after_batch_transfer, each, 0) for each in batches)
        yield statistics.median(timeit.timeit(hook, timer=time.thread_time, number=1) for hook in hooks)


def _from_files(pipeline: Any, root: Path) -> Any:
    from lit_aug import ClassificationDataModule

    options = {"val_fraction": 0, "batch_size": _HOST_BATCH, "drop_last": True, "num_workers": 1}
    return ClassificationDataModule(root, train_transform=pipeline, **options)


def _linked(photos: Path, folder: Path) -> Path:
    """An epoch of several batches."""
    files = itertools.cycle(sorted(photos.absolute().rglob("*.jpg")))
    for number, file in zip(range(_BATCHES_AN_EPOCH * _HOST_BATCH), files, strict=False):
        (link := folder / str(number % 2) / f"{number}.jpg").parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(file)
    return folder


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


def sections(other: Path, names: list[str], rounds: int, photos: Path | None) -> Iterator[tuple[str, str]]:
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

    def turn(process: Any, name: str, backend: str, path: Path, measure: str) -> float:
        config = _without_defaults(to_config(T.Compose(WORKLOADS[name].transforms, backend=backend)))
        print(json.dumps([config, str(path), measure]), file=process.stdin, flush=True)
        return float(process.stdout.readline())

    def first_compile(checkout: Path) -> float:
        config = json.dumps(_without_defaults(to_config(T.Compose(WORKLOADS["imagenet-v2"].transforms))))
        environment = os.environ | {
            "PYTHONPATH": str(checkout.resolve()),
            "NUMBA_CACHE_DIR": tempfile.mkdtemp(dir=folder),
        }
        command = [sys.executable, "-c", _FIRST_COMPILE, config, f"{folder}/batch.pt"]
        return float(subprocess.check_output(command, cwd=folder, env=environment, text=True))

    def stored(name: str) -> Path:
        torch.save(WORKLOADS[name].inputs(WORKLOADS[name].batch()), path := Path(folder, "batch.pt"))
        return path

    def row(name: str, *job: Any) -> list[str]:
        pairs = [(turn(ours, name, *job), turn(theirs, name, *job)) for _ in range(_WARM_UP_TURNS + rounds)]
        pairs = pairs[_WARM_UP_TURNS:]
        low, ratio, high = statistics.quantiles([second / first for first, second in pairs], method="inclusive")
        return [
            name,
            *(f"{statistics.median(each):.3g}" for each in zip(*pairs, strict=True)),
            f"**{ratio:.2f}** ({low:.2f} to {high:.2f})",
        ]

    if not (other / "lit_aug").is_dir():
        raise SystemExit(f"{other} is no checkout of lit_aug")
    header = ["Workload", "This checkout, ms", "The other, ms", "Times as fast"]
    with tempfile.TemporaryDirectory() as folder, server(Path(T.__file__).parents[2]) as ours, server(other) as theirs:
        if photos is not None:
            root = _linked(photos, Path(folder, "photos"))
            yield "The training process, for a photograph", table(header, [row("imagenet", "triton", root, "epochs")])
            rows = [row(name, "triton", root, "hooks") for name in HOST_RECIPES]
            yield f"The hook, for a batch of {_HOST_BATCH}", table(header, rows)
        stored("imagenet-v2")
        now, then = map(first_compile, (Path(T.__file__).parents[2], other))
        cells = ["imagenet-v2", f"{now:.1f}", f"{then:.1f}", f"**{then / now:.2f}**"]
        yield "The first compile", table([each.replace("ms", "s") for each in header], [cells])
        if names:
            rows = [row(name, "auto", stored(name), "calls") for name in names]
            yield "Beside the other checkout on the CPU", table(header, rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help="to time on the CPU as well")
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--photos", type=Path, help="a folder with JPEG files: time the GPU path from them")
    options = parser.parse_args()
    for title, text in sections(options.checkout, options.workloads, options.rounds, options.photos):
        print(f"## {title}\n\n{text}\n", flush=True)
