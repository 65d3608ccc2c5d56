"""ResNet-50's steps a second on a GPU, fed from files, beside batches that are on the device already.

python experiments/training.py PHOTOS [--copies 40] [--workers 8] [--batch_size 256] [--epochs 3]

PHOTOS is a folder of folders of photographs. Each is linked `copies` times, so that an epoch is long enough to time.
"""

import argparse
import itertools
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import file_peers
import lightning
import torch
from loading import ours
from reporting import OURS, table
from timing import hardware
from torchvision.datasets import ImageFolder
from torchvision.models import resnet50

_QUIET = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)


class _Timed(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.network, self.rates = resnet50().to(memory_format=torch.channels_last), list[float]()

    def training_step(self, batch: Any) -> torch.Tensor:
        images, labels = batch
        images = images.permute(0, 3, 1, 2) if images.shape[-1] == 3 else images
        logits = self.network(images.contiguous(memory_format=torch.channels_last))
        return torch.nn.functional.cross_entropy(logits, labels.long().flatten())

    def configure_optimizers(self) -> Any:
        return torch.optim.SGD(self.parameters(), 0.01, momentum=0.9, fused=True)

    def on_train_epoch_start(self) -> None:
        torch.cuda.synchronize()
        self.start = time.perf_counter(), self.global_step

    def on_train_epoch_end(self) -> None:
        torch.cuda.synchronize()
        self.rates.append((self.global_step - self.start[1]) / (time.perf_counter() - self.start[0]))


class _Epochs:
    def __init__(self, batches: Any) -> None:
        self.batches = batches

    def __iter__(self) -> Iterator[Any]:
        return iter(self.batches())


def steps_a_second(root: Path, workers: int, batch_size: int, epochs: int) -> str:
    device, steps = torch.device("cuda"), len(ImageFolder(root)) // batch_size
    batch = torch.randn(batch_size, 3, 224, 224, device=device), torch.zeros(batch_size, device=device)
    peers = file_peers.loaders(root, batch_size, workers, device, keeps=False)
    synthetic = _Epochs(lambda: itertools.repeat(batch, steps))
    sources = {
        "warm-up": ours(root, batch_size, workers, cache=None),  # kernels are compiled, and cuDNN chooses its own
        "synthetic batches": synthetic,
        OURS: ours(root, batch_size, workers),
        f"{OURS}, `cache=None`": ours(root, batch_size, workers, cache=None),
        **{name: _Epochs(batches) for name, batches in peers.items() if name != "DALI"},
    }
    rows = []
    for name, source in sources.items():
        limits = {
            "max_epochs": 1 if name == "warm-up" else epochs,
            "limit_train_batches": steps,
            "limit_val_batches": 0,
        }
        trainer = lightning.Trainer(
            accelerator="cuda", devices=1, precision="bf16-mixed", benchmark=True, **limits, **_QUIET
        )
        trainer.fit(model := _Timed(), source)
        if name != "warm-up":
            rows.append([name, f"{model.rates[0]:.2f}", ", ".join(f"{each:.2f}" for each in model.rates[1:])])
    return table(["Batches from", "First epoch, steps a second", "Later epochs"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("root", type=Path)
    parser.add_argument("--copies", type=int, default=40)
    parser.add_argument("--workers", type=int, default=8)
    parser.add_argument("--batch_size", type=int, default=256)
    parser.add_argument("--epochs", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for (path, label), copy in itertools.product(ImageFolder(options.root).samples, range(options.copies)):
            (link := Path(folder, str(label), f"{copy}-{Path(path).name}")).parent.mkdir(exist_ok=True)
            link.symlink_to(Path(path).absolute())
        report = steps_a_second(Path(folder), options.workers, options.batch_size, options.epochs)
    print(hardware(torch.device("cuda")), report, sep="\n\n")
