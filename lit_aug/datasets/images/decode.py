"""Decodes an image file to the picture that a viewer shows."""

import contextlib
import io
import struct
import threading
from collections.abc import Iterator
from os import PathLike
from pathlib import Path

import numpy as np
import torch
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError
from torch import Tensor

from lit_aug.core import checks
from lit_aug.core.errors import DataError, LitAugError, MissingDataError
from lit_aug.datasets.images.formats import why_unreadable

Source = str | PathLike[str] | bytes  # a file, or its contents

BACKGROUND = (255, 255, 255)  # shows through transparent pixels
MAX_ASPECT = 4  # a longer picture is loaded smaller, since every row of a batch is as large as its largest
MAX_PIXELS = 300_000_000  # phones reach 200 million, and medium-format backs 150

_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def read_image(path: str | PathLike[str], *, load_size: int | None = None) -> Tensor:
    """An upright `(3, H, W)` uint8 picture, shrunk whole until its short side is at most `load_size`."""
    size = None if load_size is None else checks.integer("load_size", load_size, 1)
    return to_tensor(read_picture(path, size))


def read_picture(path: str | PathLike[str], load_size: int | None = None) -> Image.Image:
    """`read_image` as an RGB picture."""
    return read_with_size(path, load_size)[0]


def read_with_size(source: Source, load_size: int | None) -> tuple[Image.Image, tuple[int, int]]:
    """The upright RGB picture, and its width and height before it was shrunk."""
    with opened(source) as image:
        full, size = image.size, loaded_size(image.size, load_size)
        box = None
        if size != image.size and (draft := image.draft(None, size)):  # JPEG decodes at 1/2, 1/4 or 1/8
            box = draft[1]
        _scale_transparent_colour(image)
        image.load()
        picture = to_rgb(image)
        if picture.size != size:
            picture = picture.resize(size, Image.Resampling.BILINEAR, box)
        turn = _TO_UPRIGHT.get(_orientation(image))
        upright = picture if turn is None else picture.transpose(turn)
        return upright, full if upright.size == size else full[::-1]


@contextlib.contextmanager
def opened(source: Source) -> Iterator[ImageFile.ImageFile]:
    """Open a file or its bytes without decoding yet, and name it in whatever goes wrong while it is read."""
    path = f"an image of {len(source):,} bytes" if isinstance(source, bytes) else source
    try:
        with _our_settings, Image.open(io.BytesIO(source) if isinstance(source, bytes) else source) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except LitAugError:
        raise
    except FileNotFoundError:
        what = f"{path} links to a file that" if Path(path).is_symlink() else path
        raise MissingDataError(f"{what} does not exist") from None
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise DataError(f"{path} is too large: it has more than the limit of {MAX_PIXELS:,} pixels") from None
    except UnidentifiedImageError:
        raise DataError(f"{path} cannot be read: {why_unreadable(source)}") from None
    except Exception as error:  # decoders raise almost anything on a damaged file
        raise DataError(f"{path} cannot be read: {error}") from error


class _OurSettings:
    """Pillow's are global, so they are ours while any thread reads.

    Its pixel limit is below a phone's photograph, and some libraries tell it to fill cut files up without an error.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._readers = 0
        self._usual = Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES

    def __enter__(self) -> None:
        with self._lock:
            if not self._readers:
                self._usual = Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES
                Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES = MAX_PIXELS, False
            self._readers += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._readers -= 1
            if not self._readers:
                Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES = self._usual


_our_settings = _OurSettings()


def loaded_size(size: tuple[int, int], load_size: int | None) -> tuple[int, int]:
    """The width and height of a picture of `size` once it is loaded."""
    if load_size is None:
        return size
    by_short, by_long = load_size / min(size), MAX_ASPECT * load_size / max(size)
    # A panorama keeps half of `load_size`, which is still a pixel for each of the crop's, up to an aspect of 32.
    scale = min(1, by_short, max(by_long, min(by_short / 2, 4 * by_long)))
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def to_rgb(image: Image.Image) -> Image.Image:
    """8-bit RGB: deeper samples are scaled, not clipped, and transparency lies over `BACKGROUND`."""
    if image.mode.startswith(("I", "F")):
        image = _to_eight_bits(image)
    if image.has_transparency_data:
        layer = image.convert("RGBA")
        return Image.alpha_composite(Image.new("RGBA", layer.size, BACKGROUND), layer).convert("RGB")
    return image if image.mode == "RGB" else image.convert("RGB")


def to_tensor(picture: Image.Image) -> Tensor:
    """An RGB picture as `(3, H, W)` uint8."""
    planes = bytearray().join(planes_of(picture))
    return torch.frombuffer(planes, dtype=torch.uint8).view(3, picture.height, picture.width)


def planes_of(picture: Image.Image) -> list[bytes]:
    return [picture.tobytes("raw", band) for band in "RGB"]


def _to_eight_bits(image: Image.Image) -> Image.Image:
    samples = np.asarray(image)
    has_twelve_bits = getattr(image, "tag_v2", {}).get(ExifTags.Base.BitsPerSample) == (12,)
    white = 1 if image.mode == "F" else 4095 if has_twelve_bits else 65535
    if not 0 <= samples.min() <= samples.max() <= white:
        raise ValueError(f"its samples run from {samples.min()} to {samples.max()}, outside 0..{white}")
    grey = Image.fromarray(np.rint(samples * (255 / white)).astype(np.uint8))
    if (transparent := image.info.get("transparency")) is not None:
        grey.putalpha(Image.fromarray(samples != transparent).convert("L"))
    return grey


def _scale_transparent_colour(image: ImageFile.ImageFile) -> None:
    """Pillow brings a PNG's samples to 8 bits, but not the colour that is marked as transparent."""
    if image.format == "PNG" and image.tile and (colour := image.info.get("transparency")) is not None:
        stored_as = str(image.tile[0].args)
        if stored_as in ("L;2", "L;4"):
            image.info["transparency"] = colour * 255 // (2 ** int(stored_as[-1]) - 1)
        elif stored_as == "RGB;16B":
            image.info["transparency"] = tuple(channel >> 8 for channel in colour)


def _orientation(image: Image.Image) -> int:
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except (SyntaxError, ValueError, TypeError, struct.error):  # a viewer shows the picture despite broken metadata
        return 1
