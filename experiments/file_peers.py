"""What people load photographs with: each gives an epoch of normalized random crops, flipped at random."""

import importlib.util
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from lit_aug.transforms import IMAGENET_MEAN as MEAN
from lit_aug.transforms import IMAGENET_STD as STD

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # or the import asks the internet for a newer version

SIZE = 224
FASTEST = "albumentations with OpenCV"


class _WithOpenCV(ImageFolder):
    """Its batches stay channels last, which costs it least."""

    def __init__(self, root: Path, keeps: bool) -> None:
        import albumentations as A
        import cv2

        super().__init__(root, loader=lambda path: cv2.imread(path, cv2.IMREAD_COLOR_RGB))
        cv2.setNumThreads(1)
        self.pipeline = A.Compose([A.RandomResizedCrop((SIZE, SIZE)), A.HorizontalFlip(), A.Normalize(MEAN, STD)])
        self.kept = [self.loader(path) for path, _ in self.samples] if keeps else None

    def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
        path, label = self.samples[index]
        return self.pipeline(image=self.loader(path) if self.kept is None else self.kept[index])["image"], label


def loaders(
    root: Path, batch_size: int, workers: int, device: torch.device, keeps: bool = True
) -> dict[str, Callable[[], Iterable[Any]]]:
    """Those that are installed. With `keeps`, also one that holds every photograph in memory."""

    def on_device(dataset: Any) -> Callable[[], Iterable[Any]]:
        options = {"num_workers": workers, "persistent_workers": workers > 0, "pin_memory": device.type == "cuda"}
        loader = DataLoader(dataset, batch_size, shuffle=True, **options)
        return lambda: ([each.to(device, non_blocking=True) for each in batch] for batch in loader)

    steps = [v2.RandomResizedCrop(SIZE), v2.RandomHorizontalFlip(), v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
    found = {"torchvision": on_device(ImageFolder(root, v2.Compose([*steps, v2.Normalize(MEAN, STD)])))}
    if importlib.util.find_spec("albumentations"):
        found[FASTEST] = on_device(_WithOpenCV(root, keeps=False))
    if FASTEST in found and keeps:
        found["albumentations, all decoded beforehand"] = on_device(_WithOpenCV(root, keeps=True))
    if importlib.util.find_spec("nvidia") and importlib.util.find_spec("nvidia.dali"):
        found["DALI"] = _dali(root, batch_size, workers, device)
    return found


def _dali(root: Path, batch_size: int, workers: int, device: torch.device) -> Callable[[], Iterable[Any]]:
    """It decodes only the crop. Without workers it does not prefetch, which would move work into another's time."""
    from nvidia.dali import fn, pipeline_def

    (paths, labels), on_gpu = zip(*ImageFolder(root).samples, strict=True), device.type == "cuda"

    @pipeline_def(**{} if workers else {"exec_async": False, "exec_pipelined": False, "prefetch_queue_depth": 1})
    def graph() -> Any:
        files, numbers = fn.readers.file(files=list(paths), labels=list(labels), shuffle_after_epoch=True)
        crops = fn.resize(fn.decoders.image_random_crop(files, device="mixed" if on_gpu else "cpu"), size=(SIZE, SIZE))
        mean, std = ([255 * value for value in values] for values in (MEAN, STD))
        return fn.crop_mirror_normalize(crops, mirror=fn.random.coin_flip(), mean=mean, std=std), numbers

    pipeline = graph(
        batch_size=batch_size, num_threads=max(1, workers), device_id=(device.index or 0) if on_gpu else None
    )
    pipeline.build()

    def epoch() -> Iterator[Any]:
        for _ in range(-(-len(paths) // batch_size)):
            images, numbers = (each.as_tensor() for each in pipeline.run())
            yield torch.as_tensor(images if on_gpu else np.asarray(images), device=device), numbers

    return epoch
