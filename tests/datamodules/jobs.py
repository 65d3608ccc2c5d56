"""The runs behind `test_ranks.py`. Ranks are forked from one process, which saves each its imports.

python -m tests.datamodules.jobs forked | ddp_spawn | broken | nccl
"""

import importlib.util
import multiprocessing
import os
import signal
import socket
import sys
import warnings
from pathlib import Path

import lightning as L
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader, DistributedSampler, WeightedRandomSampler
from torchmetrics.classification import MulticlassAccuracy

import lit_aug
import lit_aug.transforms as T
from tests.datamodules.kit import Flow, Numbered, Recorder, quiet_trainer, random_pipeline, write_litdata
from tests.versions import WEIGHTS_ONLY

HAS_LITDATA = importlib.util.find_spec("litdata") is not None


class Synced(Recorder):
    """Waits for the other ranks in every evaluation step, and reports when it is done."""

    name = None

    def validation_step(self, batch, batch_idx):
        super().validation_step(batch, batch_idx)
        self.log("mean", batch[0].mean(), sync_dist=True, on_step=True, batch_size=1)

    def on_train_end(self):
        if self.name:
            report(self.name, self)


class Hints(Recorder):
    def keep(self, stage, batch):
        return super().keep(stage, (batch["image"], batch["label"]))


class Kill(L.Callback):
    def __init__(self, name, step):
        self.name, self.step = name, step

    def on_train_batch_start(self, trainer, model, *_):
        if trainer.global_step == self.step:
            report(self.name, model)
            trainer.strategy.barrier()
            os.kill(os.getpid(), signal.SIGKILL)


class Loaders(L.LightningDataModule):
    def train_dataloader(self):
        return DataLoader(data := Numbered(11), 2, sampler=DistributedSampler(data, self.trainer.world_size, 0))

    def val_dataloader(self):
        return DataLoader(Numbered(5), 2)


class Broken(Numbered):
    def __getitem__(self, index):
        if torch.distributed.get_rank() == 1 and len(self.reads) > 2:
            raise lit_aug.DataError("photo 7 is truncated")
        return super().__getitem__(index)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def report(name, model, **more):
    rows = {stage: [tuple(each) for each in seen] for stage, seen in model.seen.items()}
    steps = {stage: len(batches) for stage, batches in model.batches.items()}
    result = {"rows": rows, "steps": steps, "weight": model.weight.detach()} | more
    torch.save(result, f"{name}.{model.trainer.global_rank}.pt")


def data(train=None, **options):
    defaults = {"train_transform": random_pipeline(), "eval_transform": random_pipeline(), "batch_size": 2, "seed": 0}
    return lit_aug.AugmentedDataModule(train or Numbered(11), **defaults | {"num_workers": 0} | options)


def trainer_for(ranks, **options):
    return quiet_trainer(**{"devices": ranks, "strategy": "ddp" if ranks > 1 else "auto", "max_epochs": 2} | options)


def fit(name, ranks, dm, model=Synced, path=None, **options):
    model = model()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        trainer_for(ranks, **options).fit(model, dm, ckpt_path=path, **WEIGHTS_ONLY)
    held = dm.held_out_batch(0)[1].tolist() if name.startswith("held") else None
    report(f"{name}-{ranks}", model, seed=dm.seed, held=held, warnings=[str(each.message) for each in caught])


def on_any_number(ranks):
    fit("plain", ranks, data(val=Numbered(5), batch_size=5 - ranks))
    fit("single", ranks, data(val=Numbered(1)))
    fit("weighted", ranks, data(sampler=WeightedRandomSampler(range(1, 12), 13)))
    fit("dropping", ranks, data(val=DataLoader(Numbered(7), 2, drop_last=True)))
    fit("wrapped", ranks, lit_aug.DataModuleWrapper(Loaders(), train_transform=random_pipeline(), seed=0))
    samples = [{"image": image, "label": number} for number, image in enumerate(Numbered(7).images)]
    fit("hints", ranks, data(samples, train_transform=random_pipeline(T.ColorHints(3, (1, 2)))), Hints)
    held = data()
    held.hold_out(2)
    fit("held", ranks, held)
    for count in (1, 5):
        evaluate(ranks, count)


def evaluate(ranks, count):
    """A network that is wrong about the first sample alone."""
    images, network = Numbered(count).images, torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten())
    labels = images.float().mean((2, 3)).argmax(1)
    labels[0] = (labels[0] + 1) % 3
    samples = torch.utils.data.TensorDataset(images, labels)
    dm, model = data(val=samples, predict=samples, eval_transform=[]), lit_aug.Classifier(network)
    tracker = lit_aug.MetricTracker(metrics={"tracked": MulticlassAccuracy(3, average="micro")})
    trainer = trainer_for(ranks, callbacks=[lit_aug.PredictionWriter(f"predictions{count}-{ranks}.csv"), tracker])
    (metrics,) = trainer.validate(model, dm, verbose=False)
    torch.save(metrics, f"metrics{count}-{ranks}.{trainer.global_rank}.pt")
    trainer.predict(model, dm)


def on_two(ranks):
    torch.manual_seed(int(os.environ["LOCAL_RANK"]))
    fit("constant", ranks, data(Numbered(2, constant=True), seed=None))
    fit("uneven", ranks, data(Flow(5), val=Flow(5)))
    fit("copies", ranks, data(val=Flow(4, sharded=False)))
    with pytest.raises(lit_aug.InputError, match="train data hands every rank the same samples"):
        fit("refused", ranks, data(Flow(4, sharded=False)))
    fit("opaque", ranks, data(val=DataLoader(Numbered(5), 2, sampler=Backwards())))


class Backwards(torch.utils.data.Sampler):
    def __len__(self):
        return 5

    def __iter__(self):
        return reversed(range(5))


def long_run(name):
    if name == "indexed":
        return data(Numbered(23), val=Numbered(3))
    from litdata import StreamingDataset

    return data(StreamingDataset("chunks", shuffle=True))


def unbroken_then_killed(ranks, name):
    """Killed two steps after the checkpoint of step 14, in the middle of an epoch."""
    dm = long_run(name)  # before the ranks meet, as in a user's script
    fit(f"{name}-unbroken", ranks, dm, max_epochs=4)
    saver = ModelCheckpoint(".", f"{name}-{ranks}", every_n_train_steps=14)
    callbacks = [saver, Kill(f"{name}-killed-{ranks}", 16)]
    fit("never", ranks, long_run(name), max_epochs=4, callbacks=callbacks, enable_checkpointing=True)


def resumed(ranks, name):
    for before in (1, 2) if name == "indexed" else (2,):
        dm = long_run(name)
        dm.num_workers = 2 * (name == "indexed" and ranks == before == 1)
        fit(f"{name}-from{before}", ranks, dm, path=f"{name}-{before}.ckpt", max_epochs=4)


def as_rank(rank, port, job, ranks, *arguments):
    if ranks > 1:
        os.environ.update(LOCAL_RANK=str(rank), MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
    job(ranks, *arguments)


def launch(job, ranks, *arguments, status=0):
    port, fork = free_port(), multiprocessing.get_context("fork")
    processes = [fork.Process(target=as_rank, args=(rank, port, job, ranks, *arguments)) for rank in range(ranks)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [status] * ranks, job


def forked():
    fit("warm-up", 1, data(val=Numbered(1)), max_epochs=1)  # what Lightning imports late
    for ranks in (1, 2, 3):
        launch(on_any_number, ranks)
    launch(on_two, 2)
    if HAS_LITDATA:
        write_litdata(Path("chunks"), 24)
    for name in ("indexed", "litdata")[: 1 + HAS_LITDATA]:
        for ranks in (1, 2) if name == "indexed" else (2,):
            launch(unbroken_then_killed, ranks, name, status=-signal.SIGKILL)
        for ranks in (1, 2, 3) if name == "indexed" else (1, 2):
            launch(resumed, ranks, name)


def ddp_spawn():
    model = Synced()
    model.name = "spawned-2"
    dm = lit_aug.DataModuleWrapper(Loaders(), train_transform=random_pipeline(), seed=0)
    trainer_for(2, strategy="ddp_spawn").fit(model, dm)


def broken():
    trainer_for(2).fit(Recorder(), data(Broken(20)))


def nccl():
    fit("nccl", 2, data(Flow(5), val=Flow(5)), accelerator="cuda")


if __name__ == "__main__":
    {"forked": forked, "ddp_spawn": ddp_spawn, "broken": broken, "nccl": nccl}[sys.argv[1]]()
