"""One checkpoint, one server and one browser for all the tests of a file."""

import pytest
import skimage.data
from PIL import Image

from lit_aug import Colorizer
from lit_aug.nn import PropagationNet
from tests.paint import driving


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    """The server's working folder."""
    pytest.importorskip("gradio")
    folder = tmp_path_factory.mktemp("paint")
    driving.save_checkpoint(Colorizer(PropagationNet()), folder / "model.ckpt", 32)
    (folder / "album").mkdir()
    for name in ("first.png", "neighbour.png"):
        Image.fromarray(skimage.data.camera()[::4, ::4]).save(folder / "album" / name)
    (folder / "notes.txt").write_text("no picture")
    return folder


@pytest.fixture(scope="module")
def address(folder, tmp_path_factory):
    temporary = tmp_path_factory.mktemp("temporary")
    args = ["--ckpt_path=model.ckpt", "--image_size=48", "album/first.png"]
    # Gradio would take these from the environment.
    loose = {"GRADIO_ALLOWED_PATHS": str(folder), "GRADIO_SERVER_NAME": "0.0.0.0"}
    with driving.painting(folder, *args, TMPDIR=str(temporary), **loose) as address:
        yield address
    assert [each.name for each in temporary.iterdir() if not each.name.startswith("torchinductor")] == []


@pytest.fixture(scope="module")
def browser():
    pytest.importorskip("playwright")
    if driving.CHROMIUM is None:
        pytest.skip("needs chromium on PATH")
    with driving.chromium() as browser, browser.new_context(viewport={"width": 900, "height": 700}) as context:
        yield context


@pytest.fixture
def new_tab(browser, address):
    """Opens the page. No tab may have a script error, or so much as try to load from another origin."""
    pages, requests, problems = [], [], []

    def new_tab():
        pages.append(page := browser.new_page())
        page.on("request", lambda request: requests.append(request.url.removeprefix("blob:")))
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda line: "Content Security Policy" in line.text and problems.append(line.text))
        page.goto(address)
        driving.settle(page)
        return page

    yield new_tab
    for page in pages:
        page.close()
    assert requests
    assert [url for url in requests if not url.startswith((address, "data:"))] == []
    assert problems == []
