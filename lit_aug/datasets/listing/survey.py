"""Decodes every file of a data set once, to tell what is in it."""

import hashlib
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import NamedTuple

from lit_aug.core.errors import DataError
from lit_aug.datasets.images.decode import format_and_size, read_picture
from lit_aug.datasets.images.depth import ValueRange
from lit_aug.datasets.listing.splits import Entry, Splits
from lit_aug.datasets.parallel import in_threads


class Finding(NamedTuple):
    """One file. A damaged one has a `problem`, and none of the facts after it."""

    split: str
    path: str
    label: str | None
    problem: str | None = None
    format: str = ""
    size: tuple[int, int] = (0, 0)  # width and height, upright
    digest: bytes = b""  # of its pixels


def survey(splits: Splits, root: Path, value_range: ValueRange = None) -> list[Finding]:
    files = [(split, entry) for split, entries in splits.items() for entry in entries]
    return list(in_threads(partial(_finding, root, value_range), files, "Reading"))


def duplicates(findings: list[Finding]) -> list[list[Finding]]:
    """The groups of files that show the very same pixels, whatever their names, formats and metadata."""
    groups = defaultdict(list)
    for finding in findings:
        if finding.problem is None:
            groups[finding.size, finding.digest].append(finding)
    return [group for group in groups.values() if len(group) > 1]


def _finding(root: Path, value_range: ValueRange, file: tuple[str, Entry]) -> Finding:
    split, (path, label, _) = file
    try:
        picture = read_picture(root / path, value_range=value_range)
        kind = format_and_size(root / path)[0]
    except DataError as error:
        return Finding(split, path, label, str(error))
    return Finding(split, path, label, None, kind, picture.size, hashlib.sha256(picture.tobytes()).digest())
