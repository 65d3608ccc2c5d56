import re
import shutil
from pathlib import Path

import pytest
import torch
from PIL import Image

from tests.cli.runs import QUIET, TINY, csv_rows, lit_aug, refusal
from tests.datasets.folders import class_folders, truncate


def report(capsys, *args):
    lit_aug("inspect", *args)
    return re.sub(" +", " ", capsys.readouterr().out)


def test_inspect_reports_counts_sizes_damage_and_duplicates(capsys):
    class_folders("photos/train", ["blue", "red"], 3)
    class_folders("photos/Valid", ["green"], 1)
    Image.open("photos/train/red/2.png").save("photos/Valid/green/copy.bmp")
    shutil.copy("photos/train/blue/0.png", "photos/train/blue/again.png")
    truncate("photos/train/red/0.png")
    Path("photos/train/red/phone.heic").touch()
    text = report(capsys, "photos")
    assert "8 readable images\n\nClasses: 3 train val\n blue 4 0\n green 0 2\n red 2 0\n total 6 2\n" in text
    assert "width 20 to 26, median 23\n height 28 to 30" in text
    assert re.search(r"Unreadable files: 2\n .*train/red/0.png cannot be read.*\n .*phone.heic cannot be read", text)
    assert "across splits: 1\n Valid/green/copy.bmp [val] = train/red/2.png [train] (in different classes)" in text
    assert "within a split: 1\n train/blue/0.png [train] = train/blue/again.png [train]\n" in text
    assert "the class 'green' of val is unknown to training" in text

    Path("photos/list.csv").write_text("file;class\ntrain\\red\\1.png;rose\ngone.png;rose\n")
    assert re.search(r"rose 1\n.*gone.png does not exist", report(capsys, "photos/list.csv"), re.S)
    assert "nowhere does not exist" in refusal(capsys, "inspect", "nowhere")


@pytest.mark.filterwarnings("ignore:Skipped")
def test_a_checkpoint_predicts_with_its_statistics_and_may_skip(capsys):
    options = "--data.root=photos", "--data.cache=cache", "--data.compute_statistics=true", "--trainer.max_epochs=1"
    class_folders("photos")
    lit_aug("fit", "--config", "classification", *TINY, *options)
    stored = torch.load(next(Path().rglob("last.ckpt")))
    normalize = stored["lit_aug"]["data"]["eval_transform"]["init_args"]["transforms"][-1]["init_args"]
    assert [normalize["mean"], normalize["std"]] == stored["ClassificationDataModule"]["statistics"]
    assert normalize["mean"] == pytest.approx([290 / 765, 300 / 765, 310 / 765], abs=0.02)

    Path("photos").rename("new")  # the training set is not needed again
    truncate("new/green/3.png")
    predict = "predict", "--ckpt_path", "last", "new", *QUIET
    assert "new/green/3.png cannot be read" in refusal(capsys, *predict)
    lit_aug(*predict, "--on_error", "skip")
    assert "Wrote 23 predictions to predictions.csv, and skipped 1 damaged file" in capsys.readouterr().out
    expected = sorted(str(path) for path in Path("new").rglob("*.png") if path != Path("new/green/3.png"))
    assert [row["file"] for row in csv_rows()] == expected


@pytest.mark.filterwarnings("error:.*encoding")
def test_a_checkpoint_keeps_how_its_manifest_is_read_and_tests_without_the_training_files(capsys):
    class_folders("photos", ["blue", "red"], 3)
    names = {"blue": "синий", "red": "красный"}
    rows = [f"{folder}/{number},{names[folder]},{number}" for folder in names for number in range(3)]
    Path("photos/list.csv").write_bytes("\n".join(["снимок,цвет,fold", *rows]).encode("cp1251"))
    options = "columns={path: снимок, label: цвет, split: fold}", "splits={train: [0, 1], test: 2}", "encoding=cp1251"
    assert "красный 2 1\n синий 2 1\n" in report(capsys, "photos/list.csv", *(f"--{each}" for each in options))

    Path("photos/red/2.png").rename("aside.png")
    data = [f"--data.{each}" for each in ("root=photos/list.csv", *options)]
    lit_aug("fit", "--config", "classification", *TINY, *data, "--trainer.max_epochs=1")
    settings = (record := torch.load(next(Path().rglob("last.ckpt")))["lit_aug"]["data"])["settings"]
    assert record["classes"] == ["красный", "синий"]
    assert (settings["columns"]["label"], settings["encoding"]) == ("цвет", "cp1251")
    assert settings["splits"] == {"train": ["0", "1"], "test": ["2"]}
    test = "test", "--ckpt_path", "last", *QUIET
    assert "line 7: the file 'red/2' does not exist" in refusal(capsys, *test)

    Path("photos/red/0.png").rename("photos/red/2.png")
    lit_aug(*test)
    assert "test/loss" in capsys.readouterr().out


def test_inspect_takes_the_options_that_its_messages_name(capsys):
    class_folders("photos", ["red"], 3)
    Path("photos/list.csv").write_text("path,label\nred/0.png,a\nred/1.png,a b\nred/2.png,b\n")
    assert "multilabel=True" in refusal(capsys, "inspect", "photos/list.csv")
    assert "a;b 1" in report(capsys, "photos/list.csv", "--multilabel=true")
    Path("photos/list.csv").write_text("path,label\nred/0.png,0.5\nred/1.png,1.5\n")
    assert "continuous target" in report(capsys, "photos/list.csv")
    assert "Warnings: none" in report(capsys, "photos/list.csv", "--classes=['0.5', '1.5']")
