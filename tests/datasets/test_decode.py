import struct
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import torch
from PIL import Image, ImageOps, JpegImagePlugin, PngImagePlugin

from lit_aug import DataError, InputError
from lit_aug.datasets import DemoScenes, Photos, read_image
from lit_aug.datasets.images import decode
from tests.datasets.folders import png, save_photo


def pixels(picture):
    return torch.from_numpy(np.array(picture)).permute(2, 0, 1)


@pytest.mark.parametrize(
    ("name", "picture", "shown"),
    [
        ("deep.png", Image.fromarray(np.full((4, 4), 100 * 257, np.uint16)), (100, 100, 100)),
        ("cmyk.jpg", Image.new("CMYK", (4, 4), (0, 255, 255, 0)), (255, 0, 0)),
        ("palette.png", Image.new("RGB", (4, 4), (10, 200, 30)).quantize(), (10, 200, 30)),
        ("alpha.png", Image.new("RGBA", (4, 4), (0, 0, 0, 51)), (204, 204, 204)),
        ("grey.jpg", Image.new("L", (4, 4), 70), (70, 70, 70)),
    ],
)
def test_every_kind_has_three_channels_and_the_right_tones(name, picture, shown):
    picture.save(name)
    expected = torch.tensor(shown, dtype=torch.uint8).view(3, 1, 1).expand(3, 4, 4)
    torch.testing.assert_close(read_image(name), expected, atol=1, rtol=0)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize("orientation", [3, 6, 7])
def test_pictures_come_upright(photos, orientation, suffix):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(photos[0].permute(1, 2, 0).numpy()).save(name := f"turned.{suffix}", exif=exif)
    with Image.open(name) as saved:
        upright = ImageOps.exif_transpose(saved)
    assert torch.equal(read_image(name), pixels(upright))
    half = pixels(upright.resize((upright.width // 2, upright.height // 2), Image.Resampling.BILINEAR))
    assert (read_image(name, load_size=20).float() - half).abs().mean() < 8


def test_a_truncated_file_is_named():
    path = save_photo("cut.jpg", size=(200, 200))
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(DataError, match="cut.jpg cannot be read"):
        read_image(path)


def test_the_fingerprint_follows_names_and_labels_but_not_the_root():
    variants = [(["ab", "c"], [0, 1]), (["a", "bc"], [0, 1]), (["ab", "c"], [1, 0]), (["ab", "c"], None)]
    assert len({Photos(*variant).fingerprint() for variant in variants}) == 4
    assert Photos(*variants[0], root="here").fingerprint() == Photos(*variants[0], root="there").fingerprint()


def test_demo_scenes_repeat_and_no_split_shares_one():
    first = {split: DemoScenes(split, image_size=16)[7][0] for split in ("train", "val", "test")}
    assert torch.equal(first["train"], DemoScenes("train", image_size=16, labelled=False)[7])
    assert len({image.numpy().tobytes() for image in first.values()}) == 3


@pytest.mark.parametrize(
    ("depth", "colour_type", "row", "transparent", "shown"),
    [
        (2, 0, bytes([0b01100000]), (1,), (170,) * 3),
        (4, 0, bytes([0x35]), (3,), (85,) * 3),
        (16, 0, struct.pack(">2H", 0x1234, 0x1235), (0x1234,), (18,) * 3),
        (
            16,
            2,
            struct.pack(">6H", 0x1234, 0x5678, 0x2040, 0x3434, 0x7878, 0x4040),
            (0x1234, 0x5678, 0x2040),
            (52, 120, 64),
        ),
    ],
)
def test_a_transparent_colour_shows_the_background_at_every_depth(depth, colour_type, row, transparent, shown):
    path = png("keyed.png", (2, 1), depth, colour_type, [row], tRNS=struct.pack(f">{len(transparent)}H", *transparent))
    assert read_image(path, value_range="dtype")[:, 0].T.tolist() == [[255, 255, 255], list(shown)]


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "AVIF", "BMP", "GIF", "TIFF"])
def test_the_content_decides_the_format(kind):
    Image.new("RGB", (9, 7), (200, 100, 50)).save("photo.JPG", kind, progressive=True)
    assert (read_image("photo.JPG").permute(1, 2, 0) - torch.tensor([200, 100, 50])).abs().max() <= 3


@pytest.mark.parametrize("kind", ["GIF", "PNG", "WEBP", "TIFF", "MPO"])
def test_frames_are_never_dropped_but_a_phones_preview_is(kind):
    Image.new("RGB", (8, 8), "red").save("a", kind, save_all=True, append_images=[Image.new("RGB", (8, 8), "blue")])
    if kind == "MPO":
        assert read_image("a")[0].min() > 250
        return
    with pytest.raises(DataError, match="a cannot be read: it has several"):
        read_image("a")


def test_broken_metadata_does_not_hide_the_picture():
    Image.new("RGB", (4, 2), "red").save("odd.png", exif=b"Exif\0\0not a TIFF header")
    assert read_image("odd.png").shape == (3, 2, 4)


@pytest.mark.parametrize(
    ("chunk", "head"), [("iCCP", b"scanner\0\0"), ("zTXt", b"notes\0\0"), ("iTXt", b"XML:com.adobe.xmp\0\1\0\0\0")]
)
def test_large_metadata_is_no_damage(chunk, head):
    usual = PngImagePlugin.MAX_TEXT_CHUNK
    path = png("a.png", (1, 1), 8, 2, [b"\1\2\3"], **{chunk: head + zlib.compress(b"x" * 70 * 2**20, 1)})
    assert read_image(path).flatten().tolist() == [1, 2, 3]
    assert usual == PngImagePlugin.MAX_TEXT_CHUNK


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF"])
def test_trailing_bytes_change_nothing(kind):
    Image.open(save_photo("a.png")).save("plain", kind)
    Path("longer").write_bytes(Path("plain").read_bytes() + b"a motion photo's video" * 50)
    assert torch.equal(read_image("longer"), read_image("plain"))


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
def test_an_orientation_counts_beside_a_tag_that_pillow_cannot_write_back(suffix):
    entries = struct.pack("<HHIH2x", 274, 3, 1, 6) + struct.pack("<HHI4s", 282, 2, 4, b"abc")  # text for a number
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + entries + bytes(4)
    Image.new("RGBA" if suffix == "png" else "RGB", (101, 100)).save(name := f"a.{suffix}", exif=exif)
    assert read_image(name).shape == (3, 101, 100)
    small, full = decode.read_with_size(name, 10)
    assert (small.size, full) == ((10, 10), (100, 101))


def test_a_lossless_jpeg_is_read_at_any_size(photos):
    Path("a.jpg").write_bytes(
        imagecodecs.jpeg8_encode(array := photos[0].permute(1, 2, 0).contiguous().numpy(), lossless=True)
    )
    Image.fromarray(array).save("a.png")
    for size in (None, 8):
        assert torch.equal(read_image("a.jpg", load_size=size), read_image("a.png", load_size=size))


def test_a_large_jpeg_is_decoded_small(monkeypatch):
    save_photo("large.jpg", size=(800, 640))
    decoded, load = [], JpegImagePlugin.JpegImageFile.load
    monkeypatch.setattr(JpegImagePlugin.JpegImageFile, "load", lambda self: decoded.append(self.size) or load(self))
    assert read_image("large.jpg", load_size=64).shape == (3, 64, 80)
    assert set(decoded) == {(100, 80)}


@pytest.mark.parametrize("side", [18_000, 100_000])
def test_too_many_pixels_are_refused_from_the_header(side):
    usual = Image.MAX_IMAGE_PIXELS
    with pytest.raises(DataError, match="huge.png is too large.*300,000,000 pixels"):
        read_image(png("huge.png", (side, side), 8, 2, []))
    assert usual == Image.MAX_IMAGE_PIXELS


@pytest.mark.filterwarnings("error")
def test_a_phones_200_megapixels_are_read():
    whole = bytearray(save_photo("phone.jpg", size=(16, 16)).read_bytes())
    frame = whole.index(b"\xff\xc0") + 5
    whole[frame : frame + 4] = struct.pack(">2H", 12240, 16320)  # the decoder fills in the missing blocks
    Path("phone.jpg").write_bytes(whole)
    assert read_image("phone.jpg", load_size=96).shape == (3, 96, 128)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "it is empty"),
        (b"<html>", "damaged, or not an image"),
        (b"\0\0\0\x18ftypheic" + bytes(20), "HEIC"),
        (b"v/1\x01" + bytes(20), "if it is sound, convert it"),
        (b"\xff\xd8\xff\xf7\0\x0b", "kind of JPEG that is not supported"),
        (b"\xff\xd8\xff\xc3\0\x0b\x10" + bytes(8), "JPEG .*16-bit"),
        (b"II*\0" + bytes(20), "damaged"),
    ],
)
def test_an_unreadable_file_says_why(content, cause):
    Path("a.jpg").write_bytes(content)
    with pytest.raises(DataError, match=f"a.jpg cannot be read: .*{cause}"):
        read_image("a.jpg")


def test_real_files_look_as_another_decoder_shows_them(real_data):
    cv2 = pytest.importorskip("cv2")
    folder = real_data / "formats"
    paths = [*folder.glob("pngsuite/*.png"), *folder.glob("pillow/*.*")]
    assert len(paths) > 45
    for path in paths:
        if path.name == "multipage.tiff":
            with pytest.raises(DataError, match="several pages"):
                read_image(path)
            continue
        if path.name != "16bit.cropped.tif":  # which has 10 bits
            assert torch.equal(read_image(path), read_image(path, value_range="dtype"))
        samples = np.atleast_3d(cv2.imread(str(path), cv2.IMREAD_UNCHANGED))
        samples = samples / np.iinfo(samples.dtype).max
        alpha = samples[..., 3:] if samples.shape[2] == 4 else 1
        shown = 255 * (samples[..., 2::-1] * alpha + 1 - alpha)
        assert np.abs(read_image(path, value_range="dtype").permute(1, 2, 0).numpy() - shown).max() <= 2.5, path

    upright = read_image(folder / "exif/Landscape_1.jpg", load_size=100).float()
    for number in (6, 7):
        assert (read_image(folder / f"exif/Landscape_{number}.jpg", load_size=100) - upright).abs().mean() < 3
    with pytest.raises(DataError, match="testorig12.jpg.*JPEG .*12-bit"):
        read_image(folder / "mozjpeg/testorig12.jpg")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Photos("photos/"), "paths must be a list of files"),
        (lambda: Photos(["a.png", "b.png"], [0]), "one entry for each of the 2 paths"),
        (lambda: Photos(["a.png", "b.png"], [0.5, 1.5]), "labels must be whole numbers"),
        (lambda: Photos(["a.png"], load_size=0), "load_size must be at least 1"),
        (lambda: read_image(save_photo("a.png"), load_size=0), "load_size must be at least 1"),
    ],
)
def test_an_argument_that_would_be_misread_is_refused(call, message):
    with pytest.raises(InputError, match=message):
        call()
