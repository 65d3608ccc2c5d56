"""The clock is one that only the test's own dataset, transform and model advance."""

from types import SimpleNamespace

import pytest
import torch
from lightning.pytorch import Callback
from lightning.pytorch.loggers import TensorBoardLogger
from torch.utils.data import DataLoader, Dataset

from lit_aug import AugmentedDataModule, PipelineProfiler
from lit_aug.callbacks.profiler import timeline as timelines
from lit_aug.callbacks.profiler.advice import advice_for
from tests.callbacks.helpers import Plain, events, small_images, small_network, trainer


@pytest.fixture
def profile(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(timelines, "time", SimpleNamespace(perf_counter=lambda: clock.now))

    def spend(milliseconds, value=None):
        clock.now += milliseconds / 1000
        return value

    def run(costs, profiler, plain=False, **options):
        images, labels = small_images()

        class Slow(Dataset):
            def __len__(self):
                return len(images)

            def __getitem__(self, index):
                return spend(costs["data"] / 4, (images[index] / 255, labels[index]))

        class Model(Plain):
            def logits(self, x):
                return spend(costs["model"] + 500 * (self.global_step == 0), self.net(x))

            def on_after_batch_transfer(self, batch, dataloader_idx):
                return spend(costs["augment"] * plain, batch)

        class Saves(Callback):
            def on_train_batch_end(self, *_):
                spend(costs["other"] / 4)

            on_train_batch_start = on_train_batch_end

        pipeline = [lambda batch: spend(costs["augment"], batch)]
        transforms = {"train_transform": pipeline, "eval_transform": pipeline}
        data = AugmentedDataModule(Slow(), Slow(), batch_size=4, num_workers=0, **transforms)
        fitter = trainer(Saves(), profiler, Saves(), **{"max_epochs": 3, "val_check_interval": 2} | options)
        fitter.fit(Model(small_network()), *[DataLoader(Slow(), 4)] * 2 if plain else [data])
        assert "start" not in vars(fitter.profiler)

    return run


@pytest.mark.parametrize(
    ("slowest", "advice"),
    [("data", "num_workers"), ("augment", "explain()"), ("model", "sets the pace"), ("other", "log_every_n_steps")],
)
def test_divides_a_step_without_warm_up_or_validation(profile, capsys, slowest, advice):
    costs, profiler = {"data": 1, "augment": 2, "model": 3, "other": 4} | {slowest: 90}, PipelineProfiler()
    logger = TensorBoardLogger("logs")
    profile(costs, profiler, logger=logger)
    assert profiler.milliseconds == pytest.approx(costs)
    assert capsys.readouterr().out.count(profiler.report) == 1
    heading, *_, last = profiler.report.splitlines()
    assert ("over 6 steps" in heading, advice in last, len(_)) == (True, True, 4)
    assert profiler.images_per_second == pytest.approx(4000 / sum(costs.values()))
    assert f"at {profiler.images_per_second:.0f} images a second" in heading
    assert last.startswith({"data": "Reading", "augment": "Augmenting", "model": "The model"}.get(slowest, "Logging"))
    assert events(logger.log_dir).Scalars(f"profile/{slowest}_ms")[0].value == pytest.approx(90)


def test_plain_loaders_and_an_early_report(profile):
    profiler = PipelineProfiler(warmup=1, steps=4)
    profile({"data": 40, "augment": 5, "model": 10, "other": 0}, profiler, plain=True)
    assert profiler.milliseconds == pytest.approx({"data": 40, "augment": 5, "model": 10, "other": 0})
    assert profiler.images_per_second == pytest.approx(4000 / 55)
    assert "over 4 steps" in profiler.report
    assert "DataModuleWrapper" in profiler.report


@pytest.mark.parametrize(("slowest", "verdict"), [("data", "The workers set"), ("copy", "The copy sets")])
def test_workers_and_the_copy_are_told_apart(slowest, verdict):
    fitter = trainer(max_steps=1)
    fitter.fit(Plain(small_network()), AugmentedDataModule(list(zip(*small_images(), strict=True)), num_workers=1))
    milliseconds = dict.fromkeys(("data", "copy", "augment", "model", "other"), 1) | {slowest: 90}
    (line,) = advice_for(milliseconds, fitter)
    assert line.startswith(f"{verdict} the pace.")


def test_a_run_shorter_than_the_warm_up_says_so(profile):
    profiler = PipelineProfiler()
    profile({"data": 0, "augment": 0, "model": 10, "other": 0}, profiler, max_steps=2)
    assert profiler.milliseconds["model"] == pytest.approx(260)
    assert profiler.report.endswith("more than 3 steps to get advice.")


def test_events_are_read_only_once_the_device_has_reached_them(monkeypatch):
    device = SimpleNamespace(issued=0, reached=0, waits=0)

    class Lagging:
        def __init__(self):
            self.number = device.issued = device.issued + 1

        def query(self):
            return self.number <= device.reached

        def synchronize(self):
            device.reached, device.waits = self.number, device.waits + 1

        def elapsed_time(self, later):
            assert later.query()
            return 1

    monkeypatch.setattr(timelines, "HostEvent", Lagging)
    timeline = timelines.Timeline(torch.device("cpu"))
    for phase in ["data", "model"] * 5:
        device.reached = device.issued - 3
        timeline.mark(phase)
    assert (device.waits, len(timeline._marks)) == (0, 5)
    timeline.finish()
    assert (device.waits, timeline.milliseconds) == (1, {"data": 5, "model": 5})


@pytest.mark.cuda
def test_cuda_marks_do_not_synchronise():
    timeline, matrix = timelines.Timeline(torch.device("cuda")), torch.rand(512, 512, device="cuda")
    torch.cuda.set_sync_debug_mode("error")
    try:
        for phase in ("data", "model"):
            timeline.mark(phase)
            matrix = matrix @ matrix
    finally:
        torch.cuda.set_sync_debug_mode("default")
    timeline.finish()
    assert timeline.milliseconds["model"] > 0
