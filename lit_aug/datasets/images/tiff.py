"""Reads a TIFF with tifffile. Pillow gets many layouts wrong, and cuts deep colour to 8 bits."""

import itertools
import math
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG, SAMPLEFORMAT

from lit_aug.datasets.images.depth import ValueRange, opacity_of, scaled, to_eight_bits, type_range
from lit_aug.datasets.images.orientation import apply_orientation

STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")

_GREY = (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK)
_LAB = (PHOTOMETRIC.CIELAB, PHOTOMETRIC.ICCLAB)
_COLOUR_BANDS: dict[int, int] = {
    **dict.fromkeys((*_GREY, PHOTOMETRIC.PALETTE), 1),
    **dict.fromkeys((PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR, *_LAB), 3),
    PHOTOMETRIC.SEPARATED: 4,
}
_JPEG = (COMPRESSION.OJPEG, COMPRESSION.JPEG)
_LUMA, _FULL_RANGE = (0.299, 0.587, 0.114), (0, 255, 128, 255, 128, 255)  # YCbCr as JPEG has it
OWN_DATASET = "save each as a file, or read them in a dataset of your own"


class Tiff:
    """A TIFF of one picture, beside any thumbnails. Only its tags are read until pixels are asked for."""

    def __init__(self, file: IO[bytes]) -> None:
        self._tiff = tifffile.TiffFile(file, name="image.tif", is_ome=False)  # which would look for other files
        if not len(self._tiff.pages):
            raise ValueError("it is damaged: it begins as a TIFF does, but holds no image")
        pages = list(itertools.islice(self._full_pages(), 2))
        self._page: Any = pages[0] if pages else self._tiff.pages.first
        self._bands = _COLOUR_BANDS.get(self._page.photometric, 0)
        if self._page.photometric == PHOTOMETRIC.YCBCR and self._page.samplesperpixel == 1:
            self._bands = 1  # luma alone
        self.size = int(self._page.imagewidth), int(self._page.imagelength)  # as stored
        self.sample_count: int = max(self._page.size, math.prod(self._page.chunks))
        if what := self._unsupported():
            raise ValueError(f"a TIFF with {what} is not supported")
        if len(self._page.dataoffsets) < math.prod(self._page.chunked):  # tifffile would leave the rest black
            raise ValueError("it is damaged: some of its strips or tiles are missing")
        if len(pages) > 1 or self._is_stack():
            raise ValueError(f"it has several pages or slices, and a picture is one; {OWN_DATASET}")
        if self._page.samplesperpixel > self._bands + (self._alpha_band() is not None):
            raise ValueError(
                f"it has {self._page.samplesperpixel} bands, and a picture marked as {_name(self._page.photometric)} "
                f"shows {self._bands}; {OWN_DATASET}"
            )

    def stored(self) -> Image.Image:
        """Upright. A single band keeps its values, as a mask must; more are `picture()`."""
        if self._page.samplesperpixel > 1:
            return self.picture(None)
        return self._finished(Image.fromarray(_in_a_pillow_type(self._samples()[..., 0])))

    def picture(self, value_range: ValueRange) -> Image.Image:
        """Upright, and in 8 bits."""
        page, samples, alpha = self._page, self._samples(), self._alpha_band()
        samples = samples.view(np.uint8) if samples.dtype == bool else samples
        opacity = None if alpha is None else opacity_of(samples[..., alpha], self._full_range)
        if opacity is not None and not page.extrasamples and opacity.min() < 255:  # OpenCV writes any fourth band so
            raise ValueError(
                "its fourth band is not marked, and may be alpha or data such as infrared; save transparency as a "
                "PNG, and read data in a dataset of your own"
            )
        is_premultiplied = alpha is not None and page.extrasamples[:1] == (EXTRASAMPLE.ASSOCALPHA,)
        picture = self._colours(samples[..., : self._bands], value_range, opacity if is_premultiplied else None)
        if opacity is not None:
            picture = picture if picture.mode in ("L", "RGB") else picture.convert("RGB")
            picture.putalpha(Image.fromarray(opacity))
        return self._finished(picture)

    @property
    def _full_range(self) -> tuple[float, float]:
        return type_range(self._page.dtype, self._page.bitspersample)

    def _full_pages(self) -> Iterator[Any]:
        """A camera's raw file has a thumbnail as its page, and the sensor's samples below that."""
        for page in (each.aspage() for each in self._tiff.pages):
            for each in (page, *(below.aspage() for below in page.pages or ())):
                if not (each.is_reduced or each.is_mask):
                    yield each

    def _is_stack(self) -> bool:
        """Some writers put all slices behind the tags of the first."""
        page = self._page
        is_described = page.is_imagej or page.is_shaped or page.is_stk
        return page.imagedepth > 1 or (is_described and any(each.size > page.size for each in self._tiff.series))

    def _unsupported(self) -> str | None:
        page = self._page
        kind = _name(page.photometric)
        is_unsigned = page.sampleformat == SAMPLEFORMAT.UINT
        if not self._bands:
            return f"the photometric interpretation {kind}"
        if page.dtype is None or page.dtype.kind == "c" or isinstance(page.bitspersample, tuple):
            return f"{_name(page.sampleformat, SAMPLEFORMAT)} samples of {page.bitspersample} bits"
        if page.photometric == PHOTOMETRIC.SEPARATED and (
            page.tags.valueof("InkSet", 1) != 1 or page.samplesperpixel - len(page.extrasamples) != 4
        ):
            return "other inks than CMYK"
        if page.samplesperpixel < self._bands:
            return f"{kind} in {page.samplesperpixel} bands"
        if page.photometric == PHOTOMETRIC.PALETTE and (page.colormap is None or not is_unsigned):
            return "a palette that is missing, or whose indices are not unsigned"
        depths = (8, 16) if page.photometric in _LAB else (8,) if page.photometric == PHOTOMETRIC.YCBCR else None
        if depths and not (is_unsigned and page.bitspersample in depths):
            return f"{kind} in {_name(page.sampleformat, SAMPLEFORMAT)} samples of {page.bitspersample} bits"
        if page.compression not in tifffile.TIFF.DECOMPRESSORS:
            return f"the compression {_name(page.compression, COMPRESSION)}"
        if page.photometric == PHOTOMETRIC.YCBCR and self._bands == 3 and page.compression not in _JPEG:
            return "subsampled YCbCr outside JPEG" if page.is_subsampled else None
        return None

    def _alpha_band(self) -> int | None:
        extras = self._page.extrasamples
        if not extras:
            return 3 if (self._page.photometric, self._page.samplesperpixel) == (PHOTOMETRIC.RGB, 4) else None
        bands = range(self._bands, self._page.samplesperpixel)
        return next((band for band, kind in zip(bands, extras, strict=False) if kind != EXTRASAMPLE.UNSPECIFIED), None)

    def _samples(self) -> NDArray:
        """`(H, W, bands)`."""
        page = self._page
        if max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))) > self._tiff.filehandle.size:
            raise ValueError("image file is truncated")
        planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
        return np.moveaxis(planes, 0, -1).reshape(page.imagelength, page.imagewidth, -1)

    def _colours(self, samples: NDArray, value_range: ValueRange, premultiplied_by: NDArray | None) -> Image.Image:
        page = self._page
        if page.photometric == PHOTOMETRIC.PALETTE:
            return Image.fromarray(self._palette()[samples[..., 0]])
        if page.photometric in _LAB:
            return self._from_lab(samples)
        is_decoded_as_rgb = page.compression in _JPEG and page.planarconfig == PLANARCONFIG.CONTIG
        if page.photometric == PHOTOMETRIC.YCBCR and self._bands == 3 and not is_decoded_as_rgb:
            return self._from_ycbcr(samples)
        levels = to_eight_bits(samples, value_range, self._full_range)
        if premultiplied_by is not None:
            levels = (levels * np.uint16(255) // premultiplied_by[..., None].clip(1)).clip(0, 255).astype(np.uint8)
        if page.photometric == PHOTOMETRIC.MINISWHITE and "PhotometricInterpretation" in page.tags:
            levels = 255 - levels
        return Image.frombytes({1: "L", 3: "RGB", 4: "CMYK"}[self._bands], self.size, levels.tobytes())

    def _from_lab(self, samples: NDArray) -> Image.Image:
        step = 2 ** (self._page.bitspersample - 8)
        is_offset = self._page.photometric == PHOTOMETRIC.ICCLAB
        ab = samples[..., 1:] / step - 128 if is_offset else samples[..., 1:].astype(f"i{samples.itemsize}") / step
        signed = ab.round().clip(-128, 127).astype(np.int8).view(np.uint8)
        lightness = scaled(samples[..., 0], self._full_range)
        return Image.frombytes("LAB", self.size, np.dstack([lightness, signed]).tobytes())

    def _from_ycbcr(self, samples: NDArray) -> Image.Image:
        luma = self._fractions("YCbCrCoefficients", _LUMA)
        reference = self._fractions("ReferenceBlackWhite", _FULL_RANGE)
        if np.allclose(luma, _LUMA) and np.allclose(reference, _FULL_RANGE):
            return Image.frombytes("YCbCr", self.size, samples.tobytes()).convert("RGB")
        black, white = reference[::2], reference[1::2]
        y, cb, cr = np.moveaxis((samples - black) * np.divide((255, 127, 127), white - black), -1, 0)
        red, blue = y + cr * (2 - 2 * luma[0]), y + cb * (2 - 2 * luma[2])
        green = (y - luma[0] * red - luma[2] * blue) / luma[1]
        return Image.fromarray(np.stack([red, green, blue], -1).round().clip(0, 255).astype(np.uint8))

    def _fractions(self, tag: str, default: tuple[float, ...]) -> NDArray:
        pairs = self._page.tags.valueof(tag)
        return np.array(default) if pairs is None else np.divide(pairs[::2], pairs[1::2])

    def _palette(self) -> NDArray:
        """`(colours, 3)` uint8. Some writers store 8 bits where the format asks for 16."""
        colours = self._page.colormap.T
        return (colours if colours.max() < 256 else colours >> 8).astype(np.uint8)

    def _finished(self, picture: Image.Image) -> Image.Image:
        picture.format = "TIFF"
        if profile := self._page.iccprofile:
            picture.info["icc_profile"] = profile
        apply_orientation(picture, self._page.tags.valueof("Orientation", 1))
        return picture


def _in_a_pillow_type(values: NDArray) -> NDArray:
    if values.dtype.kind == "f":
        return values.astype(np.float32)
    if values.dtype in (bool, np.uint8, np.uint16):
        return values
    if (values != (narrow := values.astype(np.int32))).any():
        raise ValueError("a TIFF mask with values beyond int32 is not supported")
    return narrow


def _name(value: int, names: Any = PHOTOMETRIC) -> str:
    return next((member.name for member in names if member == value), str(value))
