"""Draws the manual's grey / hints / result / truth picture from scikit-image's photographs.

python experiments/colorization_picture.py CHECKPOINT docs/images/colorization.jpg
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
import skimage.color
import skimage.data
import torch

from lit_aug import Colorizer

PHOTOS = ("coffee", "chelsea", "rocket")
HINTS = 30


def main(checkpoint: str, path: str) -> None:
    model, rng = Colorizer.load_from_checkpoint(checkpoint, map_location="cpu"), np.random.default_rng(0)
    figure, grid = plt.subplots(len(PHOTOS), 4, figsize=(11, 5.8), layout="constrained")
    for row, name in zip(grid, PHOTOS, strict=True):
        truth = getattr(skimage.data, name)()
        y, x = rng.integers(0, truth.shape[:2], (HINTS, 2)).T
        grey = skimage.img_as_ubyte(skimage.color.lab2rgb(skimage.color.rgb2lab(truth) * [1, 0, 0]))
        hints = list(zip(x.tolist(), y.tolist(), truth[y, x].tolist(), strict=True))
        result = model.colorize(torch.from_numpy(grey).permute(2, 0, 1), hints).permute(1, 2, 0)
        for axes, picture in zip(row, (grey, grey, result, truth), strict=True):
            axes.imshow(picture)
            axes.set_axis_off()
        row[1].scatter(x, y, c=truth[y, x] / 255, edgecolors="white", s=60)
    for axes, title in zip(grid[0], ("grey", f"{HINTS} hints", "result", "truth"), strict=True):
        axes.set_title(title)
    figure.savefig(path, pil_kwargs={"quality": 88})


if __name__ == "__main__":
    main(*sys.argv[1:])
