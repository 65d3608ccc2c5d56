"""Reads classes and splits from how a folder is laid out."""

import hashlib
import re
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from lit_aug.core.errors import DataError
from lit_aug.datasets.listing.files import required_image_files

SPLIT_NAMES = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}


class Entry(NamedTuple):
    """One image file."""

    path: str  # relative to the root
    label: str | None  # its class folder, if it is in one


Splits = dict[str, list[Entry]]


def read_folder(root: Path) -> Splits:
    """The files of `root/{train,val,test}/...`, or of `root/...` as one training split."""
    paths = required_image_files(root)
    folders = {path.partition("/")[0] for path in paths if "/" in path}
    named = {folder: SPLIT_NAMES[folder.lower()] for folder in folders if folder.lower() in SPLIT_NAMES}
    # "train" is also a fine class name: beside "car" and "boat", with photographs directly inside, it is one.
    has_classes = any(path.count("/") > 1 for path in paths if path.partition("/")[0] in named)
    if not named or (len(named) < len(folders) and not has_classes and len(set(named.values())) == 1):
        return {"train": [Entry(path, _first_folder(path)) for path in paths]}

    splits: Splits = defaultdict(list)
    outside = []
    for path in paths:
        folder, _, inner = path.partition("/")
        if folder in named:
            splits[named[folder]].append(Entry(path, _first_folder(inner)))
        else:
            outside.append(path)
    _warn_left_out(outside, f"outside the split folders of {root}")
    return dict(splits)


def labelled(splits: Splits, root: Path) -> Splits:
    """Only the entries that have a class."""
    entries = [entry for split in splits.values() for entry in split]
    if not any(entry.label for entry in entries):
        raise DataError(
            f"root must have one folder per class, as root/<class>/ or root/train/<class>/, but the images in "
            f"{root} are in none (the first is {entries[0].path})"
        )
    _warn_left_out([entry.path for entry in entries if not entry.label], f"without a class in {root}")
    return {name: kept for name, split in splits.items() if (kept := [each for each in split if each.label])}


def with_validation(splits: Splits, fraction: float, stratified: bool = True) -> Splits:
    """Hold out `fraction` of every class, unless there is a validation split.

    The choice hangs on file names alone: it is the same for every seed, rank, machine and place of the root.
    """
    if "val" in splits or "train" not in splits or fraction == 0:
        return splits
    groups = defaultdict(list)
    for entry in splits["train"]:
        groups[entry.label if stratified else None].append(entry.path)
    held_out: set[str] = set()
    for paths in groups.values():
        count = min(max(1, round(fraction * len(paths))), len(paths) - 1)
        held_out.update(sorted(paths, key=_lottery_number)[:count])
    train = [entry for entry in splits["train"] if entry.path not in held_out]
    val = [entry for entry in splits["train"] if entry.path in held_out]
    return splits | {"train": train} | ({"val": val} if val else {})


def class_names(splits: Splits, known: Sequence[str] | None = None, by_value: bool = False) -> list[str]:
    """The `known` classes, or those of the training split, sorted. Every split must keep to them.

    With `by_value`, classes that are all whole numbers are sorted as numbers.
    """
    reference = splits.get("train") or [entry for split in splits.values() for entry in split]
    classes = sorted({str(entry.label) for entry in reference}) if known is None else list(known)
    if by_value and known is None and all(re.fullmatch(r"-?\d{1,18}", name) for name in classes):
        classes.sort(key=int)
    allowed = set(classes)
    for split in splits.values():
        if stranger := next((entry for entry in split if entry.label not in allowed), None):
            shown = ", ".join(classes[:20]) + (", ..." if len(classes) > 20 else "")
            raise DataError(f"{stranger.path} has the class {stranger.label!r}, unknown to training ({shown})")
    return classes


def _first_folder(path: str) -> str | None:
    folder, separator, _ = path.partition("/")
    # macOS spells accents apart from their letters, and other systems do not.
    return unicodedata.normalize("NFC", folder) if separator else None


def _lottery_number(path: str) -> bytes:
    name = unicodedata.normalize("NFC", path).encode(errors="surrogateescape")
    return hashlib.blake2b(name, digest_size=8).digest()


def _warn_left_out(paths: list[str], where: str) -> None:
    if paths:
        warnings.warn(f"{len(paths)} images are {where}, and are left out; the first is {paths[0]}", stacklevel=3)
