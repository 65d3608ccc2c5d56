import os
from pathlib import Path

import pytest
import torch
import yaml

from lit_aug.cli.overview import presets
from lit_aug.core.config import from_config, to_config
from tests.cli.runs import QUIET, TINY, lit_aug, printed, refusal
from tests.datasets.folders import class_folders
from tests.transforms.examples import EXAMPLES

DEMO = ["fit", "--config", "classification"]


@pytest.mark.parametrize("name", sorted(presets()))
def test_a_printed_preset_loads_again(capsys, name):
    Path("again.yaml").write_text(first := printed(capsys, "fit", "--config", name, "--print_config"))
    assert yaml.safe_load(printed(capsys, "fit", "--config", "again.yaml", "--print_config")) == yaml.safe_load(first)


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\n")])
def test_a_config_reads_the_same_from_any_editor(capsys, encoding, newline):
    text = "model: lit_aug.Colorizer\ntrainer:\n  default_root_dir: café\n  max_epochs: ${seed_everything}\n"
    Path("own.yaml").write_text(text + "seed_everything:\xa07\n", encoding=encoding, newline=newline)
    trainer = yaml.safe_load(printed(capsys, "fit", "--config", "own.yaml", "--print_config"))["trainer"]
    assert (trainer["default_root_dir"], trainer["max_epochs"]) == ("café", 7)


def test_every_public_transform_goes_through_nested_yaml_and_the_printed_config(capsys):
    nested = {"class_path": "lit_aug.transforms.Compose", "init_args": {"transforms": list(map(to_config, EXAMPLES))}}
    data = {"class_path": "lit_aug.AugmentedDataModule", "init_args": {"train_transform": nested}}
    Path("all.yaml").write_text(yaml.safe_dump({"data": data}))
    shown = yaml.safe_load(printed(capsys, "preview", "--config", "all.yaml", "--print_config"))
    members = shown["data"]["init_args"]["train_transform"]["init_args"]["transforms"]
    assert [to_config(from_config(member)) for member in members] == nested["init_args"]["transforms"]


def test_help_lists_the_presets(capsys):
    text = printed(capsys, "--help")
    assert all(name in text for name in presets())


@pytest.mark.parametrize(
    ("args", "named"),
    [
        (["fit"], "classification"),
        (["fitt"], "fitt"),
        (["fit", "--config", "clasification"], "did you mean 'classification'"),
        ([*DEMO, "--data.rooot=x"], "rooot"),
        ([*DEMO, "--trainer.max_epoch=1"], "max_epoch"),
        ([*DEMO, "--trainer.max_epochs=many"], "many"),
        ([*DEMO, "--trainer.devices=0"], "devices"),
        ([*DEMO, "--data.root=nowhere"], "nowhere does not exist"),
        ([*DEMO, "--data.root=empty"], "empty has none"),
        ([*DEMO, "--data.batch_size=0"], "batch_size must be at least 1, got 0"),
        ([*DEMO, "--model=lit_aug.Clasifier"], "Clasifier"),
        ([*DEMO, "--data.eval_transform=[{class_path: lit_aug.transforms.Resise}]"], "Resise"),
        ([*DEMO, "--data.eval_transform=[{class_path: lit_aug.transforms.Resize, init_args: {sise: 3}}]"], "sise"),
        (
            [*DEMO, "--data.eval_transform=[{class_path: lit_aug.transforms.Normalize, init_args: {mean: 0, std: 0}}]"],
            "std",
        ),
        (
            [
                *DEMO,
                *QUIET,
                "--data.eval_transform=[{class_path: lit_aug.transforms.RandomCrop, init_args: {size: 99}}]",
                "--data.eval_transform+={class_path: lit_aug.transforms.Normalize, init_args: {mean: 0, std: 1}}",
            ],
            "must fit",
        ),
        ([*DEMO, "--data.image_size=${data.init_args.side}"], "side"),
        (["fit", "--config", "broken.yaml"], "broken.yaml, line 2"),
        (["fit", "--config", "twice.yaml"], "line 3: the key 'trainer' appears twice"),
        (["fit", "--config", "western.yaml"], "save it as UTF-8"),
        (["preview", "--config", "{}"], "no data section"),
        (["validate", "--config", "classification"], "--ckpt_path"),
        (["predict", "empty"], "--ckpt_path"),
        (["predict", "--ckpt_path", "missing.ckpt"], "missing.ckpt"),
        (["predict", "--ckpt_path", "last"], "lightning_logs has none"),
        (["export"], "export needs --ckpt_path"),
        (["paint"], "paint needs --ckpt_path"),
        (["predict", "--ckpt_path", "broken.yaml"], "cannot be read"),
        (["predict", "--ckpt_path", "weights.pt"], "no state_dict"),
        (["predict", "--ckpt_path", "future.ckpt"], "upgrade"),
    ],
)
def test_a_mistake_is_named_briefly(capsys, args, named):
    Path("empty").mkdir()
    Path("western.yaml").write_text("trainer: {default_root_dir: café}", encoding="cp1252")
    Path("broken.yaml").write_text("trainer:\n\tmax_epochs: [1\n")
    Path("twice.yaml").write_text("trainer:\n  max_epochs: 1\ntrainer:\n  devices: 1\n")
    torch.save({"weight": torch.ones(1)}, "weights.pt")
    torch.save({"state_dict": {}, "lit_aug": {"format_version": 99}}, "future.ckpt")
    message = refusal(capsys, *args)
    assert named in message
    assert len(message) < 600


@pytest.mark.parametrize("flag", ["--model.num_classes", "--model.network.num_classes", None])
def test_a_number_of_classes_is_not_replaced_in_silence(recwarn, flag):
    lit_aug(*DEMO, *TINY, "--trainer.fast_dev_run=true", *([f"{flag}=7"] if flag else []))
    said = [str(each.message) for each in recwarn if "num_classes" in str(each.message)]
    assert len(said) == bool(flag)
    assert all("is 7, but the data has" in each for each in said)


def test_computed_statistics_are_evaluated_without_a_false_alarm(recwarn):
    root = class_folders("photos")
    lit_aug(*DEMO, *TINY, f"--data.root={root}", "--data.compute_statistics=true", "--trainer.max_epochs=1")
    lit_aug("validate", "--ckpt_path=last", *QUIET)
    lit_aug("predict", "--ckpt_path=last", root, *QUIET)
    assert not [each for each in recwarn if "Normalize" in str(each.message)]


def test_best_is_never_taken_from_an_older_run(capsys):
    for age, name in enumerate(["version_0/checkpoints/best.ckpt", "version_1/checkpoints/last.ckpt"]):
        (path := Path("lightning_logs", name)).parent.mkdir(parents=True)
        path.touch()
        os.utime(path, (age, age))
    assert "version_1" in refusal(capsys, "predict", "--ckpt_path", "best")
