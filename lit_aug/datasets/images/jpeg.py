"""Opens a photograph for a batch. An ordinary JPEG is decoded late, by simplejpeg, which gives Pillow's pixels."""

import math
import threading
from functools import partial
from typing import Any

import numpy as np
import simplejpeg
from numpy.typing import NDArray
from PIL import JpegImagePlugin

from lit_aug.core.errors import DataError
from lit_aug.datasets.images import decode
from lit_aug.datasets.images.orientation import orientation_of
from lit_aug.datasets.images.unread import Encoded

_FREE_FACTORS = (1, 2, 4, 8)  # by which libjpeg shrinks while it decodes
_scratch = threading.local()  # one picture after another is decoded into the same warm memory


def open_photo(path: str, load_size: int | None, apply_profile: bool) -> NDArray | Encoded:
    """The pixels of `read_image`, as a `(3, H, W)` view of interleaved ones."""
    with decode.header_of(path) as header:
        size = decode.loaded_size(header.size, load_size)
        if not _is_ordinary(header, apply_profile) or size not in _free_sizes(header.size, load_size):
            return _as_planes(decode.upright(header, path, load_size, apply_profile)[0])
        header.fp.seek(0)  # type: ignore[union-attr]
        contents = header.fp.read()  # type: ignore[union-attr]
    shape = 3, size[1], size[0]
    return Encoded(shape, partial(_decoded, contents, shape, path, load_size))


def _is_ordinary(header: Any, apply_profile: bool) -> bool:
    if not isinstance(header, JpegImagePlugin.JpegImageFile) or header.mode not in ("RGB", "L"):
        return False
    is_converted = apply_profile and "icc_profile" in header.info
    return bool(header.quantization) and not is_converted and orientation_of(header) == 1


def _free_sizes(full: tuple[int, int], load_size: int | None) -> list[tuple[int, int]]:
    factors = _FREE_FACTORS if isinstance(load_size, decode.AtLeast) else (1,)
    return [(-(-full[0] // factor), -(-full[1] // factor)) for factor in factors]


def _decoded(contents: bytes, shape: tuple[int, int, int], path: str, load_size: int | None) -> NDArray:
    if len(getattr(_scratch, "memory", ())) < math.prod(shape):
        _scratch.memory = np.empty(math.prod(shape), np.uint8)
    try:
        pixels = simplejpeg.decode_jpeg(contents, min_height=shape[1], min_width=shape[2], buffer=_scratch.memory)
    except ValueError:  # Pillow forgives more, and has the last word
        pixels = np.asarray(decode.read_picture(path, load_size))
    if pixels.shape != (*shape[1:], 3):
        raise DataError(f"{path} cannot be read: it changed while it was being read")
    return _as_planes(pixels)


def _as_planes(picture: Any) -> NDArray:
    return np.asarray(picture).transpose(2, 0, 1)
