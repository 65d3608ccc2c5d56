"""Opens a photograph for a batch. An ordinary JPEG is decoded late, by simplejpeg, which gives Pillow's pixels."""

import contextlib
import math
import re
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import simplejpeg
from numpy.typing import NDArray

from lit_aug.core.errors import DataError
from lit_aug.datasets.images import decode
from lit_aug.datasets.images.depth import ValueRange
from lit_aug.datasets.images.orientation import orientation_of
from lit_aug.datasets.images.profiles import conversion_for
from lit_aug.datasets.images.unread import Encoded

_START = b"\xff\xd8\xff"
_METADATA = re.compile(rb"\xff[\xe1\xe2]")  # the segments of EXIF, XMP and colour profiles, which no pixels look like
_FREE_FACTORS = (1, 2, 4, 8)  # by which libjpeg shrinks while it decodes
_scratch = threading.local()  # one picture after another is decoded into the same warm memory


def open_photo(
    path: Path, load_size: int | None, apply_profile: bool, value_range: ValueRange = None
) -> NDArray | Encoded:
    """The pixels of `read_image`, as a `(3, H, W)` view of interleaved ones."""
    by_pillow = partial(decode.read_picture, path, load_size, apply_profile=apply_profile, value_range=value_range)
    with contextlib.suppress(OSError, ValueError, DataError), path.open("rb", 0) as file:
        if file.read(len(_START)) == _START:
            file.seek(0)
            if size := _ordinary_size(contents := file.readall(), path, load_size, apply_profile):
                return Encoded(shape := (3, size[1], size[0]), partial(_decoded, contents, shape, by_pillow, path))
    return _as_planes(by_pillow())  # which also says what is wrong with a file


def _ordinary_size(contents: bytes, path: Path, load_size: int | None, apply_profile: bool) -> tuple[int, int] | None:
    """The size to decode at, if that is all there is to do."""
    height, width, colour_space, _ = simplejpeg.decode_jpeg_header(contents)
    if colour_space not in ("YCbCr", "Gray") or not 0 < height * width <= decode.MAX_PIXELS:
        return None
    if _METADATA.search(contents):  # reading a header takes Pillow a tenth of a small decode
        with decode.opened(contents) as header:
            if orientation_of(header) != 1 or (apply_profile and conversion_for(header, str(path))):
                return None
    size = decode.loaded_size((width, height), load_size)
    factors = _FREE_FACTORS if isinstance(load_size, decode.AtLeast) else _FREE_FACTORS[:1]
    return size if any(size == (-(-width // each), -(-height // each)) for each in factors) else None


def _decoded(contents: bytes, shape: tuple[int, int, int], by_pillow: Callable[[], Any], path: Path) -> NDArray:
    if len(getattr(_scratch, "memory", ())) < math.prod(shape):
        _scratch.memory = np.empty(math.prod(shape), np.uint8)
    with contextlib.suppress(ValueError):  # Pillow forgives more, and has the last word
        pixels = simplejpeg.decode_jpeg(contents, min_height=shape[1], min_width=shape[2], buffer=_scratch.memory)
        if (planes := _as_planes(pixels)).shape == shape:
            return planes
    if (planes := _as_planes(by_pillow())).shape != shape:
        raise DataError(f"{path} cannot be read: it changed while it was being read")
    return planes


def _as_planes(picture: Any) -> NDArray:
    return np.asarray(picture).transpose(2, 0, 1)
