import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

from lit_aug import DataError
from lit_aug.datasets import DemoScenes, Photos, read_image
from tests.datasets.folders import save_photo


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
    assert (read_image(name, 20).float() - half).abs().mean() < 8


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
    first = {split: DemoScenes(split, 16)[7][0] for split in ("train", "val", "test")}
    assert torch.equal(first["train"], DemoScenes("train", 16, labelled=False)[7])
    assert len({image.numpy().tobytes() for image in first.values()}) == 3
