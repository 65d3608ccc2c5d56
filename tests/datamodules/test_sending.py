"""A batch's way from a worker's buffer to the device."""

import contextlib
import gc
import sys
import weakref
from multiprocessing import active_children
from pathlib import Path

import pytest
import torch
from torch.utils.data import DataLoader

import lit_aug
import lit_aug.transforms as T
from lit_aug.datamodules import sending
from lit_aug.datamodules.loaders import buffers
from lit_aug.datamodules.loaders.requests import one_ahead
from tests.datamodules.kit import Keeper, Recorder, quiet_trainer
from tests.datamodules.test_windows import Whole, module, samples
from tests.datasets.folders import assert_same_batches, class_folders


class Device:
    """Notes the calls that a GPU would get. Its events are reached only when the host waits, or the test says so."""

    def __init__(device):
        device.calls, device.current, device.events = [], "model", []

        class Event:
            def __init__(self, stream):
                self.name, self.is_reached = f"{stream} {sum(stream in each.name for each in device.events)}", False
                device.events.append(self)
                device.calls.append(f"record {self.name}")

            def query(self):
                return self.is_reached

            def synchronize(self):
                self.is_reached = True
                device.calls.append(f"host waits for {self.name}")

        class Stream:
            def __init__(self, _, name="side"):
                self.name = name

            def record_event(self):
                return Event(self.name)

            def wait_event(self, event):
                device.calls.append(f"{self.name} waits for {event.name}")

        class Pinned(torch.Tensor):
            def is_pinned(self):
                return True

            def to(self, _, non_blocking):
                device.calls.append(f"copy on {device.current}, blocking: {not non_blocking}")
                return self.clone()

            def record_stream(self, stream):
                device.calls.append(f"used on {stream.name}")

        device.Stream, device.pinned = Stream, lambda: torch.zeros(1).as_subclass(Pinned)

    def current_stream(self, _):
        return self.Stream(None, self.current)

    @contextlib.contextmanager
    def stream(self, stream):
        self.current = stream.name
        yield
        self.current = "model"


def test_the_next_copy_starts_on_its_own_stream_before_the_model_waits_for_this_one():
    sender = sending.Sender(torch.device("meta"), device := Device())
    for _, arrival in one_ahead(sender.start([device.pinned(), "name"]) for _ in range(2)):
        arrival.wait()
        device.calls.append("step")
    copy = "copy on side, blocking: False"
    assert device.calls == [
        *("record model 0", copy, "record side 0", "record model 1", copy, "record side 1"),
        *("model waits for side 0", "used on model", "step", "model waits for side 1", "used on model", "step"),
    ]


def test_a_buffer_is_held_until_its_copy_is_done_and_few_are_held():
    sender, sources = sending.Sender(torch.device("meta"), device := Device()), []
    for _ in range(4):
        sender.start(source := device.pinned())
        sources.append(weakref.ref(source))
    del source
    assert all(each() is not None for each in sources)
    assert not [call for call in device.calls if "host" in call]
    for _ in range(20):
        sender.start(device.pinned())
    assert device.calls.count("host waits for model 0") == device.calls.count("host waits for side 0") == 1
    assert (len(sender._running), [each() for each in sources]) == (5, [None] * 4)


def test_an_error_comes_after_the_batch_before_it():
    def batches():
        yield 1
        raise KeyError

    ahead = one_ahead(batches())
    assert next(ahead) == 1
    with pytest.raises(KeyError):
        next(ahead)


def buffers_of(process):
    return {
        line.split()[4] for line in Path(f"/proc/{process}/maps").read_text().splitlines() if "lit_aug-batch" in line
    }


@pytest.mark.skipif(sys.platform != "linux", reason="reads what Linux says is mapped")
@pytest.mark.parametrize("source", ["files", "dataset"])
def test_a_worker_fills_a_few_buffers_again_and_again_and_they_end_with_the_run(source):
    gc.collect()
    before, others, seen = buffers_of("self"), active_children(), set()

    class Watching(Keeper):
        def on_train_batch_start(self, *_):
            (worker,) = set(active_children()) - set(others)
            seen.update(buffers_of(worker.pid) - before)

    options = {"batch_size": 1, "num_workers": 1, "train_transform": T.RandomCrop(16)}
    data = lit_aug.AugmentedDataModule(samples(24), **options)
    if source == "files":
        data = lit_aug.ClassificationDataModule(class_folders("photos"), val_fraction=0, **options)
    (trainer := quiet_trainer(max_epochs=3)).fit(Watching(), data)
    assert 0 < len(seen) <= 5
    assert trainer.train_dataloader is not None
    assert buffers_of("self") <= before


@pytest.mark.parametrize("workers", [0, 1])
def test_batches_that_are_kept_are_never_overwritten(workers):
    pictures = list(torch.rand(3 * buffers._MAX_BUFFERS, 3, 8, 8))
    loader = lit_aug.AugmentedDataModule(val=pictures, batch_size=1, num_workers=workers).loader("val")
    assert_same_batches(torch.cat([*loader, *loader]), pictures * 2)


def test_spawned_workers_prepare_and_share_the_cache():
    loader = DataLoader(samples(), 2, num_workers=1, multiprocessing_context="spawn")
    found = module(loader, T.RandomCrop(16), cache="memory").batches()
    assert_same_batches(found, module(DataLoader(samples(), 2), Whole([T.RandomCrop(16)])).batches())


@pytest.mark.cuda
@pytest.mark.parametrize("workers", [0, 2])
def test_a_slow_model_gets_every_batch_whole_without_the_host_waiting(workers):
    pictures = [(torch.full((3, 600, 600), number, dtype=torch.uint8), number) for number in range(200)]
    loader = module(pictures, T.RandomCrop(500), num_workers=workers, batch_size=8).loader("train", "cuda")
    assert len(list(loader)) == 25  # the first batch of a program is checked against torch
    torch.cuda.set_sync_debug_mode("error")
    try:
        errors = []
        for images, numbers in loader:
            torch.cuda._sleep(20_000_000)
            errors.append((images * 255 - numbers[:, None, None, None]).abs().max())
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert torch.stack(errors).max() < 1e-3


@pytest.mark.cuda
@pytest.mark.parametrize("workers", [0, 2])
def test_the_device_copies_straight_from_the_buffer_on_another_stream(workers):
    data = module(samples(24), T.RandomCrop(20), num_workers=workers, pin_memory=True)
    pixels = next(data.raw_batches("train", 0)).contents["image"].pixels
    assert pixels.is_pinned()
    assert not pixels.untyped_storage().resizable()  # as one of torch's own, from `pin_memory()`, would be
    loader = data.loader("train", "cuda")
    list(loader)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        list(loader)
        torch.cuda.synchronize()
    copies, kernels = (
        {event.device_resource_id for event in profile.events() if name in event.name}
        for name in ("HtoD", "make_images")
    )
    assert len(kernels) == 1
    assert copies - kernels


@pytest.mark.cuda
def test_a_run_on_the_gpu_follows_a_change_and_is_profiled():
    def run(kind, accelerator, *callbacks):
        class Changing(Recorder):
            def on_train_batch_end(self, *_):
                data.train_transform.transforms[0].size = 8 + self.global_step // 3

        pairs = [(each["image"], each["label"]) for each in samples(24)]
        data = module(pairs, kind([T.RandomCrop(8)]), num_workers=2, batch_size=2)
        quiet_trainer(accelerator=accelerator, devices=1, callbacks=list(callbacks)).fit(model := Changing(), data)
        return [images.cpu() for images, _ in model.batches["train"]]

    torch.testing.assert_close(run(T.Compose, "cuda", profiler := lit_aug.PipelineProfiler()), run(Whole, "cpu"))
    assert list(profiler.milliseconds) == ["data", "copy", "augment", "model", "other"]
