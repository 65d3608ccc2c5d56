from pathlib import Path

import pytest
from PIL import Image

from lit_aug import ClassificationDataModule, ColorizationDataModule
from lit_aug.callbacks.previews.callback import write_preview
from tests.cli.runs import TINY, lit_aug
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
