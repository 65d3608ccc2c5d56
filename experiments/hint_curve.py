"""Scores a colorizer as `lit-aug validate` does, also beside a constant tint and the untrained network.

lit-aug fit --config colorization --data.root DATA/bsds
python experiments/hint_curve.py lightning_logs/version_0/checkpoints/last.ckpt

Use `last.ckpt`: some of the validation photographs chose `best.ckpt`.
"""

import argparse

import torch
from lightning.pytorch import Trainer

from lit_aug import ColorizationDataModule, Colorizer, HintCurve
from lit_aug.nn import PropagationNet


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkpoint")
    parser.add_argument("--output", default="results", help="the folder for the table and the pictures")
    options = parser.parse_args()
    model = Colorizer.load_from_checkpoint(options.checkpoint, map_location="cpu")
    data = ColorizationDataModule.load_from_checkpoint(options.checkpoint, seed=0)
    tint = torch.cat([target.mean((2, 3)) for _, target in data.batches("train")]).mean(0)
    torch.manual_seed(0)
    baselines = {
        "constant tint": lambda inputs: tint.view(1, 2, 1, 1).expand(len(inputs), -1, *inputs.shape[2:]),
        "untrained": PropagationNet().eval(),
    }
    curve = HintCurve(options.output, baselines=baselines)
    Trainer(accelerator="cpu", logger=False, callbacks=curve).validate(model, data, verbose=False)


if __name__ == "__main__":
    main()
