"""`lit-aug paint`: a local page on which to paint a colorizer's hints."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from jsonargparse import ArgumentParser, Namespace

from lit_aug.cli.subcommands.base import Subcommand, required_checkpoint
from lit_aug.core import checks
from lit_aug.core.errors import InputError, MissingDependencyError
from lit_aug.inference import load
from lit_aug.tasks import Colorizer


class Paint(Subcommand):
    builds = "nothing"
    takes_checkpoint = True

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("photo", nargs="?", help="A photograph to start with.")
        parser.add_argument("--ckpt_path", type=str | None, help="A colorizer's checkpoint, or best or last.")
        parser.add_argument("--host", type=str, default="127.0.0.1", help="The address to listen on.")
        parser.add_argument("--port", type=int, default=7860, help="The port to listen on; 0 takes a free one.")
        parser.add_argument(
            "--image_size", type=int | None, help="The side that the network works at, if not as trained."
        )

    def run(self, command: Any, options: Namespace) -> None:
        path = required_checkpoint("paint", options.ckpt_path)
        if options.image_size is not None:
            checks.integer("--image_size", options.image_size, 1)
        if not (find_spec("fastapi") and find_spec("uvicorn")):
            raise MissingDependencyError("paint needs fastapi and uvicorn: install lit_aug's paint extra")
        predictor = load(path, "cuda" if torch.cuda.is_available() else "cpu", transform=[])  # a colorizer uses none
        if not isinstance(model := predictor.model, Colorizer):
            raise InputError(f"paint needs the checkpoint of a lit_aug.Colorizer, got a {type(model).__name__}")

        from lit_aug.paint import Photos, listen, serve

        first = None if options.photo is None else Path(options.photo).expanduser()
        with listen(options.host, options.port) as listener:
            photos = Photos(
                model,
                first,
                image_size=options.image_size,
                apply_profile=predictor.apply_profile,
                value_range=predictor.value_range,
            )
            serve(photos, listener)
