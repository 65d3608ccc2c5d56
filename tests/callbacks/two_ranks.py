"""Run as a script: every observing callback under two gloo ranks. Each rank writes what it found as JSON."""

import json
from pathlib import Path

import torch
from lightning.pytorch import seed_everything
from lightning.pytorch.loggers import TensorBoardLogger
from torch.nn.functional import one_hot
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import BatchSampler, DataLoader, SequentialSampler, TensorDataset
from torch.utils.tensorboard import SummaryWriter
from torchmetrics import ClasswiseWrapper, Metric
from torchmetrics.classification import MulticlassAUROC, MulticlassCalibrationError

import lit_aug
import lit_aug.transforms as T
from lit_aug.metrics import CIEDE2000, PSNR, SSIM, Colorfulness
from tests.callbacks.helpers import Plain, loader, small_images, small_network, trainer, validate

RANKS = {"devices": 2, "strategy": "ddp"}


class Flat(Plain):
    def forward(self, x):
        return self.net(x)

    def logits(self, x):
        return self(x)


class Batches(BatchSampler):
    """Lightning keeps a subclass when it adds its sampler."""


class Buckets(BatchSampler):
    def __iter__(self):
        return reversed(list(super().__iter__()))


class Listed(Metric):
    """Counts its samples in a list that torchmetrics does not join before gathering."""

    def __init__(self):
        super().__init__()
        self.add_state("labels", [], None)

    def update(self, preds, target):
        self.labels.append(target)

    def compute(self):
        return torch.tensor(len(torch.cat(self.labels)))


class SkipsPadding(Flat):
    def validation_step(self, batch, batch_idx):
        if lit_aug.valid_rows(self.trainer).any():
            self(batch[0])


def first_wrong(count):
    labels = torch.arange(count) % 3
    return 2 * one_hot(labels + (torch.arange(count) == 0), 3).float()[..., None, None], labels


def batched_by(kind):
    samples = TensorDataset(*first_wrong(5))
    return DataLoader(samples, batch_sampler=kind(SequentialSampler(samples), 2, False))


def plain_loaders():
    flat, classifier = Flat(torch.nn.Flatten()), lit_aug.Classifier(torch.nn.Flatten())
    runs = (
        (flat, batched_by(Batches)),
        (classifier, batched_by(Batches)),
        (classifier, loader(*first_wrong(5))),
    )
    return [validate(lit_aug.MetricTracker(), *each, **RANKS)["val/accuracy"] for each in runs]


def refusal(tracker, module, rows):
    try:
        validate(tracker, module, rows, **RANKS)
    except lit_aug.InputError as error:
        return str(error)
    return ""


def unknown_padding():
    """Batches in another order."""
    return refusal(lit_aug.MetricTracker(), Flat(torch.nn.Flatten()), batched_by(Buckets))


def idle_rank():
    """One sample on two ranks, and the rank with the padding skips its step."""
    data = lit_aug.AugmentedDataModule(
        val=TensorDataset(torch.tensor([[[[0.0]], [[2.0]], [[0.0]]]]), torch.tensor([1]))
    )
    nested = ClasswiseWrapper(MulticlassAUROC(3, average=None))
    tracker = lit_aug.MetricTracker("classification", {"listed": Listed(), "nested": nested})
    trainer(tracker, **RANKS).validate(SkipsPadding(torch.nn.Flatten()), datamodule=data, verbose=False)
    return [tracker.last["val/accuracy"], tracker.last["val/listed"], "val/nested/multiclassauroc_1" in tracker.last]


def logit_on_one_rank():
    score = torch.tensor([0.2, -3, 0.3, 3])
    rows = loader(score, (score > 0).long())
    declared = validate(lit_aug.MetricTracker(outputs="logits"), Flat(), rows, **RANKS)["val/accuracy"]
    return [declared, "outputs=" in refusal(lit_aug.MetricTracker(), Flat(), rows)]


def only_the_first_wrong(count, ours):
    logits, labels = first_wrong(count)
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
        "plain_loaders": plain_loaders(),
        "unknown_padding": unknown_padding(),
        "idle_rank": idle_rank(),
        "logit_on_one_rank": logit_on_one_rank(),
        "one_rank_only": [],
    }
    for metric in (PSNR(), SSIM(), CIEDE2000(), Colorfulness()):
        if run.global_rank == 1:
            metric.update(images // 2, images)
        found["one_rank_only"].append(float(metric.compute() / metric.per_image(images // 2, images).mean()))
    wrapped = DistributedDataParallel(small_network())
    if run.is_global_zero:
        alone = validate(lit_aug.MetricTracker(), Flat(torch.nn.Flatten()), loader(*first_wrong(5)), devices=1)
        found["alone"] = alone["val/accuracy"]
        with SummaryWriter("wrapped") as writer:
            lit_aug.log_graph(writer, wrapped, images / 255)
    Path(f"{run.global_rank}.json").write_text(json.dumps(found))
    run.strategy.barrier()


if __name__ == "__main__":
    main()
