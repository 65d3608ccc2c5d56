"""What `lit-aug paint` refuses before it starts."""

import shutil
import socket
import sys
from pathlib import Path

import lightning
import pytest
import torch

from lit_aug import Classifier
from lit_aug.nn import SmallResNet
from tests.cli.runs import refusal

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["gone.jpg"], "gone.jpg does not exist"),
        (["--image_size=0"], "--image_size"),
        (["--port=70000"], "port 70000"),
        (["--ckpt_path=best"], "latest run's best.ckpt"),
        (["--ckpt_path=null"], "paint needs --ckpt_path"),
    ],
)
def test_mistakes(capsys, folder, args, words):
    assert words in refusal(capsys, "paint", "--ckpt_path", folder / "model.ckpt", "--port=0", *args)


def test_a_port_in_use(capsys, folder):
    Path("lightning_logs/version_0/checkpoints").mkdir(parents=True)
    shutil.copy(folder / "model.ckpt", "lightning_logs/version_0/checkpoints/last.ckpt")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        message = refusal(capsys, "paint", "--ckpt_path=last", "--port", taken.getsockname()[1])
    assert "already in use; choose another --port" in message


def test_a_classifier(capsys, folder):
    trainer = lightning.Trainer(accelerator="cpu", max_steps=1, logger=False, enable_checkpointing=False)
    batches = torch.utils.data.DataLoader([(torch.rand(3, 16, 16), label) for label in (0, 1)], batch_size=2)
    trainer.fit(Classifier(SmallResNet(num_classes=2, widths=[8, 8]), num_classes=2), batches)
    trainer.save_checkpoint("classifier.ckpt")
    assert "Colorizer, got a Classifier" in refusal(capsys, "paint", "--ckpt_path=classifier.ckpt")


@pytest.mark.parametrize("module", ["fastapi", "uvicorn"])
def test_without_the_extra(capsys, folder, monkeypatch, module):
    monkeypatch.setitem(sys.modules, module, None)  # Python's own way to make a module unimportable
    assert "paint extra" in refusal(capsys, "paint", "--ckpt_path", folder / "model.ckpt")
