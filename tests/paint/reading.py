"""What a person sees on the page, or downloads from it."""

import base64
import io
from typing import NamedTuple

import numpy as np
from PIL import Image

from tests.cli.runs import csv_rows
from tests.paint.driving import settle

SKY, GRASS, RED = "#6fa8e0", "#6a9a3a", "#c8322b"


class Row(NamedTuple):
    x: float
    y: float
    color: str
    size: float | None


def pick(page, color):
    page.click(f"#swatches [value='{color}']")


def canvas(page, selector="#preview"):
    settle(page)
    address = page.eval_on_selector(selector, "(canvas) => canvas.toDataURL()")
    return np.array(Image.open(io.BytesIO(base64.b64decode(address.split(",")[1]))))


def preview(page):
    return hash(canvas(page).tobytes())


def download(page, button):
    with page.expect_download() as started:
        page.click(button)
    started.value.save_as(name := started.value.suggested_filename)
    return name


def hints(page):
    settle(page)
    return hints_now(page)


def hints_now(page):
    rows = csv_rows(download(page, "#save-hints"))
    return [Row(float(r["x"]), float(r["y"]), r["color"], float(r["size"]) if r["size"] else None) for r in rows]


def colors(page):
    return [hint.color for hint in hints(page)]


def name(page):
    settle(page)
    return page.inner_text("#status").split(" · ")[0]


def message(page):
    settle(page)
    return " ".join(page.locator("#messages p").all_inner_texts())


def zoom_percent(page):
    return int(page.inner_text("#zoom").removesuffix("%"))
