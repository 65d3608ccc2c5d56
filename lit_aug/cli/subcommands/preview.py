"""`lit-aug preview`: a sheet of samples before and after augmentation, without a model or training."""

from typing import Any

from jsonargparse import ArgumentParser, Namespace

from lit_aug.callbacks.previews.callback import write_preview
from lit_aug.cli.subcommands.base import Subcommand
from lit_aug.core.errors import InputError


class Preview(Subcommand):
    summary = "Draw samples before and after augmentation, without training."
    builds = "data"
    needs_config = True

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--output", type=str, default="preview.png", help="The PNG to write.")
        parser.add_argument("--split", type=str, default="train", help="train, val, test or predict.")
        parser.add_argument("--samples", type=int, default=8, help="How many of the first batch's samples to show.")
        parser.add_argument("--epoch", type=int, default=0, help="The epoch whose order and draws to show.")
        parser.add_argument("--ckpt_path", type=str | None, help="A checkpoint whose run's data to show.")

    def run(self, command: Any, options: Namespace) -> None:
        if command.datamodule is None:
            raise InputError("preview needs a data module, but the config has no data section")
        chosen = {"split": options.split, "samples": options.samples, "epoch": options.epoch}
        print(f"Wrote {write_preview(command.datamodule, options.output, **chosen)}")
