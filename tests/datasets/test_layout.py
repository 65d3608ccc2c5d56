import os
import shutil
from pathlib import Path

import pytest
from PIL import Image

from lit_aug import ClassificationDataModule, DataError
from lit_aug.datasets.listing.files import image_files
from lit_aug.datasets.listing.layout import Entry
from tests.datasets.folders import listed_files, save_photo

pytestmark = pytest.mark.filterwarnings("error")


def folder_of(*names):
    photo = save_photo("photo.png")
    for name in names:
        Path("data", name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(photo, Path("data", name))
    return Path("data").absolute()


@pytest.mark.parametrize("val", ["val", "Valid", "VALIDATION"])
def test_splits_have_any_case_and_classes_any_script(val):
    root = folder_of("Train/猫 と犬/deep/er/жёлтый цвет.PNG", f"{val}/cafe\u0301/a.png", "TEST/x/a.png")
    assert listed_files(root) == {
        "train": [Entry("Train/猫 と犬/deep/er/жёлтый цвет.PNG", "猫 と犬")],
        "val": [Entry(f"{val}/cafe\u0301/a.png", "café")],
        "test": [Entry("TEST/x/a.png", "x")],
    }


def test_clutter_is_neither_a_sample_nor_a_class():
    hidden = ".ipynb_checkpoints/a.png", "__MACOSX/cat/._a.png", "cat/._a.png", "cat/@eaDir/a.png", "#recycle/a.png"
    root = folder_of("cat/a.png", "cat/a.png.bak", "cat/a.png~", *hidden)
    for name in ("cat/Thumbs.db", "cat/desktop.ini", "cat/a.json", "LICENSE"):
        (root / name).write_text("BMW")
    os.mkfifo(root / "cat/pipe.png")
    assert listed_files(root) == {"train": [Entry("cat/a.png", "cat")]}


def test_an_image_without_its_extension_is_found():
    assert image_files(folder_of("a", "b.jpg_large", "c.php")) == ["a", "b.jpg_large", "c.php"]


def test_links_are_followed_but_not_round_a_loop():
    root = folder_of("cat/a.png")
    save_photo("elsewhere/b.png")
    links = {"dog": "../elsewhere", "cat/c.png": "a.png", "cat/self": ".", "cat/up": "..", "cat/above": "../.."}
    for name, target in links.items():
        (root / name).symlink_to(target)
    assert image_files(root) == ["cat/a.png", "cat/c.png", "dog/b.png"]
    (root / "bird").symlink_to("unmounted")
    with pytest.raises(DataError, match="bird cannot be listed: it is a link that leads nowhere"):
        image_files(root)


def test_formats_that_cannot_be_read_are_listed():
    root = folder_of("a.png")
    for name in ("b.HEIC", "c.heic", "e"):
        (root / name).write_bytes(b"\0\0\0\x18ftypheic")
    (root / "d.cr2").write_bytes(b"II*\0\x10\0\0\0CR")
    assert image_files(root) == ["a.png", "b.HEIC", "c.heic", "d.cr2", "e"]


@pytest.mark.parametrize("name", ["dog/b.heic", "dog/b.svg", "fox/b.dcm", "dog/link.png"])
def test_a_picture_that_cannot_be_read_is_damaged(name):
    root = folder_of("cat/a.png", "dog/a.png")
    (root / "cat/notes.txt").symlink_to("nowhere")
    (root / name).parent.mkdir(exist_ok=True)
    if "link" in name:
        (root / name).symlink_to("nowhere")
    else:
        (root / name).write_bytes(bytes(200))
    with pytest.raises(DataError, match=name):
        ClassificationDataModule(root, val_fraction=0).source("train")
    data = ClassificationDataModule(root, val_fraction=0, on_error="skip", num_workers=0, batch_size=3)
    with pytest.warns(UserWarning, match="Skipped"):
        assert [len(labels) for _, labels in data.batches("train")] == [2]
    assert [name in str(each) for each in data.skipped] == [True]


def test_content_decides_whatever_the_name():
    picture, folder = Image.new("RGB", (8, 8)), Path("odd")
    folder.mkdir()
    readable = {"a": "PPM", "b": "JPEG2000", "c.HEIC": "JPEG", "d.jpf": "JPEG2000", "e.raw": "PNG"}
    for name, kind in readable.items():
        picture.save(folder / name, kind)
    picture.save(folder / "f", "TIFF", big_tiff=True)
    picture.save(folder / "raw.nef", "TIFF")
    (folder / "IM001").write_bytes(bytes(128) + b"DICM")
    (folder / "notes").write_text("P1 is the first plot")
    (folder / "cars").write_text("BMW, and others")
    assert image_files(folder) == ["IM001", *readable, "f", "raw.nef"]
