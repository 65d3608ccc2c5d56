"""Plots a colorizer's PSNR against the number of hints, beside grey and copying the nearest hint.

lit-aug fit --config colorization --data.root DATA/flowers --trainer.max_epochs 25
python experiments/hint_curve.py lightning_logs/version_0/checkpoints/last.ckpt

It scores the photographs that the run held out, with 2x2 hints at uniform positions, and also saves a sheet of
grey, hints, result and truth. Use `last.ckpt`: the held-out photographs chose `best.ckpt`.
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import torch
from scipy.ndimage import distance_transform_edt
from torch import Tensor

import lit_aug.transforms as T
from lit_aug import ColorizationDataModule, Colorizer
from lit_aug.functional import colorized
from lit_aug.metrics import PSNR

COUNTS = (0, 1, 2, 5, 10, 20, 50, 100, 200)


def grey(inputs: Tensor) -> Tensor:
    return torch.zeros_like(inputs[:, 1:3])


def nearest_hint(inputs: Tensor) -> Tensor:
    nearest = (distance_transform_edt(each[3] == 0, return_indices=True)[1] for each in inputs)
    return torch.stack([each[1:3, rows, columns] for each, (rows, columns) in zip(inputs, nearest, strict=True)])


def held_out(settings: dict) -> Tensor:
    """The run's validation images, as RGB."""
    size = settings["image_size"]
    data = ColorizationDataModule(**settings, eval_transform=[T.Resize(size), T.CenterCrop(size)], num_workers=0)
    return torch.cat(list(data.batches("val")))


def hinted(images: Tensor, count: int) -> tuple[Tensor, Tensor]:
    return T.ColorHints(count, patch_size=2, positions="uniform")(images, seed=0)


def plot_curves(scores: dict[str, list[float]], path: Path) -> None:
    figure, axes = plt.subplots(figsize=(5.5, 3.6), layout="constrained")
    for name, values in scores.items():
        axes.plot(COUNTS, values, marker="o", label=name)
    axes.set_xscale("symlog", linthresh=1, linscale=0.3)
    axes.set_xticks(COUNTS, [str(count) for count in COUNTS])
    axes.set(xlabel="hints", ylabel="mean PSNR per image (dB)", xlim=(-0.4, 250))
    axes.legend()
    figure.savefig(path)


def plot_sheet(model: Colorizer, images: Tensor, path: Path) -> None:
    inputs, _ = hinted(images, 10)
    unhinted, _ = hinted(images, 0)
    rows = {
        "grey": colorized(inputs, grey(inputs)),
        "no hints": colorized(inputs, model(unhinted)),
        "10 hints": colorized(inputs, inputs[:, 1:3]),
        "result": colorized(inputs, model(inputs)),
        "truth": images,
    }
    figure, grid = plt.subplots(len(rows), len(images), figsize=(1.2 * len(images), 6), layout="constrained")
    for line, (name, pictures) in zip(grid, rows.items(), strict=True):
        line[0].set_ylabel(name)
        for axes, picture in zip(line, pictures, strict=True):
            axes.imshow(picture.permute(1, 2, 0).clamp(0, 1))
            axes.set(xticks=[], yticks=[])
    figure.savefig(path)


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkpoint")
    parser.add_argument("--output", type=Path, default=Path("lightning_logs"), help="the folder for the two pictures")
    options = parser.parse_args()
    model = Colorizer.load_from_checkpoint(options.checkpoint, map_location="cpu").eval()
    images = held_out(torch.load(options.checkpoint, map_location="cpu")["lit_aug"]["data"]["settings"])
    methods = {"grey": grey, "nearest hint": nearest_hint, "Colorizer": model}
    scores: dict[str, list[float]] = {name: [] for name in methods}
    for count in COUNTS:
        inputs, _ = hinted(images, count)
        for name, method in methods.items():
            results = torch.cat([colorized(batch, method(batch)) for batch in inputs.split(32)])
            scores[name].append(float(PSNR()(results, images)))

    print(f"{len(images)} held-out images\n{'hints':14}" + "".join(f"{count:7}" for count in COUNTS))
    for name, values in scores.items():
        print(f"{name:14}" + "".join(f"{value:7.2f}" for value in values))
    options.output.mkdir(parents=True, exist_ok=True)
    plot_curves(scores, options.output / "hint-curve.png")
    plot_sheet(model, images[torch.linspace(0, len(images) - 1, 8).long()], options.output / "hint-sheet.png")
    print(f"Pictures are in {options.output}")


if __name__ == "__main__":
    main()
