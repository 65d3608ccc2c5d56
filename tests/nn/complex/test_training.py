import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.plugins import MixedPrecision
from skimage.metrics import peak_signal_noise_ratio

import lit_aug
from lit_aug.metrics import PSNR
from tests.callbacks.helpers import events, rows_of_pictures, trainer
from tests.nn.complex.denoising import Denoiser, data, turned

pytestmark = pytest.mark.slow


def gain_in_decibels(model):
    noisy, clean = next(data(8).batches("val"))
    return 10 * ((noisy - clean).abs().square().mean() / (model(noisy) - clean).abs().square().mean()).log10()


@pytest.mark.parametrize(
    ("precision", "dtype"), [("bf16-true", torch.bfloat16), ("bf16-mixed", torch.float32), ("64-true", torch.float64)]
)
def test_a_denoiser_learns_in_any_precision(precision, dtype):
    model = Denoiser()
    trainer(max_epochs=25, precision=precision, limit_val_batches=0).fit(model, data())
    assert model.network.head.weight_imag.dtype == dtype
    assert model.network.head.weight_imag.all()
    assert gain_in_decibels(model) > 3


def test_the_gradient_scaler_skips_overflows_and_then_trains():
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**36, backoff_factor=2.0**-8)
    _, scaled = turned(precision=None, plugins=MixedPrecision("16-mixed", "cpu", scaler))
    assert 1 < scaler.get_scale() < 2.0**36
    assert all(each.isfinite().all() for each in scaled.values())
    assert scaled["network.head.weight_imag"].all()
    _, scaled = turned(precision=None, plugins=MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu", 1024.0)))
    torch.testing.assert_close(scaled, turned()[1], atol=3e-3, rtol=0)


def test_two_real_ranks_agree_with_each_other_and_with_one():
    script = Path(__file__).with_name("denoising.py")
    environment = os.environ | {"PYTHONPATH": str(script.parents[3]), "MASTER_ADDR": "127.0.0.1"}
    done = subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    (exact, rounded), other = torch.load("0.pt"), torch.load("1.pt")
    torch.testing.assert_close([exact, rounded], other, atol=0, rtol=0)
    torch.testing.assert_close(exact, turned()[1])
    assert rounded["network.head.weight_imag"].dtype == torch.bfloat16
    assert rounded["network.head.weight_imag"].all()


def test_the_graph_the_preview_and_psnr_work_on_a_complex_model(recwarn):
    model, tracker = Denoiser(norm="batch"), lit_aug.MetricTracker(metrics={"psnr": PSNR()})
    logger = TensorBoardLogger("logs")
    run = trainer(lit_aug.GraphLogger(), lit_aug.BatchPreview(), tracker, logger=logger, max_epochs=2)
    run.fit(model, data())
    assert not [each for each in recwarn if re.search("GraphLogger|BatchPreview|imaginary", str(each.message))]

    nodes = [node.name for node in events(logger.log_dir).Graph().node]
    assert any("ComplexUNet[network]/ComplexConv2d[head]/conv2d" in name for name in nodes)

    noisy, clean = (torch.cat(each) for each in zip(*data().batches("val"), strict=True))
    pairs = zip(clean.abs().numpy(), model.eval()(noisy).detach().abs().numpy(), strict=True)
    expected = np.mean([peak_signal_noise_ratio(*pair, data_range=1) for pair in pairs])
    assert tracker.last["val/psnr"] == pytest.approx(expected, abs=1e-3)

    # The waves grow brighter downwards only, and their phase turns across only.
    rows = rows_of_pictures(Path(logger.log_dir, "previews/val_epoch_000.png"))
    magnitude, phase = (row[10:116, -120:-10].astype(float) for row in rows[:2])
    assert magnitude.std(1).max() < 1 < 30 < magnitude.std(0).min()
    assert phase.std(0).max() < 1 < 30 < phase.std(1).max()
