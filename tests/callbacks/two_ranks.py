"""Run as a script: every observing callback under two gloo ranks. Each rank writes what it found as JSON."""

import json
from pathlib import Path

import torch
from lightning.pytorch import seed_everything
from lightning.pytorch.loggers import TensorBoardLogger
from torch.nn.functional import one_hot
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import TensorDataset
from torch.utils.tensorboard import SummaryWriter
from torchmetrics.classification import MulticlassCalibrationError

import lit_aug
import lit_aug.transforms as T
from lit_aug.metrics import CIEDE2000, PSNR, SSIM, Colorfulness
from tests.callbacks.helpers import Plain, loader, small_images, small_network, trainer

RANKS = {"devices": 2, "strategy": "ddp"}


class Flat(Plain):
    def forward(self, x):
        return self.net(x)

    def logits(self, x):
        return self(x)


def only_the_first_wrong(count, ours):
    labels = torch.arange(count) % 3
    logits = 2 * one_hot(labels + (torch.arange(count) == 0), 3).float()[..., None, None]
    data = lit_aug.AugmentedDataModule(val=TensorDataset(logits, labels), batch_size=2) if ours else None
    tracker = lit_aug.MetricTracker("classification", {"listed": MulticlassCalibrationError(3)})
    loaders = None if ours else loader(logits, labels, batch_size=2)
    trainer(tracker, **RANKS).validate(Flat(torch.nn.Flatten()), loaders, datamodule=data, verbose=False)
    return [tracker.last["val/accuracy"], tracker.last["val/listed"]]


def fit(*callbacks):
    seed_everything(0)
    module, data = Flat(small_network()), TensorDataset(*small_images(11))
    datamodule = lit_aug.AugmentedDataModule(data, data, train_transform=T.RandomHorizontalFlip(), batch_size=3)
    module.unused.requires_grad_(False)
    run = trainer(*callbacks, logger=TensorBoardLogger("logs", version=len(callbacks)), max_epochs=2, **RANKS)
    run.fit(module, datamodule=datamodule)
    return run, [*module.state_dict().values(), torch.get_rng_state()]


def main():
    _, unobserved = fit()
    tracker, profiler = lit_aug.MetricTracker(), lit_aug.PipelineProfiler(warmup=1)
    run, observed = fit(lit_aug.GraphLogger(), lit_aug.BatchPreview(), tracker, profiler)
    images, labels = small_images(11)
    found = {
        "unchanged": all(map(torch.equal, unobserved, observed)),
        "accuracy": tracker.last["val/accuracy"],
        "expected": float((run.lightning_module.eval()(images / 255).argmax(1) == labels).float().mean()),
        "report": profiler.report,
        "padded": [only_the_first_wrong(count, ours) for count in (5, 1) for ours in (True, False)],
        "one_rank_only": [],
    }
    for metric in (PSNR(), SSIM(), CIEDE2000(), Colorfulness()):
        if run.global_rank == 1:
            metric.update(images // 2, images)
        found["one_rank_only"].append(float(metric.compute() / metric.per_image(images // 2, images).mean()))
    wrapped = DistributedDataParallel(small_network())
    if run.is_global_zero:
        with SummaryWriter("wrapped") as writer:
            lit_aug.log_graph(writer, wrapped, images / 255)
    Path(f"{run.global_rank}.json").write_text(json.dumps(found))
    run.strategy.barrier()


if __name__ == "__main__":
    main()
