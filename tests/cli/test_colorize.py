import re
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from lit_aug import AugmentedDataModule, Classifier
from lit_aug.nn import SmallResNet
from tests.cli.runs import QUIET, lit_aug, refusal
from tests.datasets.folders import class_folders, save_photo
from tests.datasets.test_profiles import linear_grey_profile, to_srgb
from tests.tasks.training import trainer

SMALL = [*QUIET, "--data.image_size=16", "--trainer.max_epochs=1", "--trainer.limit_train_batches=2"]


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    home = tmp_path_factory.mktemp("run")
    options = ["--data.root", class_folders(home / "photos"), "--trainer.default_root_dir", home]
    lit_aug("fit", "--config", "colorization", *SMALL, *options)
    return next(home.rglob("best.ckpt"))


def tint(path):
    """The channel that is brightest."""
    return "rgb"[np.asarray(Image.open(path)).mean((0, 1)).argmax()]


@pytest.mark.filterwarnings("error::UserWarning")
def test_each_photograph_gets_its_hints_at_its_full_size(checkpoint):
    for name in ("old/a.jpg", "old/a.png", "old/deep/b.png", "c.png"):
        save_photo(name, "grey", (600, 400))
    Path("h.csv").write_text("x;y;Colour;File\n9;9;red;a.jpg\n9;9;blue;a.png\n9;9;lime;deep\\b.png\n9;9;red;c.png")
    lit_aug("colorize", "--ckpt_path", checkpoint, "old", "c.png", "--output", "new", "--hints", "h.csv")
    results = {path.relative_to("new").as_posix(): tint(path) for path in Path("new").rglob("*.*")}
    assert results == {"a.png": "r", "a-2.png": "b", "deep/b.png": "g", "c.png": "r"}
    assert Image.open("new/c.png").size == (600, 400)


def test_a_size_in_the_table_keeps_a_hint_local(checkpoint):
    save_photo("a.png", "grey", (600, 400))
    Path("h.csv").write_text("x,y,color,size\n300,200,red,4\n")
    lit_aug("colorize", "--ckpt_path", checkpoint, "a.png", "--output", "plain")
    lit_aug("colorize", "--ckpt_path", checkpoint, "a.png", "--output", "new", "--hints", "h.csv")
    plain, new = (np.asarray(Image.open(f"{name}/a.png")) for name in ("plain", "new"))
    assert new[200, 300, 0] > 200 > 100 > new[200, 300, 1]
    assert np.abs(np.argwhere((new != plain).any(2)) - (200, 300)).max() <= 4


@pytest.mark.filterwarnings("error::UserWarning")
def test_hints_in_a_named_encoding(checkpoint):
    save_photo("сад.png", "grey", (600, 400))
    Path("h.csv").write_bytes("x,y,color,file\n9,9,blue,сад.png\n".encode("cp1251"))
    lit_aug("colorize", "--ckpt_path", checkpoint, "сад.png", "--hints", "h.csv", "--encoding", "cp1251")
    assert tint("colorized/сад.png") == "b"


def test_bad_photographs_do_not_lose_the_others(checkpoint, capsys):
    save_photo("old/b_small.png", size=(20, 20))
    save_photo("old/c_good.png", size=(90, 90))
    Path("old/a_damaged.jpg").write_text("not a picture")
    Path("h.json").write_text('[{"x": 50, "y": 5, "color": "red"}]')
    with pytest.raises(SystemExit, match="2"):
        lit_aug("colorize", "--ckpt_path", checkpoint, "old", "gone.png", "--hints", "h.json")
    told = capsys.readouterr().err
    assert "a_damaged.jpg cannot be read" in told
    assert "b_small.png: h.json, hint 1: x=50, y=5 is outside the picture" in told
    assert "gone.png does not exist" in told
    assert [path.name for path in Path("colorized").iterdir()] == ["c_good.png"]


def test_skipping_ends_well_unless_nothing_was_written(checkpoint, capsys):
    save_photo("old/good.png")
    Path("old/damaged.jpg").write_text("not a picture")
    lit_aug("colorize", "--ckpt_path", checkpoint, "old", "--on_error=skip")
    assert "Wrote 1 picture to colorized, and skipped 1" in capsys.readouterr().out
    assert "damaged.jpg" in refusal(capsys, "colorize", "--ckpt_path", checkpoint, "old/damaged.jpg", "--on_error=skip")


def test_an_input_is_never_overwritten_even_through_a_link(checkpoint, capsys):
    before = save_photo("old/a.png", "grey").read_bytes()
    Path("link").symlink_to("old")
    assert "would overwrite" in refusal(capsys, "colorize", "--ckpt_path", checkpoint, "old", "--output", "link")
    assert Path("old/a.png").read_bytes() == before


def test_the_other_tasks_checkpoint_is_named(checkpoint, capsys):
    run = trainer(max_steps=1)
    run.fit(Classifier(SmallResNet(3, [4])), AugmentedDataModule([(torch.rand(3, 8, 8), 0)]))
    run.save_checkpoint("classifier.ckpt")
    photo = save_photo("a.png")
    assert "trained for classification" in refusal(capsys, "colorize", "--ckpt_path", "classifier.ckpt", photo)
    assert "trained for colorization" in refusal(capsys, "fit", "-c", "classification", "--ckpt_path", checkpoint)
    assert "lit-aug colorize" in refusal(capsys, "predict", "--ckpt_path", checkpoint, photo)


def test_any_network_and_loss_from_the_config_resume_and_colour(capsys):
    Path("own.yaml").write_text(
        "model:\n"
        "  class_path: lit_aug.Colorizer\n"
        "  init_args:\n"
        "    network: {class_path: torch.nn.Conv2d, init_args: {in_channels: 3, out_channels: 2, kernel_size: 1}}\n"
        "    perceptual_loss: torch.nn.L1Loss\n"
        "data:\n"
        "  class_path: lit_aug.ColorizationDataModule\n"
        "  init_args:\n"
        "    train_transform: [{class_path: lit_aug.transforms.ColorHints, init_args: {mask: false}}]\n"
        "    eval_transform: [{class_path: lit_aug.transforms.ColorHints, init_args: {mask: false}}]\n"
    )
    lit_aug("fit", "--config", "own.yaml", *SMALL, "--trainer.limit_val_batches=1")
    lit_aug("fit", "--ckpt_path", "last", "--trainer.max_epochs=2")
    assert re.search(r"Last checkpoint: +lightning_logs/version_1", capsys.readouterr().out)
    lit_aug("colorize", "--ckpt_path", "last", save_photo("a.jpg", size=(31, 45)))
    assert Image.open("colorized/a.png").size == (31, 45)


def test_the_preset_applies_colour_profiles_and_so_does_its_checkpoint(checkpoint):
    grey = np.linspace(20, 200, 256, dtype=np.uint8).reshape(16, 16)
    Image.fromarray(grey).save("linear.png", icc_profile=linear_grey_profile())
    for folder, options in {"trained": [], "stored": ["--apply_profile=false"]}.items():
        lit_aug("colorize", "--ckpt_path", checkpoint, "linear.png", "--output", folder, *options)
    trained, stored = (
        np.asarray(Image.open(f"{each}/linear.png").convert("L")).mean() for each in ("trained", "stored")
    )
    assert (trained, stored) == pytest.approx((255 * to_srgb(grey / 255).mean(), grey.mean()), abs=6)


def test_hints_painted_on_a_transparent_picture(checkpoint, capsys):
    save_photo("old/a.png", "grey", (600, 400))
    layer = Image.new("RGBA", (600, 400))
    layer.paste("blue", (100, 100, 500, 300))
    layer.save("hints.png")
    lit_aug("colorize", "--ckpt_path", checkpoint, "old", "--hints", "hints.png")
    assert tint("colorized/a.png") == "b"
    save_photo("old/b.png", "grey", (600, 400))
    assert "for one photograph" in refusal(capsys, "colorize", "--ckpt_path", checkpoint, "old", "--hints", "hints.png")


def test_testing_prints_the_hint_curve_and_says_which_photographs_it_took(checkpoint, capsys):
    with pytest.warns(UserWarning, match="no test split"):
        lit_aug("test", "--ckpt_path", checkpoint, "--output", "report", *QUIET)
    assert re.search(r"CIEDE2000, hints: +0 +1 +10 +100\n +grey.*\n +nearest hint.*\n +model", capsys.readouterr().out)
    assert {each.name for each in Path("report").iterdir()} == {"val_hints.csv", "val_hints.png", "val_pictures.png"}


def test_a_misspelt_file_does_not_lose_its_hints_in_silence(checkpoint, capsys):
    for name in ("old/a.png", "old/garden.png"):
        save_photo(name, "grey", (600, 400))
    Path("h.csv").write_text("x,y,color,file\n9,9,red,a.png\n9,9,blue,gardn.png")
    command = "colorize", "--ckpt_path", checkpoint, "old", "--hints", "h.csv"
    assert "line 3: 'gardn.png' is not among" in refusal(capsys, *command)
    assert not Path("colorized").exists()
    with pytest.warns(UserWarning, match="gardn.png"):
        lit_aug(*command, "--on_error=skip")
    assert tint("colorized/a.png") == "r"
