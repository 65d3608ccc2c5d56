"""Converts a picture from its embedded ICC colour profile to sRGB."""

import functools
import io
import itertools
import warnings
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageCms

_MODES = {"GRAY": "L", "RGB": "RGB", "CMYK": "CMYK"}  # by a profile's colour space
_PROFILES_KEPT = 32

Conversion = Callable[[Image.Image], Image.Image]


def conversion_for(image: Image.Image, name: str) -> Conversion | None:
    """None if the stored values are sRGB. A broken profile is a `ValueError`. No pixel is needed."""
    if "icc_profile" not in image.info or image.mode == "LAB":  # Lab is the same on every device
        return None
    content = image.info["icc_profile"] or b""  # Pillow gives None for one that it could not unpack
    try:
        return _conversion(content, _mode_of(image))
    except LookupError as error:  # left over from a conversion, so it says nothing about these pixels
        warnings.warn(f"The colour profile of {name} is ignored, as viewers do: {error}", stacklevel=1)
        return None
    except (OSError, TypeError, ValueError, ImageCms.PyCMSError) as error:
        raise ValueError(
            f"its colour profile is broken ({error}); apply_profile=False takes its stored values"
        ) from error


def to_srgb(image: Image.Image, name: str) -> Image.Image:
    """An 8-bit `image` in sRGB, with its transparency."""
    if (convert := conversion_for(image, name)) is None:
        return image
    mode = _mode_of(image)
    layer = image.convert("RGBA") if image.has_transparency_data else image
    result = convert(layer if layer.mode == mode else layer.convert(mode))
    if layer is not image:
        result.putalpha(layer.getchannel("A"))
    result.info = {}  # so that it is not converted twice
    return result


def _mode_of(image: Image.Image) -> str:
    return "CMYK" if image.mode == "CMYK" else "L" if image.mode in ("1", "L", "LA") else "RGB"


@functools.lru_cache(_PROFILES_KEPT)
def _conversion(content: bytes, mode: str) -> Conversion | None:
    """From `mode` to sRGB, or None if the profile is sRGB already."""
    profile = ImageCms.ImageCmsProfile(io.BytesIO(content))
    space = profile.profile.xcolor_space.strip()
    if (space, mode) == ("RGB", "L"):  # a photograph that was made grey keeps its profile
        convert = _conversion(content, "RGB")
        return convert and (lambda grey: convert(grey.convert("RGB")))
    if _MODES.get(space) != mode:
        raise LookupError(f"it is for {space} pixels, and these are {'grey' if mode == 'L' else mode}")
    # LittleCMS would interpolate a grey curve, which is several levels off in the shadows.
    flags = ImageCms.Flags.BLACKPOINTCOMPENSATION | (ImageCms.Flags.NOOPTIMIZE if mode == "L" else 0)
    srgb = ImageCms.createProfile("sRGB")
    transform = ImageCms.buildTransform(profile, srgb, mode, "RGB", ImageCms.Intent.RELATIVE_COLORIMETRIC, flags)
    if mode == "L":
        curve = list(transform.apply(Image.frombytes("L", (256, 1), bytes(range(256)))).getchannel("G").tobytes())
        return lambda grey: grey.point(curve)
    return None if mode == "RGB" and _only_rounds(transform) else transform.apply


def _only_rounds(transform: ImageCms.ImageCmsTransform) -> bool:
    """Most embedded profiles are one of the many copies of sRGB."""
    colours = np.array([list(itertools.product(range(0, 256, 15), repeat=3))], np.uint8)
    return bool(np.abs(np.asarray(transform.apply(Image.fromarray(colours)), int) - colours).max() <= 1)
