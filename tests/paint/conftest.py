"""One checkpoint and one server for all the tests, and for each test a browser that has kept nothing."""

import contextlib
from urllib.parse import urlsplit

import pytest
import skimage.data
from PIL import Image

from lit_aug import Colorizer
from lit_aug.nn import PropagationNet
from tests.paint import driving


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    """The server's working folder."""
    pytest.importorskip("fastapi")
    pytest.importorskip("uvicorn")
    folder = tmp_path_factory.mktemp("paint")
    driving.save_checkpoint(Colorizer(PropagationNet()), folder / "model.ckpt", 32)
    (folder / "album").mkdir()
    exif = Image.Exif()
    exif[315] = "a private remark"
    Image.fromarray(skimage.data.astronaut()).convert("L").save(folder / "album/first.png", exif=exif)
    Image.fromarray(skimage.data.camera()[::4, ::4]).save(folder / "album/neighbour.png")
    (folder / "notes.doc").write_text("no picture")
    return folder


@pytest.fixture(scope="session")
def address(folder, tmp_path_factory):
    """The server must leave no file behind."""
    temporary, before = tmp_path_factory.mktemp("temporary"), set(folder.rglob("*"))
    with driving.painting(folder, *driving.SMALL_MODEL, "album/first.png", TMPDIR=str(temporary)) as address:
        yield address
    assert [each.name for each in temporary.iterdir() if not each.name.startswith("torchinductor")] == []
    assert set(folder.rglob("*")) == before


@pytest.fixture(scope="module")
def browser():
    pytest.importorskip("playwright")
    if driving.CHROMIUM is None:
        pytest.skip("needs chromium on PATH")
    with driving.chromium() as browser:
        yield browser


@pytest.fixture
def new_profile(browser):
    """Makes tabs that share a storage. None may have a script error, or so much as try to load from another origin."""
    origins, problems = [], []

    def new_profile(**options):
        profile = stack.enter_context(browser.new_context(**{"viewport": {"width": 1000, "height": 800}} | options))
        origins.append(own := set())
        profile.on("request", lambda request: own.add(urlsplit(request.url.removeprefix("blob:")).netloc))
        profile.on("weberror", lambda error: problems.append(error.error))
        profile.on("console", lambda line: "Content Security Policy" in line.text and problems.append(line.text))
        return profile

    with contextlib.ExitStack() as stack:
        yield new_profile
    assert [len(own) for own in origins] == [1] * len(origins)
    assert problems == []


@pytest.fixture
def page(new_profile, address):
    """A tab with the astronaut, 512 pixels square."""
    return driving.new_tab(new_profile(), address)
