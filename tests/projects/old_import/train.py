"""A script that imports pytorch_lightning, with a data module of its own."""

import pytorch_lightning as pl
import torch
import torchvision.transforms.v2 as T
from model import Model
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder

to_float = [T.ToImage(), T.ToDtype(torch.float32, scale=True), T.Normalize([0.5] * 3, [0.25] * 3)]
augment = T.Compose([T.RandomResizedCrop(16), T.RandomHorizontalFlip(), *to_float])
prepare = T.Compose([T.Resize(16), T.CenterCrop(16), *to_float])


class Pictures(pl.LightningDataModule):
    def train_dataloader(self):
        return DataLoader(ImageFolder("photos/train", augment), batch_size=8, shuffle=True)

    def val_dataloader(self):
        return DataLoader(ImageFolder("photos/val", prepare), batch_size=8)


pl.seed_everything(0)
data = Pictures()
trainer = pl.Trainer(max_epochs=3, accelerator="cpu", logger=pl.loggers.CSVLogger("logs"), enable_progress_bar=False)
trainer.fit(Model(), data)
print(f"accuracy {trainer.callback_metrics['accuracy']:.2f} after {trainer.global_step} steps")
