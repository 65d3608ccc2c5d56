"""Tells which split a folder's name, a file's name or a cell stands for."""

import functools
import re
import unicodedata
from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, NamedTuple

from lit_aug.core import checks
from lit_aug.core.errors import InputError, InputTypeError

SPLIT_NAMES = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}
# These mean a split only beside a training split.
_WEAK_NAMES = {
    **dict.fromkeys(("dev", "validate", "validating"), "val"),
    **dict.fromkeys(("eval", "evaluation", "holdout", "tests"), "test"),
    **dict.fromkeys(("pred", "predict", "prediction", "predictions", "unlabeled", "unlabelled"), "predict"),
}
_WORDS = SPLIT_NAMES | _WEAK_NAMES | {"trainval": "train"}
_GENERIC = r"(?:sets?|data|images?|imgs?|pics?|pictures?|photos?|files?|folder|dir|split|part|samples?|jpe?g|png|tiff?)"
_ANNOTATIONS = {"meta", "metadata", "masks", "labels", "annotations"}
_COMPANIONS = _ANNOTATIONS | {"extra", "examples", "submission"}
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W\d_a-zA-Z]+")
_SPLIT_WORD = re.compile(rf"{_GENERIC}*({'|'.join(_WORDS)}){_GENERIC}*")

GivenSplits = Mapping[str, Sequence[str]]  # each split's folders, or its values in a manifest's split column


class SplitName(NamedTuple):
    """A name with a split's word in it. That alone does not make it a split: think of "bullet_train"."""

    split: str
    stem: str  # its other words, without those such as "set" and numbers: "seg" of "seg_train", "" of "train2017"
    rank: int  # of several names for one split, the lowest is meant; 0 is one of SPLIT_NAMES
    is_weak: bool = False


@functools.lru_cache(maxsize=4096)
def split_name(name: str) -> SplitName | None:
    """None if `name` has no split's word, or those of several, as "train_test_split" has."""
    if split := SPLIT_NAMES.get(folded(name)):
        return SplitName(split, "", 0)
    matches = [(word, _SPLIT_WORD.fullmatch(word.lower())) for word in words(name)]
    found = [match[1] for _, match in matches if match]
    splits = {_WORDS[word] for word in found}
    with_validation = "trainval" in found or splits == {"train", "val"}
    if len(splits) != 1 and splits != {"train", "val"}:
        return None
    stem = "_".join(word for word, match in matches if not match and not _is_generic(word))
    rank = 3 if stem else 2 if with_validation else 1
    return SplitName("train" if with_validation else splits.pop(), stem, rank, set(found) <= _WEAK_NAMES.keys())


def is_container(name: str) -> bool:
    """Whether it says only that there are images inside, as "images" and "JPEGImages" do, and so names no class."""
    parts = words(name)
    return all(map(_is_generic, parts)) and any(len(part) > 1 and not part.isdigit() for part in parts)


def is_no_class(name: str) -> bool:
    """Whether it is a container, or a folder such as "masks" that data sets have beside their splits."""
    return is_container(name) or folded(name) in _COMPANIONS


def is_annotation(name: str) -> bool:
    """Whether it says that its pictures are no samples, as "masks" and "train_masks" do."""
    named = split_name(name)
    return folded(named.stem if named else name) in _ANNOTATIONS


def words(name: str) -> list[str]:
    return _WORD.findall(unicodedata.normalize("NFKC", name))


def folded(text: str) -> str:
    """The same in every case, and however accents are stored."""
    return unicodedata.normalize("NFKC", text).casefold()


def checked_splits(splits: Any) -> dict[str, list[str]] | None:
    """The `splits` option, as plain lists."""
    if splits is None:
        return None
    if not isinstance(splits, Mapping) or not splits:
        raise InputTypeError(f"splits must be like {{'train': 'learn', 'val': 'check'}}, got {splits!r}")
    checked: dict[str, list[str]] = {}
    seen: set[str] = set()
    for split, given in splits.items():
        names = checks.items(given)
        if not names or not all(isinstance(name, str | int | PathLike) for name in names):
            raise InputTypeError(f"splits[{split!r}] must be a name or a list of names, got {given!r}")
        checked[checks.one_of("a key of splits", split, ("train", "val", "test"))] = list(map(str, names))
        if twice := seen & set(checked[split]):
            raise InputError(f"splits must give each name to one split, but gives {min(twice)!r} to two")
        seen.update(checked[split])
    return checked


def _is_generic(word: str) -> bool:
    return re.fullmatch(rf"{_GENERIC}+|\d+|v", word.lower()) is not None
