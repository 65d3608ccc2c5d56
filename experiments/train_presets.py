"""Trains a preset through the command line, and reports its held-out accuracy and wall time.

python experiments/train_presets.py classification
python experiments/train_presets.py cifar10 --data.root DATA/cifar10
python experiments/train_presets.py finetune --data.root DATA/flowers
"""

import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def lit_aug(*args: str) -> str:
    done = subprocess.run([sys.executable, "-m", "lit_aug", *args], capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


def main(preset: str, *options: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        lit_aug("fit", "--config", preset, "--trainer.default_root_dir", folder, *options)
        seconds = time.perf_counter() - start
        # The last checkpoint, not the best: the held-out images then took no part in any choice.
        checkpoint = next(Path(folder).rglob("last.ckpt"))
        subcommand, stage = ("test", "test") if preset == "cifar10" else ("validate", "val")
        report = lit_aug(subcommand, "--ckpt_path", str(checkpoint))
    (accuracy,) = re.findall(rf"{stage}/accuracy\s+│?\s+([01]\.\d+)", report)[-1:]
    print(f"{preset}: {stage} accuracy {float(accuracy):.1%}, fit in {seconds:.0f} s")


if __name__ == "__main__":
    main(*sys.argv[1:])
