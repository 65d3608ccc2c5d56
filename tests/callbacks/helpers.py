"""Small modules and a quiet Trainer."""

import itertools

import numpy as np
import pytest
import torch
from lightning.pytorch import LightningModule, Trainer
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn
from torch.nn.functional import cross_entropy, one_hot
from torch.utils.data import DataLoader, TensorDataset


def trainer(*callbacks, **options):
    defaults = {
        "accelerator": "cpu",
        "max_epochs": 1,
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
        "num_sanity_val_steps": 0,
    }
    return Trainer(callbacks=list(callbacks), **defaults | options)


def loader(*tensors, batch_size=4):
    return DataLoader(TensorDataset(*tensors), batch_size)


def events(folder):
    return EventAccumulator(str(folder), size_guidance={"images": 0}).Reload()


def scored():
    labels = torch.randint(7, (50,))  # the eighth class is never true
    return torch.randn(50, 8) + 1.5 * one_hot(labels, 8), labels


def accuracy(logits, labels):
    return pytest.approx(float((logits.argmax(1) == labels).float().mean()))


def validate(tracker, module, loaders, **options):
    return trainer(tracker, **options).validate(module, loaders, verbose=False)[0]


def small_images(count=12):
    generator = torch.Generator().manual_seed(1)
    return torch.randint(256, (count, 3, 12, 12), dtype=torch.uint8, generator=generator), torch.arange(count) % 3


def small_network():
    layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Dropout(0.5), nn.Conv2d(4, 3, 3), nn.BatchNorm2d(3)
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())


class Plain(LightningModule):
    """Has no forward, returns only a loss in training and nothing in evaluation."""

    def __init__(self, net=None):
        super().__init__()
        self.net = nn.Identity() if net is None else net
        self.criterion = nn.CrossEntropyLoss()
        self.unused = nn.Parameter(torch.zeros(()))

    def logits(self, x):
        return self.net(x)

    def training_step(self, batch, batch_idx):
        return self.criterion(self.logits(batch[0]), batch[1]) + 0 * self.unused

    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        self.logits(batch[0])

    def test_step(self, batch, batch_idx, dataloader_idx=0):
        return cross_entropy(self.logits(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


def rows_of_pictures(file):
    """A preview without its title and captions: the bands between white lines that are higher than text."""
    bands = itertools.groupby(np.array(Image.open(file)), lambda line: (line != 255).any())
    return [band for has_ink, lines in bands if has_ink and len(band := np.array(list(lines))) > 64]
