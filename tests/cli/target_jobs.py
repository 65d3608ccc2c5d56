"""A user's data and model for each recipe with targets, as a config names them."""

import lightning as L
import torch
from torch import nn

from tests.datamodules.test_target_recipes import JOBS, picture


class Samples(torch.utils.data.Dataset):
    def __init__(self, name: str):
        self.sample = JOBS[name][1] if name in JOBS else cameras
        self.classes = ["a", "b"] if name == "videomae" else None

    def __len__(self):
        return 4

    def __getitem__(self, number):
        return self.sample(number)


def cameras(number):
    (wrist, mask), front = picture(number), picture(5 - number, 2)[0]
    return {"wrist": wrist, "wrist_mask": mask, "front": front, "action": torch.ones(4, 7)}


class Saving(L.LightningModule):
    """Writes its last batch to `batch.pt`."""

    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(()))

    def training_step(self, batch, batch_idx):
        torch.save(batch, "batch.pt")
        return self.weight.square()

    def validation_step(self, batch, batch_idx):
        """Masks that are right in the second epoch alone."""
        chosen = nn.functional.one_hot(batch[1].long() * (self.current_epoch == 1), 2)
        return {"preds": chosen.movedim(-1, 1).float(), "target": batch[1]}

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)
