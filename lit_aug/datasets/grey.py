"""Tells grey photographs from colour ones."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from PIL import Image

from lit_aug.datasets.decode import opened, read_image

_THUMBNAIL = 32
_NOISE = 4  # out of 255: how far compression moves a grey pixel's channels apart


def is_grey(path: Path) -> bool:
    """Whether the picture shows no colour, even if it is stored as RGB. A sepia tone is a colour."""
    with opened(path) as image:
        if image.mode != "P" and Image.getmodebase(image.mode) == "L":
            return True
    thumbnail = read_image(path, _THUMBNAIL).numpy()
    return bool((thumbnail.max(0) - thumbnail.min(0)).max() <= _NOISE)


def find_grey(paths: Sequence[Path]) -> list[bool]:
    pool = ThreadPoolExecutor()
    try:
        return list(pool.map(is_grey, paths))
    finally:
        pool.shutdown(cancel_futures=True)  # a damaged file should not wait for the rest
