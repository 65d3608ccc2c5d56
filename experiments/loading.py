"""Times `recipes.imagenet` from JPEG files to finished batches, beside albumentations, torchvision and DALI.

python experiments/loading.py PHOTOS [--rounds 7] [--workers 0] [--batch_size 64] [--device cuda]

PHOTOS is a folder of folders of photographs. Without workers, the figures are CPU time on one thread. With workers,
they are wall time. Photographs of 12 megapixels are made by tiling the given ones.
"""

import argparse
import itertools
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import file_peers
import torch
from against import RECYCLED_MEMORY
from file_peers import FASTEST, SIZE
from PIL import Image
from reporting import OURS, table
from timing import Time, hardware, interleaved
from torchvision.datasets import ImageFolder

import lit_aug
from lit_aug.core.ragged import values_of

_LARGE, _LARGE_COUNT = (4000, 3000), 32


def from_files(
    root: Path, device: torch.device, rounds: int, workers: int = 0, batch_size: int = 64
) -> dict[str, dict[str, Time]]:
    """Milliseconds a photograph, by the photographs' size and the loader."""
    with tempfile.TemporaryDirectory() as scratch:
        sets = {
            root: batch_size,
            _large_photographs(root, Path(scratch)): min(batch_size, _LARGE_COUNT // max(1, workers)),
        }
        return {_title(folder): _times(folder, device, rounds, workers, size) for folder, size in sets.items()}


def as_table(results: dict[str, dict[str, Time]]) -> str:
    def cells(name: str, times: dict[str, Time]) -> list[str]:
        ratio = times.get(FASTEST, times["torchvision"]).median / times[name].median
        return [str(times[name]), f"**{ratio:.1f}**" if name.startswith(OURS) else f"{ratio:.1f}"]

    header = ["Loader", *(each for title in results for each in (f"{title}, ms", "Times as fast"))]
    names = next(iter(results.values()))
    return table(
        header, ([name, *(cell for times in results.values() for cell in cells(name, times))] for name in names)
    )


def share_sent(root: Path) -> float:
    """Of the photographs' decoded bytes, in an epoch."""
    data, cpu = ours(root, 64, 0, cache=None), torch.device("cpu")
    sent = (data.transfer_batch_to_device(each, cpu, 0).contents[0] for each in data.raw_batches("train", 0))
    return sum(values_of(each).nbytes for each in sent) / (3 * sum(_pixels(root)))


def ours(root: Path, batch_size: int, workers: int, **options: Any) -> lit_aug.ClassificationDataModule:
    options |= {"splits": {"train": "."}, "val_fraction": 0, "batch_size": batch_size, "num_workers": workers}
    return lit_aug.ClassificationDataModule(root, train_transform=lit_aug.recipes.imagenet(SIZE), **options)


def _times(root: Path, device: torch.device, rounds: int, workers: int, batch_size: int) -> dict[str, Time]:
    def kept(data: lit_aug.AugmentedDataModule) -> Callable[[], Iterable[Any]]:
        return partial(iter, data.loader("train", device))

    def of_image_folder(**options: Any) -> Callable[[], Iterable[Any]]:
        options |= {"train_transform": lit_aug.recipes.imagenet(SIZE), "batch_size": batch_size, "num_workers": workers}
        return kept(lit_aug.AugmentedDataModule(ImageFolder(root), **options))

    loaders = {
        # All is made anew, and is given back at the end: the listing, the workers and the cache.
        f"{OURS}, first epoch": lambda: ours(root, batch_size, workers).loader("train", device),
        f"{OURS}, later epochs": kept(ours(root, batch_size, workers)),
        f"{OURS}, `cache=None`": kept(ours(root, batch_size, workers, cache=None)),
        f"{OURS} on an `ImageFolder`": of_image_folder(),
        f'{OURS} on an `ImageFolder`, `cache="memory"`': of_image_folder(cache="memory"),
        **file_peers.loaders(root, batch_size, workers, device),
    }
    count, seen = len(_pixels(root)), {}

    def drain(name: str) -> None:
        seen[name] = 0
        for images, _ in loaders[name]():
            if sorted(images.shape[1:]) != [3, SIZE, SIZE] or images.dtype != torch.float32:
                raise SystemExit(f"a batch of {name} is not finished: {images.dtype} of shape {tuple(images.shape)}")
            seen[name] += len(images)
        if not count <= seen[name] < count + batch_size:  # DALI fills its last batch up
            raise SystemExit(f"an epoch of {name} has {seen[name]} images, not {count}")

    clock = time.perf_counter if workers or device.type != "cpu" else time.process_time
    times = interleaved({name: partial(drain, name) for name in loaders}, rounds, device, clock)
    return {name: Time(*(each / seen[name] for each in quartiles)) for name, quartiles in times.items()}


def _pixels(root: Path) -> list[int]:
    def area(path: str) -> int:
        with Image.open(path) as header:
            return header.width * header.height

    return [area(path) for path, _ in ImageFolder(root).samples]


def _title(root: Path) -> str:
    pixels = _pixels(root)
    return f"{sum(pixels) / len(pixels) / 1e6:.2g} megapixels"


def _large_photographs(root: Path, folder: Path) -> Path:
    """Tiles keep a camera's detail in every pixel, which enlarging would not."""
    tiles = itertools.cycle(picture for picture, _ in ImageFolder(root))
    for number in range(_LARGE_COUNT):
        canvas = Image.new("RGB", _LARGE)
        for corner in itertools.product(*(range(0, side, 250) for side in _LARGE)):
            canvas.paste(next(tiles), corner)
        (path := folder / str(number % 2) / f"{number}.jpg").parent.mkdir(exist_ok=True)
        canvas.save(path, quality=90)
    return folder


if __name__ == "__main__":
    if not os.environ.items() >= RECYCLED_MEMORY.items():  # glibc reads these when a process starts
        os.execve(sys.executable, sys.orig_argv, os.environ | RECYCLED_MEMORY)
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("root", type=Path)
    parser.add_argument("--workers", type=int, default=0)
    parser.add_argument("--batch_size", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--device", type=torch.device, default="cpu")
    options = parser.parse_args()
    torch.set_num_threads(1)
    results = from_files(options.root, options.device, options.rounds, options.workers, options.batch_size)
    print(hardware(options.device), as_table(results), sep="\n\n")
    print(f"\n{share_sent(options.root):.2f} of the photographs' bytes cross to the device.")
