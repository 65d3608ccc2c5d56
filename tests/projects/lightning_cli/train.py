"""A project with its own LightningCLI, whose data module takes its arguments from YAML."""

import pytorch_lightning as pl
import torch
import torchvision.transforms.v2 as T
from model import Model
from pytorch_lightning.cli import LightningCLI
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder


class Pictures(pl.LightningDataModule):
    def __init__(self, batch_size: int = 32, size: int = 224):
        super().__init__()
        self.save_hyperparameters()
        to_float = [T.ToImage(), T.ToDtype(torch.float32, scale=True), T.Normalize([0.5] * 3, [0.25] * 3)]
        self.augment = T.Compose([T.RandomResizedCrop(size), T.RandomHorizontalFlip(), *to_float])
        self.prepare = T.Compose([T.Resize(size), T.CenterCrop(size), *to_float])

    def train_dataloader(self):
        return DataLoader(ImageFolder("photos/train", self.augment), self.hparams.batch_size, shuffle=True)

    def val_dataloader(self):
        return DataLoader(ImageFolder("photos/val", self.prepare), self.hparams.batch_size)


class CLI(LightningCLI):
    def after_fit(self):
        (scores,) = self.trainer.validate(self.model, self.datamodule, ckpt_path="best", verbose=False)
        print(f"accuracy {scores['accuracy']:.2f} after {self.trainer.global_step} steps")


if __name__ == "__main__":
    CLI(Model, Pictures)
