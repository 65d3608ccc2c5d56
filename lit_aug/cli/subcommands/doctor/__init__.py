"""`lit-aug doctor`: which back ends run on this machine, whether they are right, and how fast they are."""

import importlib.metadata
import os
import platform
import statistics
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from jsonargparse import ArgumentParser, Namespace
from torch import Tensor

import lit_aug
import lit_aug.transforms as T
from lit_aug.cli.subcommands.base import Subcommand
from lit_aug.cli.subcommands.doctor import peers
from lit_aug.cli.subcommands.doctor.recipes import RECIPES, Recipe
from lit_aug.core import checks
from lit_aug.core.errors import InputError
from lit_aug.core.nested import tensors_in
from lit_aug.datasets import DemoScenes
from lit_aug.engine.backends import choice
from lit_aug.engine.backends.trial import OUTLIERS, share_that_differs

_PACKAGES = ("torch", "triton", "numba", "numpy", "lightning", "torchvision", "kornia")
_SIDE, _CHECKED_ROWS = 256, 16
_INTERPRETED_SIZE, _INTERPRETED_ROWS = 16, 4  # Triton's interpreter takes a second for a thousand pixels
_SECONDS_FOR_A_TIME, _MAX_CALLS = 0.3, 100
_WIDTHS = 17, 18


class Doctor(Subcommand):
    builds = "nothing"

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--device", type=str | None, help="By default the first GPU, or the CPU if there is none.")
        parser.add_argument("--batch_size", type=int | None, help="For the timings: 256 on a GPU and 32 on the CPU.")
        parser.add_argument("--recipes", nargs="+", choices=list(RECIPES), help="By default all.")

    def run(self, command: Any, options: Namespace) -> None:
        _examine(options)


def _examine(options: Namespace) -> None:
    """Exits with 1 if a back end fails or disagrees."""
    device, names = _device(options.device), options.recipes or list(RECIPES)
    count = checks.integer(
        "batch_size", (32 if device.type == "cpu" else 256) if options.batch_size is None else options.batch_size, 1
    )
    print(*_machine(), sep="\n")
    backends, scenes, problems = list(_backends(device)), DemoScenes(image_size=_SIDE, labelled=False), list[str]()
    images = torch.stack([scenes[index] for index in range(_CHECKED_ROWS)])

    print(f"\nOn {device}, against torch on the CPU. Kernels that have never run here are compiled first.")
    _print_row("", backends)
    for name in names:
        _print_row(name, [_verdict(name, backend, images, device, problems) for backend in backends])

    timed = [backend for backend in backends if not _is_interpreted(backend, device)]
    batch = images[torch.arange(count) % len(images)].to(device)
    print(f"\nMilliseconds for {count} pictures of {_SIDE} by {_SIDE}, with {torch.get_num_threads()} CPU threads.")
    _print_row("", [*timed, *peers.installed()])
    for name in names:
        ours: list[Any] = [partial(_ours, RECIPES[name], backend, batch) for backend in timed]
        theirs = [partial(build, name, batch) for build in peers.installed().values()]
        _print_row(name, [_milliseconds(build, device) for build in (*ours, *theirs)])
    if "kornia" in peers.installed():
        print("kornia draws a policy's op once for the whole batch, which is less work.")

    if problems:
        print("", *problems, sep="\n")
        raise SystemExit(1)
    print(f'\nbackend="auto" takes {choice.choose("auto", batch).backend} on {device}.\nNo problems found.')


def _device(name: str | None) -> torch.device:
    found = torch.accelerator.current_accelerator(check_available=True)
    try:
        device = torch.device(name or found or "cpu")
        return torch.ones(1, device=device).cpu().to(device).device
    except (RuntimeError, AssertionError) as error:  # torch asserts that it was built for the device
        raise InputError(f"--device {name} cannot be used: {str(error).strip().splitlines()[0]}") from None


def _machine() -> Iterator[str]:
    found = {each.name.lower(): each.version for each in importlib.metadata.distributions() if each.name}
    versions = (f"{name} {found.get(name, 'not installed')}" for name in _PACKAGES)
    yield f"lit_aug {lit_aug.__version__}, Python {platform.python_version()}, {', '.join(versions)}"
    vectors = torch.backends.cpu.get_cpu_capability()
    yield f"cpu: {platform.system()} on {platform.machine()}, {vectors}, {os.cpu_count()} cores"
    for number in range(torch.cuda.device_count()):
        card = torch.cuda.get_device_properties(number)
        facts = f"sm_{card.major}{card.minor}, {card.total_memory / 2**30:.0f} GiB, CUDA {torch.version.cuda}"
        yield f"cuda:{number}: {card.name}, {facts}"
    if not torch.cuda.is_available():
        yield "cuda: none found"


def _backends(device: torch.device) -> Iterator[str]:
    """Those that can run on `device`. The one that should, and cannot be loaded, shows as a failure."""
    for backend in ("numba", "triton"):
        try:
            if choice.load(backend).runs_on(device):
                yield backend
        except lit_aug.MissingDependencyError:
            yield from [backend] * (choice.TUNED.get(device.type) == backend)
    yield "torch"


def _is_interpreted(backend: str, device: torch.device) -> bool:
    return backend == "triton" and device.type == "cpu"


def _verdict(name: str, backend: str, images: Tensor, device: torch.device, problems: list[str]) -> str:
    recipe, size = RECIPES[name], None
    if backend == "torch" and device.type == "cpu":
        return "is the reference"
    if _is_interpreted(backend, device):
        images, size = images[:_INTERPRETED_ROWS, :, ::12, ::12], _INTERPRETED_SIZE
    try:
        expected, results = (
            tensors_in(T.Compose(recipe.transforms(size), backend=each)(recipe.batch(images.to(place)), seed=0))
            for each, place in (("torch", "cpu"), (backend, device))
        )
        share = max(share_that_differs(result.cpu(), wanted) for result, wanted in zip(results, expected, strict=True))
    except Exception as error:  # whatever goes wrong is what the user came to see
        problems.append(f"{backend} fails on {name}: {type(error).__name__}: {str(error).strip()[-500:]}")
        return "FAILS"
    if share > OUTLIERS:
        problems.append(f"{backend} differs from the reference on {share:.0%} of a sample's values in {name}")
        return "DIFFERS"
    return "agrees"


def _ours(recipe: Recipe, backend: str, images: Tensor) -> Callable[[], Any]:
    return partial(T.Compose(recipe.transforms(), backend=backend), recipe.batch(images))


def _milliseconds(build: Callable[[], Callable[[], Any] | None], device: torch.device) -> str:
    """The median of the calls after the first."""
    wait, times = torch.cpu.synchronize if device.type == "cpu" else torch.accelerator.synchronize, list[float]()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            if (call := build()) is None:
                return "-"
            while len(times) < 2 or (sum(times[1:]) < _SECONDS_FOR_A_TIME and len(times) < _MAX_CALLS):
                start = time.perf_counter()
                call()
                wait(device)
                times.append(time.perf_counter() - start)
    except Exception as error:  # such as a peer that runs out of memory
        return type(error).__name__
    median = 1000 * statistics.median(times[1:])
    return f"{median:.2f}" if median < 10 else f"{median:.0f}"


def _print_row(first: str, cells: Sequence[str]) -> None:
    print((first.ljust(_WIDTHS[0]) + "".join(cell.ljust(_WIDTHS[1]) for cell in cells)).rstrip(), flush=True)
