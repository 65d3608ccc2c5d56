"""Small folders of photographs for tests."""

from pathlib import Path

import numpy as np
from PIL import Image

COLOURS = {"blue": (30, 60, 220), "green": (40, 200, 60), "red": (220, 40, 30), "grey": (120, 120, 120)}


def save_photo(path, colour="red", size=(24, 20), seed=0):
    """A noisy picture of one colour, `size` being (width, height)."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    noise = np.random.default_rng(seed).integers(-25, 25, (size[1], size[0], 1))
    Image.fromarray((noise + COLOURS[colour]).astype(np.uint8)).save(path)
    return path


def class_folders(root, classes=("blue", "green", "red"), count=8):
    """`root/<colour>/<number>.png`, of mixed sizes."""
    for name in classes:
        for number in range(count):
            save_photo(Path(root, name, f"{number}.png"), name, (20 + 3 * number, 30 - number), number)
    return Path(root)
