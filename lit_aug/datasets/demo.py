"""Generated scenes to learn from without a download."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import Dataset

from lit_aug.core import checks
from lit_aug.core.random import Draw, hash_keys

_COUNTS = {"train": 600, "val": 300, "test": 300}
_PAINTS = np.array([(60, 20, 110), (200, 30, 40), (245, 140, 20), (255, 240, 90)]) / 255  # dark to light
_HIGH_SKY, _LOW_SKY, _GRASS = np.array([(70, 140, 230), (190, 220, 245), (60, 140, 50)]) / 255


class DemoScenes(Dataset):
    """A generated dataset of shapes in front of sky and grass, to learn from without a download.

    A sample is a `(3, image_size, image_size)` uint8 image and the number of its shape in `classes`. Every colour
    follows from the grey picture: sky is smooth and blue, grass is rough and green, and the shape's paint goes with
    its lightness (violet, red, orange, yellow), never with its class.

    Args:
        split: `"train"` (600 samples, few enough that augmentation matters), `"val"` or `"test"` (300 each).
        image_size: The side in pixels.
        labelled: Give `(image, label)` rather than the image alone.

    Attributes:
        classes: The names of the six shapes, in label order.

    Examples:
        >>> from lit_aug.datasets import DemoScenes
        >>> image, label = DemoScenes("val", image_size=32)[0]
        >>> image.shape, DemoScenes.classes[label]
        (torch.Size([3, 32, 32]), 'cross')
    """

    classes = ("cross", "disc", "ring", "square", "star", "triangle")

    def __init__(self, split: str = "train", *, image_size: int = 64, labelled: bool = True) -> None:
        self.split = checks.one_of("split", split, _COUNTS)
        self.image_size = checks.integer("image_size", image_size, 1)
        self.labelled = labelled
        self._painted: dict[int, Tensor] = {}

    def __len__(self) -> int:
        return _COUNTS[self.split]

    def __getitem__(self, index: int) -> Any:
        index = range(len(self))[index]
        label = index % len(self.classes)
        if index not in self._painted:
            self._painted[index] = _paint(self.classes[label], self.image_size, Draw(hash_keys(self.split, index)))
        return (self._painted[index], label) if self.labelled else self._painted[index]

    def name(self, index: int) -> str:
        """The name of sample `index` in a CSV of predictions, such as `"demo/val/007"`."""
        return f"demo/{self.split}/{index:03}"


def _paint(shape: str, size: int, draw: Draw) -> Tensor:
    y, x = (np.mgrid[:size, :size] + 0.5) / size
    horizon = draw.uniform(0.5, 0.8) + draw.uniform(-0.2, 0.2) * (x - 0.5)
    sky = _mix(_HIGH_SKY, _LOW_SKY, y / horizon)
    grass = _GRASS * draw.uniform(0.75, 1.25, shape=(size, size, 1))[0]
    scene = _mix(sky, grass, (y - horizon) * size + 0.5)

    radius = draw.uniform(0.17, 0.3)
    across, down = draw.uniform(0.3, 0.7, shape=(2,))[0]
    point = (x - across + 1j * (y - down)) * np.exp(1j * draw.uniform(0, 2 * np.pi)) / radius
    depth = -_distance(shape, point) * radius * size
    scene = _mix(scene, np.zeros(3), depth + size / 64 + 0.5)  # an outline, for paint as light as the sky
    scene = _mix(scene, _PAINTS[draw.integers(0, len(_PAINTS) - 1)[0]], depth + 0.5)
    return torch.from_numpy(np.rint(scene * 255).astype(np.uint8).transpose(2, 0, 1).copy())


def _mix(below: NDArray, above: NDArray, share: NDArray) -> NDArray:
    return below + (above - below) * share.clip(0, 1)[..., None]


def _distance(shape: str, point: NDArray) -> NDArray:
    """Roughly the signed distance to the outline, in radii; negative inside."""

    def folded(corners: int) -> NDArray:
        wedge = 2 * np.pi / corners
        return abs(point) * np.exp(1j * abs(np.angle(point) % wedge - wedge / 2))

    match shape:
        case "cross":
            return np.maximum(folded(4).real - 1, folded(4).imag - 0.25)
        case "disc":
            return abs(point) - 0.9
        case "ring":
            return abs(abs(point) - 0.75) - 0.2
        case "square":
            return folded(4).real - 0.75
        case "star":
            return ((folded(5) - 1.1) * np.exp(-1.2j)).real
        case _:
            return folded(3).real - 0.55
