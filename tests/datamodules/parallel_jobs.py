"""The runs behind `test_parallel.py`: plain loops, sharded strategies and side groups, on forked ranks."""

import os
import warnings

import lightning as L
import pytest
import torch
import torch.distributed.fsdp
from lightning.pytorch.strategies import DDPStrategy, ModelParallelStrategy
from torch import distributed
from torchmetrics import SumMetric

import lit_aug
from tests.datamodules.jobs import data, launch
from tests.datamodules.kit import Flow, Numbered, Recorder, quiet_trainer


def report(name, **results):
    torch.save(results, f"{name}.{distributed.get_rank()}.pt")


def rows_of(batches):
    return [
        (int(number), image.flatten().tolist())
        for images, numbers in batches
        for image, number in zip(images, numbers, strict=True)
    ]


class Downloading(L.LightningDataModule):
    def prepare_data(self):
        with open("downloads.txt", "a") as file:  # noqa: PTH123
            file.write("once\n")

    def train_dataloader(self):
        return torch.utils.data.DataLoader(Numbered(8), 2, shuffle=True)


def plain_loop(ranks):
    early = data(Numbered(12)).loader()
    distributed.init_process_group("gloo", rank=int(os.environ["LOCAL_RANK"]), world_size=ranks)
    with pytest.raises(lit_aug.InputError, match="before the ranks met"):
        next(iter(early))
    L.seed_everything(7 + distributed.get_rank())
    module = data(Numbered(12), val=Numbered(5), seed=None)
    train, val = module.loader("train"), module.loader("val")
    with warnings.catch_warnings(record=True, action="always") as said:
        module.batches("train")
        stream = list(data(Flow(5)).loader())
    report(
        "loop",
        epochs=[rows_of(train), rows_of(train)],
        val=rows_of(val),
        steps=[len(train), len(val), len(stream)],
        wrapped=rows_of(lit_aug.DataModuleWrapper(Downloading()).loader()),
        warnings=[str(each.message) for each in said],
    )


class Sharded(Recorder):
    def __init__(self):
        super().__init__()
        self.net = torch.nn.Linear(3, 3)
        del self.weight

    def configure_model(self):
        if self.trainer.state.fn == "fit":
            torch.distributed.fsdp.fully_shard(self.net, mesh=self.device_mesh["data_parallel"])

    def forward(self, images):
        return self.net(images.mean((2, 3)))

    def validation_step(self, batch, batch_idx):
        return {"preds": torch.ones(len(batch[1])), "target": batch[1]}

    def configure_optimizers(self):
        assert self.trainer.estimated_stepping_batches  # as any one-cycle schedule asks
        return torch.optim.SGD(self.parameters(), 0.01, 0.9)


class Count(SumMetric):
    def update(self, preds, target):
        super().update(preds)


def mesh_trainer(data_ranks, ranks, **options):
    strategy = ModelParallelStrategy(data_ranks, ranks // data_ranks, save_distributed_checkpoint=False)
    return quiet_trainer(devices=ranks, strategy=strategy, **{"max_epochs": 2} | options)


def sharded_resume(ranks):
    for name, train in (("dataset", lambda: Numbered(12)), ("stream", lambda: Flow(12))):
        unbroken, first, second = Sharded(), Sharded(), Sharded()
        limit = {"limit_train_batches": 3, "max_steps": 6} if name == "stream" else {}
        mesh_trainer(2, ranks, **limit).fit(unbroken, data(train(), seed=5))
        (stopped := mesh_trainer(2, ranks, **limit | {"max_steps": 2})).fit(first, data(train(), seed=5))
        stopped.save_checkpoint(f"{name}.ckpt")
        mesh_trainer(2, ranks, **limit).fit(second, data(train(), seed=None), ckpt_path=f"{name}.ckpt")
        report(
            name,
            unbroken=rows_of(unbroken.batches["train"]),
            resumed=rows_of(first.batches["train"] + second.batches["train"]),
        )


def tensor_parallel(ranks):
    tracker, writer = lit_aug.MetricTracker(metrics={"count": Count()}), lit_aug.PredictionWriter("ours.csv")
    trainer = mesh_trainer(2, ranks, callbacks=[tracker, writer])
    module = data(val=Numbered(7), predict=Numbered(7))
    trainer.validate(Sharded(), module, verbose=False)
    trainer.predict(Sharded(), module)
    floats = [(image / 255, number) for image, number in Numbered(7)]
    plain = mesh_trainer(2, ranks, callbacks=[lit_aug.PredictionWriter("plain.csv")])
    plain.predict(Sharded(), torch.utils.data.DataLoader(floats, 2))
    report("mesh", count=tracker.last["val/count"])


def side_groups(ranks):
    """Under any name but "gloo" for the back end, the ranks talk in a group of their own, as they do beside NCCL."""
    counts = []

    class Counting(L.Callback):
        def on_train_epoch_end(self, *_):
            counts.append(len(distributed.distributed_c10d._world.pg_map))

    strategy = DDPStrategy(process_group_backend="cpu:gloo")
    options = {"max_epochs": 3, "reload_dataloaders_every_n_epochs": 1, "callbacks": [Counting()]}
    quiet_trainer(devices=ranks, strategy=strategy, **options).fit(Recorder(), data(Flow(8), val=Flow(5)))
    report("groups", during=counts, after=len(distributed.distributed_c10d._world.pg_map))


if __name__ == "__main__":
    quiet_trainer().fit(Recorder(), data())  # what Lightning imports late
    for job, ranks in ((plain_loop, 2), (sharded_resume, 2), (tensor_parallel, 4), (side_groups, 2)):
        launch(job, ranks)
