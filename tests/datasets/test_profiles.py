import itertools
import struct
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image, ImageCms
from skimage.color import deltaE_ciede2000, rgb2lab, xyz2lab
from skimage.data import coffee

from lit_aug import AugmentedDataModule, ClassificationDataModule, ColorizationDataModule, DataError
from lit_aug.datasets import Photos, read_image
from lit_aug.datasets.cache.photos import CachedPhotos
from lit_aug.datasets.images.decode import to_rgb
from tests.datasets.folders import png

D50, D65 = np.array([0.9642, 1, 0.8249]), np.array([0.3127, 0.3290, 0.3583]) / 0.3290
BRADFORD = np.array([[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]])
TO_D50 = np.linalg.inv(BRADFORD) @ np.diag(BRADFORD @ D50 / (BRADFORD @ D65)) @ BRADFORD


def from_srgb(values):
    return np.where(values <= 0.04045, values / 12.92, ((values + 0.055) / 1.055) ** 2.4)


def to_srgb(light):
    return np.where(light <= 0.0031308, light * 12.92, 1.055 * light ** (1 / 2.4) - 0.055)


# The primaries' chromaticities, and the curve from stored values to light.
SPACES = {
    "sRGB": ([(0.64, 0.33), (0.30, 0.60), (0.15, 0.06)], from_srgb),
    "Adobe RGB": ([(0.64, 0.33), (0.21, 0.71), (0.15, 0.06)], lambda values: values ** (563 / 256)),
    "Display P3": ([(0.68, 0.32), (0.265, 0.69), (0.15, 0.06)], from_srgb),
}


def to_xyz(space):
    primaries = np.array([(x, y, 1 - x - y) for x, y in SPACES[space][0]]).T
    return primaries * np.linalg.solve(primaries, D65)


def fixed(numbers):
    return np.round(np.multiply(numbers, 65536)).astype(">i4").tobytes()


def sixteen_bits(shares):
    return np.round(shares * 65535).astype(">u2").tobytes()


def curve(function):
    return b"curv" + struct.pack(">4xI", 1024) + sixteen_bits(function(np.linspace(0, 1, 1024)))


def profile(space, tags):
    tags = {"wtpt": b"XYZ \0\0\0\0" + fixed(D50), **tags}
    table, body = struct.pack(">I", len(tags)), b""
    for name, content in tags.items():
        table += struct.pack(">4sII", name.encode(), 132 + 12 * len(tags) + len(body), len(content))
        body += content
    header = struct.pack(">I4xI4s4s4s12x4s28x", 128 + len(table + body), 0x02100000, b"scnr", space, b"XYZ ", b"acsp")
    return (header + fixed(D50)).ljust(128, b"\0") + table + body


def rgb_profile(space):
    columns = zip("rgb", (TO_D50 @ to_xyz(space)).T, strict=True)
    primaries = {f"{band}XYZ": b"XYZ \0\0\0\0" + fixed(column) for band, column in columns}
    return profile(b"RGB ", primaries | {f"{band}TRC": curve(SPACES[space][1]) for band in "rgb"})


def linear_grey_profile():
    return profile(b"GRAY", {"kTRC": curve(lambda values: values)})


def ink_light(inks):
    """A press whose inks each take their share of one primary's light."""
    return (1 - inks[..., :3]) * (1 - inks[..., 3:])


def cmyk_profile():
    grid = np.array(list(itertools.product(np.linspace(0, 1, 9), repeat=4)))
    xyz = ink_light(grid) @ (TO_D50 @ to_xyz("sRGB")).T
    ends = sixteen_bits(np.array([0, 1]))
    head = b"mft2" + struct.pack(">4x3Bx", 4, 3, 9) + fixed(np.eye(3)) + struct.pack(">2H", 2, 2)
    return profile(b"CMYK", {"A2B0": head + 4 * ends + sixteen_bits(xyz / 2) + 3 * ends})


def photograph_in(space):
    """The stored values of a photograph, and their true Lab."""
    light = from_srgb(coffee()[::4, ::4] / 255) @ (np.linalg.inv(to_xyz(space)) @ to_xyz("sRGB")).T
    stored = np.abs(light[..., None] - SPACES[space][1](np.arange(256) / 255)).argmin(-1).astype(np.uint8)
    return stored, xyz2lab(SPACES[space][1](stored / 255) @ to_xyz(space).T)


def read(path, **options):
    return read_image(path, **options).permute(1, 2, 0).numpy().astype(int)


def error(path, lab, **options):
    return deltaE_ciede2000(rgb2lab(read(path, **options) / 255), lab).mean()


@pytest.mark.parametrize("space", ["Adobe RGB", "Display P3"])
@pytest.mark.parametrize("suffix", ["png", "tif", "webp", "jpg"])
def test_a_wide_gamut_photograph_gets_its_true_colours(space, suffix):
    stored, lab = photograph_in(space)
    options = {"jpg": {"quality": 100, "keep_rgb": True}, "webp": {"lossless": True}}.get(suffix, {})
    Image.fromarray(stored).save(path := f"a.{suffix}", icc_profile=rgb_profile(space), **options)
    before, after = error(path, lab), error(path, lab, apply_profile=True)
    print(f"{space}, {suffix}: mean CIEDE2000 {before:.2f} before, {after:.2f} after")
    assert before > 1.5
    assert after < 0.35


def test_a_tiff_that_pillow_does_not_read_has_its_profile_too():
    stored, lab = photograph_in("Adobe RGB")
    options = {"photometric": "rgb", "iccprofile": rgb_profile("Adobe RGB"), "extratags": [(274, "H", 1, 6)]}
    tifffile.imwrite("a.tif", stored / 255, **options)
    assert error("a.tif", np.rot90(lab, -1), apply_profile=True) < 0.35


@pytest.mark.parametrize("scale", [np.uint8(1), np.uint16(257)])
def test_a_grey_profile_is_applied(scale):
    ramp = np.arange(256, dtype=np.uint8)[None]
    Image.fromarray(ramp * scale).save("a.png", icc_profile=linear_grey_profile())
    assert np.abs(read("a.png", apply_profile=True) - 255 * to_srgb(ramp / 255)[..., None]).max() <= 1


def test_a_cmyk_profile_is_applied():
    inks = np.random.default_rng(0).integers(180, size=(20, 20, 4), dtype=np.uint8)
    Image.frombytes("CMYK", (20, 20), inks.tobytes()).save("a.tif", icc_profile=cmyk_profile())
    expected = 255 * to_srgb(ink_light(inks / 255))
    assert np.abs(read("a.tif") - expected).mean() > 30
    assert np.abs(read("a.tif", apply_profile=True) - expected).max() <= 3


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P", "L", "LA"])
def test_an_image_in_memory_is_converted_once_in_any_mode(mode):
    image = Image.fromarray(np.random.default_rng(0).integers(60, 200, (8, 8, 4), dtype=np.uint8))
    image = image.quantize() if mode == "P" else image.convert(mode)
    image.info["icc_profile"] = rgb_profile("Adobe RGB")
    before, stored = image.tobytes(), np.asarray(image.convert("RGBA")) / 255
    light = SPACES["Adobe RGB"][1](stored[..., :3]) @ (np.linalg.inv(to_xyz("sRGB")) @ to_xyz("Adobe RGB")).T
    expected = 255 * (to_srgb(light.clip(0, 1)) * stored[..., 3:] + 1 - stored[..., 3:])
    result = to_rgb(image, apply_profile=True)
    assert np.abs(np.asarray(result) - expected).max() <= 2
    assert to_rgb(result, apply_profile=True).tobytes() == result.tobytes()
    assert image.tobytes() == before


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "content",
    [None, rgb_profile("sRGB"), ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()],
    ids=["none", "ours", "LittleCMS's"],
)
def test_srgb_stays_exactly_as_it_is(content):
    Image.fromarray(coffee()[::4, ::4]).save("a.png", icc_profile=content)
    assert np.array_equal(read("a.png", apply_profile=True), coffee()[::4, ::4])


@pytest.mark.parametrize(
    "content",
    [b"no profile", rgb_profile("Adobe RGB")[:300], profile(b"RGB ", {}), None],
    ids=["junk", "cut", "empty", "not zlib"],
)
def test_a_broken_profile_is_refused(content):
    if content is None:
        png("a.png", (1, 1), 8, 2, [bytes([10, 200, 30])], iCCP=b"name\0\0broken")
    else:
        Image.new("RGB", (1, 1), (10, 200, 30)).save("a.png", icc_profile=content)
    with pytest.raises(DataError, match="a.png cannot be read: its colour profile is broken.*apply_profile=False"):
        read("a.png", apply_profile=True)
    assert read("a.png").tolist() == [[[10, 200, 30]]]


@pytest.mark.parametrize("content", [cmyk_profile(), linear_grey_profile()], ids=["CMYK", "grey"])
def test_a_profile_for_other_channels_is_ignored(content):
    Image.new("RGB", (1, 1), (10, 200, 30)).save("a.png", icc_profile=content)
    with pytest.warns(UserWarning, match="profile of a.png is ignored"):
        assert read("a.png", apply_profile=True).tolist() == [[[10, 200, 30]]]


def test_colorization_applies_profiles_by_default_and_classification_does_not():
    for name in "ab":
        Path("photos", name).mkdir(parents=True)
        Image.fromarray(coffee()[::8, ::8]).save(f"photos/{name}/a.jpg", icc_profile=rgb_profile("Display P3"))
    stored, true = (read_image("photos/a/a.jpg", apply_profile=each) for each in (False, True))
    assert torch.equal(ColorizationDataModule("photos", val_fraction=0).source("train")[0], true)
    assert torch.equal(ColorizationDataModule("photos", val_fraction=0, apply_profile=False).source("train")[0], stored)
    assert torch.equal(ClassificationDataModule("photos", val_fraction=0).source("train")[0][0], stored)


@pytest.mark.parametrize("cached", [False, True])
def test_batches_and_caches_follow_the_option(cached):
    Path("photos").mkdir()
    Image.fromarray(coffee()[::8, ::8]).save("photos/a.jpg", icc_profile=rgb_profile("Display P3"))
    expected = {each: read_image("photos/a.jpg", load_size=20, apply_profile=each) for each in (False, True)}
    assert not torch.equal(*expected.values())
    for apply in (False, True, False):
        photos = Photos(["a.jpg"], root="photos", load_size=20, apply_profile=apply)
        photos = CachedPhotos(photos, "cache") if cached else photos
        assert torch.equal(photos[0], expected[apply])
        batch = next(AugmentedDataModule(photos, batch_size=1, num_workers=0).batches())
        assert torch.equal(batch[0] if batch.dtype == torch.uint8 else (batch[0] * 255).round().byte(), expected[apply])
