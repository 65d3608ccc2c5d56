"""A task that a tiny network learns in seconds. As a module, it runs the learner on two spawned ranks."""

import json
from pathlib import Path

import torch
from lightning.pytorch import Callback, seed_everything
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from torch import nn
from torch.utils.data import TensorDataset

import lit_aug
import lit_aug.transforms as T
from tests.callbacks.helpers import Plain, trainer

OPS = ["Identity", "Rotate", "Brightness", "Random"]


def colours(count=80):
    """Noisy pictures whose class is their brightest channel."""
    labels = torch.arange(count) % 3
    noise = torch.randint(120, (count, 3, 8, 8), generator=torch.Generator().manual_seed(0))
    return (noise + 100 * nn.functional.one_hot(labels)[..., None, None]).byte(), labels


def network(dropout=0.0):
    layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Tanh(), nn.Dropout(dropout), nn.Flatten(), nn.Linear(144, 3)
    return nn.Sequential(*layers)


def data(*after, policy=None, train=None, **options):
    transforms = [T.RandomHorizontalFlip(), policy or T.LearnablePolicy(OPS), *after]
    train = TensorDataset(*colours()) if train is None else train
    return lit_aug.AugmentedDataModule(train, train_transform=transforms, **{"batch_size": 12, "seed": 0} | options)


def values(policy):
    return torch.cat([policy.logits, policy.magnitudes]).detach()


class Report(Callback):
    def __init__(self, name, policy):
        self.name, self.policy = name, policy

    def setup(self, trainer, pl_module, stage):
        self.shared = self.policy.logits.is_shared()

    def on_train_end(self, trainer, pl_module):
        weights = torch.cat([each.detach().flatten() for each in pl_module.parameters()])
        found = {"policy": values(self.policy).tolist(), "weights": weights.tolist(), "shared": self.shared}
        Path(f"{self.name}_{trainer.global_rank}.json").write_text(json.dumps(found))


def fit(name, strategy, ckpt_path=None):
    seed_everything(0)
    policy, learner = T.LearnablePolicy(OPS), lit_aug.PolicyLearner(every_n_batches=1)
    keeper = ModelCheckpoint(name, "{step}", every_n_train_steps=4, save_top_k=-1)
    options = {"devices": 2, "strategy": strategy, "logger": CSVLogger(name, "", ""), "enable_checkpointing": True}
    run = trainer(learner, Report(name, policy), keeper, max_epochs=3, log_every_n_steps=1, **options)
    run.fit(Plain(network()), datamodule=data(policy=policy), ckpt_path=ckpt_path)
    return policy


if __name__ == "__main__":
    # Forked first, which saves their imports: a parent that has computed cannot fork safely.
    fit("whole", "ddp_fork")
    fit("resumed", "ddp_fork", "whole/step=4.ckpt")
    Path("parent.json").write_text(json.dumps(values(fit("spawned", "ddp_spawn")).tolist()))
