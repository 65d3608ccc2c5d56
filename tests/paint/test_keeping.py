"""Work is not lost."""

from urllib.parse import urlsplit

import pytest

from tests.paint.driving import SMALL_MODEL, new_tab, painting, reload, settle, stroke, upload
from tests.paint.reading import GRASS, RED, SKY, colors, download, hints, hints_now, message, name, pick, preview

pytestmark = pytest.mark.slow

STORED = """async () => {
    const result = (request) => new Promise((done) => (request.onsuccess = () => done(request.result)));
    const database = await result(indexedDB.open("lit-aug-paint"));
    const all = [...database.objectStoreNames].map((each) => database.transaction(each).objectStore(each).getAll());
    return JSON.stringify([await Promise.all(all.map(result)), { ...localStorage }, { ...sessionStorage }]);
}"""


def dots(page, *chosen):
    """A hint of each colour, at a place of its own."""
    for color in chosen:
        pick(page, color)
        stroke(page, (20 + 40 * [SKY, GRASS, RED].index(color), 60))


@pytest.mark.parametrize("way", ["reload", "back", "forward", "closing"])
@pytest.mark.parametrize("photo", ["first.png", "neighbour.png"])
def test_the_work_and_its_undo_go_on(page, address, folder, way, photo):
    if photo != "first.png":
        upload(page, folder / "album" / photo)
    dots(page, SKY, GRASS, RED)
    page.click("#undo")
    painted = photo, hints(page), preview(page)
    if way == "reload":
        page.reload()
    elif way == "back":
        page.goto(f"{address}icon.svg")
        page.go_back()
    elif way == "forward":
        page.go_back()
        page.go_forward()
    else:
        page.close()
        page = new_tab(page.context, address)
    assert (name(page), hints(page), preview(page)) == painted
    page.click("#redo")
    assert colors(page) == [SKY, GRASS, RED]
    page.click("#undo", click_count=2)
    assert colors(page) == [SKY]


def test_a_reload_at_once_keeps_the_last_stroke(page):
    for count in range(1, 4):
        stroke(page, (100 * count, 100))
        page.reload()
        assert len(hints(page)) == count


def test_restarts_of_the_server(new_profile, folder):
    with painting(folder, *SMALL_MODEL, "album/first.png") as address:
        page = new_tab(new_profile(), address)
        dots(page, SKY, GRASS)
        two = preview(page)
        page.click("#undo")
        assert preview(page) != two
    port = urlsplit(address).port

    dots(page, GRASS)
    page.wait_for_selector("#messages >> text=does not answer")
    painted = hints_now(page)
    assert len(painted) == 2
    with painting(folder, *SMALL_MODEL, port=port):  # which has never seen the photograph
        assert (preview(page), message(page)) == (two, "")
        assert download(page, "#save-picture") == "first-colorized.png"

    with painting(folder, *SMALL_MODEL, "album/neighbour.png", port=port):
        reload(page)
        assert (name(page), hints(page), preview(page)) == ("first.png", painted, two)
        assert "started with neighbour.png" in message(page)
        page.close()
        page = new_tab(page.context, address)
        assert (name(page), hints(page)) == ("neighbour.png", [])
        page.click("#undo")
        assert (name(page), hints(page), preview(page)) == ("first.png", painted, two)
        page.click("#undo")
        assert colors(page) == [SKY]


def test_replacing_a_photograph(page, folder):
    dots(page, SKY)
    painted = "first.png", hints(page), preview(page)
    upload(page, folder / "album/neighbour.png")
    assert (name(page), hints(page)) == ("neighbour.png", [])
    assert message(page) == "first.png and its hints are kept."
    page.keyboard.press("Control+z")
    assert (name(page), hints(page), preview(page)) == painted
    page.keyboard.press("Control+Shift+z")
    dots(page, RED)
    upload(page, folder / "album/first.png")
    assert (name(page), hints(page), preview(page)) == painted
    page.click("#kept >> text=neighbour.png")
    assert (name(page), colors(page)) == ("neighbour.png", [RED])


@pytest.mark.parametrize("is_duplicate", [False, True])
def test_two_tabs_keep_their_own_work(page, address, is_duplicate):
    dots(page, SKY)
    settle(page)
    if is_duplicate:  # which copies the session's storage
        with page.expect_popup() as opened:
            page.evaluate("void open(location.href)")
        other = opened.value
    else:
        other = new_tab(page.context, address)
    assert colors(other) == [SKY]
    other.click("#clear")
    dots(other, GRASS, RED)
    other.wait_for_selector("#kept >> text=1 stroke ")
    reload(page)
    assert colors(page) == [SKY]
    dots(page, RED)
    reload(other)
    assert (colors(page), colors(other)) == ([SKY, RED], [GRASS, RED])

    page.close()
    other.close()
    last = new_tab(page.context, address)
    assert colors(last) == [SKY, RED]
    last.click(".resume[aria-current=false]")
    assert colors(last) == [GRASS, RED]


def test_a_tab_that_was_away_finds_its_own_work(page, address):
    dots(page, SKY)
    settle(page)
    page.goto("about:blank")
    other = new_tab(page.context, address)
    other.click("#clear")
    dots(other, RED)
    settle(other)
    assert other.locator("#kept li").count() == 1  # as the first tab may have been closed
    page.go_back()
    reload(other)
    assert (colors(page), colors(other)) == ([SKY], [RED])


def test_forgetting(page, address, folder):
    dots(page, SKY)
    upload(page, folder / "album/neighbour.png")
    dots(page, RED)
    settle(page)
    closed, other = new_tab(page.context, address), new_tab(page.context, address)
    dots(closed, GRASS)
    settle(closed)
    closed.close()
    forget = page.get_by_label("Forget neighbour.png").first
    page.once("dialog", lambda dialog: dialog.dismiss())
    forget.click()
    assert all(each in page.evaluate(STORED) for each in ("neighbour", RED, GRASS))

    page.once("dialog", lambda dialog: dialog.accept())
    forget.click()
    for tab in (page, other):
        tab.wait_for_selector("#welcome")
        settle(tab)
    assert not any(each in page.evaluate(STORED) for each in ("neighbour", RED, GRASS))
    reload(page)
    assert page.is_visible("#welcome")
    page.click("#undo")
    assert (name(page), colors(page)) == ("first.png", [SKY])


def test_a_browser_that_cannot_store(new_profile, address):
    page = new_profile().new_page()
    session, origin = page.context.new_cdp_session(page), {"origin": address.rstrip("/")}
    session.send("Storage.overrideQuotaForOrigin", origin | {"quotaSize": 1})
    page.goto(address)
    settle(page)
    dots(page, SKY)
    assert "cannot keep your work" in message(page)
    assert page.inner_text("#status").startswith("Not saved")
    with page.expect_event("dialog") as asked:
        page.close(run_before_unload=True)
    assert asked.value.type == "beforeunload"
    asked.value.dismiss()
    assert colors(page) == [SKY]

    session.send("Storage.overrideQuotaForOrigin", origin)
    page.click("text=Try again")
    assert message(page) == ""
    questions = []
    page.on("dialog", lambda dialog: (questions.append(dialog.type), dialog.accept()))
    reload(page)
    assert (colors(page), questions) == ([SKY], [])


def test_clearing_the_sites_data_under_an_open_tab(page, address, folder):
    upload(page, folder / "album/neighbour.png")
    everything = {"origin": address.rstrip("/"), "storageTypes": "all"}
    page.context.new_cdp_session(page).send("Storage.clearDataForOrigin", everything)
    dots(page, SKY)
    settle(page)
    reload(page)
    assert (name(page), colors(page)) == ("neighbour.png", [SKY])
