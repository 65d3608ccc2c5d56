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


def save_checkpoint(model, path, side):
    """After one step on noise, so that the checkpoint knows its image size."""
    inputs = torch.rand(2, 4, side, side)
    inputs[:, 3] = inputs[:, 3] > 0.99
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = lightning.Trainer(accelerator="cpu", max_steps=1, enable_model_summary=False, **quiet)
    trainer.fit(model, torch.utils.data.DataLoader([(each, each[1:3]) for each in inputs], batch_size=2))
    trainer.save_checkpoint(path)


@contextlib.contextmanager
def painting(folder, *args, **environment):
    """The address of a server that runs in `folder`. Ctrl+C must end it without an error."""
    with subprocess.Popen(
        [sys.executable, "-m", "lit_aug", "paint", "--port=0", *map(str, args)],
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
    """Wait until the page has every answer."""
    page.wait_for_selector("#stage[aria-busy=false]")


def upload(page, path):
    page.set_input_files("#file", path)
    settle(page)


def stroke(page, *points):
    """A click or a drag, at shares of the picture's width and height. It does not wait for the preview."""
    box = page.locator("#hints").bounding_box()
    for index, (x, y) in enumerate(points):
        page.mouse.move(box["x"] + x * box["width"], box["y"] + y * box["height"])
        if index == 0:
            page.mouse.down()
    page.mouse.up()
