"""`lit-aug colorize`: colours the user's photographs and writes them as PNG."""

import itertools
import posixpath
import sys
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from jsonargparse import ArgumentParser, Namespace
from lightning.pytorch import LightningModule
from PIL import Image

from lit_aug.checkpoint import read_checkpoint
from lit_aug.checkpoint.record import Record
from lit_aug.cli.subcommands.base import FromCheckpoint, add_on_error
from lit_aug.core import checks
from lit_aug.core.errors import DataError, InputError, LitAugError
from lit_aug.core.files import as_path, is_file, replacing
from lit_aug.datasets import read_hints, read_image
from lit_aug.datasets.hints import hints_by_photo, read_layer
from lit_aug.datasets.images.depth import ValueRange, checked_value_range
from lit_aug.datasets.listing.files import gather_images
from lit_aug.tasks import Colorizer


class Colorize(FromCheckpoint):
    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("inputs", nargs="+", help="Image files and folders.")
        parser.add_argument("--ckpt_path", type=str | None, help="A colorizer's checkpoint, or best or last.")
        parser.add_argument("--output", type=str, default="colorized", help="The folder to write to.")
        parser.add_argument(
            "--hints",
            type=str | None,
            help="A CSV or JSON of x, y, color, and maybe size and file; or a transparent PNG.",
        )
        parser.add_argument("--encoding", type=str | None, help="The encoding of the hints, such as cp1251.")
        parser.add_argument(
            "--image_size", type=int | None, help="The side that the network works at, if not as trained."
        )
        parser.add_argument(
            "--apply_profile", type=bool | None, help="Whether to convert colour profiles to sRGB, if not as trained."
        )
        parser.add_argument("--value_range", type=ValueRange, help="Black and white of deep files, if not as trained.")
        add_on_error(parser)

    def prepare(self, options: Namespace) -> None:
        self.require_weights(options)

    def run(self, command: Any, options: Namespace) -> None:
        _colorize(command.model, options, command.trainer.strategy.root_device)


def _colorize(model: LightningModule, options: Namespace, device: torch.device) -> None:
    """A photograph that fails is reported and the others are written. The command then fails, unless it may skip."""
    if not isinstance(model, Colorizer):
        raise InputError(f"colorize needs the checkpoint of a lit_aug.Colorizer, got a {type(model).__name__}")
    if options.image_size is not None:
        checks.integer("--image_size", options.image_size, 1)
    folder = as_path(options.output)
    targets, problems = _targets(options.inputs, folder, options.hints)
    hints = _hints(options, list(targets))
    checkpoint = read_checkpoint(options.ckpt_path, device="cpu")
    model.on_load_checkpoint(checkpoint)
    model.load_state_dict(checkpoint["state_dict"])
    model.to(device)
    as_trained = Record.of(checkpoint).settings
    apply_profile = as_trained.get("apply_profile", False) if options.apply_profile is None else options.apply_profile
    written, value_range = 0, checked_value_range(options.value_range or as_trained.get("value_range"))
    for photo, target in targets.items():
        try:
            image = read_image(photo, apply_profile=apply_profile, value_range=value_range)
            result = model.colorize(image, hints[photo], image_size=options.image_size)
            with replacing(target) as draft:
                Image.fromarray(result.permute(1, 2, 0).numpy()).save(draft, compress_level=3)
            written += 1
        except LitAugError as error:
            problems.append(str(error) if str(error).startswith(photo) else f"{photo}: {error}")
            print(f"lit-aug: skipped: {problems[-1]}", file=sys.stderr)
    note = f", and skipped {len(problems)}" if problems else ""
    print(f"Wrote {written} picture{'' if written == 1 else 's'} to {folder}{note}")
    if problems and not (options.on_error == "skip" and written):
        raise DataError(f"{len(problems)} of {len(problems) + written} inputs failed; the first: {problems[0]}")


def _hints(options: Namespace, photos: list[str]) -> Mapping[str, Any]:
    if options.hints and (layer := read_layer(options.hints)):
        if len(photos) > 1:
            raise InputError(f"{options.hints} is painted for one photograph, but there are {len(photos)}")
        return {photos[0]: layer}
    written = read_hints(options.hints, encoding=options.encoding) if options.hints else []
    if options.hints and not written:
        warnings.warn(f"{options.hints} has no hints", stacklevel=1)
    return hints_by_photo(written, photos, options.on_error == "skip")


def _targets(inputs: list[str], folder: Path | str, hints: str | None) -> tuple[dict[str, str], list[str]]:
    """Where each photograph's result goes, and what is wrong with the inputs that hold none."""
    if is_file(folder):
        raise InputError(f"--output must be a folder, but {folder} is a file")
    names: dict[str, Path] = {}
    problems = []
    for given in (Path(each).expanduser() for each in inputs):
        try:
            for photo in gather_images([given]):
                names.setdefault(photo, Path(photo).relative_to(given if given.is_dir() else given.parent))
        except LitAugError as error:
            problems.append(str(error))
    if not names:
        raise DataError(problems[0])
    for problem in problems:
        print(f"lit-aug: skipped: {problem}", file=sys.stderr)

    targets: dict[str, str] = {}
    taken: set[str] = set()
    originals = {_identity(Path(photo)) for photo in [*names, *filter(None, [hints])]} - {None}
    for photo, name in names.items():
        # A number tells apart a.jpg and a.png, or one name in two input folders.
        endings = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
        choices = (posixpath.join(folder, name.with_name(f"{name.stem}{ending}.png").as_posix()) for ending in endings)
        target = next(choice for choice in choices if choice.casefold() not in taken)
        if _identity(Path(target)) in originals:
            raise InputError(f"the result of {photo} would overwrite the input {target}; choose another --output")
        taken.add(target.casefold())
        targets[photo] = target
    return targets, problems


def _identity(path: Path) -> tuple[int, int] | None:
    """The same for every name of a file, links included."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino
