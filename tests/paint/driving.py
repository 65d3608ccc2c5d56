"""Starts the real `lit-aug paint`, and drives its page in Chromium. `experiments/paint_latency.py` uses it too."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys

import lightning
import torch

from tests.processes import ENVIRONMENT

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FLAGS = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
FLAGS += ["--disable-component-update", "--disable-sync"]
SMALL_MODEL = ["--ckpt_path=model.ckpt", "--image_size=48"]


def save_checkpoint(model, path, side):
    """After one step on noise, so that the checkpoint knows its image size."""
    inputs = torch.rand(2, 4, side, side)
    inputs[:, 3] = inputs[:, 3] > 0.99
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = lightning.Trainer(accelerator="cpu", max_steps=1, enable_model_summary=False, **quiet)
    trainer.fit(model, torch.utils.data.DataLoader([(each, each[1:3]) for each in inputs], batch_size=2))
    trainer.save_checkpoint(path)


@contextlib.contextmanager
def painting(folder, *args, port=0, **environment):
    """The address of a server that runs in `folder`. Ctrl+C must end it without an error."""
    with subprocess.Popen(
        [sys.executable, "-m", "lit_aug", "paint", f"--port={port}", *map(str, args)],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": ENVIRONMENT["PYTHONPATH"]} | environment,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            line = process.stdout.readline()
            address = re.match(r"Paint at (http://127\.0\.0\.1:\d+/)", line)
            assert address, line
            yield address[1]
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 0
        finally:
            process.kill()


@contextlib.contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS) as browser:
        yield browser


def settle(page):
    """Wait until the page has every answer, and has saved its work."""
    page.wait_for_selector("#stage[aria-busy=false]")


def new_tab(profile, address):
    page = profile.new_page()
    page.goto(address)
    settle(page)
    return page


def reload(page):
    page.reload()
    settle(page)


def upload(page, *paths, by="#file"):
    page.set_input_files(by, paths)
    settle(page)


def spot(page, x, y):
    """Where the window shows a point of the photograph."""
    left, top = page.evaluate("async (point) => (await import('./view.js')).spotOf(point)", [x, y])
    box = page.locator("#stage").bounding_box()
    return box["x"] + left, box["y"] + top


def stroke(page, *points):
    """A click or a drag, in the photograph's pixels. It does not wait for the preview."""
    for index, place in enumerate([spot(page, *point) for point in points]):
        page.mouse.move(*place)
        if index == 0:
            page.mouse.down()
    page.mouse.up()


def zoom(page, point, doublings):
    """Turn the wheel over a point of the photograph."""
    page.mouse.move(*spot(page, *point))
    for _ in range(doublings):
        before = page.inner_text("#zoom")
        page.mouse.wheel(0, -300)
        page.wait_for_selector(f"#zoom:not(:text-is('{before}'))")
