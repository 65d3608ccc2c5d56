"""Tells from a file's name, or else from its first bytes, whether it is an image that can be read."""

import re
from os import PathLike
from pathlib import Path

from PIL import Image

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
_DEEP_JPEG = re.compile(rb"\xff[\xc1-\xc3]\0[\x0b\x11]\x0c")  # a frame header that gives 12 bits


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
    return _unreadable_format(start) or (READABLE if _LIKELY_START.match(start) else None)


def why_unreadable(source: str | PathLike[str] | bytes) -> str:
    """For a file, or its contents, that Pillow does not recognise."""
    if not (start := source[: 2**16] if isinstance(source, bytes) else _start(source, 2**16)):
        return "it is empty"
    is_deep = start.startswith(b"\xff\xd8") and _DEEP_JPEG.search(start)
    if kind := "12-bit JPEG" if is_deep else _unreadable_format(start):
        return f"its format, {kind}, is not supported; convert it to an ordinary JPEG or PNG"
    return "it is damaged, or not an image that Pillow opens"


def _unreadable_format(start: bytes) -> str | None:
    return next((name for name, pattern in _UNREADABLE_STARTS.items() if pattern.match(start)), None)


def _start(path: str | PathLike[str], length: int) -> bytes:
    try:
        if not Path(path).is_file():
            return b""
        with Path(path).open("rb") as file:
            return file.read(length)
    except OSError:
        return b""
