"""The tools, by mouse, keyboard and touch."""

import itertools
import math

import numpy as np
import pytest
from PIL import Image
from skimage.color import rgb2lab

from tests.paint.driving import new_tab, settle, spot, stroke, upload, zoom
from tests.paint.reading import GRASS, RED, SKY, canvas, colors, download, hints, message, pick, preview, zoom_percent

pytestmark = pytest.mark.slow


def near(*values):
    return pytest.approx(values, abs=1)


def test_undo_redo_and_clear(page):
    plain = preview(page)
    for x in range(50, 500, 50):  # faster than the previews come
        stroke(page, (x, 250))
    painted = hints(page), preview(page)
    assert [round(hint.x) for hint in painted[0]] == list(range(50, 500, 50))
    page.click("#clear")
    assert (hints(page), preview(page)) == ([], plain)
    page.keyboard.press("Control+z")
    assert (hints(page), preview(page)) == painted
    page.click("#undo")
    assert hints(page) == painted[0][:-1]
    page.keyboard.press("Control+y")
    assert (hints(page), preview(page)) == painted
    stroke(page, (50, 50))
    assert page.is_disabled("#redo")

    assert canvas(page, "#hints").any()
    page.uncheck("#show")
    assert not canvas(page, "#hints").any()


def test_erasing_an_early_hint_and_a_part_of_a_stroke(page):
    stroke(page, (100, 100))
    pick(page, GRASS)
    stroke(page, (100, 300), (400, 300))
    before = hints(page)
    page.click("text=Eraser")
    stroke(page, (104, 103))
    assert hints(page) == before[1:]
    stroke(page, (250, 200), (250, 400))  # in one jump
    assert hints(page) == [hint for hint in before[1:] if abs(hint.x - 250) > hint.size]
    assert "2 strokes" in page.inner_text("#status")
    stroke(page, (50, 50))
    assert "no hint" in message(page)
    page.click("#undo", click_count=2)
    assert (hints(page), message(page)) == (before, "")


def test_recolouring(page):
    stroke(page, (100, 100), (200, 100))
    stroke(page, (300, 300))
    stroke(page, (301, 300))
    before = hints(page)
    page.click("text=Recolour")
    pick(page, RED)
    stroke(page, (150, 103))
    assert hints(page) == [hint._replace(color=RED) for hint in before[:-2]] + before[-2:]
    stroke(page, (300, 300))
    assert set(colors(page)) == {RED}


@pytest.mark.parametrize("doublings", [0, 2])
@pytest.mark.parametrize("points", [[(225, 120)], [(200, 120), (250, 120)]])
def test_painting_over_a_hint_replaces_it(page, points, doublings):
    zoom(page, (225, 120), doublings)
    stroke(page, *points)
    pick(page, RED)
    stroke(page, *[(x, y + 3) for x, y in points])
    assert set(colors(page)) == {RED}
    page.click("#undo")
    assert set(colors(page)) == {SKY}


def test_hints_on_two_sides_of_an_edge_both_stay(page):
    stroke(page, (200, 200))
    pick(page, RED)
    stroke(page, (200 + hints(page)[0].size, 200))
    assert colors(page) == [SKY, RED]


def test_a_detail_on_a_broad_hint(page):
    stroke(page, (224, 150))
    (broad,) = hints(page)
    on_screen = page.locator("#outline").bounding_box
    page.mouse.move(*spot(page, 224, 150))
    width = on_screen()["width"]
    assert page.inner_text("#width") == f"{broad.size:g} px"
    assert "Fills the object" in page.inner_text("#effect")

    zoom(page, (224, 150), 2)
    assert on_screen()["width"] == pytest.approx(width, rel=0.2)
    assert "only the detail" in page.inner_text("#effect")
    pick(page, RED)
    stroke(page, (222, 150), (228, 150))
    first, *detail = hints(page)
    assert first == broad
    assert {hint[2:] for hint in detail} == {(RED, round(broad.size / 4))}

    page.keyboard.press("r")
    pick(page, GRASS)
    stroke(page, (224, 150))
    assert colors(page) == [SKY] + [GRASS] * len(detail)
    page.keyboard.press("e")
    stroke(page, (222, 150), (228, 150))
    assert hints(page) == [broad]
    stroke(page, (224, 150))
    assert hints(page) == []


def test_red_lips(page):
    def ab():
        return rgb2lab(np.array(Image.open(download(page, "#save-picture"))))[..., 1:]

    before = ab()
    zoom(page, (224, 150), 3)
    plain = preview(page)
    pick(page, RED)
    stroke(page, (212, 150), (224, 152), (236, 149))
    assert preview(page) != plain
    after = ab()
    assert after[151:153, 224:232, 0].mean() > 30
    moved = np.linalg.norm(after - before, axis=2)
    teeth, cheeks, suit = moved[144:147, 218:230], moved[120:135, np.r_[190:205, 245:258]], moved[230:]
    assert max(teeth.mean(), cheeks.max(), suit.max()) < 3


def test_the_thinnest_stroke_is_a_chain(page):
    page.locator("#size").press("Home")
    stroke(page, (100, 100), (130, 111), (131, 140))
    line = hints(page)
    assert {hint.size for hint in line} == {1}
    assert line[-1][:2] == near(131, 140)
    assert max(math.dist(one[:2], other[:2]) for one, other in itertools.pairwise(line)) <= 0.5


def test_zoom_and_pan(page):
    whole, place = zoom_percent(page), spot(page, 100, 120)
    zoom(page, (100, 120), 2)
    assert zoom_percent(page) == pytest.approx(4 * whole, abs=4)
    assert spot(page, 100, 120) == pytest.approx(place, abs=4)

    def moved_by_a_drag(button):
        x, y = spot(page, 100, 120)
        page.mouse.move(300, 300)
        page.mouse.down(button=button)
        page.mouse.move(330, 320)
        page.mouse.up(button=button)
        return tuple(np.subtract(spot(page, 100, 120), (x, y)))

    assert moved_by_a_drag("middle") == near(30, 20)
    page.keyboard.down("Space")
    assert moved_by_a_drag("left") == near(30, 20)
    page.keyboard.up("Space")
    page.click("text=Move")
    assert moved_by_a_drag("left") == near(30, 20)
    assert hints(page) == []

    page.click("#fit")
    assert spot(page, 100, 120) == place
    page.click("#zoom-in")
    page.keyboard.press("+")
    assert zoom_percent(page) == pytest.approx(2.25 * whole, abs=3)
    page.click("#zoom-out")
    page.keyboard.press("-")
    assert spot(page, 100, 120) == place


def test_a_large_photograph_is_sharp_and_in_place_when_zoomed(page):
    pixels = np.full((1000, 1600), 128, np.uint8)
    pixels[300:320, 1200:1220] = [0, 255] * 10  # which a smaller copy makes grey
    Image.fromarray(pixels).save("large.png")
    upload(page, "large.png")
    zoom(page, (1210, 310), 5)
    shown, stage = canvas(page), page.locator("#stage").bounding_box()
    places = [spot(page, x, 310) for x in range(1200, 1220)]
    greys = [shown[round(y - stage["y"]), round(x - stage["x"]), :3].mean() for x, y in places]
    assert greys == pytest.approx([0, 255] * 10, abs=30)


def test_the_keyboard_alone(page):
    def tab_to(selector):
        for _ in range(40):
            page.keyboard.press("Tab")
            if page.locator(f"{selector}:focus").count():
                return
        pytest.fail(f"Tab does not reach {selector}")

    tab_to("#hints")
    for key in ("ArrowRight", "ArrowUp", "[", "Enter"):
        page.keyboard.press(key)
    assert page.is_visible("#outline")
    tab_to(f"[value='{RED}']")
    page.keyboard.press("Space")
    for key in ("ArrowLeft", "ArrowLeft", "]", "Enter"):
        page.locator("#hints").press(key)
    one, other = hints(page)
    assert (one.color, other.color) == (SKY, RED)
    assert other.x < 255 < one.x
    assert other.y == one.y < 255
    assert one.size < other.size

    nodes = page.context.new_cdp_session(page).send("Accessibility.getFullAXTree")["nodes"]
    controls = [node for node in nodes if any(each["name"] == "focusable" for each in node.get("properties", ()))]
    assert len(controls) > 25
    assert [node["role"] for node in controls if not any(map(str.isalpha, node["name"]["value"]))] == []


@pytest.fixture
def phone(new_profile, address):
    return new_tab(new_profile(viewport={"width": 360, "height": 640}, has_touch=True, is_mobile=True), address)


def touch(page, *moments, end="touchEnd"):
    """Each moment is the places of the fingers that are down."""
    session, down = page.context.new_cdp_session(page), 0
    for fingers in moments:
        points = [{"x": x, "y": y, "id": index} for index, (x, y) in enumerate(fingers)]
        if len(fingers) < down:
            session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": [{"x": 0, "y": 0, "id": 1}]})
        kind = "touchStart" if len(fingers) > down else "touchMove"
        session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
        down = len(fingers)
    session.send("Input.dispatchTouchEvent", {"type": end, "touchPoints": []})
    settle(page)


def test_touch_and_pinch(phone):
    touch(phone, [spot(phone, 100, 100)], [spot(phone, 200, 100)])
    painted, whole = (hints(phone), preview(phone)), zoom_percent(phone)
    assert painted[0][0][:2] == near(100, 100)
    assert painted[0][-1].x > 190

    # The first finger slides over the stroke before the second lands, and goes on after it has left.
    phone.tap(f"[value='{RED}']")
    x, y = spot(phone, 150, 100)
    apart = [[(x - gap, y), (x + gap, y)] for gap in (20, 40, 60)]
    touch(phone, [(x, y)], [(x - 20, y)], *apart, [(x - 60, y + 30)])
    assert zoom_percent(phone) == pytest.approx(3 * whole, abs=3)
    assert spot(phone, 150, 100) == pytest.approx((x, y + 30), abs=3)
    assert phone.evaluate("visualViewport.scale") == 1
    touch(phone, [(100, 200)], [(150, 200)], end="touchCancel")
    phone.tap("#fit")
    assert (hints(phone), preview(phone)) == painted

    phone.tap("text=Eraser")
    touch(phone, [spot(phone, 100, 100)], [spot(phone, 200, 100)])
    assert hints(phone) == []


def test_a_narrow_window(phone, folder):
    def is_in_view(locator):
        box = locator.bounding_box()
        return 0 <= box["x"] <= 360 - box["width"] and 0 <= box["y"] <= 641 - box["height"]

    assert phone.evaluate("[innerWidth, document.documentElement.scrollWidth]") == [360, 360]
    for control in phone.locator("button:visible, input:visible").all():
        control.scroll_into_view_if_needed()
        assert is_in_view(control), control
    upload(phone, folder / "notes.doc")  # with the settings scrolled to their end
    assert is_in_view(phone.locator("#messages div"))
    assert is_in_view(phone.locator("#stage"))
    assert phone.locator("#stage").bounding_box()["height"] > 300
    phone.get_by_label("Dismiss").tap()
    assert (message(phone), hints(phone)) == ("", [])
