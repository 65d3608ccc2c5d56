"""Brings samples of any depth and sign to 8 bits. The scale is `value_range` or their type's, and never their own."""

import re
from typing import Any, Literal

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from PIL import Image, TiffImagePlugin

from lit_aug.core import checks
from lit_aug.core.errors import InputError

Range = tuple[float, float]  # the values of black and of white
ValueRange = Range | Literal["dtype"] | None

_FEW_LEVELS = 70  # 14-bit data in a 16-bit file keeps 64, and a hot pixel adds one
_FAINT = 16  # the opacity that a 12-bit alpha has in a 16-bit file
_OVERSHOOT = 0.1  # resampling leaves floats a little outside 0..1
_ASK = "say which values are black and white with value_range=(low, high), in read_image or a data module for folders"


def checked_value_range(value: Any) -> ValueRange:
    if value is None or (isinstance(value, str) and value == "dtype"):
        return value  # type: ignore[return-value]
    black, white = checks.interval("value_range", value)
    if black == white:
        raise InputError(f"value_range must be two different values, for black and white, got {value!r}")
    return float(black), float(white)


def type_range(dtype: np.dtype, bits: int | None = None) -> Range:
    """`bits` is the samples' depth in the file, where that is less than their type's."""
    count = 2 ** (bits or 8 * dtype.itemsize)
    if dtype.kind == "f":
        return 0, 1
    return (-count // 2, count // 2 - 1) if dtype.kind == "i" else (0, count - 1)


def to_eight_bits(samples: NDArray, value_range: ValueRange, full: Range | None = None) -> NDArray:
    """`samples` as uint8, or a `ValueError` that asks for `value_range`. `full` is the range that their file states."""
    black, white = full or type_range(samples.dtype)
    if samples.dtype == np.uint8:
        return scaled(samples, (black, white))
    if isinstance(value_range, tuple):
        return scaled(samples, value_range)
    if white >= 2**24:  # nothing fills these types, and Pillow keeps 16-bit pictures in them
        black, white = 0, 65535
    if value_range is None and not np.isfinite(samples).all():
        raise ValueError(f"it holds NaN or infinity; {_ASK}. NaN is then black")
    finite = samples[np.isfinite(samples)] if value_range and samples.dtype.kind == "f" else samples
    low, high = (finite.min().item(), finite.max().item()) if finite.size else (0, 0)
    found = f"its {samples.dtype.name} samples run from {low:g} to {high:g}"
    if low < black - _OVERSHOOT or high > white + _OVERSHOOT:
        raise ValueError(f"{found}, which is outside {black}..{white}; {_ASK}")
    is_deep_colour = (black, white) == (0, 65535) and samples.itemsize == 2 and samples.shape[2:] > (1,)
    levels = (samples >> 8).astype(np.uint8) if is_deep_colour else scaled(samples, (black, white))  # as Pillow does
    if value_range is None:
        kept = np.count_nonzero(Image.fromarray(levels.reshape(len(levels), -1)).histogram())
        if kept <= _FEW_LEVELS and (had := len(np.unique(samples))) >= 2 * kept:
            raise ValueError(f"{found}, so {black}..{white} in 8 bits would keep {kept} of its {had:,} levels; {_ASK}")
    return levels


def scaled(samples: NDArray, ends: Range) -> NDArray:
    """Linearly to uint8. What lies beyond `ends` is clipped, and NaN is 0."""
    if samples.dtype == np.uint8 and ends == (0, 255):
        return samples
    levels = samples.astype(np.promote_types(samples.dtype, np.float32)).clip(*ends)
    levels -= ends[0]
    levels *= 255 / (ends[1] - ends[0])
    return np.nan_to_num(np.rint(levels, out=levels), copy=False).astype(np.uint8)


def opacity_of(alpha: NDArray, full: Range) -> NDArray:
    """An alpha band as uint8. It has its type's scale, whatever that of the colours is."""
    opacity, most = scaled(alpha, full), alpha.max().item()
    if most > full[1] + _OVERSHOOT or (alpha.itemsize > 1 and most > 0 and opacity.max() <= _FAINT):
        raise ValueError(f"a band is marked as alpha, but reaches {most:g} where {full[1]} is opaque; save it without")
    return opacity


def grey_levels(image: Image.Image, value_range: ValueRange) -> NDArray:
    """A deep or signed grey picture as uint8. Of a TIFF, Pillow's mode tells neither depth, sign nor polarity."""
    samples, tags = np.asarray(image), getattr(image, "tag_v2", {})
    bits = tags.get(TiffImagePlugin.BITSPERSAMPLE, (None,))[0]
    if bits in (8, 16, 32) and samples.dtype.kind != "f":
        samples = samples.astype(f"{'i' if is_signed(image) else 'u'}{bits // 8}", copy=False)
    levels = to_eight_bits(samples, value_range, type_range(samples.dtype, bits))
    return 255 - levels if tags.get(TiffImagePlugin.PHOTOMETRIC_INTERPRETATION) == 0 else levels


def is_signed(image: Image.Image) -> bool:
    return 2 in getattr(image, "tag_v2", {}).get(TiffImagePlugin.SAMPLEFORMAT, ())


def from_stored_samples(image: Any, value_range: ValueRange) -> Image.Image | None:
    """A file that is not loaded yet in 8 bits, if it has deep samples that Pillow would cut or stretch by itself."""
    if (found := _stored_samples(image)) is None:
        return None
    samples, full = found[0].reshape(image.height, image.width, -1), found[1]
    bands = 1 if samples.shape[2] < 3 else 3
    levels = to_eight_bits(samples[..., :bands], value_range, full)
    picture = Image.fromarray(levels[..., 0] if bands == 1 else levels)
    if samples.shape[2] > bands:
        picture.putalpha(Image.fromarray(opacity_of(samples[..., bands], full)))
    picture.info = {key: image.info[key] for key in ("icc_profile",) if key in image.info}
    return picture


def _stored_samples(image: Any) -> tuple[NDArray, Range] | None:
    if image.format not in ("PNG", "PPM", "JPEG2000") or image.mode == "CMYK" or not image.tile:
        return None
    codec, _, start, stored_as = image.tile[0]
    if image.format == "PNG" and stored_as not in ("RGB;16B", "RGBA;16B", "LA;16B"):
        return None
    if image.format == "PPM" and not (codec.startswith("ppm") and image.mode != "1" and stored_as[-1] > 255):
        return None
    image.fp.seek(0)
    contents, count = image.fp.read(), image.width * image.height * len(image.getbands())
    if codec == "ppm":
        return np.frombuffer(contents, ">u2", count, start).astype(np.uint16), (0, stored_as[-1])
    if codec == "ppm_plain":
        return np.array(re.sub(rb"#.*", b"", contents[start:]).split()[:count], np.uint16), (0, stored_as[-1])
    if image.format == "PNG":
        return imagecodecs.png_decode(contents), (0, 65535)
    bits = contents[contents.index(b"\xff\x4f\xff\x51") + 42] % 128 + 1  # from the SIZ segment; Pillow does not tell
    if bits <= 8:
        return None
    samples = imagecodecs.jpeg2k_decode(contents)
    return samples, type_range(samples.dtype, bits)
