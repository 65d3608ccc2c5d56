import re
from pathlib import Path

import pytest
from lightning.pytorch import Callback
from PIL import Image

from lit_aug import ClassificationDataModule, ColorizationDataModule, write_preview
from tests.cli.runs import TINY, lit_aug, refusal
from tests.datamodules.kit import Recorder, quiet_trainer
from tests.datasets.folders import class_folders


def test_a_config_with_only_data_gives_the_data_modules_sheet():
    Path("own.yaml").write_text("data:\n  class_path: lit_aug.ColorizationDataModule\nseed_everything: 5\n")
    lit_aug("preview", "--config", "own.yaml", "--split=val", "--samples=3", "--output", "out/sheet.png")
    expected = write_preview(ColorizationDataModule(seed=5), "expected.png", split="val", samples=3)
    assert Image.open("out/sheet.png").tobytes() == Image.open(expected).tobytes()


@pytest.mark.filterwarnings("error::UserWarning")
def test_no_model_is_built_and_no_run_is_left():
    root = class_folders("photos")
    lit_aug("preview", "--config", "finetune", "--data.root", root, "--model.network=no_such_model", "--epoch=2")
    data = ClassificationDataModule(root, image_size=160, val_fraction=0.2, batch_size=32, seed=0, num_workers=0)
    assert Image.open("preview.png").tobytes() == Image.open(write_preview(data, "expected.png", epoch=2)).tobytes()
    assert not Path("lightning_logs").exists()


def test_a_checkpoint_brings_its_statistics():
    options = "--data.root=photos", "--data.compute_statistics=true", "--trainer.max_epochs=1"
    class_folders("photos")
    lit_aug("fit", "--config", "classification", *TINY, *options)
    class_folders("other/val", count=1)  # without a training set to compute them from
    lit_aug("preview", "--ckpt_path", "last", "--data.root=other", "--split=val")
    assert Path("preview.png").is_file()


class Files(Callback):
    """Notes the files of each step."""

    def on_train_batch_start(self, trainer, pl_module, batch, batch_idx):
        source, indices = trainer.datamodule.source("train"), trainer.datamodule.tickets.index
        with Path("steps.txt").open("a") as file:
            file.writelines(f"{trainer.global_step} {source.name(index)}\n" for index in indices)


def files_in(step):
    return re.findall(rf"^{step} (.*)", Path("steps.txt").read_text(), re.M)


def shown(capsys, *args):
    capsys.readouterr()
    lit_aug("preview", *args)
    return capsys.readouterr().out


def files_named(text):
    return re.findall(r"^(\w+/\d+\.png) \(", text, re.M)


def test_a_step_of_a_checkpoints_run_has_the_files_that_it_trained_on(capsys):
    class_folders("photos", count=12)
    pace = "--trainer.limit_train_batches=3", "--trainer.accumulate_grad_batches=2", "--trainer.max_epochs=3"
    run = "--config=classification", *TINY, "--data.root=photos", "--seed_everything=7", *pace
    lit_aug("fit", *run, f"--trainer.callbacks+={__name__}.Files")
    for step, count in ((2, 16), (5, 8)):
        text = shown(capsys, "--ckpt_path=last", f"--step={step}")
        assert files_named(text) == files_in(step)
        assert text.count("RandomResizedCrop top=") == count
    assert shown(capsys, *run, "--step=5") == text
    assert files_named(shown(capsys, "--ckpt_path=last", "--step=5", "--seed_everything=8")) != files_in(5)

    name = files_in(5)[3]
    alone = shown(capsys, "--ckpt_path=last", "--epoch=2", "--file", f"photos/{name}").splitlines()
    assert alone[0] == "train, epoch 2, batch 2"
    assert alone[1].startswith(name)
    assert "\n".join(alone[1:-1]) in text


def test_a_run_from_python_brings_its_seed_and_is_asked_for_its_pace(capsys):
    trainer = quiet_trainer(max_epochs=2, limit_train_batches=2, callbacks=Files())
    trainer.fit(Recorder(), ClassificationDataModule(class_folders("photos"), batch_size=4, num_workers=0))
    trainer.save_checkpoint("run.ckpt")
    assert "does not fit epochs of 6 steps" in refusal(capsys, "preview", "--ckpt_path=run.ckpt", "--step=3")
    text = shown(capsys, "--ckpt_path=run.ckpt", "--step=3", "--trainer.limit_train_batches=2")
    assert files_named(text) == files_in(3)


def test_a_step_of_several_devices_has_every_ranks_batch(capsys):
    data = ClassificationDataModule(class_folders("photos"), batch_size=4, seed=0, num_workers=0)
    expected = []
    for rank in range(2):
        loader = data.loader("train", rank=rank, world_size=2)
        loader.set_epoch(1)
        expected += [[data.source("train").name(index) for index in loader.indices] for _ in loader][1]
    options = "--data.root=photos", "--data.batch_size=4", "--data.seed=0", "--data.num_workers=0"
    assert (
        files_named(shown(capsys, "--config=classification", *options, "--trainer.devices=2", "--step=4")) == expected
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--step=-1", "step must be at least 0"),
        ("--step=1 --epoch=0", "takes no epoch"),
        ("--step=1 --split=val", "step of training"),
        ("--step=1 --trainer.overfit_batches=2", "overfit_batches changes them"),
        ("--file=photos/red/99.png", "does not exist"),
        ("--file=red/99.png --split=val", "no val file has that name"),
        ("--file=other/red/0.png", "is not among the train or val or test files"),
    ],
)
def test_what_cannot_be_shown_is_refused(capsys, options, message):
    class_folders("photos"), class_folders("other", count=1)
    assert message in refusal(capsys, "preview", "--config=classification", "--data.root=photos", *options.split())
    assert not Path("preview.png").exists()
