"""The real command, in a real browser."""

import http.client
import itertools
import math
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pytest
import skimage.data
from PIL import ExifTags, Image

from tests.cli.runs import csv_rows, lit_aug
from tests.paint.driving import settle, stroke, upload

pytestmark = pytest.mark.slow

PREVIEW = "async (image) => new Uint8Array(await (await fetch(image.src)).arrayBuffer()).join()"
HAS_MARKS = "(canvas) => canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height).data.some(Boolean)"


def preview(page):
    settle(page)
    return hash(page.eval_on_selector("#preview", PREVIEW))


def download(page, button):
    with page.expect_download() as started:
        page.click(button)
    started.value.save_as(name := started.value.suggested_filename)
    return name


def hints(page):
    return [(int(row["x"]), int(row["y"]), row["color"]) for row in csv_rows(download(page, "#save-hints"))]


def ask(address, path, method="GET", body=None, **headers):
    connection = http.client.HTTPConnection(urlsplit(address).netloc)
    try:
        connection.request(method, path, body, headers)
        response = connection.getresponse()
        return response.status, response.read()
    finally:
        connection.close()


def test_from_upload_to_download(new_tab, folder):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(skimage.data.coffee()).convert("L").save("café.jpg", exif=exif)
    page = new_tab()
    upload(page, "café.jpg")
    assert page.inner_text("#status") == "café.jpg · 400 × 600 · 0 strokes"  # noqa: RUF001
    plain = preview(page)

    page.fill("#color", "#ff0000")
    stroke(page, (0.25, 0.25))
    page.click("text=Grass")
    stroke(page, (0.5, 0.8), (1.2, 0.8))  # which leaves the picture
    painted, (click, *line) = preview(page), hints(page)
    assert painted != plain
    assert click == (pytest.approx(100, abs=2), pytest.approx(150, abs=2), "#ff0000")
    assert {color for _, _, color in line} == {"#6a9a3a"}
    assert 390 <= line[-1][0] < 400
    assert max(math.dist(one[:2], other[:2]) for one, other in itertools.pairwise(line)) < 400 / 48

    assert page.eval_on_selector("#hints", HAS_MARKS)
    page.uncheck("#show")
    assert not page.eval_on_selector("#hints", HAS_MARKS)

    stroke(page, (0.1, 0.5), (0.4, 0.6))
    page.click("#undo")
    assert preview(page) == painted
    page.click("#clear")
    assert preview(page) == plain
    page.keyboard.press("Control+z")
    assert hints(page) == [click, *line]

    picture = np.array(Image.open(download(page, "#save-picture")))
    assert picture.shape == (600, 400, 3)
    assert picture[150, 100, 0] > picture[150, 100, 1]
    settings = ["--ckpt_path", folder / "model.ckpt", "--image_size=48"]
    lit_aug("colorize", "café.jpg", "--hints=café-hints.csv", *settings)
    assert np.array_equal(picture, np.array(Image.open("colorized/café.png")))


def test_quick_strokes_bad_files_and_other_tabs_lose_no_hint(new_tab, folder):
    page, other = new_tab(), new_tab()
    plain = preview(other)
    page.bring_to_front()
    for tenth in range(1, 10):
        stroke(page, (tenth / 10, 0.5))
    painted, points = preview(page), hints(page)
    assert [round(x / 12.8) for x, _, _ in points] == list(range(1, 10))
    stroke(page, (0.5, 0.1))
    page.click("#undo")
    assert preview(page) == painted != plain  # so it had all nine

    Image.new("1", (11_000, 11_000)).save("wide.png")
    Path("cut.png").write_bytes((folder / "album/first.png").read_bytes()[:2000])
    with Path("heavy.tif").open("wb") as file:
        file.truncate(200_000_001)
    for path, words in [
        (folder / "notes.txt", "notes.txt cannot be read"),
        ("cut.png", "cut.png cannot be read"),
        ("wide.png", "wide.png is too large"),
        ("heavy.tif", "heavy.tif is too large"),
    ]:
        upload(page, path)
        assert page.is_visible("#message")
        assert words in page.inner_text("#message")
    assert (preview(page), hints(page)) == (painted, points)
    assert (preview(other), hints(other)) == (plain, [])

    # The other tab opens so many photographs that the server drops this one's.
    upload(page, folder / "album/neighbour.png")
    for _ in range(4):
        upload(other, folder / "album/first.png")
    stroke(page, (0.5, 0.5))
    assert preview(page) != plain
    assert page.is_hidden("#message")


@pytest.mark.parametrize("name", ["model.ckpt", "notes.txt", "album/neighbour.png", "album/first.png"])
def test_no_file_is_served(address, folder, name):
    whole = folder / name
    starts = ["/", "/file=", "/gradio_api/file=", "/gradio_api/file/", "/paint/", "/static/", "/assets/", "/svelte/"]
    for start, path in itertools.product(starts, [name, whole, "../" * 20 + str(whole)[1:]]):
        status, body = ask(address, f"{start}{path}")
        assert status in (403, 404), f"{start}{path}"
        assert whole.read_bytes() not in body


def test_only_the_page_is_answered(address):
    assert ask(address, "/", Host="localhost")[0] == 200
    assert ask(address, "/", Host="another.example")[0] == 403
    assert ask(address, "/gradio_api/upload", "POST")[0] == 404
    assert ask(address, "/paint/photo?name=a.png", "POST")[0] == 405
    assert b'"analytics_enabled":false' in ask(address, "/config")[1]


def test_the_server_has_its_own_limit_on_bytes(address):
    status, body = ask(address, "/paint/photo?name=a.png", "PUT", [bytes(10**6)] * 200 + [b"0"])
    assert (status, b"a.png is too large" in body) == (400, True)
