import io
import itertools
import random
import struct
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

from lit_aug import DataError
from lit_aug.datasets import read_image
from lit_aug.datasets.images import decode
from tests.datasets import tiffs

NOISE = np.random.default_rng(0).integers(256, size=(21, 35, 3), dtype=np.uint8)


def saved(array, **options):
    tifffile.imwrite("a.tif", array, **options)
    return "a.tif"


def read(source, value_range=None):
    return np.asarray(decode.read_picture(source, value_range=value_range))


def assert_right(kind, layout):
    layout = dict(layout)
    content, expected = tiffs.make(*kind, **layout)
    Path("a.tif").write_bytes(content)
    if 0 in kind[3]:
        with pytest.raises(DataError, match=f"it has {tiffs.COLOURS[kind[0]] + len(kind[3])} bands"):
            read("a.tif")
        return
    value_range = tiffs.full_range(*kind[1:3]) if kind[1] in ("u4", "i4") else None
    picture, size = decode.read_with_size("a.tif", None, value_range=value_range)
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


@pytest.mark.parametrize("compression", ["jpeg", "webp", "png", "jpeg2000", "lerc"])
@pytest.mark.parametrize("options", [{}, {"tile": (16, 16)}, {"bigtiff": True, "byteorder": ">"}], ids=str)
def test_image_codecs_give_what_tifffile_does(photos, compression, options):
    path = saved(photos[0].permute(1, 2, 0).numpy(), compression=compression, photometric="rgb", **options)
    assert np.abs(read(path).astype(int) - tifffile.imread(path)).max() <= 1


@pytest.mark.parametrize("compression", ["group3", "group4", "tiff_ccitt"])
def test_a_fax_is_read(compression):
    Image.fromarray(NOISE[..., 0] > 128).save("a.tif", compression=compression)
    assert np.array_equal(read("a.tif")[..., 0], 255 * (NOISE[..., 0] > 128))


@pytest.mark.parametrize("compression", [None, "tiff_lzw", "tiff_adobe_deflate", "packbits", "jpeg"])
@pytest.mark.parametrize("mode", ["1", "L", "P", "RGB", "CMYK", "YCbCr", "LAB"])
def test_what_pillow_writes_is_read_as_pillow_reads_it(photos, mode, compression):
    if compression == "jpeg" and mode in ("1", "P", "LAB"):
        pytest.skip("JPEG does not hold these")
    picture = Image.fromarray(photos[0].permute(1, 2, 0).numpy()).convert(mode)
    picture.save("a.tif", compression=compression)
    expected = Image.open("a.tif") if compression == "jpeg" else picture
    assert np.abs(read("a.tif").astype(int) - np.asarray(expected.convert("RGB"))).max() <= 1


@pytest.mark.parametrize(
    ("samples", "options"),
    [
        (NOISE.transpose(2, 0, 1), {"photometric": "minisblack"}),
        (NOISE.transpose(2, 0, 1), {"photometric": "minisblack", "metadata": None}),
        (NOISE.transpose(2, 0, 1), {"photometric": "minisblack", "truncate": True}),
        (NOISE.transpose(2, 0, 1), {"imagej": True, "truncate": True}),
        (NOISE.transpose(2, 0, 1), {"photometric": "minisblack", "ome": True}),
        (NOISE.transpose(2, 0, 1), {"photometric": "minisblack", "volumetric": True, "tile": (16, 16)}),
        (np.dstack([NOISE, NOISE]), {}),  # which tifffile saves as a page for each row
    ],
)
def test_pages_and_slices_are_never_dropped(samples, options):
    content = Path(saved(samples, **options)).read_bytes()
    with pytest.raises(DataError, match="a.tif cannot be read: it has several pages or slices"):
        read("a.tif")
    with pytest.raises(DataError, match="several pages"), decode.opened(content):  # nor those of a mask
        pass


def test_a_raw_files_thumbnail_does_not_stand_in_for_it():
    with tifffile.TiffWriter("a.dng") as writer:
        writer.write(NOISE[::4, ::4], subfiletype=1, subifds=1)
        writer.write(NOISE[..., 0], photometric="cfa")
    with pytest.raises(DataError, match="interpretation CFA"):
        read("a.dng")


@pytest.mark.parametrize("subifds", [None, 1])
def test_a_pyramid_gives_its_base(subifds):
    with tifffile.TiffWriter("a.tif") as writer:
        writer.write(NOISE, subifds=subifds)
        writer.write(NOISE[::2, ::2], subfiletype=1)
    assert np.array_equal(read("a.tif"), NOISE)


@pytest.mark.parametrize(("dtype", "opaque"), [("u2", 255), ("u2", 4095), ("f4", 255)])
def test_an_alpha_on_another_scale_does_not_turn_the_picture_white(dtype, opaque):
    samples = np.dstack([NOISE, np.full(NOISE.shape[:2], opaque)]).astype(dtype)
    with pytest.raises(DataError, match=f"marked as alpha, but reaches {opaque}"):
        read(saved(samples, photometric="rgb"), (0, 255))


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
        read_image(path, value_range=(0, 255))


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
    assert np.array_equal(
        read(content.replace(struct.pack("<H", 65000), struct.pack("<H", tag[0]), 1), (0, 255)), NOISE
    )


@pytest.mark.parametrize("dtype", ["u1", "f8"])
def test_a_thumbnail_in_front_is_passed_over(dtype):
    with tifffile.TiffWriter("a.tif") as writer:
        writer.write(NOISE[::4, ::4], subfiletype=1)
        writer.write(NOISE.astype(dtype), photometric="rgb")
    assert np.array_equal(read("a.tif", (0, 255)), NOISE)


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


def test_an_unmarked_fourth_band_is_not_taken_for_alpha():
    cv2 = pytest.importorskip("cv2")
    cv2.imwrite("a.tif", np.dstack([NOISE[..., ::-1], np.full_like(NOISE[..., 0], 255)]))
    assert np.array_equal(read("a.tif"), NOISE)
    cv2.imwrite("a.tif", np.dstack([NOISE, NOISE[..., 0]]))
    with pytest.raises(DataError, match="a.tif cannot be read: its fourth band is not marked"):
        read("a.tif")
