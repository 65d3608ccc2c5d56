"""Runs `lit-aug` in this process."""

import csv
import json
from pathlib import Path

import pytest

from lit_aug.cli import main

QUIET = ["--trainer.enable_progress_bar=false", "--trainer.accelerator=cpu", "--data.num_workers=0"]
TINY_NETWORK = {"class_path": "lit_aug.nn.SmallResNet", "init_args": {"widths": [8, 8]}}
TINY = [*QUIET, "--model.network", json.dumps(TINY_NETWORK), "--data.image_size=16", "--data.batch_size=8"]


def lit_aug(*args):
    main([str(arg) for arg in args])


def printed(capsys, *args):
    capsys.readouterr()
    with pytest.raises(SystemExit) as exit_info:
        lit_aug(*args)
    assert exit_info.value.code == 0
    return capsys.readouterr().out


def refusal(capsys, *args):
    """The message that the command ends with."""
    capsys.readouterr()
    with pytest.raises(SystemExit) as exit_info:
        lit_aug(*args)
    assert exit_info.value.code == 2
    message = capsys.readouterr().err
    assert "Traceback" not in message
    return message[message.index("lit-aug: error: ") :]


def csv_rows(path="predictions.csv"):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))
