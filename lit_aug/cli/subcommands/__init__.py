"""One module for each subcommand."""

from lit_aug.cli.subcommands.base import Subcommand
from lit_aug.cli.subcommands.colorize import Colorize
from lit_aug.cli.subcommands.compare import Compare
from lit_aug.cli.subcommands.doctor import Doctor
from lit_aug.cli.subcommands.evaluate import Test, Validate
from lit_aug.cli.subcommands.export import Export
from lit_aug.cli.subcommands.fit import Fit
from lit_aug.cli.subcommands.inspect import Inspect
from lit_aug.cli.subcommands.paint import Paint
from lit_aug.cli.subcommands.predict import Predict
from lit_aug.cli.subcommands.preview import Preview

SUBCOMMANDS: dict[str, type[Subcommand]] = {
    each.__name__.lower(): each
    for each in (Fit, Validate, Test, Predict, Export, Compare, Preview, Colorize, Paint, Inspect, Doctor)
}
