"""What the command prints, and where a report goes."""

import json
import re
import subprocess
import sys
from pathlib import Path

import lightning as L
import pytest
import torch

from lit_aug.cli.overview import SUMMARIES
from lit_aug.cli.subcommands import SUBCOMMANDS
from tests.cli.runs import QUIET, TINY, csv_rows, lit_aug, printed, refusal

FEW = ["--trainer.limit_train_batches=2", "--trainer.limit_val_batches=1"]
FIT = ["fit", "--config=classification", *(each for each in TINY if "progress_bar" not in each), *FEW]


class LogsLate(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(()))

    def training_step(self, batch, batch_idx):
        self.log("both", float(batch_idx), on_step=True, on_epoch=True, batch_size=1)
        return self.weight.square()

    def validation_step(self, batch, batch_idx):
        self.log("val_loss", 1.0, batch_size=1)

    def on_train_epoch_end(self):
        self.log("late", 10.0 * self.current_epoch)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


OWN = ["fit", "--model", f"{__name__}.LogsLate", "--data=ClassificationDataModule", "--data.image_size=16", *FEW]
OWN += QUIET[1:]


@pytest.mark.slow
def test_help_waits_for_no_large_library():
    command = [sys.executable, "-X", "importtime", "-m", "lit_aug", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert not re.search("torch|lightning|numpy|jsonargparse", done.stderr)
    assert all(f"\n  {name} " in done.stdout for name in SUBCOMMANDS)


def test_every_subcommand_has_a_summary():
    assert list(SUMMARIES) == list(SUBCOMMANDS)


@pytest.mark.parametrize(
    ("options", "named", "most"),
    [
        (["--data.help", "lit_aug.ClassificationDataModule"], "--data.train_transform", 150),
        (["--data.help", "lit_aug.DataModuleWrapper"], "--data.datamodule", 150),
        (["--model.help", "lit_aug.Classifier"], "--model.network", 150),
        (["--help"], "--name", 300),
    ],
)
def test_help_fits_a_few_screens(capsys, monkeypatch, options, named, most):
    monkeypatch.setenv("COLUMNS", "100")
    text = printed(capsys, "fit", *options)
    assert named in text
    assert len(text.splitlines()) < most


def test_redirected_output_has_a_line_an_epoch_with_that_epochs_metrics(capsys):
    lit_aug(*OWN, "--trainer.max_epochs=3", "--trainer.check_val_every_n_epoch=2")
    text = "".join(capsys.readouterr())
    assert [re.sub(r"  \S+ s", "", line) for line in text.splitlines() if "Epoch" in line] == [
        "Epoch 0/2  step 2  both 0.5  late 0",
        "Epoch 1/2  step 4  both 0.5  late 10  val_loss 1",
        "Epoch 2/2  step 6  both 0.5  late 20",
    ]
    assert "\r" not in text
    assert "Stopped" not in text


def test_a_bar_that_is_asked_for_stays(capsys):
    lit_aug(*OWN, "--trainer.max_epochs=1", "--trainer.callbacks=TQDMProgressBar")
    text = capsys.readouterr().out
    assert "100%" in text
    assert "step 2" not in text


def test_early_stopping_says_so(capsys):
    stopping = {"class_path": "EarlyStopping", "init_args": {"monitor": "val_loss", "patience": 9}}
    options = ["--trainer.callbacks+", json.dumps(stopping), "--trainer.callbacks.0.patience=2"]
    lit_aug(*OWN, "--trainer.max_epochs=9", *options)
    assert "Stopped early after epoch 2: val_loss has not improved on 1 (patience 2)" in capsys.readouterr().out


@pytest.mark.parametrize("logger", [[], ["--trainer.logger=false"]])
def test_all_of_a_report_goes_into_the_output(capsys, logger):
    lit_aug(*FIT, "--trainer.max_epochs=1")
    before = set(Path().rglob("*"))
    lit_aug("validate", "--ckpt_path=best", "--output=report", *QUIET, *FEW, *logger)
    assert {path.parts[0] for path in set(Path().rglob("*")) - before} == {"report"}
    said = re.findall("Wrote report/(.*)", capsys.readouterr().out)
    assert sorted(said) == sorted(path.name for path in Path("report").glob("val*"))
    assert any("confusion" in name for name in said)
    assert "val/accuracy" in [row["metric"] for row in csv_rows("report/val_metrics.csv")]
    assert "must be a folder" in refusal(capsys, "validate", "--ckpt_path=best", f"--output=report/{said[0]}")
