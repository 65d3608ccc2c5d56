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
    assert "--model.init_from last means" in refusal(capsys, *FIT, "--model.init_from=last")
    assert list(Path().iterdir()) == []


def test_changing_one_transform_says_that_the_presets_preprocessing_holds(recwarn):
    lit_aug(*FIT, "--data.train_transform.4.mean=[0.5, 0.5, 0.5]")
    preview = ["preview", "--config=classification", "--model.init_from=last", "--data.num_workers=0", "--samples=1"]

    def told(*args):
        recwarn.clear()
        lit_aug(*preview, *args)
        return " ".join(str(each.message) for each in recwarn if "init_from" in str(each.message))

    assert told() == told("--data.image_size=16", "--data.train_transform.4.mean=[0.5, 0.5, 0.5]") == ""
    message = told("--data.train_transform.2.degrees=37")
    assert "image_size is the preset's 64 and not 16" in message
    assert "normalize otherwise" in message


def test_a_presets_val_fraction_gives_way_to_folds(capsys):
    fit = ["fit", "--config=cifar10", *TINY, *SHORT, "--data.root", class_folders("all"), "--data.folds=2"]
    assert "cannot hold too" in refusal(capsys, *fit, "--data.fold=1", "--data.val_fraction=0.02")
    lit_aug(*fit, "--data.fold=1")
    lit_aug(*fit, "--data.fold=1", "--ckpt_path=last", "--trainer.max_epochs=2")
    assert last()["lit_aug"]["data"]["split"]["fold"] == [1, 2]
    assert "trained on 12 of its 12" in refusal(capsys, *fit, "--data.fold=0", "--model.init_from=last")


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


def test_a_rate_that_goes_unused_is_named(recwarn):
    def told(*args):
        recwarn.clear()
        lit_aug(*args)
        return [str(each.message) for each in recwarn if "; using" in str(each.message)]

    cycle = ["--lr_scheduler=OneCycleLR", "--lr_scheduler.max_lr=0.1", "--lr_scheduler.total_steps=2"]
    assert told(*FIT, "--optimizer=SGD", "--optimizer.lr=0.3", *cycle) == [
        "optimizer.lr is 0.3, but lr_scheduler.max_lr is 0.1; using 0.1"
    ]
    assert told(*FIT, "--optimizer=SGD", "--optimizer.lr=0.1") == []
    config = yaml.safe_load(latest("config.yaml").read_text())
    config["model"]["init_args"]["lr"] = 0.5
    Path("edited.yaml").write_text(yaml.safe_dump(config))
    assert told("fit", "--config=edited.yaml") == ["model.lr is 0.5, but optimizer.lr is 0.1; using 0.1"]
    assert last()["hyper_parameters"]["lr"] == 0.1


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
