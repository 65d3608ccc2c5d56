"""Times whole epochs, from files to finished batches, against torchvision's ImageFolder with transforms in workers.

python experiments/loading.py FLOWERS [--workers 0 2] [--rounds 7] [--device cuda]

With workers, both sides get every core. Without, both get one thread.
"""

import argparse
import gc
import multiprocessing
import os
import shutil
import statistics
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Trainer
from reporting import OURS, table
from timing import hardware, interleaved
from torch import nn
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import lit_aug
import lit_aug.transforms as T
from lit_aug.datasets.listing.files import image_files

SIZE, BATCH = 128, 64
PEER = "torchvision"
_QUIET = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)


def epoch_times(root: Path, device: torch.device, workers: Sequence[int] = (0, 2), rounds: int = 7) -> str:
    """Markdown tables: images per second, epochs of a small network, and growth with the number of files."""
    with tempfile.TemporaryDirectory() as scratch:
        cache = Path(scratch, "cache")
        rates = [
            row
            for count in workers
            for row in _with_threads(count, partial(_rates, root, cache, count, rounds, device))
        ]
        training = _with_threads(max(workers), partial(_training, root, cache, max(workers), rounds, device))
        growth = _growth(root, Path(scratch))
    tables = {
        f"From files to finished batches at {SIZE} px": table(
            ["Workers", "Threads", "Loader", "Epoch, ms", "Images per second", f"Times {PEER}"], rates
        ),
        f"Whole epochs of a two-layer network in a Trainer, {max(workers)} workers": table(
            ["Loader", "Epoch, ms", f"Times {PEER}"], training
        ),
        "Growth with the number of files": table(
            ["Files", "Cache", "Start-up, s", "Start-up, peak MB", "A worker's own MB after each epoch"], growth
        ),
    }
    return "\n\n".join(f"{title}:\n\n{body}" for title, body in tables.items())


def _steps(library: Any) -> list[Any]:
    moves = [library.RandomResizedCrop(SIZE), library.RandomHorizontalFlip(), library.TrivialAugmentWide()]
    to_float = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True)] if library is v2 else []
    return [*moves, *to_float, library.Normalize(T.IMAGENET_MEAN, T.IMAGENET_STD)]


def _ours(root: Path, cache: Path | None, workers: int) -> lit_aug.ClassificationDataModule:
    options = {"val_fraction": 0, "batch_size": BATCH, "num_workers": workers, "cache": cache, "seed": 0}
    return lit_aug.ClassificationDataModule(root, image_size=SIZE, train_transform=_steps(T), **options)


def _theirs(root: Path, workers: int, device: torch.device) -> DataLoader:
    options = {"num_workers": workers, "persistent_workers": workers > 0, "pin_memory": device.type == "cuda"}
    return DataLoader(ImageFolder(root, v2.Compose(_steps(v2))), BATCH, shuffle=True, **options)


def _epochs(data: lit_aug.AugmentedDataModule, device: torch.device) -> Callable[[], Iterable[Any]]:
    """As under a Trainer, one loader and its workers serve every epoch."""
    loader, epochs = data.train_dataloader(), iter(range(10**6))

    def batches() -> Iterable[Any]:
        loader.sampler.set_epoch(epoch := next(epochs))
        return (data.finish(data.transfer_batch_to_device(envelope, device, 0), epoch) for envelope in loader)

    return batches


def _drain(batches: Callable[[], Iterable[Any]], expected: int) -> None:
    seen = 0
    for images, _ in batches():
        if images.shape[1:] != (3, SIZE, SIZE) or images.dtype != torch.float32:
            raise SystemExit(f"a batch is not finished: {images.dtype} of shape {tuple(images.shape)}")
        seen += len(images)
    if seen != expected:
        raise SystemExit(f"an epoch has {seen} images, not {expected}")


def _with_threads(workers: int, measure: Callable[[], list[list[object]]]) -> list[list[object]]:
    usual = torch.get_num_threads()
    torch.set_num_threads(min(max(1, workers), os.cpu_count() or 1))
    try:
        return measure()
    finally:
        torch.set_num_threads(usual)


def _rates(root: Path, cache: Path, workers: int, rounds: int, device: torch.device) -> list[list[object]]:
    theirs = _theirs(root, workers, device)
    count = len(theirs.dataset)
    loaders = {
        PEER: lambda: ([each.to(device, non_blocking=True) for each in batch] for batch in theirs),
        OURS: _epochs(_ours(root, None, workers), device),
        f"{OURS}, cached": _epochs(_ours(root, cache, workers), device),
    }
    runs = {name: partial(_drain, batches, count) for name, batches in loaders.items()}
    times, threads = interleaved(runs, rounds, device), torch.get_num_threads()
    return [
        [workers, threads, name, each, f"{1000 * count / each.median:,.0f}", f"{times[PEER].median / each.median:.1f}"]
        for name, each in times.items()
    ]


class _Timed(lit_aug.Classifier):
    def on_train_start(self) -> None:
        self.marks = [time.perf_counter()]

    def on_train_epoch_end(self) -> None:
        torch.get_device_module(self.device).synchronize()
        self.marks.append(time.perf_counter())


def _network(classes: int) -> nn.Module:
    """Cheap enough for a CPU to keep up, as a GPU does with a large one."""
    layers = nn.Conv2d(3, 16, 4, 4), nn.ReLU(), nn.Conv2d(16, 32, 3, 2), nn.ReLU()
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, classes))


def _training(root: Path, cache: Path, workers: int, rounds: int, device: torch.device) -> list[list[object]]:
    theirs = _theirs(root, workers, device)
    sources = {PEER: theirs, OURS: _ours(root, None, workers), f"{OURS}, cached": _ours(root, cache, workers)}
    medians, place = {}, {"accelerator": device.type, "devices": 1 if device.index is None else [device.index]}
    for name, source in sources.items():
        model = _Timed(_network(len(theirs.dataset.classes)))
        Trainer(max_epochs=1 + min(rounds, 3), limit_val_batches=0, **place, **_QUIET).fit(model, source)
        medians[name] = 1000 * statistics.median(b - a for a, b in zip(model.marks[1:], model.marks[2:], strict=False))
    return [[name, f"{each:.0f}", f"{medians[PEER] / each:.1f}"] for name, each in medians.items()]


def _growth(root: Path, scratch: Path, epochs: int = 4) -> list[list[object]]:
    rows, names = [], image_files(root)
    for copies in (1, 10):
        folder = scratch / f"copies-{copies}"
        for name in names:
            for number in range(copies):
                target = (folder / name).with_name(f"{number}-{Path(name).name}")
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(root / name, target)
        for title, cache in {"none": None, "to build": scratch / "fresh", "built": scratch / "fresh"}.items():
            costs = []
            for traced in (False, True):  # tracing slows it down, so the time has a run of its own
                if title == "to build":
                    shutil.rmtree(scratch / "fresh", ignore_errors=True)
                costs.append(_start_up(folder, cache, traced))
            memory = "" if title == "to build" else _worker_memory(folder, cache, epochs)
            rows.append([f"{copies * len(names):,}", title, *costs, memory])
    return rows


def _start_up(root: Path, cache: Path | None, traced: bool) -> str:
    """Until the loader exists: the seconds, or the peak of what Python and NumPy allocate."""
    if traced:
        tracemalloc.start()
    start = time.perf_counter()
    _ours(root, cache, 0).train_dataloader()
    seconds, (_, peak) = time.perf_counter() - start, tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return f"{peak / 1e6:.1f}" if traced else f"{seconds:.2f}"


def _worker_memory(root: Path, cache: Path | None, epochs: int) -> str:
    """The memory that a worker has written to, and so shares with nobody."""
    if not Path("/proc/self/smaps_rollup").exists():
        return "needs Linux"
    gc.collect()
    others, loader, sizes = set(multiprocessing.active_children()), _ours(root, cache, 1).train_dataloader(), []
    for epoch in range(epochs):
        loader.sampler.set_epoch(epoch)
        for _ in loader:
            pass
        (worker,) = set(multiprocessing.active_children()) - others
        lines = Path(f"/proc/{worker.pid}/smaps_rollup").read_text().splitlines()
        sizes.append(next(int(line.split()[1]) for line in lines if line.startswith("Private_Dirty")) / 1000)
    return ", ".join(f"{size:.0f}" for size in sizes)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("root", type=Path, help="a folder of class folders")
    parser.add_argument("--workers", type=int, nargs="+", default=[0, 2])
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--device", type=torch.device, default="cpu")
    options = parser.parse_args()
    print(
        hardware(options.device), epoch_times(options.root, options.device, options.workers, options.rounds), sep="\n\n"
    )
