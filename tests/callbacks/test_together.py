"""All the observing callbacks at once."""

import io
import json
import math
import random
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from jsonargparse import ArgumentParser
from lightning.pytorch import Callback, seed_everything
from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.tuner import Tuner
from torch.utils.data import DataLoader, TensorDataset

import lit_aug
import lit_aug.transforms as T
from lit_aug import BatchPreview, GraphLogger, MetricTracker, PipelineProfiler
from tests.callbacks.helpers import Plain, events, rows_of_pictures, small_images, small_network, trainer
from tests.processes import run_together

pytestmark = pytest.mark.slow


def observers():
    return [GraphLogger(), MetricTracker(), BatchPreview(), PipelineProfiler()]


class Noisy(Plain):
    """Draws from every global generator, also in evaluation, and has a frozen BatchNorm."""

    lr = 0.1

    def __init__(self, branches=False):
        super().__init__(small_network())
        self.net[1].eval()
        self.branches = branches

    def forward(self, x):
        x = x + torch.rand_like(x) * random.random() * np.random.rand()
        return self.net(x) if not self.branches or x.sum() > 0 else x

    def logits(self, x):
        return self(x)


def datamodule():
    data = TensorDataset(*small_images())
    return lit_aug.AugmentedDataModule(data, data, data, train_transform=T.ColorJitter(0.4), batch_size=4)


@pytest.mark.parametrize(
    ("ours", "branches", "example"), [(True, False, False), (False, True, False), (True, True, True)]
)
def test_a_run_is_bit_identical_with_and_without_them(ours, branches, example):
    def outcome(*callbacks):
        seed_everything(0)
        module, (images, labels) = Noisy(branches), small_images()
        module.example_input_array = torch.rand(1, 3, 12, 12) if example else None
        data = [datamodule()] if ours else [DataLoader(TensorDataset(images / 255, labels), 4, shuffle=True)] * 2
        logger = TensorBoardLogger("logs", version=len(callbacks))
        trainer(*callbacks, logger=logger, max_epochs=2, num_sanity_val_steps=1).fit(module, *data)
        tensors = {name: each.tolist() for name, each in module.state_dict().items()}
        generators = torch.get_rng_state().tolist(), random.getstate(), np.random.rand()
        return tensors, generators, [(each.training, sorted(vars(each))) for each in module.modules()]

    observed = outcome(*observers())
    assert observed == outcome()
    assert [training for training, _ in observed[2]].count(False) == 1
    tags = events("logs/lightning_logs/version_4").Tags()
    assert (tags["graph"], sorted(tags["images"])) == (True, ["preview/train", "preview/val", "val/confusion"])
    assert {"train/accuracy", "val/accuracy", "profile/model_ms"} <= set(tags["scalars"])


def test_with_our_colorizer():
    callbacks, data = observers(), lit_aug.ColorizationDataModule(image_size=16, batch_size=4)
    run = trainer(*callbacks, logger=TensorBoardLogger("logs"), limit_train_batches=1, limit_val_batches=2)
    run.fit(lit_aug.Colorizer(), data)
    assert callbacks[1].last["val/psnr"] == pytest.approx(float(run.callback_metrics["val/psnr"]))
    assert {"train/psnr", "val/ssim", "val/ciede2000"} <= run.callback_metrics.keys()
    logged = events(run.log_dir)
    for stage in ("train", "val"):
        assert len(rows_of_pictures(io.BytesIO(logged.Images(f"preview/{stage}")[0].encoded_image_string))) == 4
    assert any(node.name.startswith("Colorizer/HintUNet[network]/") for node in logged.Graph().node)


def test_fast_dev_run_writes_and_warns_nothing(recwarn):
    run = trainer(*observers(), fast_dev_run=True, logger=TensorBoardLogger("logs"))
    run.fit(Noisy(), datamodule())
    assert "val/accuracy" in run.callback_metrics
    assert list(Path().iterdir()) == []
    assert [each for each in recwarn if Path(each.filename).is_relative_to(Path(lit_aug.__file__).parent)] == []


def test_after_the_tuner_and_with_accumulation():
    callbacks, module, data = observers(), Noisy(), datamodule()
    run = trainer(*callbacks, accumulate_grad_batches=2, logger=TensorBoardLogger("logs"))
    Tuner(run).lr_find(module, data, num_training=3, update_attr=False)
    run.fit(module, data)
    assert callbacks[1].best["val/accuracy"]["epoch"] == 0
    assert "over 3 steps" in callbacks[3].report
    assert (events(run.log_dir).Tags()["graph"], data.observers) == (True, [])


def test_a_crash_leaves_nothing_behind():
    class Crashes(Noisy):
        def forward(self, x):
            raise ZeroDivisionError

    module, data, run = Crashes(), datamodule(), trainer(*observers(), logger=TensorBoardLogger("logs"))
    with pytest.raises(ZeroDivisionError):
        run.fit(module, data)
    assert not any("forward" in vars(each) for each in module.modules())
    assert (data.observers, "start" in vars(run.profiler)) == ([], False)


def test_all_can_be_written_in_yaml():
    parser = ArgumentParser(exit_on_error=False)
    parser.add_argument("--callbacks", type=list[Callback])
    text = """
    callbacks:
      - class_path: lit_aug.GraphLogger
      - class_path: lit_aug.MetricTracker
        init_args:
          task: colorization
          stages: [val]
          extract: operator.add
          metrics: {vivid: {class_path: lit_aug.metrics.Colorfulness}}
      - class_path: lit_aug.MetricTracker
        init_args:
          metrics: [{class_path: lit_aug.metrics.PSNR, init_args: {data_range: target}}]
      - class_path: lit_aug.BatchPreview
        init_args: {samples: 4, mean: [0.5, 0.5, 0.5], std: 0.25, dirpath: out}
      - class_path: lit_aug.PipelineProfiler
        init_args: {steps: 50}
    """
    callbacks = parser.instantiate(parser.parse_string(parser.dump(parser.parse_string(text)))).callbacks
    _, colors, images, preview, profiler = trainer(*callbacks).callbacks
    assert (list(colors.metrics), colors.stages, images.metrics["psnr"].data_range) == (["vivid"], ("val",), "target")
    assert (preview.samples, profiler.steps) == (4, 50)


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback")
def test_two_real_ranks(tmp_path):
    (status,), output = run_together(tmp_path, ["tests.callbacks.two_ranks"])
    assert status == 0, output[-6000:]
    confidence = math.e**2 / (math.e**2 + 2)
    for rank in range(2):
        found = json.loads(Path(f"{rank}.json").read_text())
        assert found["unchanged"]
        assert found["accuracy"] == pytest.approx(found["expected"])
        expected = [[0.8, 0.8 - confidence]] * 2 + [[0, confidence]] * 2
        # The calibration error is 0.8 less a float32 softmax, which is itself rounded by 5e-8.
        assert np.abs(np.array(found["padded"]) - expected).max() < 1e-6
        assert found["plain_loaders"] == pytest.approx([0.8] * 3)
        assert found["idle_rank"] == pytest.approx([1, 1, 1])
        assert found["logit_on_one_rank"] == [1, True]
        assert "would count the padding" in found["unknown_padding"]
        assert found["one_rank_only"] == pytest.approx([1] * 4)
    assert json.loads(Path("0.json").read_text())["alone"] == pytest.approx(0.8)
    assert (output.count(found["report"]), output.count("val/macro_f1")) == (1, 1)
    logs = Path("logs/lightning_logs/version_4")
    assert (len(list(logs.glob("events*"))), len(list(logs.glob("previews/*")))) == (1, 4)
    assert "Flat/Sequential[net]/Conv2d[0]/conv2d" in [node.name for node in events(logs).Graph().node]
    assert "Sequential/Conv2d[0]/conv2d" in [node.name for node in events("wrapped").Graph().node]
