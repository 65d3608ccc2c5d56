"""Measures how far hints with a size spread, and draws docs/images/local-hints.jpg.

python -m experiments.local_hints CHECKPOINT [--photos DATA/bsds/val] [--picture FILE]
"""

import argparse
import itertools
from pathlib import Path

import numpy as np
import skimage.color
import skimage.data
import skimage.metrics
import torch
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

import lit_aug
from lit_aug.datasets import read_image
from lit_aug.tasks.painting import Painting

# Of scikit-image's astronaut.
PARTS = {
    "lip": [np.s_[150:154, 214:231]],
    "teeth": [np.s_[143:148, 213:232]],
    "cheeks": [np.s_[115:132, 188:204], np.s_[118:134, 246:260]],
    "suit": [np.s_[260:420, 50:280]],
}
LOWER_LIP = np.array([(212, 150), (218, 152), (226, 152), (232, 150)])
COUNTS = 0, 1, 10, 100
SIDE = 240


def lip_stroke(size: float, color: str = "red") -> list[tuple]:
    points = (point for start, end in itertools.pairwise(LOWER_LIP) for point in np.linspace(start, end, 8))
    return [(x, y, color, size) for x, y in points]


def painting_of(model: lit_aug.Colorizer, photo: NDArray) -> Painting:
    return model.painting(torch.from_numpy(photo).permute(2, 0, 1))


def colored(painting: Painting, hints: list[tuple]) -> NDArray:
    return painting.colored(hints).permute(1, 2, 0).numpy()


def moved(after: NDArray, before: NDArray) -> NDArray:
    """The distance in ab."""
    return np.linalg.norm((skimage.color.rgb2lab(after) - skimage.color.rgb2lab(before))[..., 1:], axis=2)


def print_portrait(painting: Painting) -> None:
    print("The astronaut: how far ab moves, as the mean and the most")
    cases = {"a click without a size": [(222, 152, "red")], "a click of size 4": [(222, 152, "red", 4)]}
    for name, hints in (cases | {f"a stroke of size {size}": lip_stroke(size) for size in (2, 4)}).items():
        change = moved(colored(painting, hints), colored(painting, []))
        parts = {part: np.concatenate([change[box].ravel() for box in boxes]) for part, boxes in PARTS.items()}
        print(f"{name:24}", *(f"{part} {each.mean():4.1f} {each.max():4.1f}  " for part, each in parts.items()))


def print_scenes(model: lit_aug.Colorizer, folder: Path) -> None:
    """Each photograph gets hints of its true colours at random places, and apart from those one red click."""
    widths, random = {"none": None, "1/16": 1 / 16, "1/32": 1 / 32, "1/100": 1 / 100}, np.random.default_rng(0)
    rows: dict[str, list[list[float]]] = {name: [] for name in widths}
    for path in sorted(folder.iterdir()):
        painting = model.painting(photo := read_image(path))
        truth, plain = photo.permute(1, 2, 0).numpy(), colored(painting, [])
        places = random.integers(0, truth.shape[:2], (max(COUNTS), 2)).tolist()
        for name, width in widths.items():
            size = width and width * min(truth.shape[:2])
            hints = [(x, y, truth[y, x].clip(2), size) for y, x in places]
            results = [colored(painting, hints[:count]) if count else plain for count in COUNTS]
            tinted = moved(colored(painting, [(*hints[0][:2], "red", size)]), plain) > 3
            rows[name].append([*(skimage.metrics.peak_signal_noise_ratio(truth, x) for x in results), tinted.mean()])
    print(f"Size, as a share of the short side; PSNR with {COUNTS} hints; the area that a red click moves by over 3")
    for name, each in rows.items():
        *scores, area = np.mean(each, 0)
        print(f"{name:8}", *(f"{score:6.2f}" for score in scores), f"{area:7.1%}")


def draw(model: lit_aug.Colorizer, path: Path) -> None:
    astronaut = painting_of(model, skimage.data.astronaut()), (160, 75, 290, 205)
    cat = painting_of(model, skimage.data.chelsea()), (110, 10, 380, 280)
    skin = [(x, y, "#e2ae8e", 16) for x, y in ((222, 80), (197, 122), (250, 125), (222, 168))]
    panels = {
        "Four wide hints": (*astronaut, skin),
        "and a click without a size": (*astronaut, [*skin, (222, 152, "#c8322b")]),
        "or a stroke of size 3": (*astronaut, [*skin, *lip_stroke(3, "#c8322b")]),
        "One click of size 7": (*cat, [(155, 118, "#6a9a3a", 7)]),
    }
    sheet = Image.new("RGB", (len(panels) * (SIDE + 4) - 4, SIDE + 24), "white")
    for place, (caption, (painting, box, hints)) in enumerate(panels.items()):
        sheet.paste(Image.fromarray(colored(painting, hints)).resize((SIDE, SIDE), box=box), (place * (SIDE + 4), 24))
        ImageDraw.Draw(sheet).text((place * (SIDE + 4), 3), caption, "black", ImageFont.load_default(15))
    sheet.save(path, quality=90, subsampling=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkpoint")
    parser.add_argument("--photos", type=Path, help="a folder of colour photographs to score")
    parser.add_argument("--picture", type=Path, help="where to save the picture")
    options = parser.parse_args()
    model = lit_aug.load(options.checkpoint).model
    print_portrait(painting_of(model, skimage.data.astronaut()))
    if options.picture:
        draw(model, options.picture)
    if options.photos:
        print_scenes(model, options.photos)


if __name__ == "__main__":
    main()
