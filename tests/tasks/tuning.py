"""Tiny runs for the tests of fine-tuning and optimizers."""

import torch
from lightning.pytorch import Callback
from torch.utils.data import TensorDataset

from lit_aug import AugmentedDataModule
from lit_aug.nn import SmallResNet
from tests.datamodules.kit import quiet_trainer

_generator = torch.Generator().manual_seed(0)
IMAGES, LABELS = torch.rand(12, 3, 8, 8, generator=_generator), torch.arange(12) % 3


def tensors(labels=LABELS):
    """Three steps an epoch."""
    samples = TensorDataset(IMAGES, labels)
    return AugmentedDataModule(samples, samples, samples, batch_size=4, num_workers=0, seed=0)


def tiny(classes=3):
    torch.manual_seed(1)
    return SmallResNet(classes, [4, 4, 4])


def fit(model, data, save=None, ckpt_path=None, **options):
    trainer = quiet_trainer(**options)
    trainer.fit(model, data, ckpt_path=ckpt_path)
    if save:
        trainer.save_checkpoint(save)
    return trainer


def weights(module):
    return {name: each.clone() for name, each in module.state_dict().items()}


class Rates(Callback):
    """Each step's rates, and the weights before the first step and after each epoch."""

    def __init__(self):
        self.groups, self.weights = [], []

    @property
    def first(self):
        return [each[0] for each in self.groups]

    def on_train_start(self, trainer, module):
        self.weights.append(weights(module.network))

    def on_train_batch_start(self, trainer, *_):
        self.groups.append([group["lr"] for group in trainer.optimizers[0].param_groups])

    def on_train_epoch_end(self, trainer, module):
        self.weights.append(weights(module.network))


class SaveAt(Callback):
    def __init__(self, step, path="middle.ckpt"):
        self.step, self.path = step, path

    def on_train_batch_end(self, trainer, *_):
        if trainer.global_step == self.step:
            trainer.save_checkpoint(self.path)
