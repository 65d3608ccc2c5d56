"""Tells grey photographs from colour ones."""

from functools import partial

from lit_aug.core.errors import DataError
from lit_aug.datasets.parallel import in_threads
from lit_aug.datasets.photos import Photos

THUMBNAIL = 32  # a `load_size` that is enough to tell
_NOISE = 4  # out of 255: how far compression moves a grey pixel's channels apart


def find_grey(thumbnails: Photos, skip_damaged: bool = False) -> list[bool]:
    """Whether each picture shows no colour, even if it is stored as RGB. A sepia tone is a colour."""
    return list(in_threads(partial(_is_grey, thumbnails, skip_damaged), range(len(thumbnails)), "Looking for grey"))


def _is_grey(thumbnails: Photos, skip_damaged: bool, index: int) -> bool:
    try:
        pixels = thumbnails.image(index).numpy()
    except DataError:
        if skip_damaged:
            return False  # it is reported when training reaches it
        raise
    return bool((pixels.max(0) - pixels.min(0)).max() <= _NOISE)
