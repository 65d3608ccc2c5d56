"""`lit-aug export`."""

from typing import Any

from jsonargparse import ArgumentParser, Namespace

from lit_aug.cli.outputs import shown
from lit_aug.cli.subcommands.base import Subcommand, add_outputs, required_checkpoint
from lit_aug.inference import load
from lit_aug.transforms import load_transform


class Export(Subcommand):
    builds = "nothing"
    takes_checkpoint = True

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--ckpt_path", type=str | None, help="A classifier's checkpoint, or best or last.")
        parser.add_argument("--output", type=str, default="model.onnx", help="The .onnx or .pt2 file to write.")
        parser.add_argument("--transform", type=str | None, help="A YAML file with a pipeline to export instead.")
        parser.add_argument("--image_size", type=int | list[int] | None, help="A fixed side, or [height, width].")
        add_outputs(parser)

    def run(self, command: Any, options: Namespace) -> None:
        path = required_checkpoint("export", options.ckpt_path)
        transform = options.transform and load_transform(options.transform)
        predictor = load(path, transform=transform, outputs=options.outputs)
        written, path = predictor.export(options.output, image_size=options.image_size), shown(path)
        print(f"Wrote {written} from {path}: uint8 image (B, {predictor.channels}, H, W) in, probabilities out")
