import importlib.util
import io
import itertools
import random
import struct
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

from lit_aug import DataError
from lit_aug.datasets import read_image
from lit_aug.datasets.images import decode
from tests.datasets import tiffs

HAS_CODECS = importlib.util.find_spec("imagecodecs") is not None
needs_codecs = pytest.mark.skipif(not HAS_CODECS, reason="tifffile needs imagecodecs to write these")
pytestmark = pytest.mark.filterwarnings("ignore:Some ")

NOISE = np.random.default_rng(0).integers(256, size=(21, 35, 3), dtype=np.uint8)


def saved(array, **options):
    tifffile.imwrite("a.tif", array, **options)
    return "a.tif"


def read(source):
    return np.asarray(decode.read_picture(source))


def assert_right(kind, layout):
    """Without imagecodecs, only the files that tifffile can then write."""
    layout = dict(layout)
    if not HAS_CODECS:
        if kind[2] in (2, 4, 12):
            return
        layout["compression"] = layout.get("compression") and "zlib"
        layout["predictor"] = layout.get("predictor", False) and kind[1][0] != "f"
    content, expected = tiffs.make(*kind, **layout)
    Path("a.tif").write_bytes(content)
    picture, size = decode.read_with_size("a.tif", None)
    assert size == picture.size == expected.shape[1::-1], (kind, layout)
    # Each rounding costs up to a level: of the colour, of its conversion, of the alpha, and of dividing by it.
    is_converted = kind[0] in ("separated", "ycbcr", "cielab", "icclab")
    tolerance = 1 + 2 * is_converted + 1.5 * any(kind[3]) + (1 in kind[3])
    assert np.abs(np.asarray(picture) - expected).max() <= tolerance, (kind, layout)


@pytest.mark.parametrize("photometric", tiffs.COLOURS)
def test_every_kind_of_sample_is_right_in_random_layouts(photometric):
    draw = random.Random(0)
    for kind in (each for each in tiffs.kinds() if each[0] == photometric):
        for _ in range(2 if kind[3] else 12):
            assert_right(kind, {name: draw.choice(values) for name, values in tiffs.LAYOUTS.items()})


@pytest.mark.parametrize(
    "kind",
    [
        *(("minisblack", *each, ()) for each in [("u1", 1), ("u1", 8), ("u2", 16), ("i2", 16), ("f4", 32)]),
        ("miniswhite", "u2", 16, ()),
        ("minisblack", "u1", 8, (2,)),
        *(("rgb", *each, extras) for each in [("u1", 8), ("u2", 16)] for extras in [(), (0,), (1,)]),
        *((photometric, "u1", 8, ()) for photometric in ("palette", "separated", "ycbcr", "cielab")),
    ],
    ids=str,
)
def test_the_usual_kinds_are_right_in_every_order_and_orientation(kind):
    names = "planarconfig", "byteorder", "compression", "orientation"
    for values in itertools.product(["contig", "separate"], "<>", [None, "lzw"], range(1, 9)):
        assert_right(kind, zip(names, values, strict=True))


@needs_codecs
@pytest.mark.parametrize("compression", ["jpeg", "webp", "png", "jpeg2000", "lerc"])
@pytest.mark.parametrize("options", [{}, {"tile": (16, 16)}, {"bigtiff": True, "byteorder": ">"}], ids=str)
def test_image_codecs_give_what_tifffile_does(photos, compression, options):
    path = saved(photos[0].permute(1, 2, 0).numpy(), compression=compression, photometric="rgb", **options)
    assert np.abs(read(path).astype(int) - tifffile.imread(path)).max() <= 1


@pytest.mark.parametrize("compression", ["group3", "group4", "tiff_ccitt"])
def test_a_fax_is_read(compression):
    Image.fromarray(NOISE[..., 0] > 128).save("a.tif", compression=compression)
    assert np.array_equal(read("a.tif")[..., 0], 255 * (NOISE[..., 0] > 128))


@needs_codecs
def test_without_imagecodecs_the_usual_files_are_read_and_the_others_named():
    usual = [("minisblack", *each) for each in [("u2", 16), ("i2", 16), ("f4", 32), ("u2", 12), ("u1", 4)]]
    for number, kind in enumerate([*usual, ("rgb", "u2", 16), ("rgb", "f4", 32)]):
        Path(f"{number}.tif").write_bytes(tiffs.make(*kind, (), compression="lzw", predictor=True)[0])
    script = """
import sys
sys.modules["imagecodecs"] = None
from lit_aug.datasets.images.decode import read_picture
for number in range(7):
    read_picture(f"{number}.tif").save(f"{number}.png")
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "6.tif cannot be read: a TIFF with 32-bit RGB" in result.stderr
    assert "LZW is not supported; `pip install imagecodecs`" in result.stderr
    for number in range(6):
        assert np.array_equal(read(f"{number}.png"), read(f"{number}.tif"))


@pytest.mark.parametrize(
    ("dtype", "values", "levels"),
    [
        ("i1", [-128, 0, 127], [0, 128, 255]),
        ("i2", [-1024, 0, 3071], [124, 128, 139]),
        ("i2", [0, 3071], [128, 139]),  # a slice without air has the same scale
        ("i4", [0, 257, 65535], [0, 1, 255]),
        ("i4", [-1024, 0, 3071], [124, 128, 139]),
        ("i8", [0, 2**23, 2**24 - 1], [0, 128, 255]),
        ("u4", [0, 2**31, 2**32 - 1], [0, 128, 255]),
        ("f4", [0.2, 0.4], [51, 102]),
        ("f4", [-0.03, 0.4, 1.05], [0, 102, 255]),
        ("f2", [-1, 0.5, 1], [0, 191, 255]),
        ("f8", [3, 100, 200], [3, 100, 200]),
        ("f4", [-9, 100, 270], [0, 100, 255]),
        ("f4", [-1024, 0, 3071, 30000], [124, 128, 139, 244]),
        ("f4", [np.nan, -np.inf, 0.4, np.inf], [0, 0, 102, 255]),
    ],
)
def test_signed_and_float_samples_have_the_documented_scale(dtype, values, levels):
    assert read(saved(np.array([values], dtype)))[0, :, 0].tolist() == levels


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        (NOISE.astype("f4"), "float32 images lie outside 0..1.*255 as white. That is a guess"),
        (NOISE[..., 0].astype("u2") * 16, "uint16 images use so little of 0..65535"),
        (NOISE.astype("u2") * 16, "uint16 images use so little of 0..65535"),
        (NOISE[..., 0].astype("i2") * 8 - 1024, "int16 images use so little of -32768..32767"),
        (np.where(NOISE > 9, NOISE / 255, np.nan), "hold NaN"),
        (np.dstack([NOISE, NOISE, NOISE]), "9 bands, of which 8 are left out"),
        (NOISE / 255, None),
        (NOISE.astype("u2") * 257, None),
        (np.zeros((4, 4), "i2"), None),
    ],
)
def test_a_guess_or_a_loss_is_said_once(samples, message):
    options = {"photometric": "minisblack", "planarconfig": "contig"} if samples.shape[2:] == (9,) else {}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        for name in ("a.tif", "b.tif"):
            tifffile.imwrite(name, samples, **options or {"photometric": "rgb" if samples.ndim == 3 else None})
            read_image(name)
    assert len(caught) == (message is not None)
    if message:
        with pytest.warns(UserWarning, match=message):
            read_image("a.tif")


@pytest.mark.parametrize(
    ("samples", "options", "tag", "message"),
    [
        (NOISE[..., 0].astype("c8"), {}, None, "COMPLEXIEEEFP samples"),
        (NOISE[..., 0], {}, ("PhotometricInterpretation", 32803), "interpretation CFA"),
        (NOISE, {}, ("PhotometricInterpretation", 10), "interpretation ITULAB"),
        (NOISE, {}, ("PhotometricInterpretation", 5), "other inks than CMYK"),
        (NOISE.astype("u2"), {}, ("PhotometricInterpretation", 6), "YCBCR in UINT samples of 16 bits"),
        (NOISE, {"photometric": "ycbcr", "subsampling": (1, 1)}, ("YCbCrSubSampling", 2), "subsampled YCbCr"),
        (NOISE, {}, ("Compression", 34661), "compression JBIG"),
        (np.dstack([NOISE, NOISE]), {}, None, "a page for each row of a picture in 6 bands"),
        (NOISE[..., 0] * 1e30, {}, None, "more than 32 bits"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(samples, options, tag, message):
    path = Path(saved(samples, **options))
    if tag:
        path.write_bytes(tiffs.with_tag(path.read_bytes(), *tag))
    with pytest.raises(DataError, match=f"a.tif cannot be read: .*{message}.* not supported"):
        read_image(path)


@pytest.mark.parametrize("dtype", ["u1", "f8"])
@pytest.mark.parametrize("options", [{}, {"compression": "zlib"}, {"tile": (16, 16)}], ids=str)
def test_a_cut_file_is_an_error(dtype, options):
    path = Path(saved(NOISE.astype(dtype), photometric="rgb", **options))
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(DataError, match="a.tif cannot be read"):
        read_image(path)


@pytest.mark.parametrize("dtype", ["u1", "f8"])
def test_missing_strips_are_an_error_and_not_black(dtype):
    content = Path(saved(NOISE.astype(dtype), photometric="rgb", rowsperstrip=7)).read_bytes()
    with pytest.raises(DataError, match="strips or tiles are missing"):
        read(tiffs.with_tag(content, "ImageLength", 40))


@pytest.mark.parametrize("rows", [10**6, 2**31 - 1, 2**32 - 2, 2**32 - 1])
def test_a_strip_may_have_room_for_more_rows_than_there_are(rows):
    with tifffile.TiffFile(saved(NOISE, compression="zlib"), mode="r+b") as tiff:
        tiff.pages.first.tags["RowsPerStrip"].overwrite(rows)
    assert np.array_equal(read("a.tif"), NOISE)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dtype", ["u1", "f8"])
@pytest.mark.parametrize("tag", [(34665, "I", 1, 10**7), (274, "H", 1, 9), (700, "s", 0, "<x/>"), (282, "s", 0, "a")])
def test_odd_metadata_does_not_hide_the_picture(dtype, tag):
    content = Path(saved(NOISE.astype(dtype), photometric="rgb", extratags=[(65000, *tag[1:])])).read_bytes()
    assert np.array_equal(read(content.replace(struct.pack("<H", 65000), struct.pack("<H", tag[0]), 1)), NOISE)


@pytest.mark.parametrize("dtype", ["u1", "f8"])
def test_a_thumbnail_in_front_is_passed_over(dtype):
    with tifffile.TiffWriter("a.tif") as writer:
        writer.write(NOISE[::4, ::4], subfiletype=1)
        writer.write(NOISE.astype(dtype), photometric="rgb")
    assert np.array_equal(read("a.tif"), NOISE)


def test_a_palette_of_eight_bits_is_not_black():
    palette = np.random.default_rng(0).integers(256, size=(3, 256), dtype="u2")
    assert np.array_equal(read(saved(NOISE[..., 0], colormap=palette)), palette.T[NOISE[..., 0]])


def test_video_range_ycbcr_is_stretched():
    reference = (532, "2I", 6, (16, 1, 235, 1, 128, 1, 240, 1, 128, 1, 240, 1))
    samples = np.array([[(16, 128, 128), (235, 128, 128), (81, 90, 240)]], "u1")  # BT.601's black, white and red
    content = Path(saved(samples, photometric="rgb", extratags=[reference, (530, "H", 2, (1, 1))])).read_bytes()
    picture = read(tiffs.with_tag(content, "PhotometricInterpretation", 6))
    assert np.abs(picture - np.array([[(0, 0, 0), (255, 255, 255), (255, 0, 0)]])).max() <= 2


@pytest.mark.parametrize("dtype", ["u1", "u2", "i1", "i2", "i4", "i8", "f8"])
@pytest.mark.parametrize("byteorder", "<>")
def test_a_mask_keeps_its_values(dtype, byteorder):
    mask = (NOISE[..., 0] % 5).astype(dtype) - (dtype[0] == "i")
    file = io.BytesIO()
    tifffile.imwrite(file, mask, byteorder=byteorder, compression="zlib", extratags=[(274, "H", 1, 6)])
    with decode.opened(file.getvalue()) as image:
        assert np.array_equal(np.array(image), np.rot90(mask, -1))
