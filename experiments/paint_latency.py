"""Times `lit-aug paint` in headless Chromium, from a click to the new preview, on a 12-megapixel photograph.

python -m experiments.paint_latency [CHECKPOINT]

Without a checkpoint it uses an untrained network on DINOv2-small at 224, which is as fast as a trained one.
"""

import argparse
import os
import statistics
import tempfile
import time
from pathlib import Path

import skimage.data
from PIL import Image

from lit_aug import Colorizer
from tests.paint import driving

CLICKS = 12
# On the browser's clock: from the pointer's event until the frame after the new preview is drawn.
WATCH = """() => {
    document.querySelector("#hints").addEventListener("pointerdown", (event) => {
        window.latency = new Promise((done) => {
            const drawn = () => setTimeout(() => done((performance.now() - event.timeStamp) / 1000));
            const preview = document.querySelector("#preview");
            preview.onload = () => preview.decode().then(() => requestAnimationFrame(drawn));
        });
    });
}"""


def measure(folder: Path, checkpoint: Path) -> None:
    Image.fromarray(skimage.data.coffee()).convert("L").resize((4000, 3000)).save(folder / "photo.jpg", quality=92)
    with driving.painting(folder, "--ckpt_path", checkpoint) as address, driving.chromium() as browser:
        page = browser.new_page(viewport={"width": 1440, "height": 900})
        page.goto(address)
        driving.settle(page)
        start = time.perf_counter()
        driving.upload(page, folder / "photo.jpg")
        print(f"Opening, up to the first preview: {time.perf_counter() - start:.1f} s")

        page.evaluate(WATCH)
        seconds = []
        for click in range(CLICKS):
            page.locator("#swatches button").nth(click).click()
            driving.stroke(page, ((click % 4 + 0.5) / 4, (click // 4 + 0.5) / 3))
            seconds.append(page.evaluate("window.latency"))
            driving.settle(page)
        spread = f"{min(seconds):.2f} to {max(seconds):.2f}"
        print(f"Click to preview: median {statistics.median(seconds):.2f} s, {spread}, of {CLICKS} clicks")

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
