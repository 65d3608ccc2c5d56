"""Decodes an image file to the picture that a viewer shows."""

import contextlib
from collections.abc import Iterator
from os import PathLike

import numpy as np
import torch
from PIL import Image, ImageOps, UnidentifiedImageError
from torch import Tensor

from lit_aug.core.errors import DataError, LitAugError, MissingDataError

BACKGROUND = (255, 255, 255)  # shows through transparent pixels
MAX_ASPECT = 4  # a loaded picture's long side is at most this many times `load_size`


def read_image(path: str | PathLike[str], load_size: int | None = None) -> Tensor:
    """An upright `(3, H, W)` uint8 picture, shrunk whole until its short side is at most `load_size`."""
    with opened(path) as image:
        size = loaded_size(image.size, load_size)
        box = None
        if size != image.size and (draft := image.draft(None, size)):  # JPEG decodes at 1/2, 1/4 or 1/8
            box = draft[1]
        image.load()
        picture = to_rgb(image)
        if picture.size != size:
            picture = picture.resize(size, Image.Resampling.BILINEAR, box)
        if image.getexif().get(0x0112, 1) != 1:
            picture.info["exif"] = image.getexif().tobytes()
            picture = ImageOps.exif_transpose(picture)
        return to_tensor(picture)


@contextlib.contextmanager
def opened(path: str | PathLike[str]) -> Iterator[Image.Image]:
    """Open `path`, and name it in whatever goes wrong while it is read."""
    try:
        with Image.open(path) as image:
            yield image
    except LitAugError:
        raise
    except FileNotFoundError:
        raise MissingDataError(f"{path} does not exist") from None
    except UnidentifiedImageError:
        raise DataError(f"{path} cannot be read: it is damaged, or not an image that Pillow opens") from None
    except Exception as error:  # decoders raise almost anything on a damaged file
        raise DataError(f"{path} cannot be read: {error}") from error


def loaded_size(size: tuple[int, int], load_size: int | None) -> tuple[int, int]:
    """The width and height of a picture of `size` once it is loaded."""
    scale = 1.0 if load_size is None else min(1, load_size / min(size), MAX_ASPECT * load_size / max(size))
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
    planes = bytearray().join(picture.tobytes("raw", band) for band in "RGB")
    return torch.frombuffer(planes, dtype=torch.uint8).view(3, picture.height, picture.width)


def _to_eight_bits(image: Image.Image) -> Image.Image:
    samples = np.asarray(image)
    white = 1 if image.mode == "F" else 65535
    if not 0 <= samples.min() <= samples.max() <= white:
        raise ValueError(f"its samples run from {samples.min()} to {samples.max()}, outside 0..{white}")
    grey = Image.fromarray(np.rint(samples * (255 / white)).astype(np.uint8))
    if (transparent := image.info.get("transparency")) is not None:
        grey.putalpha(Image.fromarray(samples != transparent).convert("L"))
    return grey
