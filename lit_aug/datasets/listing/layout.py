"""Reads classes and splits from how a folder is laid out.

A name alone proves little, since "train" and "test_tube" are fine classes. What lies beside and inside a folder
decides. Where that leaves a doubt, a message names the `splits` option, which settles it.
"""

import posixpath
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from lit_aug.core.errors import DataError, MissingDataError
from lit_aug.datasets.listing.files import image_files, no_images
from lit_aug.datasets.listing.names import (
    SPLIT_NAMES,
    GivenSplits,
    SplitName,
    folded,
    is_container,
    is_no_class,
    split_name,
)
from lit_aug.datasets.listing.splits import Entry, Problems, Splits, listed, warn_left_out

SPLITS_ADVICE = (
    "Name the split folders with splits={'train': FOLDER, 'val': FOLDER, 'test': FOLDER}, or pass "
    "splits={'train': '.'} if all folders are classes"
)
_MOST_SPLITS = 4


@dataclass
class _Folder:
    """A folder that has images, directly or further down."""

    path: str  # from the root
    files: list[str] = field(default_factory=list)
    folders: dict[str, "_Folder"] = field(default_factory=dict)

    @property
    def name(self) -> str:
        # macOS spells accents apart from their letters, and other systems do not.
        return unicodedata.normalize("NFC", posixpath.basename(self.path))

    def all_files(self) -> Iterator[str]:
        yield from self.files
        for folder in self.folders.values():
            yield from folder.all_files()

    def unwrapped(self, classes: Collection[str] = ()) -> "_Folder":
        """Past lone folders that are no class, as in seg_train/seg_train/ and val/images/."""
        folder, own = self, split_name(self.name)
        while len(folder.folders) == 1:
            (inner,) = folder.folders.values()
            named = split_name(inner.name)
            repeats = inner.name == folder.name or (own and named and named.split == own.split and not named.stem)
            if inner.name in classes or not (repeats or is_container(inner.name) or (named and len(inner.folders) > 1)):
                break
            folder = inner
        return folder

    def classes(self) -> set[str]:
        """The classes that it would have as a split."""
        return {folder.name for folder in self.unwrapped().folders.values()}


def read_folder(
    root: Path,
    labelled: bool = True,
    known: Collection[str] = (),
    given: GivenSplits | None = None,
    problems: Problems | None = None,
) -> Splits:
    """The files of each split. Without split folders, all are for training.

    Args:
        root: The folder.
        labelled: Whether classes are looked for.
        known: Names that are classes, however much they look like splits.
        given: Each split's folders, from `root`. Nothing is guessed then.
        problems: Takes the errors that concern one split.
    """
    problems = problems or Problems()
    unlistable: dict[str, DataError] = {}
    paths = image_files(root, unlistable)
    if not paths:
        raise next(iter(unlistable.values()), no_images(root))
    layout = _Layout(root, labelled, set(known))
    # A folder that cannot be listed stands in for its files, so that its error goes to their split.
    tree = _tree([*paths, *unlistable])
    if given is None:
        layout.detect(tree)
    else:
        layout.take(tree, given, problems)
    for path in unlistable.keys() & layout.places.keys():
        problems.add(unlistable[path], layout.places[path][0])

    splits: Splits = defaultdict(list)
    for path in paths:
        if path in layout.places:
            split, label = layout.places[path]
            splits[split].append(Entry(path, label))
    if given is None:
        outside = [path for path in [*paths, *unlistable] if path not in layout.places]
        warn_left_out(outside, f"outside the split folders of {root}", SPLITS_ADVICE)
    return dict(splits)


class _Layout:
    """Gives each file its split and its class."""

    def __init__(self, root: Path, labelled: bool, known: set[str]) -> None:
        self.root, self.labelled, self.known = root, labelled, known
        self.places: dict[str, tuple[str, str | None]] = {}
        self._classes = set(known)  # with those of the splits so far

    def take(self, tree: _Folder, given: GivenSplits, problems: Problems) -> None:
        """The folders that the user named. One inside another keeps its own split."""
        named = [(_parts(name), name, split) for split, names in given.items() for name in names]
        for parts, name, split in sorted(named, key=lambda each: (len(each[0]), each[2] != "train")):
            folder: _Folder | None = tree
            for part in parts:
                folder = folder and {each.name: each for each in folder.folders.values()}.get(part)
            if folder is None:
                inside = listed(sorted(tree.folders)) or "no folders"
                message = f"splits names {name!r}, but {self.root} has no such folder with images (it has {inside})"
                problems.add(MissingDataError(message), split)
            else:
                self._add_split(folder, split)

    def detect(self, tree: _Folder) -> None:
        if len(self.known) > 1 and self.known == {folder.name for folder in tree.folders.values()}:
            self._add_classes(tree, self._holders(tree))
        elif not self._find_splits(tree):
            self._add_classes(tree, {})
            self._warn_of_false_classes(tree)

    def _find_splits(self, folder: _Folder) -> bool:
        """Look in `folder`, in the folders that wrap the splits, and in each class."""
        holders, chosen = self._holders(folder), self._split_folders(folder)
        # Of car/{train,test} and train/{train,test}, the outer "train" is a class.
        if chosen and not chosen.keys() < holders.keys():
            self._add_splits(folder, chosen)
        elif len(folder.folders) == 1:
            return self._find_splits(*folder.folders.values())
        elif holders:
            self._add_holders(folder, holders)
        return bool(chosen or holders)

    def _holders(self, folder: _Folder) -> dict[str, _Folder]:
        """By each subfolder that has several splits at some depth, the folder that they lie in."""
        found = {}
        for name, inner in folder.folders.items():
            while len(inner.folders) == 1:
                (inner,) = inner.folders.values()
            if len(set(self._split_folders(inner).values())) > 1:
                found[name] = inner
            elif deeper := self._holders(inner):
                found[name] = next(iter(deeper.values())) if len(deeper) == 1 else inner
        return found

    def _split_folders(self, folder: _Folder) -> dict[str, str]:
        """The split of each subfolder that is one."""
        named = _likely_splits(folder)
        best = {
            each.split: min(other.rank for other in named.values() if other.split == each.split)
            for each in named.values()
        }
        chosen = {name: each.split for name, each in named.items() if each.rank == best[each.split]}
        return chosen if chosen and self._are_splits(folder, {name: named[name] for name in chosen}) else {}

    def _are_splits(self, folder: _Folder, named: dict[str, SplitName]) -> bool:
        members = [folder.folders[name] for name in named]
        others = folder.folders.keys() - named.keys()
        plain = {each.split for each in named.values() if each.rank == 0}
        splits = {each.split for each in named.values()}
        has_folders = any(member.folders for member in members)
        if len(splits) > 1:
            return len(plain) > 1 or has_folders or sum(not split_name(name) for name in others) < len(named)
        if not self.labelled:
            return bool(plain) and not folder.path and (has_folders or not others)
        if not others:
            return has_folders or bool(plain) or len(named) == 1
        if not any(member.classes() for member in members):
            # "test_images" beside the classes is a split, but "test" or "test1" may be a class.
            return splits != {"train"} and len(others) > 1 and all(map(_says_it_is_a_split, named))
        if splits == {"train"} and plain:  # the vehicle, with a folder inside?
            is_mostly_flat = all(2 * len(member.files) > len(list(member.all_files())) for member in members)
            return not is_mostly_flat and (len(others) < 2 or any(len(member.classes()) > 1 for member in members))
        return True

    def _add_splits(self, folder: _Folder, chosen: dict[str, str]) -> None:
        others = [each for name, each in folder.folders.items() if name not in chosen]
        if "train" not in chosen.values() and self.labelled and len(others) > 1:
            # The classes may lie beside an evaluation folder.
            inside = set().union(*(folder.folders[name].classes() for name in chosen))
            if inside <= {each.name for each in others}:
                for each in others:
                    self._add(each, "train", each.name)
        for split in ("train", "val", "test", "predict"):
            names = [name for name in chosen if chosen[name] == split]
            found = [named for name in names if (named := split_name(name))]
            are_classes = len({folded(each.stem) for each in found}) > 1  # as in train_cats and train_dogs
            if len(names) > 1 and found[0].rank and split != "predict":
                warnings.warn(
                    f"{listed(names)} in {self.root / folder.path} are all read as {split} data. {SPLITS_ADVICE}",
                    stacklevel=2,
                )
            for name, own in zip(names, found, strict=True):
                self._add_split(folder.folders[name], split, own.stem if are_classes else None)
                if split == "train":
                    self._look_inside(folder.folders[name].unwrapped(self._classes))

    def _look_inside(self, train: _Folder) -> None:
        """A training folder may be divided again, as train/{train,val}/<class> is."""
        chosen = self._split_folders(train)
        are_no_classes = len(chosen) == len(train.folders) and not self.labelled
        if len(set(chosen.values())) > 1 and (are_no_classes or any(train.folders[name].classes() for name in chosen)):
            for path in train.all_files():
                del self.places[path]
            self._classes = set(self.known)
            self._add_splits(train, chosen)
        else:
            self._warn_of_false_classes(train, among_splits=True)

    def _add_holders(self, folder: _Folder, holders: dict[str, _Folder]) -> None:
        """Each is a class that has its own splits, or a whole data set."""
        inner = [
            frozenset().union(*(holder.folders[name].classes() for name in self._split_folders(holder)))
            for holder in holders.values()
        ]
        if len(holders) == 1 and self.labelled and (inner[0] or len(self._holders(*holders.values())) > 1):
            self._find_splits(*holders.values())
            return
        place, names = self.root / folder.path, listed(sorted(holders), 5)
        if self.labelled and len(set(inner)) == 1 and len(inner[0]) > 1:
            raise DataError(
                f"{place} holds several data sets, each with its own splits and classes ({names}). Give one of them "
                "as root, or list them in classes if they are the classes"
            )
        is_unusual = any(inner) or len(holders) < len(folder.folders) or any(map(is_no_class, holders))
        if self.labelled and is_unusual:
            warnings.warn(
                f"The folders of {place} are read as classes, with splits inside {names}; images outside a split are "
                f"for training. If one of them is the data set, give it as root. {SPLITS_ADVICE}",
                stacklevel=2,
            )
        self._add_classes(folder, holders)

    def _add_classes(self, folder: _Folder, holders: dict[str, _Folder]) -> None:
        """Each subfolder as a class. Its files are for training, unless it has splits of its own."""
        self.places |= dict.fromkeys(folder.files, ("train", None))
        for name, each in folder.folders.items():
            self._add(each, "train", each.name)
            if holders:
                self._divide(holders.get(name, each), each.name)

    def _divide(self, folder: _Folder, label: str) -> None:
        named = _likely_splits(folder)
        for name, inner in folder.folders.items():
            if name in named:
                self._add(inner, named[name].split, label)
            else:
                self._divide(inner, label)

    def _add_split(self, folder: _Folder, split: str, label: str | None = None) -> None:
        self._add(folder, split, label)
        for each in folder.unwrapped(self._classes).folders.values():
            self._add(each, split, each.name)
            self._classes.add(each.name)

    def _add(self, folder: _Folder, split: str, label: str | None) -> None:
        self.places |= dict.fromkeys(folder.all_files(), (split, label))

    def _warn_of_false_classes(self, folder: _Folder, among_splits: bool = False) -> None:
        inside = {each.name: each.classes() for each in folder.folders.values()}
        copies = [name for name, own in inside.items() if len(own & inside.keys() - {name}) > 1]
        if self.labelled and (names := sorted(set(copies) - self.known)):
            warnings.warn(
                f"{listed(names)} in {self.root / folder.path} is read as a class, but holds the other classes again. "
                "If it is a copy of the data set, give it as root; if not, list it in classes",
                stacklevel=2,
            )
        suspects = _suspects(folder) or ([] if among_splits else _with_the_same_folders(folder))
        if self.labelled and (names := sorted({each.name for each in suspects} - self.known)):
            advice = "If they are classes, list them in classes" if among_splits else SPLITS_ADVICE
            warnings.warn(
                f"These folders of {self.root / folder.path} are read as classes, but may be splits: {listed(names)}. "
                f"{advice}",
                stacklevel=2,
            )


def _likely_splits(folder: _Folder) -> dict[str, SplitName]:
    """The subfolders with a split's name. One with other words, such as "seg_train", needs a counterpart."""
    named = {name: each for name in folder.folders if (each := split_name(name))}
    if not any(each.split == "train" for each in named.values()):
        named = {name: each for name, each in named.items() if not each.is_weak}
    if not named:
        return {}
    classes = {name: each.classes() for name, each in folder.folders.items()}
    common = set().union(*(classes[name] for name in classes.keys() - named.keys()))  # as day/ and night/ in each class

    def is_likely(name: str, own: SplitName) -> bool:
        counterparts = {other: each for other, each in named.items() if each.split != own.split}
        if not own.stem or any(folded(each.stem) == folded(own.stem) for each in counterparts.values()):
            return True
        if any((classes[name] & classes[other]) - common for other in counterparts):
            return True
        is_among_splits = len(named) == len(classes) and all(each is own or not each.stem for each in named.values())
        return is_among_splits and len(classes[name]) > 1

    return {name: each for name, each in named.items() if is_likely(name, each)}


def _suspects(folder: _Folder) -> list[_Folder]:
    """The class folders that are named like splits."""
    named = {name: each for name in folder.folders if (each := split_name(name))}
    if len(named) == len(folder.folders) and len({each.split for each in named.values()}) > 1:
        return list(folder.folders.values())
    likely = _likely_splits(folder).keys() | {name for name in named if len(folder.folders[name].classes()) > 1}
    others = {folded(name) for name in folder.folders.keys() - likely}
    # The two words that are common as classes.
    is_vehicle = set(map(folded, likely)) == {"train"} and not all(map(is_no_class, others))
    is_verdict = set(map(folded, likely)) == {"valid"} and "invalid" in others
    return [] if is_vehicle or is_verdict else [folder.folders[name] for name in likely]


def _with_the_same_folders(folder: _Folder) -> list[_Folder]:
    """Splits in any language: a few folders that have the same folders inside."""
    inside = [(each, each.classes()) for each in folder.folders.values()]
    if len(inside) > _MOST_SPLITS:
        return []
    return [
        each for each, own in inside if any(other is not each and len(own & theirs) > 1 for other, theirs in inside)
    ]


def _says_it_is_a_split(name: str) -> bool:
    """Whether it has a word such as "set" or "images" after the split's."""
    return folded(name).strip("0123456789_- ") not in SPLIT_NAMES


def _parts(path: str) -> list[str]:
    return [part for part in unicodedata.normalize("NFC", path).replace("\\", "/").split("/") if part not in ("", ".")]


def _tree(paths: list[str]) -> _Folder:
    root = _Folder("")
    for path in paths:
        folder = root
        for name in path.split("/")[:-1]:
            if name not in folder.folders:
                folder.folders[name] = _Folder(posixpath.join(folder.path, name))
            folder = folder.folders[name]
        folder.files.append(path)
    return root
