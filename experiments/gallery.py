"""Draws the README's gallery: copies of one photograph in a batch, under one transform per row."""

from pathlib import Path

import skimage.data
import torch
from matplotlib.figure import Figure

import lit_aug.functional as F
import lit_aug.transforms as T

SIDE, COPIES = 112, 8
ROWS = {
    "RandomResizedCrop\nRandomAffine": [T.RandomResizedCrop(SIDE, (0.3, 1)), T.RandomAffine(30, shear=10, fill=128)],
    "ColorJitter\nRandomErasing": [T.ColorJitter(0.5, 0.5, 0.5, 0.1), T.RandomErasing()],
    "TrivialAugmentWide": [T.TrivialAugmentWide(fill=128)],
    "RandomPerspective\nElasticTransform": [T.RandomPerspective(p=1, fill=128), T.ElasticTransform(120, fill=128)],
    "ColorHints": [T.ColorHints((5, 40), (3, 9))],
}


def main() -> None:
    photo = F.resize(torch.from_numpy(skimage.data.astronaut()).permute(2, 0, 1)[None], SIDE)
    copies = (photo * 255).round().byte().expand(COPIES, -1, -1, -1)
    figure = Figure(figsize=(10.6, 1.16 * len(ROWS)), layout="constrained")
    for axes, (label, transforms) in zip(figure.subplots(len(ROWS)), ROWS.items(), strict=True):
        result = T.Compose(transforms)(copies, seed=2)
        pictures = F.colorized(result[0], result[0][:, 1:3]) if isinstance(result, tuple) else result
        axes.imshow(torch.cat(list(F.pad(pictures.clamp(0, 1), (2, 0), fill=1)), dim=2).permute(1, 2, 0))
        axes.set(xticks=[], yticks=[], frame_on=False)
        axes.set_ylabel(label, rotation=0, ha="right", va="center")
    figure.savefig(
        Path(__file__).parents[1] / "docs/images/gallery.jpg", dpi=100, bbox_inches="tight", pil_kwargs={"quality": 88}
    )


if __name__ == "__main__":
    main()
