"""The recipes with targets, clips and cameras, from a config."""

from pathlib import Path

import pytest
import torch
import yaml

from tests.cli.runs import QUIET, lit_aug
from tests.datamodules.test_target_recipes import JOBS


def config(path, **arguments):
    return {"class_path": path if "." in path else f"lit_aug.transforms.{path}", "init_args": arguments}


def fitted(name, pipeline, *args):
    """The batch that the model got."""
    samples = config("tests.cli.target_jobs.Samples", name=name)
    data = config("lit_aug.AugmentedDataModule", train=samples, train_transform=pipeline, batch_size=2)
    Path("job.yaml").write_text(yaml.safe_dump({"model": config("tests.cli.target_jobs.Saving"), "data": data}))
    lit_aug("fit", "--config", "job.yaml", "--trainer.max_steps=1", *QUIET, *args)
    return torch.load("batch.pt")


@pytest.mark.parametrize(
    ("name", "option", "shape"),
    [
        ("segmentation", "6.min_height=70", (3, 70, 64)),
        ("ssd", "5.size=[20,24]", (3, 20, 24)),
        ("large_scale_jitter", "3.min_width=70", (3, 64, 70)),
        ("nnunet", "3.size=[4,6,8]", (2, 4, 6, 8)),
        ("videomae", "1.size=20", (4, 3, 20, 20)),
    ],
)
def test_a_step_of_a_recipe_is_changed_by_its_place(name, option, shape):
    arguments = {key: value for key, value in JOBS[name][0].items() if key != "num_classes"}
    images, targets = fitted(name, config(f"lit_aug.recipes.{name}", **arguments), f"--data.train_transform.{option}")
    assert images.shape == (2, *shape)
    if name == "videomae":  # the data's classes, and not the recipe's 400
        assert targets.shape == (2, 2)
    if name == "segmentation":
        assert (targets[:, 64:] == 255).all()


def test_the_best_checkpoint_has_the_highest_miou():
    samples = config("tests.cli.target_jobs.Samples", name="segmentation")
    crop = config("Compose", transforms=[config("CenterCrop", size=32)], roles={1: "mask"})
    data = config("lit_aug.AugmentedDataModule", train=samples, val=samples, train_transform=crop)
    trainer = {"max_epochs": 3, "callbacks": [config("lit_aug.MetricTracker", task="segmentation", stages=["val"])]}
    job = {"model": config("tests.cli.target_jobs.Saving"), "data": data, "trainer": trainer}
    Path("job.yaml").write_text(yaml.safe_dump(job))
    lit_aug("fit", "--config", "job.yaml", *QUIET)
    assert torch.load(next(Path().rglob("best.ckpt")))["epoch"] == 1


def test_cameras_and_a_fill_for_each_mask():
    crop = config("CenterCrop", size=100, mask_fill={"wrist_mask": 255})
    wrist = config("Compose", transforms=[crop], roles={"wrist_mask": "mask"})
    front = config("Compose", transforms=[config("RandomResizedCrop", size=12)], roles={0: "video"})
    pipeline = config("PerItem", pipelines={"wrist": wrist, "front": front})
    batch = fitted("cameras", pipeline, "--data.train_transform.pipelines.front.0.size=20")
    assert batch["front"].shape == (2, 2, 3, 20, 20)
    assert batch["wrist_mask"].unique().tolist() == [0, 1, 255]
    lit_aug("preview", "--ckpt_path", "last", "--output", "cameras.png")
    assert Path("cameras.png").is_file()
