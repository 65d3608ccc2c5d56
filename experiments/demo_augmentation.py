"""Trains the `classification` preset on the demo data with its augmentation and without, over several seeds.

python experiments/demo_augmentation.py
"""

import contextlib
import io
import json
import sys
import tempfile
from pathlib import Path

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import lit_aug.transforms as T
from lit_aug.cli import main as lit_aug
from lit_aug.core.config import to_config

SEEDS = (0, 1, 2)
ONLY_NORMALIZE = json.dumps([to_config(T.Normalize(T.IMAGENET_MEAN, T.IMAGENET_STD))])


def final_accuracy(*options: str) -> float:
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        lit_aug(["fit", "--config", "classification", "--trainer.default_root_dir", folder, *options])
        logs = EventAccumulator(str(Path(folder, "lightning_logs", "version_0"))).Reload()
        return logs.Scalars("val/accuracy")[-1].value


if __name__ == "__main__":
    for name, options in {"augmented": [], "not augmented": ["--data.train_transform", ONLY_NORMALIZE]}.items():
        accuracies = [final_accuracy(f"--seed_everything={seed}", *options, *sys.argv[1:]) for seed in SEEDS]
        print(f"{name}: {', '.join(f'{each:.1%}' for each in accuracies)}", flush=True)
