"""Times `lit-aug paint` in headless Chromium, from a hint to the new preview, on a 12-megapixel photograph.

python -m experiments.paint_latency [CHECKPOINT]

Without a checkpoint it uses an untrained network on DINOv2-small at 224, which is as fast as a trained one.
"""

import argparse
import os
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import skimage.data
from PIL import Image

from lit_aug import Colorizer
from tests.paint import driving

# On the browser's clock: from a click's start, or a stroke's end, until the frame after the last preview is drawn.
WATCH = """(kind) => {
    const stage = document.querySelector("#stage");
    window.latency = new Promise((done) => stage.addEventListener(kind, (event) => {
        const drawn = () => setTimeout(() => done((performance.now() - event.timeStamp) / 1000));
        const check = () => requestAnimationFrame(stage.ariaBusy === "true" ? check : drawn);
        check();
    }, { once: true }));
}"""


def report(page: Any, what: str, event: str, strokes: list[list[tuple[float, float]]]) -> None:
    seconds = []
    for index, points in enumerate(strokes):
        page.locator("#swatches button").nth(index).click()
        driving.settle(page)
        page.evaluate(WATCH, event)
        driving.stroke(page, *points)
        seconds.append(page.evaluate("window.latency"))
    spread = f"{min(seconds):.2f} to {max(seconds):.2f}, of {len(seconds)}"
    print(f"{what}, {page.inner_text('#width')} wide, to preview: median {statistics.median(seconds):.2f} s, {spread}")


def measure(folder: Path, checkpoint: Path) -> None:
    Image.fromarray(skimage.data.coffee()).convert("L").resize((4000, 3000)).save(folder / "photo.jpg", quality=92)
    with driving.painting(folder, "--ckpt_path", checkpoint) as address, driving.chromium() as browser:
        page = driving.new_tab(browser.new_context(viewport={"width": 1440, "height": 900}), address)
        start = time.perf_counter()
        driving.upload(page, folder / "photo.jpg")
        print(f"Opening, up to the first preview: {time.perf_counter() - start:.1f} s")

        grid = [(column - 1.5, row - 1) for row in range(3) for column in range(4)]
        report(page, "Click", "pointerdown", [[(2000 + 1000 * x, 1500 + 1000 * y)] for x, y in grid])
        driving.zoom(page, (2000, 1500), 3)
        fine = [(2000 + 110 * x, 1500 + 110 * y) for x, y in grid]
        report(page, "Zoomed click", "pointerdown", [[(x, y - 50)] for x, y in fine])
        report(page, "End of a zoomed stroke", "pointerup", [[(x - 40, y), (x, y + 20), (x + 40, y)] for x, y in fine])
        page.click("#fit")
        report(page, "Click after those", "pointerdown", [[(2200 + 1000 * x, 1700 + 1000 * y)] for x, y in grid])

        start = time.perf_counter()
        with page.expect_download(timeout=300_000):
            page.click("#save-picture")
        print(f"Full-size picture: {time.perf_counter() - start:.1f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", nargs="?", type=Path)
    checkpoint = parser.parse_args().checkpoint
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}, OMP_NUM_THREADS={os.environ.get('OMP_NUM_THREADS')}")
    with tempfile.TemporaryDirectory() as folder:
        if checkpoint is None:
            checkpoint = Path(folder, "model.ckpt")
            driving.save_checkpoint(Colorizer("facebook/dinov2-small"), checkpoint, 224)
        measure(Path(folder), checkpoint.resolve())


if __name__ == "__main__":
    main()
