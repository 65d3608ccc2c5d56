"""Reads a TIFF: with Pillow in the layouts that it gets right, and with tifffile in all others.

Pillow comes first because it brings the usual codecs along, such as LZW and JPEG. tifffile needs imagecodecs for those.
"""

import math
import warnings
from typing import IO, Any

import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import Image, TiffImagePlugin, UnidentifiedImageError
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG, SAMPLEFORMAT

from lit_aug.compat.pillow import TURNS_YCBCR_TIFF_TWICE
from lit_aug.datasets.images.depth import to_eight_bits
from lit_aug.datasets.images.orientation import apply_orientation
from lit_aug.datasets.resources import is_out_of_resources

STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")

_GREY = (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK)
_LAB = (PHOTOMETRIC.CIELAB, PHOTOMETRIC.ICCLAB)
_COLOUR_BANDS: dict[int, int] = {
    **dict.fromkeys((*_GREY, PHOTOMETRIC.PALETTE), 1),
    **dict.fromkeys((PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR, *_LAB), 3),
    PHOTOMETRIC.SEPARATED: 4,
}
_JPEG = (COMPRESSION.OJPEG, COMPRESSION.JPEG)
_OPTIONAL = (COMPRESSION.LZMA, COMPRESSION.ZSTD, COMPRESSION.WEBP)
_PREDICTED = (COMPRESSION.LZW, COMPRESSION.ADOBE_DEFLATE, COMPRESSION.DEFLATE, *_OPTIONAL)
_FAX = (2, 3, 4, 32771)  # the CCITT codings, whose names differ between versions of tifffile
_PILLOWS_CODECS = (COMPRESSION.NONE, COMPRESSION.PACKBITS, COMPRESSION.THUNDERSCAN, *_JPEG, *_PREDICTED, *_FAX)
_PILLOWS_BANDS = 6  # it logs an error for more
_BANDS_MISTAKEN_FOR_A_WIDTH = 16
_LUMA, _FULL_RANGE = (0.299, 0.587, 0.114), (0, 255, 128, 255, 128, 255)  # YCbCr as JPEG has it


class Tiff:
    """The first page of a TIFF that is no thumbnail. Only its tags are read until pixels are asked for."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._tiff = tifffile.TiffFile(file, name="image.tif")
        pages = (page.aspage() for page in self._tiff.pages)
        self._page: Any = next((page for page in pages if not page.is_reduced), None) or self._first_page()
        self._bands = _COLOUR_BANDS.get(self._page.photometric, 0)
        if self._page.photometric == PHOTOMETRIC.YCBCR and self._page.samplesperpixel == 1:
            self._bands = 1  # luma alone
        self.size = int(self._page.imagewidth), int(self._page.imagelength)  # as stored
        self.sample_count: int = max(self._page.size, math.prod(self._page.chunks))
        if what := self._unsupported():
            raise ValueError(f"a TIFF with {what} is not supported")
        has_all = len(self._page.dataoffsets) >= math.prod(self._page.chunked)
        if not has_all and self._page.compression != COMPRESSION.OJPEG:  # both readers would leave the rest black
            raise ValueError("it is damaged: some of its strips or tiles are missing")

    def stored(self) -> Image.Image:
        """Upright. A single band keeps its values, as a mask must; more are `picture()`."""
        if self._page.samplesperpixel > 1:
            return self.picture()
        if (image := self._with_pillow()) is not None:
            if self._page.dtype not in (np.int8, np.uint32):  # Pillow gives these the other sign
                return image
            return Image.fromarray(_in_a_pillow_type(np.asarray(image).astype(self._page.dtype)))
        return self._finished(Image.fromarray(_in_a_pillow_type(self._samples()[..., 0])))

    def picture(self) -> Image.Image:
        """Upright once it is loaded, and in a mode that `to_rgb` takes."""
        page = self._page
        alpha = self._alpha_band()
        if left_out := page.samplesperpixel - self._bands - (alpha is not None):
            warnings.warn(
                f"Some TIFFs have {page.samplesperpixel} bands, of which {left_out} are left out: they are marked as "
                f"{_name(page.photometric)}. To keep all bands, read the files in a dataset of your own",
                stacklevel=1,
            )
        if (image := self._with_pillow()) is not None:
            if image.mode in ("P", "PA") and page.colormap.max() < 256:
                image.putpalette(self._palette().tobytes())
            return image
        samples = self._samples()
        opacity = None if alpha is None else to_eight_bits(samples[..., alpha], page.bitspersample, is_alpha=True)
        is_premultiplied = alpha is not None and page.extrasamples[alpha - self._bands :][:1] == (1,)
        picture = self._colours(samples[..., : self._bands], opacity if is_premultiplied else None)
        if opacity is not None:
            picture = picture if picture.mode in ("L", "RGB") else picture.convert("RGB")
            picture.putalpha(Image.fromarray(opacity))
        return self._finished(picture)

    def _first_page(self) -> Any:
        if not len(self._tiff.pages):
            raise ValueError("it is damaged: it begins as a TIFF does, but holds no image")
        return self._tiff.pages.first

    def _unsupported(self) -> str | None:
        page = self._page
        kind, width = _name(page.photometric), page.imagewidth
        is_unsigned = page.sampleformat == SAMPLEFORMAT.UINT
        if not self._bands:
            return f"the photometric interpretation {kind}"
        if page.dtype is None or page.dtype.kind == "c" or isinstance(page.bitspersample, tuple):
            return f"{_name(page.sampleformat, SAMPLEFORMAT)} samples of {page.bitspersample} bits"
        if page.photometric == PHOTOMETRIC.SEPARATED and (
            page.tags.valueof("InkSet", 1) != 1 or page.samplesperpixel - len(page.extrasamples) != 4
        ):
            return "other inks than CMYK"
        if page.samplesperpixel < self._bands and page.compression != COMPRESSION.OJPEG:
            return f"{kind} in {page.samplesperpixel} bands"
        if page.photometric == PHOTOMETRIC.PALETTE and (page.colormap is None or not is_unsigned):
            return "a palette that is missing, or whose indices are not unsigned"
        depths = (8, 16) if page.photometric in _LAB else (8,) if page.photometric == PHOTOMETRIC.YCBCR else None
        if depths and not (is_unsigned and page.bitspersample in depths):
            return f"{kind} in {_name(page.sampleformat, SAMPLEFORMAT)} samples of {page.bitspersample} bits"
        # tifffile saves an (H, W, bands) array as H pages, unless it is told what the last axis is.
        is_narrow = page.is_shaped and page.samplesperpixel == 1 and width <= _BANDS_MISTAKEN_FOR_A_WIDTH
        if is_narrow and width < min(page.imagelength, len(self._tiff.pages)):
            return f"a page for each row of a picture in {width} bands (save it with planarconfig='contig')"
        return None

    def _alpha_band(self) -> int | None:
        extras = self._page.extrasamples
        if not extras:
            return 3 if (self._page.photometric, self._page.samplesperpixel) == (PHOTOMETRIC.RGB, 4) else None
        bands = range(self._bands, self._page.samplesperpixel)
        return next((band for band, kind in zip(bands, extras, strict=False) if kind != EXTRASAMPLE.UNSPECIFIED), None)

    def _with_pillow(self) -> Image.Image | None:
        if self._misleads_pillow():
            return None
        try:
            image = Image.open(self._file, formats=["TIFF"])
            image.seek(self._page.index)
        except (UnidentifiedImageError, SyntaxError):
            return None
        if not isinstance(xmp := image.info.get("xmp", b""), bytes):  # Pillow would fail to search it
            image.info["xmp"] = str(xmp).encode()
        page = self._page
        has_extra_planes = page.planarconfig == PLANARCONFIG.SEPARATE and EXTRASAMPLE.UNSPECIFIED in page.extrasamples
        if has_extra_planes or page.compression in _OPTIONAL or (page.compression in _JPEG and page.bitspersample > 8):
            try:
                image.load()  # only some versions and builds of Pillow can
            except OSError as error:
                if is_out_of_resources(error):
                    raise
                return None
        return image

    def _misleads_pillow(self) -> bool:
        """The layouts that Pillow opens, and then reads wrongly or calls damaged."""
        page = self._page
        is_raw, is_big_endian = page.compression == COMPRESSION.NONE, self._tiff.byteorder == ">"
        is_planar = page.planarconfig == PLANARCONFIG.SEPARATE
        is_wide = page.sampleformat != SAMPLEFORMAT.UINT or page.bitspersample > 16
        is_ycbcr = (page.photometric == PHOTOMETRIC.YCBCR and self._bands == 3) or page.compression == COMPRESSION.OJPEG
        # Pillow takes room for as many rows as the tag says, and calls 2 GB a lack of memory. The largest means "all".
        rows = page.tags.valueof("RowsPerStrip", 1) % (2**32 - 1)
        has_vast_strips = rows * page.nbytes // page.imagelength >= 2**31
        is_turned = page.tags.valueof("Orientation", 1) != 1
        has_odd_alpha = self._alpha_band() is not None and (self._bands == 1 or not page.extrasamples)
        return (
            page.compression not in _PILLOWS_CODECS
            or (page.compression == COMPRESSION.WEBP and page.compression in tifffile.TIFF.DECOMPRESSORS)
            or page.samplesperpixel > _PILLOWS_BANDS
            or page.imagedepth > 1
            or has_vast_strips
            or 0 in page.dataoffsets  # tiles that were left out
            or (page.predictor != 1 and not is_raw and page.compression not in _PREDICTED)
            or page.predictor > 3
            or (is_big_endian and (self._tiff.is_bigtiff or (is_wide and page.bitspersample > 8 and not is_raw)))
            or (is_planar and (is_raw or has_odd_alpha or page.photometric in _LAB))
            or (is_ycbcr and is_raw)
            or (
                is_ycbcr
                and is_turned
                and TURNS_YCBCR_TIFF_TWICE
                and (is_planar or page.compression != COMPRESSION.JPEG)
            )
        )

    def _samples(self) -> NDArray:
        """`(H, W, bands)`; of a volume, the first slice."""
        page = self._page
        if page.photometric == PHOTOMETRIC.YCBCR and page.is_subsampled and page.compression not in _JPEG:
            raise ValueError("a TIFF with subsampled YCbCr in this layout is not supported")
        if max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))) > self._tiff.filehandle.size:
            raise ValueError("image file is truncated")
        try:
            planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
        except (ValueError, NotImplementedError, ImportError) as error:
            has_codec = page.compression in tifffile.TIFF.DECOMPRESSORS and not isinstance(error, ImportError)
            if has_codec and "imagecodecs" not in str(error):
                raise
            raise ValueError(
                f"a TIFF with {page.bitspersample}-bit {_name(page.photometric)} in this layout and the compression "
                f"{_name(page.compression, COMPRESSION)} is not supported; `pip install imagecodecs` adds most codecs"
            ) from error
        samples = np.moveaxis(planes, 0, -1).reshape(page.imagelength, page.imagewidth, -1)
        return samples.view(np.uint8) if samples.dtype == bool else samples

    def _colours(self, samples: NDArray, premultiplied_by: NDArray | None) -> Image.Image:
        page = self._page
        if page.photometric == PHOTOMETRIC.PALETTE:
            return Image.fromarray(self._palette()[samples[..., 0]])
        if page.photometric in _LAB:
            return self._from_lab(samples)
        is_decoded_as_rgb = page.compression in _JPEG and page.planarconfig == PLANARCONFIG.CONTIG
        if page.photometric == PHOTOMETRIC.YCBCR and self._bands == 3 and not is_decoded_as_rgb:
            return self._from_ycbcr(samples)
        levels = to_eight_bits(samples, page.bitspersample)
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
        return Image.frombytes("LAB", self.size, np.dstack([to_eight_bits(samples[..., 0]), signed]).tobytes())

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


def grey_levels(image: Image.Image) -> NDArray:
    """A deep or signed grey picture as uint8. Of a TIFF, Pillow's mode tells neither depth, sign nor polarity."""
    samples, tags = np.asarray(image), getattr(image, "tag_v2", {})
    bits = tags.get(TiffImagePlugin.BITSPERSAMPLE, (None,))[0]
    if bits in (8, 16, 32) and samples.dtype.kind != "f":
        samples = samples.astype(f"{'i' if is_signed(image) else 'u'}{bits // 8}", copy=False)
    levels = to_eight_bits(samples, bits)
    return 255 - levels if tags.get(TiffImagePlugin.PHOTOMETRIC_INTERPRETATION) == PHOTOMETRIC.MINISWHITE else levels


def is_signed(image: Image.Image) -> bool:
    return SAMPLEFORMAT.INT in getattr(image, "tag_v2", {}).get(TiffImagePlugin.SAMPLEFORMAT, ())


def _in_a_pillow_type(values: NDArray) -> NDArray:
    if values.dtype.kind == "f":
        return values.astype(np.float32)
    if values.dtype in (np.uint8, np.uint16):
        return values
    if (values != (narrow := values.astype(np.int32))).any():
        raise ValueError("a TIFF mask with values beyond int32 is not supported")
    return narrow


def _name(value: int, names: Any = PHOTOMETRIC) -> str:
    return next((member.name for member in names if member == value), str(value))
