"""Decodes an image file to the picture that a viewer shows."""

import contextlib
import io
import math
import threading
from collections.abc import Iterator
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageFile, PngImagePlugin, UnidentifiedImageError
from torch import Tensor

from lit_aug.core import checks
from lit_aug.core.errors import DataError, LitAugError, MissingDataError
from lit_aug.datasets.images import depth, tiff
from lit_aug.datasets.images.depth import ValueRange, checked_value_range
from lit_aug.datasets.images.formats import webp_pixels, why_unreadable
from lit_aug.datasets.images.orientation import SIDEWAYS, apply_orientation, orientation_of
from lit_aug.datasets.images.profiles import to_srgb
from lit_aug.datasets.resources import is_out_of_resources

Source = str | PathLike[str] | bytes  # a file, or its contents

REVISION = 3  # raise it when some file's pixels change, so that decode caches are rebuilt
BACKGROUND = (255, 255, 255)  # shows through transparent pixels
MAX_ASPECT = 4  # a longer picture is loaded smaller, since every row of a batch is as large as its largest
MAX_PIXELS = 300_000_000  # phones reach 200 million, and medium-format backs 150
MAX_METADATA = 2**28  # bytes of a PNG's profile, or of its text, once unpacked

_ONE_PICTURE = ("MPO", "PSD")  # their other frames are previews, gain maps and layers
_DECODER_BYTES, _DECODER_BYTES_A_PIXEL = 2**24, 16  # the most working memory that a decoder takes


class AtLeast(int):
    """A `load_size` down to which pictures are only halved. A JPEG's decoder does that faster than it decodes whole."""

    def __repr__(self) -> str:
        return f"AtLeast({int(self)})"


def checked_load_size(load_size: Any) -> int | None:
    return load_size if isinstance(load_size, AtLeast | None) else checks.integer("load_size", load_size, 1)


def read_image(
    path: str | PathLike[str],
    *,
    load_size: int | None = None,
    apply_profile: bool = False,
    value_range: ValueRange = None,
) -> Tensor:
    """Decode an image file as a viewer shows it: upright, in 8-bit RGB, with transparency over white.

    Args:
        path: A JPEG, PNG, WebP, AVIF, TIFF or other file that Pillow opens, of at most 300 million pixels.
        load_size: A larger image is shrunk, uncropped, to this short side in pixels. A panorama that is still more
            than four times that long is shrunk further.
        apply_profile: Convert from the file's embedded colour profile to sRGB.
        value_range: The values of black and white in a file of deep, signed or float samples. By default they are
            the ends of its type, or 0 and 1 for floats, and a file that would lose its levels is refused. `"dtype"`
            takes that loss.

    Returns:
        A `(3, H, W)` uint8 tensor.

    Raises:
        DataError: If the file is missing, damaged, too large or in a format that cannot be read; if it has more
            pages or bands than a picture shows; or if it needs `value_range`.

    Examples:
        >>> from PIL import Image
        >>> from lit_aug.datasets import read_image
        >>> Image.new("L", (400, 300), 200).save("grey.png")
        >>> image = read_image("grey.png", load_size=60)
        >>> image.shape, image[:, 0, 0].tolist()
        (torch.Size([3, 60, 80]), [200, 200, 200])
    """
    size, value_range = checked_load_size(load_size), checked_value_range(value_range)
    return to_tensor(read_picture(path, size, apply_profile=apply_profile, value_range=value_range))


def read_picture(source: Source, load_size: int | None = None, **options: Any) -> Image.Image:
    """`read_image` as an RGB picture."""
    return read_with_size(source, load_size, **options)[0]


def read_with_size(
    source: Source,
    load_size: int | None,
    *,
    apply_profile: bool = False,
    value_range: ValueRange = None,
    has_targets: bool = False,
) -> tuple[Image.Image, tuple[int, int]]:
    """The upright RGB picture, and its width and height before it was shrunk."""
    with _header(source) as header:
        image = header.picture(value_range) if isinstance(header, tiff.Tiff) else header
        full, size = image.size, loaded_size(image.size, load_size)
        box = None
        is_lossless_jpeg = getattr(image, "quantization", None) == {}  # which cannot be decoded small
        if size != full and not is_lossless_jpeg:
            # A JPEG decodes at 1/2, 1/4 or 1/8, rounded up, where Pillow rounds down.
            factor = _factor(full, load_size) if isinstance(load_size, AtLeast) else None
            draft = image.draft(None, (max(1, full[0] // factor), max(1, full[1] // factor)) if factor else size)
            box = draft[1] if draft else None
        loaded = depth.from_stored_samples(image, value_range) or _loaded(image)
        picture = to_rgb(loaded, apply_profile=apply_profile, value_range=value_range, name=_name(source))
        if picture.size != size or (has_targets and box):  # its last pixels may reach beyond the picture's edge
            picture = picture.resize(size, Image.Resampling.BILINEAR, box)
        orientation = orientation_of(image)
        apply_orientation(picture, orientation)
        return picture, full[::-1] if orientation in SIDEWAYS else full


def format_and_size(source: Source) -> tuple[str, tuple[int, int]]:
    """Pillow's name for the format, and the width and height in either order. No pixel is decoded."""
    with _header(source) as header:
        return "TIFF" if isinstance(header, tiff.Tiff) else str(header.format), header.size


@contextlib.contextmanager
def opened(source: Source) -> Iterator[Image.Image]:
    """A file or its bytes with the stored values. Whatever goes wrong while it is read names it."""
    with _header(source) as header:
        yield header.stored() if isinstance(header, tiff.Tiff) else header


@contextlib.contextmanager
def _header(source: Source) -> Iterator[Image.Image | tiff.Tiff]:
    pixels = 0
    try:
        with _file(source) as file, _our_settings:
            start = file.peek(32)
            pixels = webp_pixels(start)  # whose decoder takes its memory while it opens
            header = tiff.Tiff(file) if start.startswith(tiff.STARTS) else Image.open(file)
            pixels = header.size[0] * header.size[1]
            if pixels > MAX_PIXELS or (isinstance(header, tiff.Tiff) and header.sample_count > 4 * MAX_PIXELS):
                raise Image.DecompressionBombError
            if getattr(header, "is_animated", False) and getattr(header, "format", None) not in _ONE_PICTURE:
                raise ValueError(f"it has several frames, and a picture is one; {tiff.OWN_DATASET}")
            yield header
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise DataError(f"{_name(source)} is too large: it has more than the limit of {MAX_PIXELS:,} pixels") from None
    except (LitAugError, Warning):
        raise
    except FileNotFoundError:
        name = _name(source)
        raise MissingDataError(f"{name}{' links to a file that' * Path(name).is_symlink()} does not exist") from None
    except Exception as error:  # decoders raise almost anything on a damaged file
        if is_out_of_resources(error) and getattr(error, "errno", None):
            raise
        if is_out_of_resources(error) or not _has_memory_for(pixels):
            raise MemoryError(f"out of memory while reading {_name(source)}") from error
        raise DataError(f"{_name(source)} cannot be read: {_reason(source, error)}") from error


def _file(source: Source) -> io.BufferedReader:
    return io.BufferedReader(io.BytesIO(source) if isinstance(source, bytes) else io.FileIO(fspath(source)))


def _name(source: Source) -> str:
    return f"an image of {len(source):,} bytes" if isinstance(source, bytes) else str(source)


def _has_memory_for(pixels: int) -> bool:
    """libjpeg, libwebp and OpenJPEG report a failed allocation as broken data, so we try one ourselves."""
    try:
        np.empty(_DECODER_BYTES + _DECODER_BYTES_A_PIXEL * pixels, np.uint8)  # never touched, so it costs nothing
    except MemoryError:
        return False
    return True


def _reason(source: Source, error: Exception) -> str:
    if isinstance(error, UnidentifiedImageError):
        return why_unreadable(source)
    if "MAX_TEXT" in str(error):
        return f"a PNG with more than {MAX_METADATA >> 20} MB of text or colour profile is not supported"
    return str(error)


class _OurSettings:
    """Pillow's are global, so they are ours while any thread reads.

    Its limits are below a phone's photograph and a slide scanner's profile, and some libraries tell it to fill cut
    files up without an error.
    """

    _OURS = (
        (Image, "MAX_IMAGE_PIXELS", MAX_PIXELS),
        (ImageFile, "LOAD_TRUNCATED_IMAGES", False),
        (PngImagePlugin, "MAX_TEXT_CHUNK", MAX_METADATA),
        (PngImagePlugin, "MAX_TEXT_MEMORY", MAX_METADATA),
    )

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._readers = 0
        self._usual: list[tuple[object, str, object]] = []

    def __enter__(self) -> None:
        with self._lock:
            if not self._readers:
                self._usual = [(module, name, getattr(module, name)) for module, name, _ in self._OURS]
                for setting in self._OURS:
                    setattr(*setting)
            self._readers += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._readers -= 1
            if not self._readers:
                for setting in self._usual:
                    setattr(*setting)


_our_settings = _OurSettings()


def loaded_size(size: tuple[int, int], load_size: int | None) -> tuple[int, int]:
    """The width and height of a picture of `size` once it is loaded."""
    if load_size is None:
        return size
    if isinstance(load_size, AtLeast):
        factor = _factor(size, load_size)
        return -(-size[0] // factor), -(-size[1] // factor)
    scale = _scale(size, load_size)
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def _scale(size: tuple[int, int], load_size: int) -> float:
    by_short, by_long = load_size / min(size), MAX_ASPECT * load_size / max(size)
    # A panorama keeps half of `load_size`, which is still a pixel for each of the crop's, up to an aspect of 32.
    return min(1, by_short, max(by_long, min(by_short / 2, 4 * by_long)))


def _factor(size: tuple[int, int], load_size: int) -> int:
    """The largest power of two by which the picture may shrink."""
    return 2 ** int(math.log2(1 / _scale(size, load_size)))


def to_rgb(
    image: Image.Image, *, apply_profile: bool = False, value_range: ValueRange = None, name: str = "an image"
) -> Image.Image:
    """8-bit RGB, with transparency over `BACKGROUND`. The options are those of `read_image`; `name` is for errors."""
    try:
        if image.mode.startswith(("I", "F")) or (image.mode == "L" and depth.is_signed(image)):
            image = _to_eight_bits(image, value_range)
        elif image.mode == "La":
            image = image.convert("LA")
        if apply_profile:
            image = to_srgb(image, name)
    except ValueError as error:
        raise DataError(f"{name} cannot be read: {error}") from error
    if image.has_transparency_data:
        layer = image.convert("RGBA")
        return Image.alpha_composite(Image.new("RGBA", layer.size, BACKGROUND), layer).convert("RGB")
    return image if image.mode == "RGB" else image.convert("RGB")


def to_tensor(picture: Image.Image) -> Tensor:
    """An RGB picture as `(3, H, W)` uint8."""
    planes = bytearray().join(picture.tobytes("raw", band) for band in "RGB")
    return torch.frombuffer(planes, dtype=torch.uint8).view(3, picture.height, picture.width)


def _loaded(image: Image.Image) -> Image.Image:
    """Pillow brings a PNG's samples to 8 bits, but not the colour that is marked as transparent."""
    tiles = getattr(image, "tile", None)
    if image.format == "PNG" and tiles and tiles[0].args in ("L;2", "L;4") and "transparency" in image.info:
        image.info["transparency"] *= 255 // (2 ** int(tiles[0].args[-1]) - 1)
    image.load()
    return image


def _to_eight_bits(image: Image.Image, value_range: ValueRange) -> Image.Image:
    grey = Image.fromarray(depth.grey_levels(image, value_range))
    if (transparent := image.info.get("transparency")) is not None:
        grey.putalpha(Image.fromarray(np.asarray(image) != transparent).convert("L"))
    if "icc_profile" in image.info:
        grey.info["icc_profile"] = image.info["icc_profile"]
    return grey
