"""`lit-aug inspect`: what a folder or a manifest holds, and what is wrong with it."""

import statistics
import warnings
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jsonargparse import ArgumentParser, Namespace

from lit_aug.cli.subcommands.base import Subcommand
from lit_aug.core.errors import DataError
from lit_aug.core.text import checked_encoding
from lit_aug.datasets.images.depth import ValueRange, checked_value_range
from lit_aug.datasets.listing.columns import checked_columns
from lit_aug.datasets.listing.manifest import ManifestOptions, locate
from lit_aug.datasets.listing.names import checked_splits
from lit_aug.datasets.listing.source import list_files
from lit_aug.datasets.listing.survey import Finding, duplicates, survey

_SHOWN = 20  # of each kind of problem
_NO_CLASS = "(no class)"


class Inspect(Subcommand):
    builds = "nothing"

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("root", help="A folder of images, or a CSV manifest.")
        parser.add_argument("--manifest", type=str | None, help="A CSV whose paths start from the folder.")
        parser.add_argument(
            "--columns", type=dict[str, str | None] | None, help="The CSV's headings, as in {path: id, label: breed}."
        )
        parser.add_argument(
            "--splits",
            type=dict[str, str | int | list[str | int]] | None,
            help="Each split's folders, or its values in the CSV, as in {train: learn, val: check}.",
        )
        parser.add_argument("--encoding", type=str | None, help="The CSV's encoding, such as cp1251.")
        parser.add_argument("--value_range", type=ValueRange, help="Black and white of deep files, as in [0, 4095].")
        parser.add_argument("--classes", type=list[str] | None, help="Names that are classes, whatever they look like.")
        parser.add_argument("--multilabel", type=bool | None, help="Whether the CSV's labels are lists.")
        parser.add_argument("--all", action="store_true", help=f"List every problem, not the first {_SHOWN} of a kind.")

    def run(self, command: Any, options: Namespace) -> None:
        _report(options)


def _report(options: Namespace) -> None:
    given = None if options.manifest is None else Path(options.manifest).expanduser()
    root, manifest = locate(Path(options.root).expanduser(), given)
    chosen = checked_columns(options.columns), checked_splits(options.splits), checked_encoding(options.encoding)
    with warnings.catch_warnings(record=True) as notes:
        warnings.simplefilter("always", UserWarning)
        listing = list_files(
            root, manifest, None, ManifestOptions(options.classes or (), True, *chosen, options.multilabel)
        )
    doubts = []
    if not options.classes and (labelled := [each for each in listing.splits.get("train", []) if each.label]):
        try:
            listing.checked_classes(labelled, listing.tables.get("train"), options.multilabel)
        except DataError as error:  # only a classifier would refuse them
            doubts = [str(error)]
    findings = survey(listing.splits, root, checked_value_range(options.value_range))
    readable = [each for each in findings if each.problem is None]
    copies = duplicates(findings)
    across = [group for group in copies if len({each.split for each in group}) > 1]
    within = [group for group in copies if len({each.split for each in group}) == 1]
    problems = {
        "Splits that cannot be read": [f"{split}: {error}" for split, error in listing.problems.first.items()],
        "Unreadable files": [each.problem for each in findings if each.problem],
        "Duplicates across splits": list(map(_copies, across)),
        "Duplicates within a split": list(map(_copies, within)),
        "Warnings": [*(str(note.message) for note in notes), *doubts, *_class_warnings(findings)],
    }
    lines = [f"{manifest or root}: {len(readable):,} readable images", "", *_counts(readable), "", *_sizes(readable)]
    if manifest is None:
        lines += [f"Labels of {split}: {table}" for split, table in listing.tables.items()]
    for title, items in problems.items():
        shown = items if options.all else items[:_SHOWN]
        lines += ["", f"{title}: {len(items) or 'none'}", *(f"  {item}" for item in shown)]
        if len(shown) < len(items):
            lines.append(f"  and {len(items) - len(shown):,} more; --all lists them")
    print("\n".join(lines).encode(errors="backslashreplace").decode())  # a name may be in no encoding at all
    for split in listing.problems.first:
        listing.problems.check(split)


def _counts(findings: list[Finding]) -> Iterator[str]:
    counts = Counter((each.label or _NO_CLASS, each.split) for each in findings)
    totals = Counter(each.split for each in findings)
    splits = [name for name in ("train", "val", "test", "predict") if name in totals]
    labels = sorted({label for label, _ in counts})
    rows = [
        [f"Classes: {len(set(labels) - {_NO_CLASS})}", *splits],
        *([f"  {label}", *(str(counts[label, split]) for split in splits)] for label in labels),
        ["  total", *(str(totals[split]) for split in splits)],
    ]
    width = max(len(row[0]) for row in rows)
    for name, *cells in rows:
        yield name.ljust(width) + "".join(cell.rjust(9) for cell in cells)


def _sizes(findings: list[Finding]) -> Iterator[str]:
    if not findings:
        return
    sizes = Counter(each.size for each in findings)
    common = ", ".join(f"{width}x{height} ({count})" for (width, height), count in sizes.most_common(3))
    yield f"Sizes: {len(sizes)} different; the commonest: {common}"
    for name, sides in zip(("width", "height"), zip(*(each.size for each in findings), strict=True), strict=True):
        yield f"  {name:6} {min(sides)} to {max(sides)}, median {statistics.median_low(sides)}"
    kinds = Counter(each.format for each in findings).most_common()
    yield f"Formats: {', '.join(f'{kind} ({count})' for kind, count in kinds)}"


def _copies(group: list[Finding]) -> str:
    conflict = "  (in different classes)" if len({each.label for each in group} - {None}) > 1 else ""
    return " = ".join(f"{each.path} [{each.split}]" for each in group) + conflict


def _class_warnings(findings: list[Finding]) -> Iterator[str]:
    trained = {each.label for each in findings if each.split == "train" and each.label}
    unknown = {(each.split, each.label) for each in findings if each.label and each.label not in trained}
    for split, label in sorted(unknown) if trained else ():
        yield f"the class {label!r} of {split} is unknown to training"
