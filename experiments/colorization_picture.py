"""Draws the manual's picture from scikit-image's photographs, with a few hints such as a person would place.

python experiments/colorization_picture.py CHECKPOINT docs/images/colorization.jpg
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
import skimage.color
import skimage.data

import lit_aug

HINTS = {
    "astronaut": "130 330 #e0602a, 225 140 #dcb496, 200 45 #9a8050, 330 90 #d0c8c0, 25 70 #302878, 25 215 #902830",
    "coffee": "290 145 #dc8c30, 140 250 #a02810, 530 300 #b06030, 290 28 #f0e4d8, 50 200 #c87840",
    "rocket": "120 60 #20345c, 250 340 #405070, 560 340 #384868, 322 250 #c0b8a8, 250 415 #c08838",
    "chelsea": "172 125 #98a040, 318 142 #98a040, 262 245 #c06850, 240 60 #a08060, 205 235 #b09078",
}


def main(checkpoint: str, path: str) -> None:
    predictor, truths = lit_aug.load(checkpoint), [getattr(skimage.data, name)() for name in HINTS]
    shapes = [truth.shape[0] / truth.shape[1] for truth in truths]
    figure, grid = plt.subplots(
        4, 4, figsize=(11, 2.75 * sum(shapes) + 0.3), height_ratios=shapes, layout="constrained"
    )
    for row, truth, text in zip(grid, truths, HINTS.values(), strict=True):
        hints = [(int(x), int(y), colour) for x, y, colour in map(str.split, text.split(","))]
        grey = skimage.img_as_ubyte(skimage.color.lab2rgb(skimage.color.rgb2lab(truth) * [1, 0, 0]))
        pictures = predictor.colorize(grey), grey, predictor.colorize(grey, hints), truth
        for axes, picture in zip(row, pictures, strict=True):
            axes.imshow(np.asarray(picture))
            axes.set_axis_off()
        x, y, colours = zip(*hints, strict=True)
        row[1].scatter(x, y, c=colours, edgecolors="white", s=90)
    for axes, title in zip(grid[0], ("without hints", "hints", "with them", "truth"), strict=True):
        axes.set_title(title)
    figure.savefig(path, pil_kwargs={"quality": 88} if path.endswith(".jpg") else None)


if __name__ == "__main__":
    main(*sys.argv[1:])
