"""`--model.init_from`, `--optimizer` and `--lr_scheduler`."""

import json
from pathlib import Path

import pytest
import torch
import yaml

from lit_aug import Classifier, load
from tests.cli.runs import QUIET, TINY, csv_rows, lit_aug, refusal
from tests.datasets.folders import class_folders

SHORT = ["--trainer.max_epochs=1", "--trainer.limit_train_batches=2", "--trainer.limit_val_batches=1"]
FIT = ["fit", "--config=classification", *TINY, *SHORT]


def latest(name):
    return max(Path("lightning_logs").glob(f"version_*/**/{name}"))


def last():
    return torch.load(latest("last.ckpt"), weights_only=True)


def test_a_run_starts_from_the_best_of_the_last_and_goes_on_without_it(capsys):
    lit_aug(*FIT, "--data.root", class_folders("few", ("blue", "red")))
    source, old = latest("best.ckpt"), load(latest("best.ckpt"))
    # The preset names another network and size.
    tune = ["fit", "--config=finetune", *QUIET, *SHORT, "--data.root", class_folders("all"), "--data.val_fraction=0.1"]
    tune += ["--model.init_from=best", "--model.freeze_epochs=9"]
    lit_aug(*tune)
    config = latest("config.yaml")
    assert yaml.safe_load(config.read_text())["model"]["init_args"]["init_from"] == str(source.absolute())
    assert "starts a new run" in refusal(capsys, *tune, "--ckpt_path", source)
    source.unlink()
    for epochs, command in enumerate((tune, ["fit", "--config", config], ["fit"]), 2):
        lit_aug(*command, "--ckpt_path=last", f"--trainer.max_epochs={epochs}")
        new = load(latest("last.ckpt"))
        assert (last()["epoch"], new.classes) == (epochs - 1, ["blue", "green", "red"])
        assert new.model.network.stem[0].weight.equal(old.model.network.stem[0].weight)
        assert repr(new.transform) == repr(old.transform)
    lit_aug("predict", "--ckpt_path=last", "all/green", *QUIET)
    assert len(csv_rows()) == 8


def test_a_split_that_would_leak_leaves_no_run(capsys):
    lit_aug(*FIT, "--data.root", class_folders("all"))
    message = refusal(capsys, *FIT, "--data.root=all", "--data.val_fraction=0.5", "--model.init_from=last")
    assert "cannot be held out" in message
    assert len(list(Path("lightning_logs").iterdir())) == 1


def test_a_wrong_source_leaves_no_run(capsys):
    stored = Path(__file__).parents[1] / "stored/format_1"
    assert "trained for colorization" in refusal(capsys, *FIT, "--model.init_from", stored / "colorizer.ckpt")
    assert "same network" in refusal(capsys, *FIT, "--model.init_from", stored / "classifier.ckpt")
    assert "--model.init_from best means" in refusal(capsys, *FIT, "--model.init_from=best")
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize(
    ("args", "lr"),
    [
        (["--optimizer=SGD"], 0.001),
        (["--optimizer=SGD", "--model.lr=0.2"], 0.2),
        (["--model.optimizer=SGD", "--model.lr=0.2"], 0.2),
        (
            ["--config", json.dumps({"model": {"init_args": {"lr": 0.2}}}), "--optimizer=SGD", "--optimizer.lr=1e-3"],
            0.001,
        ),
    ],
)
def test_the_optimizer_keeps_the_schedule_and_its_rate_is_logged(args, lr):
    lit_aug(*FIT, *args)
    group, hparams = (
        last()["optimizer_states"][0]["param_groups"][0],
        yaml.safe_load(latest("hparams.yaml").read_text()),
    )
    config = yaml.safe_load(latest("config.yaml").read_text())
    assert group["initial_lr"] == hparams["lr"] == config["model"]["init_args"]["lr"] == lr
    assert group["weight_decay"] == hparams["weight_decay"] == 0
    assert ("momentum" in group, group["lr"]) == (True, 0)


@pytest.mark.parametrize("start", ["--", "--model."])
def test_a_scheduler_alone_is_used_and_resumed(start):
    cycle = [f"{start}lr_scheduler=OneCycleLR", f"{start}lr_scheduler.max_lr=0.1", f"{start}lr_scheduler.total_steps=4"]
    lit_aug(*FIT, *cycle)
    lit_aug("fit", "--ckpt_path=last", "--trainer.max_epochs=2")
    assert (last()["lr_schedulers"][0]["last_epoch"], last()["hyper_parameters"]["lr"]) == (4, 0.1)
    assert load(latest("last.ckpt")).classes


def test_two_rates_are_refused(capsys):
    message = refusal(capsys, *FIT, "--model.lr=0.5", "--optimizer=SGD", "--optimizer.lr=0.01")
    assert "--model.lr is 0.5, but --optimizer.lr is 0.01" in message


def test_a_module_of_your_own_needs_an_optimizer_for_its_scheduler(capsys):
    fit = [
        "fit",
        "--config=classification",
        "--model=tests.cli.test_tuning.Own",
        "--data.image_size=16",
        *QUIET,
        *SHORT,
    ]
    fit += [
        "--trainer.callbacks=[]",
        "--lr_scheduler=OneCycleLR",
        "--lr_scheduler.max_lr=1",
        "--lr_scheduler.total_steps=2",
    ]
    assert "--lr_scheduler needs --optimizer" in refusal(capsys, *fit)
    lit_aug(*fit, "--optimizer=SGD")
    assert last()["lr_schedulers"][0]["last_epoch"] == 2


def test_a_run_that_had_lightnings_optimizer_goes_on_with_it():
    fit = [
        "fit",
        "--config=classification",
        "--model=tests.cli.test_tuning.Own",
        "--data.image_size=16",
        *QUIET,
        *SHORT,
    ]
    lit_aug(*fit, "--optimizer=SGD", "--optimizer.lr=0.1")
    checkpoint = last()
    for model in (checkpoint["lit_aug"]["model"], checkpoint["lit_aug"]["config"]["model"]):
        model["class_path"] = "lit_aug.Classifier"
    torch.save(checkpoint, "old.ckpt")
    for path, epochs in (("old.ckpt", 2), ("last", 3)):
        lit_aug("fit", "--ckpt_path", path, f"--trainer.max_epochs={epochs}")
        assert [group["lr"] for group in last()["optimizer_states"][0]["param_groups"]] == [0.1]


class Own(Classifier):
    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())
