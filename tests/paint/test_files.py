"""Opening and downloading, with the real command in a real browser."""

import itertools
import math
import shutil
from pathlib import Path

import numpy as np
import pytest
import skimage.data
from PIL import ExifTags, Image

from tests.cli.runs import lit_aug
from tests.paint.driving import new_tab, reload, settle, stroke, upload, zoom
from tests.paint.reading import GRASS, RED, SKY, colors, download, hints, message, name, pick, preview

pytestmark = pytest.mark.slow


def drop(page, *paths):
    """As from a file manager."""
    session = page.context.new_cdp_session(page)
    data = {"items": [], "files": [str(Path(path).resolve()) for path in paths], "dragOperationsMask": 1}
    for kind in ("dragEnter", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", {"type": kind, "x": 300, "y": 400, "data": data})
    settle(page)


def assert_as_colorize(page, folder, photo):
    picture, table = np.array(Image.open(download(page, "#save-picture"))), download(page, "#save-hints")
    lit_aug("colorize", photo, "--hints", table, "--ckpt_path", folder / "model.ckpt", "--image_size=48")
    assert np.array_equal(picture, np.array(Image.open(f"colorized/{Path(photo).stem}.png")))
    return picture


def test_from_upload_to_download(page, folder):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(skimage.data.coffee()).convert("L").save("café.jpg", exif=exif)
    upload(page, "café.jpg")
    assert page.inner_text("#status") == "café.jpg · 400 × 600 · 0 strokes"  # noqa: RUF001
    plain = preview(page)

    page.fill("#color", "#ff0000")
    stroke(page, (100, 150))
    pick(page, GRASS)
    stroke(page, (200, 480), (440, 480))  # which leaves the picture
    click, *line = hints(page)
    assert preview(page) != plain
    assert click[:3] == (pytest.approx(100, abs=0.1), pytest.approx(150, abs=0.1), "#ff0000")
    assert {hint[2:] for hint in line} == {(GRASS, click.size)}
    assert 400 - click.size < line[-1].x < 400
    assert max(math.dist(one[:2], other[:2]) for one, other in itertools.pairwise(line)) <= click.size / 2

    zoom(page, (200, 300), 3)
    stroke(page, (190, 300), (210, 305))
    picture = assert_as_colorize(page, folder, "café.jpg")
    assert picture.shape == (600, 400, 3)
    assert picture[150, 100, 0] > picture[150, 100, 1]


@pytest.mark.parametrize("way", ["hints button", "photograph button", "drop"])
def test_the_downloaded_hints_come_back(page, way):
    stroke(page, (100, 100), (200, 150))
    pick(page, RED)
    stroke(page, (300, 300))
    painted, status = (hints(page), preview(page)), page.inner_text("#status")
    table = shutil.copy("first-hints.csv", "first-hints (1).csv")
    page.click("#clear")
    stroke(page, (400, 50))
    before = hints(page)
    if way == "drop":
        drop(page, table)
    else:
        with page.expect_file_chooser() as chooser:
            page.click("#open-hints" if way == "hints button" else "#open")
        chooser.value.set_files(table)
    assert (hints(page), preview(page)) == painted
    assert page.inner_text("#status") == status
    page.click("#messages >> text=Undo")
    assert (hints(page), message(page)) == (before, "")


def test_a_hint_on_the_corner_comes_back(page):
    stroke(page, (0.4, 0.7))
    painted = hints(page)
    page.click("#clear")
    upload(page, "first-hints.csv")
    assert hints(page) == painted != []


def test_old_hints_stay_without_a_size(page, folder):
    Path("old.csv").write_text("X;Y;Colour\n10,5;20;teal\n300;400;200 50 43\n", encoding="utf-16")
    upload(page, "old.csv")
    page.click("text=Recolour")
    stroke(page, (300, 400))
    page.click("text=Brush")
    stroke(page, (200, 200))
    reload(page)
    *old, new = hints(page)
    assert old == [(10.5, 20, "#008080", None), (300, 400, SKY, None)]
    assert new.size > 1
    assert_as_colorize(page, folder, folder / "album/first.png")


@pytest.mark.parametrize("order", ["together", "hints first", "photograph first"])
def test_an_albums_hints_and_their_photograph(page, folder, order):
    point = '[{"x": 5, "y": 6, "color": "red", "size": 2}]'
    Path("album.json").write_text(f'{{"a.png": {point.replace("red", "blue")}, "album/Neighbour.png": {point}}}')
    files = ["album.json", folder / "album/neighbour.png"]
    if order == "together":
        drop(page, *files)
    elif order == "hints first":
        drop(page, files[0])
        assert "has hints for a.png, but none for first.png" in message(page)
        drop(page, files[1])
    else:
        drop(page, files[1])
        drop(page, files[0])
    assert (name(page), hints(page), message(page)) == ("neighbour.png", [(5, 6, "#ff0000", 2)], "")


def test_hints_before_any_photograph(page, folder):
    page.once("dialog", lambda dialog: dialog.accept())
    page.click(".forget")
    Path("a.csv").write_text("x,y,color\n5,6,red\n")
    upload(page, "a.csv")
    assert message(page) == "Now open the photograph for a.csv."
    upload(page, folder / "album/neighbour.png")
    assert (colors(page), message(page)) == (["#ff0000"], "")


def test_hints_that_fit_the_wrong_photograph_move_to_their_own(page, folder):
    stroke(page, (100, 100))
    Path("neighbour-hints.csv").write_text("x,y,color\n5,6,red\n")
    upload(page, "neighbour-hints.csv")
    upload(page, folder / "album/neighbour.png")
    assert colors(page) == ["#ff0000"]
    upload(page, folder / "album/first.png")
    assert colors(page) == [SKY]


def test_bad_files_lose_nothing(page, folder):
    stroke(page, (100, 100))
    painted = hints(page), preview(page)
    Image.new("1", (11_000, 11_000)).save("wide.png")
    Path("cut.png").write_bytes((folder / "album/first.png").read_bytes()[:2000])
    with Path("heavy.tif").open("wb") as file:
        file.truncate(200_000_001)
    Image.new("F", (8, 8), 900.0).save("deep.tif")
    Path("outside.csv").write_text("x,y,color\n5,5,red\n512,5,red\n")
    Path("empty.csv").write_text("x,y,color\n")
    Path("mauvish.csv").write_text("x,y,color\n5,5,mauvish\n")
    Path("twins.csv").write_text("x,y,color,file\n5,5,red,a/first.png\n9,9,red,b/first.png\n")
    for paths, words in [
        ([folder / "notes.doc"], "notes.doc cannot be read"),
        (["cut.png"], "cut.png cannot be read"),
        (["wide.png"], "wide.png is too large"),
        (["heavy.tif"], "heavy.tif is too large"),
        (["deep.tif"], "save it with 8 bits"),
        (["cut.png", "wide.png"], "one photograph"),
        (["outside.csv"], "line 3: x=512, y=5 is outside first.png, which is 512 wide"),
        (["empty.csv"], "empty.csv has no hints"),
        (["mauvish.csv"], "line 2: color must be"),
        (["twins.csv"], "has hints for both"),
    ]:
        upload(page, *paths)
        assert words in message(page)
        assert "Pillow" not in message(page)
    upload(page, folder / "album/neighbour.png", by="#hints-file")
    assert "takes hints only as CSV or JSON" in message(page)
    drop(page, folder / "album")
    assert "album cannot be read" in message(page)
    assert (hints(page), preview(page)) == painted
    stroke(page, (200, 200))
    assert message(page) == ""


def test_names_stay_text(page, folder):
    marked = "<img src=x onerror=alert(1)> & #?%41"
    upload(page, shutil.copy(folder / "album/neighbour.png", f"{marked}.png"))
    upload(page, shutil.copy(folder / "notes.doc", f"{marked}.jpg"))
    assert name(page) == f"{marked}.png"
    assert f"{marked}.jpg cannot be read" in message(page)
    assert marked in page.inner_text("#kept")
    assert page.locator("img").count() == 0


def test_a_photograph_that_the_server_dropped_and_the_disk_lost(page, new_profile, address):
    Image.fromarray(skimage.data.coins()).save("coins.png")
    upload(page, "coins.png")
    plain = preview(page)
    Path("coins.png").unlink()
    other = new_tab(new_profile(), address)
    for grey in range(4):
        Image.new("L", (40, 30), grey).save("other.png")
        upload(other, "other.png")
    stroke(page, (100, 100))
    assert preview(page) != plain
    assert message(page) == ""
