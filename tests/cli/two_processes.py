"""The commands behind `test_two_processes.py`, each in two forked ranks."""

import json

from tests.cli.runs import TINY, lit_aug
from tests.datamodules.jobs import launch

EVERY_STEP = {
    "class_path": "lightning.pytorch.callbacks.ModelCheckpoint",
    "init_args": {"dirpath": "steps", "filename": "{step}", "every_n_train_steps": 1, "save_top_k": -1},
}
TWO = ["--config", "ddp", "--trainer.devices=2"]


def command(ranks, *arguments):
    lit_aug(*arguments)


if __name__ == "__main__":
    data = ["--data.root=photos", "--data.val_fraction=0.25", "--data.batch_size=2"]
    run = ["--trainer.max_epochs=2", "--trainer.callbacks+", json.dumps(EVERY_STEP)]
    launch(command, 2, "fit", "--config", "classification", *TWO, *TINY, *data, *run)
    launch(command, 2, "fit", "--ckpt_path", "steps/step=1.ckpt")
    for ranks, options in ((2, TWO), (1, ["--trainer.devices=1"])):
        launch(command, ranks, "predict", "--ckpt_path", "steps/step=1.ckpt", "new", *options, f"--output={ranks}.csv")
