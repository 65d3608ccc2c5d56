"""The LightningModule of every project here. Adopting lit_aug never touches it."""

import pytorch_lightning as pl
import torch
from torch import nn
from torch.nn.functional import cross_entropy


class Model(pl.LightningModule):
    def __init__(self, keys=(0, 1)):
        super().__init__()
        self.save_hyperparameters()
        self.net = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 3))

    def training_step(self, batch, batch_idx):
        images, labels = (batch[key] for key in self.hparams["keys"])
        return cross_entropy(self.net(images), labels)

    def validation_step(self, batch, batch_idx):
        images, labels = (batch[key] for key in self.hparams["keys"])
        self.log("accuracy", (self.net(images).argmax(1) == labels).float().mean(), batch_size=len(labels))

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.03)
