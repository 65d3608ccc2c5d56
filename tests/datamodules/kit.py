"""A dataset whose labels name its samples, and a model that remembers what it was given."""

from collections import defaultdict
from typing import NamedTuple

import lightning as L
import torch
from torch.utils.data import Dataset, IterableDataset, get_worker_info

import lit_aug
import lit_aug.transforms as T


class Numbered(Dataset):
    """Noise images with their number as the label."""

    def __init__(self, count: int, constant: bool = False):
        images = torch.randint(256, (count, 3, 8, 8), dtype=torch.uint8, generator=torch.Generator().manual_seed(1))
        self.images = images[:1].expand_as(images) if constant else images
        self.reads = []

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        self.reads.append(index)
        return self.images[index], index


class Seen(NamedTuple):
    epoch: int
    number: int
    pixels: list


class Recorder(L.LightningModule):
    """Learns a little from `(images, numbers)`, and keeps the real rows of every batch."""

    def __init__(self, lr=0.01):
        super().__init__()
        self.lr = lr
        self.weight = torch.nn.Parameter(torch.tensor([0.1, 0.2, 0.3]))
        self.batches = defaultdict(list)
        self.seen = defaultdict(list)

    def forward(self, images):
        return images[:, :3].mean((2, 3)) * self.weight

    def keep(self, stage, batch):
        self.batches[stage].append(batch)
        images, numbers = batch
        rows = lit_aug.valid_rows(self.trainer)
        for image, number in zip(images[rows], numbers[rows], strict=True):
            self.seen[stage].append(Seen(self.current_epoch, int(number), image.flatten().tolist()))
        return self(images)

    def numbers(self, stage, epoch=0):
        return [each.number for each in self.seen[stage] if each.epoch == epoch]

    def training_step(self, batch, batch_idx):
        return (self.keep("train", batch) - 1).square().mean()

    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        self.keep("sanity" if self.trainer.sanity_checking else "val", batch)

    def test_step(self, batch, batch_idx, dataloader_idx=0):
        self.keep("test", batch)

    def predict_step(self, batch, batch_idx, dataloader_idx=0):
        return self.keep("predict", batch)

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), lr=self.lr, momentum=0.9)
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)]


class Keeper(Recorder):
    """Keeps batches of any structure."""

    def keep(self, stage, batch):
        self.batches[stage].append(batch)
        return self.weight


def random_pipeline(*more):
    """On the torch back end, which has nothing to compile in a new process."""
    return T.Compose([T.RandomCrop(6), T.RandomHorizontalFlip(), T.ColorJitter(0.4), *more], backend="torch")


def quiet_trainer(**options):
    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
    return L.Trainer(**quiet | {"accelerator": "cpu", "max_epochs": 1, "num_sanity_val_steps": 0} | options)


class Flow(IterableDataset):
    """`Numbered` as a stream, split over ranks and workers unless `sharded` is false."""

    def __init__(self, count, sharded=True):
        self.data = Numbered(count)
        self.sharded = sharded

    def __iter__(self):
        numbers = range(len(self.data))
        if self.sharded and torch.distributed.is_initialized():
            numbers = numbers[torch.distributed.get_rank() :: torch.distributed.get_world_size()]
        if self.sharded and (worker := get_worker_info()):
            numbers = numbers[worker.id :: worker.num_workers]
        return (self.data[number] for number in numbers)


def write_litdata(folder, count):
    from litdata.streaming import Cache

    cache = Cache(str(folder), chunk_size=3)
    for number, image in enumerate(Numbered(count).images):
        cache[number] = (image, number)
    cache.done()
    cache.merge()
