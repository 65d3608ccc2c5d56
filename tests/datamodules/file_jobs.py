"""Runs on a folder with damaged files, for `test_files.py`: python -m tests.datamodules.file_jobs"""

from lightning.pytorch.callbacks import ModelCheckpoint

from lit_aug import ClassificationDataModule
from tests.datamodules.jobs import fit, launch
from tests.datamodules.kit import random_pipeline
from tests.datasets.folders import save_photo, truncate

DAMAGED = (2, 3, 8)
READABLE = [number for number in range(12) if number not in DAMAGED]


def numbered_folders():
    """Each file is a class of its own, so that its label names it."""
    for split in ("train", "val"):
        for number in range(12):
            path = save_photo(f"photos/{split}/{number:02}/a.png", size=(20 + number, 20), seed=number)
            if number in DAMAGED:
                truncate(path)


def numbered_module(**options):
    pipelines = {"train_transform": random_pipeline(), "eval_transform": random_pipeline()}
    defaults = {"on_error": "skip", "batch_size": 2, "seed": 0, "num_workers": 0}
    return ClassificationDataModule("photos", **pipelines, **defaults | options)


def runs(ranks):
    fit("None", ranks, numbered_module(batch_size=1))
    fit("memory", ranks, numbered_module(cache="memory", num_workers=1))
    saver = ModelCheckpoint(".", "stop", every_n_train_steps=4)
    fit("cache", ranks, numbered_module(cache="cache"), callbacks=[saver], enable_checkpointing=True)
    fit("resumed", ranks, numbered_module(), path="stop.ckpt")


if __name__ == "__main__":
    numbered_folders()
    fit("None", 1, numbered_module())
    launch(runs, 2)
