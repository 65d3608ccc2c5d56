"""Tells from a file's name, or else from its first bytes, whether it is an image that can be read."""

import re
from os import PathLike
from pathlib import Path

from PIL import Image

from lit_aug.datasets.resources import is_out_of_resources

READABLE = "readable"

_READABLE = re.compile(r"jpe?g|jpe|jfif|mpo|a?png|webp|avif|bmp|dib|gif|tiff?|p[bgnp]m|jp[2fx]|j2[ck]|tga|pcx|qoi")
_NEED_A_PLUGIN = re.compile(r"hei[cf]|hif|jxl")
_UNREADABLE = re.compile(
    r"svgz?|psd|xcf|eps|ico|icns|dds|exr|hdr|pfm|fits?|dcm|dicom|jxr|wdp|bpg|[ew]mf|pict|sgi|ras|x[bp]m|pam|jng"
    r"|svs|ndpi|mrxs|czi|nd2|lif|lsm"  # microscopes'
    r"|raw|dng|cr[23w]|nef|nrw|arw|sr[2fw]|orf|raf|rw[2l]|pef|x3f|3fr|iiq|mrw|kdc|dcr|erf|mef"  # cameras' own formats
)
# Notes beside the images, which are too many to open, and leftovers that begin like an image.
_NEVER = re.compile(r"txt|json|xml|xmp|csv|md|ya?ml|np[yz]|bak|tmp|part|crdownload|thm|.*~")
_CERTAIN_START = re.compile(rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF....WEBP|....ftypavi[fs]", re.S)
# These give way to a name: a camera's raw file begins as a TIFF does.
_LIKELY_START = re.compile(
    rb"II[*+]\0|MM\0[*+]|BM....\0{4}|P[1-6]\s+(?:#|\d+\s+\d)|\0\0\0\x0cjP  |\xff\x4f\xff\x51|qoif\0", re.S
)
_UNREADABLE_STARTS = {
    "HEIC": re.compile(rb"....ftyp(?:hei[cmsx]|hev[cx]|m[is]f1)", re.S),
    "JPEG XL": re.compile(rb"\xff\x0a|\0\0\0\x0cJXL "),
    "DICOM": re.compile(rb".{128}DICM", re.S),
}
# Too short, or too often no image, to tell a file by; but enough to say why one with an image's name does not open.
_OTHER_STARTS = {
    "OpenEXR": re.compile(rb"v/1\x01"),
    "Radiance HDR": re.compile(rb"#\?R"),
    "JPEG XR": re.compile(rb"II\xbc"),
    "JPEG-LS": re.compile(rb"\xff\xd8.{0,64}\xff\xf7\0", re.S),
    "PAM": re.compile(rb"P7\s"),
    "colour PFM": re.compile(rb"PF\s"),
    "Apple's CgBI": re.compile(rb"\x89PNG.{8}CgBI", re.S),
    "SVG": re.compile(rb"(?:<\?xml[^>]*>\s*)?(?:<![^>]*>\s*)*<svg"),
    "PDF": re.compile(rb"%PDF"),
}
_DEEP_JPEG = re.compile(rb"\xff[\xc1-\xc3]\0[\x0b\x11]([\x09-\x10])")  # a frame header with more than 8 bits


def kind_of(path: str) -> str | None:
    """`READABLE`, the name of a format that cannot be read, or None for a file that is no image."""
    _, dot, suffix = path.rpartition("/")[2].lower().rpartition(".")
    suffix = suffix if dot else ""
    if _READABLE.fullmatch(suffix):
        return READABLE
    if _NEVER.fullmatch(suffix):
        return None
    if _CERTAIN_START.match(start := _start(path, 132)):
        return READABLE
    if _NEED_A_PLUGIN.fullmatch(suffix):
        return READABLE if f".{suffix}" in Image.registered_extensions() else f".{suffix}"
    if _UNREADABLE.fullmatch(suffix):
        return f".{suffix}"
    return _format_among(_UNREADABLE_STARTS, start) or (READABLE if _LIKELY_START.match(start) else None)


def why_unreadable(source: str | PathLike[str] | bytes) -> str:
    """For a file, or its contents, that Pillow does not recognise."""
    if not (start := source[: 2**16] if isinstance(source, bytes) else _start(source, 2**16)):
        return "it is empty"
    kind = _format_among(_UNREADABLE_STARTS | _OTHER_STARTS, start)
    if not kind and start.startswith(b"\xff\xd8") and (deep := _DEEP_JPEG.search(start)):
        kind = f"{ord(deep[1])}-bit JPEG"
    if start[4:11] == b"ftypavi" and ".avif" not in Image.registered_extensions():
        return "its format, AVIF, is not supported by this Pillow; upgrade it"
    if kind:
        return f"its format, {kind}, is not supported; convert it to an ordinary JPEG or PNG"
    return "it is damaged, or not an image that Pillow opens"


def webp_pixels(start: bytes) -> int:
    """Width times height from a WebP's first 30 bytes, and 0 for any other file."""
    if start[8:15] != b"WEBPVP8":
        return 0
    fields = {b"X": (24, 24, 24), b"L": (21, 14, 14)}  # the width's first byte, its bits, and the bits to the height
    first, bits, step = fields.get(start[15:16], (26, 14, 16))
    sides = int.from_bytes(start[first:30], "little")
    return min(sides % 2**bits + 1, 2**14) * min((sides >> step) % 2**bits + 1, 2**14)


def _format_among(starts: dict[str, re.Pattern[bytes]], start: bytes) -> str | None:
    return next((name for name, pattern in starts.items() if pattern.match(start)), None)


def _start(path: str | PathLike[str], length: int) -> bytes:
    try:
        if not Path(path).is_file():
            return b""
        with Path(path).open("rb") as file:
            return file.read(length)
    except OSError as error:
        if is_out_of_resources(error):
            raise
        return b""
