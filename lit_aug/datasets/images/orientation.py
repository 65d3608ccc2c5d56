"""Rotates and flips a picture as its EXIF orientation says."""

import struct

from PIL import ExifTags, Image, ImageOps

SIDEWAYS = (5, 6, 7, 8)  # the orientations that swap width and height


def orientation_of(image: Image.Image) -> int:
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except (SyntaxError, ValueError, TypeError, struct.error):  # a viewer shows the picture despite broken metadata
        return 1


def apply_orientation(picture: Image.Image, orientation: int) -> None:
    """In place."""
    if orientation != 1:
        # Pillow would write the file's own metadata back, and fails on much that cameras put there.
        picture.info = {key: picture.info[key] for key in ("icc_profile",) if key in picture.info}
        picture.getexif()[ExifTags.Base.Orientation] = orientation
        ImageOps.exif_transpose(picture, in_place=True)
