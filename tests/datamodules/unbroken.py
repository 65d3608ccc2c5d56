"""A model that depends on everything a resume could lose, and runs of it on several ranks."""

import multiprocessing
import os
import random
import signal
import sys
from pathlib import Path

import lightning.pytorch
import numpy as np
import torch
from torchmetrics import MeanMetric

import lit_aug
from lit_aug.compat.lightning import Callback, LightningModule
from tests.datamodules.jobs import launch
from tests.datamodules.kit import Numbered, quiet_trainer, random_pipeline
from tests.versions import WEIGHTS_ONLY


def draw():
    return random.random() + np.random.randn() + torch.rand(()).item()


class Fragile(LightningModule):
    """`events` lists its hooks with what they drew and saw."""

    def __init__(self, interval="epoch", monitor="loss_epoch"):
        super().__init__()
        self.net = torch.nn.Sequential(torch.nn.Dropout(0.5), torch.nn.Linear(108, 1))
        self.mean, self.val_mean = MeanMetric(), MeanMetric()
        self.interval, self.monitor, self.events = interval, monitor, []

    def note(self, hook, *seen):
        rate = self.trainer.optimizers[0].param_groups[0]["lr"]
        self.events.append((hook, self.current_epoch, self.global_step, rate, draw(), *map(float, seen)))

    def on_train_epoch_start(self):
        self.note("epoch_start")

    def training_step(self, batch, index):
        self.note("step", index)
        loss = (self.net(batch[0].flatten(1)).float() - draw()).square().mean()
        self.log("loss", loss, on_step=True, on_epoch=True, sync_dist=True)
        self.mean.update(loss.detach())
        self.log("mean", self.mean, on_step=False, on_epoch=True)
        return loss

    def on_train_batch_end(self, outputs, batch, index):
        self.note("batch_end", outputs["loss"], index)

    def validation_step(self, batch, index):
        self.val_mean.update(draw())
        self.log("val", self.val_mean)

    def on_validation_end(self):
        if not self.trainer.sanity_checking:
            self.note("validation_end", self.trainer.callback_metrics["val"])

    def on_train_epoch_end(self):
        self.note("epoch_end", *(self.trainer.callback_metrics[name] for name in ("loss_epoch", "mean")))

    def configure_optimizers(self):
        optimizer, schedulers = torch.optim.SGD(self.parameters(), 0.01, momentum=0.9), torch.optim.lr_scheduler
        # With this threshold, every step but the first lowers the rate.
        plateau = schedulers.ReduceLROnPlateau(optimizer, factor=0.8, patience=0, threshold=1e9, threshold_mode="abs")
        return [optimizer], [
            {"scheduler": plateau, "monitor": self.monitor, "interval": self.interval},
            {"scheduler": schedulers.ExponentialLR(optimizer, 0.9), "interval": self.interval},
        ]


class Saver(Callback):
    """Saves from every hook, and notes the model's events that a resume need not repeat."""

    def __init__(self, folder="saves"):
        self.folder, self.saved = Path(folder), []

    def save(self, hook, trainer, done=None):
        trainer.save_checkpoint(path := self.folder / f"{len(self.saved)}-{hook}.ckpt")
        self.saved.append((path, len(trainer.lightning_module.events) if done is None else done))

    def on_train_epoch_start(self, trainer, model):
        self.save("epoch_start", trainer)

    def on_train_batch_start(self, trainer, model, batch, index):
        self.save("batch_start", trainer, len(model.events) - (index == 0))

    def on_train_batch_end(self, trainer, *_):
        self.save("batch_end", trainer)

    def on_validation_batch_end(self, trainer, *_):
        if not trainer.sanity_checking:
            self.save("validating", trainer)

    def on_validation_end(self, trainer, model):
        if not trainer.sanity_checking:
            self.save("validation_end", trainer)

    def on_train_epoch_end(self, trainer, model):
        self.save("epoch_end", trainer)


def data(count=6, **options):
    pipelines = {"train_transform": random_pipeline(), "eval_transform": random_pipeline()}
    return lit_aug.AugmentedDataModule(
        Numbered(count), Numbered(2), **pipelines | {"batch_size": 2, "num_workers": 0, "seed": 0} | options
    )


def fit(path=None, *, model=Fragile, data=data, package=lightning.pytorch, **options):
    """A resumed run starts from other generators, and so does each rank."""
    seed = int(os.environ.get("RANK", os.environ.get("LOCAL_RANK", 0))) + 100 * bool(path)
    random.seed(seed), np.random.seed(seed), torch.manual_seed(seed)
    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
    trainer = package.Trainer(**quiet | {"accelerator": "cpu", "max_epochs": 2} | options)
    trainer.fit(model := model(), data(), ckpt_path=path, **WEIGHTS_ONLY)
    return model


def assert_same(resumed, unbroken, done, path=None):
    assert resumed.events == unbroken.events[done:], path
    torch.testing.assert_close(resumed.state_dict(), unbroken.state_dict(), atol=0, rtol=0)
    plateaus = [each.trainer.lr_scheduler_configs[0].scheduler for each in (resumed, unbroken)]
    assert plateaus[0].best == plateaus[1].best, path


class Steady(Fragile):
    """Without randomness, which would differ on another number of ranks."""

    def training_step(self, batch, index):
        loss = self.net[1](batch[0].flatten(1)).square().mean()
        self.log("loss", loss, on_step=True, on_epoch=True, sync_dist=True)
        self.log("mean", loss, on_step=False, on_epoch=True)
        return loss


def on(ranks, **options):
    return {"devices": ranks, "strategy": "ddp" if ranks > 1 else "auto", "accumulate_grad_batches": 2} | options


def every_save(ranks):
    options = on(ranks, data=lambda: data(12))
    unbroken = fit(callbacks=[saver := Saver()], **options)
    for path, done in saver.saved[:11]:
        assert_same(fit(path, **options), unbroken, done, path)
    stopped = fit(max_steps=1, **options)
    if stopped.trainer.is_global_zero:
        stopped.trainer.datamodule.state_dict()
    stopped.trainer.save_checkpoint("stopped.ckpt")
    assert_same(fit("stopped.ckpt", **options), unbroken, len(stopped.events) - 1)
    steady = fit(model=Steady, callbacks=[Saver("steady")], max_epochs=1, **options)
    if steady.trainer.is_global_zero:
        torch.save(steady.state_dict(), "steady.pt")


def other_ranks(ranks):
    options = on(ranks, data=lambda: data(12, batch_size=4 // ranks))
    resumed = fit("steady/2-batch_end.ckpt", model=Steady, max_epochs=1, **options)
    torch.testing.assert_close(resumed.state_dict(), torch.load("steady.pt"))


class FailsAlone(Fragile):
    def on_train_batch_end(self, outputs, batch, index):
        assert self.global_rank, "on rank 0 only"


class SavesAndLeaves(Callback):
    """Without the barrier of `save_checkpoint`, which the other rank never reaches."""

    def on_exception(self, trainer, *_):
        if trainer.is_global_zero:
            trainer.strategy.barrier = lambda name: os._exit(1)
            trainer.save_checkpoint("alone.ckpt")


def one_fails(ranks):
    fit(model=FailsAlone, callbacks=[SavesAndLeaves()], **on(ranks))


class Signals(Callback):
    def __init__(self, number):
        self.number = number

    def on_train_batch_start(self, trainer, model, batch, index):
        if index == 1:
            os.kill(os.getpid(), self.number)


def signalled(number):
    saver = lightning.pytorch.callbacks.OnExceptionCheckpoint(".", number.name)
    fit(callbacks=[Signals(number), saver], enable_checkpointing=True)


def signals():
    unbroken = fit()
    for number, status, done in ((signal.SIGTERM, 143, 5), (signal.SIGINT, 1, 3)):
        process = multiprocessing.get_context("fork").Process(target=signalled, args=(number,))
        process.start(), process.join()
        assert process.exitcode == status
        assert_same(fit(f"{number.name}.ckpt"), unbroken, done)


def ranks():
    fit(max_epochs=1)  # what Lightning imports late
    launch(every_save, 2)
    launch(other_ranks, 1)
    launch(one_fails, 2, status=1)
    assert torch.load("alone.ckpt")["lit_aug_resume"]["ranks"][1] is None


def spawned():
    trainer = quiet_trainer(devices=2, strategy="ddp_spawn")
    trainer.fit(Fragile(), data())
    trainer.save_checkpoint("after.ckpt")


if __name__ == "__main__":
    {"ranks": ranks, "signals": signals, "spawned": spawned}[sys.argv[1]]()
