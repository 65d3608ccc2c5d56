"""Tells from a file's name, or else from its first bytes, whether it is a picture."""

import contextlib
import io
import re
from os import PathLike
from pathlib import Path

from PIL import Image

from lit_aug.datasets.resources import is_out_of_resources

READABLE, FOREIGN = "readable", "foreign"  # a foreign picture is listed too, and is damaged unless Pillow opens it

_SUFFIXES = {
    READABLE: r"jpe?g|jpe|jfif|mpo|a?png|webp|avif|bmp|dib|gif|tiff?|p[bgnp]m|jp[2fx]|j2[ck]|tga|pcx|qoi",
    FOREIGN: (
        r"hei[cf]|hif|jxl|svgz?|psd|xcf|eps|ico|icns|dds|exr|hdr|pfm|fits?|dcm|dicom|jxr|wdp|bpg|[ew]mf|pict|sgi|ras"
        r"|x[bp]m|pam|jng|svs|ndpi|mrxs|czi|nd2|lif|lsm"
        r"|raw|dng|cr[23w]|nef|nrw|arw|sr[2fw]|orf|raf|rw[2l]|pef|x3f|3fr|iiq|mrw|kdc|dcr|erf|mef"  # cameras' own
    ),
    # Notes beside the images, which are too many to open, and leftovers that begin like an image.
    "other": r"txt|json|xml|xmp|csv|md|ya?ml|np[yz]|bak|tmp|part|crdownload|thm|[^.]*~",
}
_SUFFIX = re.compile("|".join(f"(?P<{kind}>{suffixes})" for kind, suffixes in _SUFFIXES.items()))
_SIGNED = ("JPEG", "PNG", "GIF", "WEBP", "AVIF", "TIFF", "JPEG2000", "QOI")  # no text begins as these do
_UNKNOWN_TO_PILLOW = re.compile(
    rb"(?P<HEIC>....ftyp(?:he[iv].|m[is]f1))|(?P<AVIF>....ftypavi)|(?P<JXL>\xff\x0a|....JXL )|(?P<DICOM>.{128}DICM)",
    re.S,
)


def kind_by_name(path: str) -> str | None:
    """`READABLE`, `FOREIGN`, "other" for what is never a picture, or None if the name does not tell."""
    _, dot, suffix = path.rpartition("/")[2].lower().rpartition(".")
    return match.lastgroup if dot and (match := _SUFFIX.fullmatch(suffix)) else None


def kind_of(path: str) -> str | None:
    """`READABLE`, `FOREIGN`, or None for a file that is no picture."""
    if kind := kind_by_name(path):
        return None if kind == "other" else kind
    if (start := _start(path)) is None:
        return None if Path(path).suffix else FOREIGN  # it may be one, and reading it will say what is wrong
    if _signed_format(start):
        return READABLE
    for name in ("BMP", "PPM"):  # their signatures are two letters, so the whole header must make sense
        with contextlib.suppress(Exception), Image.OPEN[name][0](io.BytesIO(start), ""):
            return READABLE
    return FOREIGN if _UNKNOWN_TO_PILLOW.match(start) else None


def why_unreadable(source: str | PathLike[str] | bytes) -> str:
    """For a file, or its contents, that Pillow does not recognise."""
    if not (start := source if isinstance(source, bytes) else _start(source, 2**20)):
        return "it is empty"
    advice = "convert it to JPEG or PNG, or register a Pillow plugin for it"
    if name := _signed_format(start):
        try:
            Image.OPEN[name][0](io.BytesIO(start), "")
        except Exception as error:  # which `Image.open` keeps to itself
            return f"it is damaged, or a kind of {name} that is not supported ({error})"
    if match := _UNKNOWN_TO_PILLOW.match(start):
        return f"its format, {match.lastgroup}, is not supported; {advice}"
    return f"it is damaged, or not an image that Pillow opens; if it is sound, {advice}"


def webp_pixels(start: bytes) -> int:
    """Width times height from a WebP's first 30 bytes, and 0 for any other file."""
    if start[8:15] != b"WEBPVP8":
        return 0
    fields = {b"X": (24, 24, 24), b"L": (21, 14, 14)}  # the width's first byte, its bits, and the bits to the height
    first, bits, step = fields.get(start[15:16], (26, 14, 16))
    sides = int.from_bytes(start[first:30], "little")
    return min(sides % 2**bits + 1, 2**14) * min((sides >> step) % 2**bits + 1, 2**14)


def _signed_format(start: bytes) -> str | None:
    Image.init()
    accepts = {name: Image.OPEN[name][1] for name in _SIGNED if name in Image.OPEN}
    return next((name for name, accept in accepts.items() if accept and accept(start[:16])), None)


def _start(path: str | PathLike[str], length: int = 4096) -> bytes | None:
    try:
        if not Path(path).is_file():
            return b""
        with Path(path).open("rb") as file:
            return file.read(length)
    except OSError as error:
        if is_out_of_resources(error):
            raise
        return None
