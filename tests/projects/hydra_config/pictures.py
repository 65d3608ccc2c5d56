import pytorch_lightning as pl
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder
from torchvision.transforms import Compose


class Pictures(pl.LightningDataModule):
    def __init__(self, batch_size, train_transform=(), eval_transform=()):
        super().__init__()
        self.save_hyperparameters("batch_size", logger=False)
        self.train_set = ImageFolder("photos/train", Compose(train_transform))
        self.val_set = ImageFolder("photos/val", Compose(eval_transform))

    def train_dataloader(self):
        return DataLoader(self.train_set, self.hparams.batch_size, shuffle=True)

    def val_dataloader(self):
        return DataLoader(self.val_set, self.hparams.batch_size)
