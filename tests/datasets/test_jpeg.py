"""A batch's photographs have the pixels and the errors of `read_image`, which are Pillow's."""

import random
from pathlib import Path

import numpy as np
import pytest
import skimage.data
import torch
from PIL import ExifTags, Image, ImageCms

from lit_aug import AugmentedDataModule, ClassificationDataModule, DataError
from lit_aug.datasets import Photos, read_image
from lit_aug.datasets.images.decode import AtLeast
from lit_aug.datasets.images.jpeg import open_photo
from lit_aug.datasets.images.unread import Encoded

CAT = Image.fromarray(skimage.data.chelsea())  # 451 by 300


def exif(orientation):
    tags = Image.Exif()
    tags[ExifTags.Base.Orientation] = orientation
    return tags


def outcome(read):
    try:
        return read()
    except DataError as error:
        return str(error)


def assert_as_read_image(path, **options):
    def in_a_batch():
        return next(AugmentedDataModule(val=Photos([path], **options)).raw_batches("val", 0)).contents[0]

    found, expected = outcome(in_a_batch), outcome(lambda: read_image(path, **options))
    assert found == expected if isinstance(expected, str) else torch.equal(found, expected), (path, options)


@pytest.mark.parametrize(
    ("mode", "options", "is_ordinary"),
    [
        *[("RGB", {"subsampling": each}, True) for each in (0, 1, 2)],
        ("RGB", {"progressive": True}, True),
        ("RGB", {"restart_marker_rows": 1, "exif": exif(1)}, True),
        ("RGB", {"icc_profile": ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()}, True),
        ("L", {}, True),
        ("RGB", {"exif": exif(6)}, False),
        ("RGB", {"xmp": b'<x tiff:Orientation="3"/>'}, False),
        ("RGB", {"keep_rgb": True}, False),
        ("CMYK", {}, False),
    ],
)
def test_every_kind_of_jpeg(mode, options, is_ordinary):
    CAT.convert(mode).save("a.jpg", **options)
    assert isinstance(open_photo(Path("a.jpg"), AtLeast(60), False), Encoded) == is_ordinary
    for load_size in (None, 150, 100, *map(AtLeast, (1, 30, 60, 150, 151))):
        assert_as_read_image("a.jpg", load_size=load_size)
    assert_as_read_image("a.jpg", apply_profile=True)
    assert isinstance(open_photo(Path("a.jpg"), AtLeast(60), True), Encoded) == is_ordinary


@pytest.mark.parametrize("seed", range(40))
def test_damage_gives_the_same_pixels_or_the_same_error(seed):
    rng = random.Random(seed)
    CAT.resize((90, 60)).save("a.jpg", progressive=seed % 2)
    contents = bytearray(Path("a.jpg").read_bytes())
    at = rng.randrange(700 if seed % 3 else len(contents))
    if seed % 5:
        contents[at : at + 3] = rng.randbytes(3)
    Path("a.jpg").write_bytes(contents if seed % 5 else contents[: -rng.choice([1, 2, 500])])
    assert_as_read_image("a.jpg")


def test_real_files(real_data):
    files = [each for each in (real_data / "formats").rglob("*") if each.is_file()]
    for path in [*files, *sorted((real_data / "flowers").rglob("*.jpg"))[::40]]:
        for load_size in (None, AtLeast(32)):
            assert_as_read_image(path, load_size=load_size)


@pytest.mark.parametrize(("image_size", "factor"), [(76, 1), (75, 2), (38, 2), (37, 4), (12, 8)])
def test_auto_shrinks_only_as_the_decoder_does(image_size, factor):
    Path("photos/train/cat").mkdir(parents=True)
    CAT.save("photos/train/cat/a.jpg")
    (picture := Image.open("photos/train/cat/a.jpg")).draft(None, (451 // factor, 300 // factor))
    image, _ = ClassificationDataModule("photos", image_size=image_size, val_fraction=0).source("train")[0]
    assert np.array_equal(image.permute(1, 2, 0), picture)
