"""Options that name a place in a list, and the number of classes in recipes and mixing."""

import json
from pathlib import Path

import pytest
import yaml

from tests.cli.runs import QUIET, TINY, lit_aug, printed, refusal

DEMO = ["fit", "--config", "classification"]
SHORT = [*TINY, "--trainer.max_epochs=1", "--trainer.limit_train_batches=1", "--trainer.limit_val_batches=1"]


def config_of(capsys, *args):
    return yaml.safe_load(printed(capsys, *args, "--print_config"))


def saved(version=0):
    return yaml.safe_load(Path(f"lightning_logs/version_{version}/config.yaml").read_text())["data"]["init_args"]


def spec(name, **arguments):
    return {"class_path": f"lit_aug.{name}", "init_args": arguments}


def test_places_change_what_they_name_and_nothing_else(capsys):
    expected = config_of(capsys, *DEMO, "--data.image_size=24")
    crop, _, rotation, jitter, _ = (each["init_args"] for each in expected["data"]["init_args"]["train_transform"])
    rotation["degrees"], crop["ratio"][0], jitter["p"] = 37, 0.5, 1e-3
    expected["trainer"]["callbacks"][0]["init_args"]["stages"] = ["val", "test", "train"]
    options = ["--data.train_transform.2.degrees", "37", "--data.train_transform.0.ratio.0=0.5"]
    options += ["--data.init_args.train_transform.-2.init_args.p=1e-3", "--trainer.callbacks.0.stages+=train"]
    assert config_of(capsys, *DEMO, *options, "--data.image_size=24") == expected


def test_another_class_takes_a_place_and_an_added_one_has_a_place(capsys):
    options = ["--data.train_transform.2=lit_aug.transforms.RandAugment", "--data.train_transform.2.magnitude=3"]
    options += ["--data.train_transform+=lit_aug.transforms.RandomRotation", "--data.train_transform.5.degrees=4"]
    steps = config_of(capsys, *DEMO, *options)["data"]["init_args"]["train_transform"]
    assert (steps[2]["class_path"], steps[2]["init_args"]["magnitude"]) == ("lit_aug.transforms.RandAugment", 3)
    assert steps[5]["init_args"]["degrees"] == 4


def test_places_reach_into_a_schedule_its_containers_and_its_recipes(capsys):
    choice = spec("transforms.RandomChoice", transforms=[spec("transforms.RandomRotation", degrees=1)])
    recipe = spec("recipes.imagenet", size="${data.init_args.image_size}")
    schedule = spec("Schedule", pipelines={0: [choice], 20: recipe})
    Path("own.yaml").write_text(yaml.safe_dump({"data": {"init_args": {"train_transform": schedule}}}))
    options = ["--data.train_transform.0.0.0.degrees=9", "--data.train_transform.pipelines.20.1.p=0.25"]
    config = config_of(capsys, *DEMO, "--config=own.yaml", *options, "--data.image_size=24")
    first, later = config["data"]["init_args"]["train_transform"]["init_args"]["pipelines"].values()
    assert first[0]["init_args"]["transforms"][0]["init_args"]["degrees"] == 9
    crop, flip, _ = (each["init_args"] for each in later["init_args"]["transforms"])
    assert (crop["size"], flip["p"]) == (24, 0.25)


@pytest.mark.parametrize(
    ("option", "named"),
    [
        ("train_transform.5.p=1", "has no place 5; it has 0 RandomResizedCrop, 1 RandomHorizontalFlip"),
        ("train_transform.-6.p=1", "has no place -6"),
        ("train_transform.1.degrees=1", "is RandomHorizontalFlip, which has no degrees; it takes p"),
        ("train_transform.2.degrees=many", "many"),
        ("train_transform.2.degrees=[1", "must be YAML"),
        ("train_transform.2.p=7", "p must be between 0 and 1"),
        ("train_transform.2.degrees", "needs a value"),
        ("train_transform.2.0.p=1", "is one RandomRotation"),
        ("train_transform.2=null", "set its p to 0"),
        ("eval_transform.0.size=8", "the config has no data.eval_transform"),
        ("batch_size.0=8", "is 32, and no list"),
        ("train_transfrom.0.p=1", "train_transfrom"),
    ],
)
def test_a_wrong_place_is_named_and_leaves_no_file(capsys, option, named):
    message = refusal(capsys, *DEMO, f"--data.{option}")
    assert named in message
    assert len(message) < 300
    assert not list(Path().iterdir())


def test_places_are_those_of_a_checkpoint(capsys):
    lit_aug(*DEMO, *SHORT)
    lit_aug("fit", "--ckpt_path=last", "--trainer.max_epochs=2", "--data.train_transform.2.degrees=37")
    assert saved(1)["train_transform"][2]["init_args"]["degrees"] == 37
    logged = Path("lightning_logs/version_1/hparams.yaml").read_text()
    assert "37" in yaml.safe_load(logged)["data/train_transform/2"]
    config = config_of(capsys, "validate", "--ckpt_path=last", "--data.eval_transform.0.size=40", *QUIET)
    resize, crop, _ = config["data"]["init_args"]["eval_transform"]["init_args"]["transforms"]
    assert (resize["init_args"]["size"], crop["init_args"]["size"]) == (40, 16)
    assert "are for 16" in refusal(
        capsys, "fit", "--ckpt_path=last", "--data.image_size=8", "--data.train_transform.2.degrees=3"
    )


def counts_in(config):
    return [int(line.split()[-1]) for line in yaml.safe_dump(config).splitlines() if "num_classes" in line]


@pytest.mark.parametrize(
    ("pipeline", "options", "counts"),
    [
        (spec("recipes.imagenet_v2", size=16), [], [6]),
        (spec("recipes.imagenet_v2", size=16), ["--data.train_transform.5.0.alpha=0.5"], [6, 6]),
        ([spec("transforms.Resize", size=[16, 16]), spec("transforms.MixUp")], [], [6]),
    ],
    ids=["recipe", "recipe with a place", "mixing"],
)
def test_the_number_of_classes_reaches_recipes_and_mixing(recwarn, pipeline, options, counts):
    lit_aug(*DEMO, *SHORT, "--data.train_transform", json.dumps(pipeline), *options, "--data.eval_transform=null")
    assert counts_in(saved()["train_transform"]) == counts
    assert not [each for each in recwarn if "num_classes" in str(each.message)]


def test_a_recipe_without_mixing_stays_so_and_another_count_is_not_replaced_in_silence():
    lit_aug(*DEMO, *SHORT, "--data.train_transform", json.dumps(spec("recipes.imagenet_v2", size=16, num_classes=None)))
    lit_aug("fit", "--ckpt_path=last", "--trainer.max_epochs=2")
    assert saved(1)["train_transform"]["init_args"]["num_classes"] is None
    with pytest.warns(UserWarning, match="num_classes in data.train_transform is 9, but the data has 6"):
        lit_aug("preview", *DEMO[1:], "--data.train_transform+", json.dumps(spec("transforms.MixUp", num_classes=9)))
