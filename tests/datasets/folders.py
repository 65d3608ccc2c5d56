"""Small folders of photographs for tests."""

import os
import re
import struct
import zlib
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from lit_aug.datasets.listing.manifest import ManifestOptions
from lit_aug.datasets.listing.source import list_files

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


def truncate(path):
    Path(path).write_bytes(Path(path).read_bytes()[:-200])
    return Path(path)


def png(path, size, depth, colour_type, rows, **chunks):
    """A PNG of a kind that Pillow does not write. `rows` are each row's packed samples."""
    header = struct.pack(">IIBBBBB", *size, depth, colour_type, 0, 0, 0)
    parts = {"IHDR": header, **chunks, "IDAT": zlib.compress(b"".join(b"\0" + row for row in rows)), "IEND": b""}
    tagged = (name.encode() + body for name, body in parts.items())
    framed = (struct.pack(">I", len(each) - 4) + each + struct.pack(">I", zlib.crc32(each)) for each in tagged)
    Path(path).write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))
    return Path(path)


def assert_same_batches(first, second):
    first, second = list(first), list(second)
    assert len(first) == len(second) > 0
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def tree(*patterns, root="data"):
    """A small photograph at each path. Braces list alternatives, as in a shell; a path that ends in "/" gets two."""
    photo = save_photo("photo.png").read_bytes()
    pending = list(patterns)
    while pending:
        if choice := re.search(r"\{(.*?)\}", name := pending.pop()):
            pending += [name.replace(choice[0], each, 1) for each in choice[1].split(",")]
        elif name.endswith("/"):
            pending.append(name + "{0,1}.png")
        else:
            Path(root, name).parent.mkdir(parents=True, exist_ok=True)
            Path(root, name).write_bytes(photo + os.fsencode(name))  # copies are never held out
    return Path(root).absolute()


def files_of(data, split):
    """Each file's class, as the data module gives them."""
    source = data.source(split)
    return {source.name(index): data.classes[source[index][1]] for index in range(len(source))}


def listed_files(root, manifest=None, labelled=True, **options):
    """Each split's entries. What is wrong with any split is raised."""
    listing = list_files(root, manifest, labelled, ManifestOptions(**options))
    for split in listing.problems.first:
        listing.problems.check(split)
    return listing.splits
