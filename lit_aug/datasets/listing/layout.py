"""Reads classes and splits from how a folder is laid out.

A name alone proves little, since "train" and "test_tube" are fine classes. What lies beside and inside a folder
decides. Where that leaves a doubt, an error names the option that settles it.
"""

import posixpath
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from lit_aug.core.errors import DataError, MissingDataError
from lit_aug.datasets.listing.files import all_files, image_files, is_clutter, no_images
from lit_aug.datasets.listing.names import (
    SPLIT_NAMES,
    GivenSplits,
    SplitName,
    folded,
    is_annotation,
    is_container,
    is_no_class,
    split_name,
)
from lit_aug.datasets.listing.splits import Entry, Found, Problems, Splits, listed, warn_left_out

SPLITS_ADVICE = (
    "Name the split folders with splits={'train': FOLDER, 'val': FOLDER, 'test': FOLDER}, or pass "
    "splits={'train': '.'} if all folders are classes"
)
_MOST_SPLITS = 4
_OF_WINDOWS = ("thumbs.db", "desktop.ini")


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
    root: Path, labelled: bool, known: Collection[str], given: GivenSplits | None, problems: Problems
) -> Found:
    """The files of each split. Without split folders, all are for training.

    Args:
        root: The folder.
        labelled: Whether classes are looked for.
        known: Names that are classes, however much they look like splits.
        given: Each split's folders, from `root`. Nothing is guessed then.
        problems: Takes the errors that concern one split.
    """
    unlistable: dict[str, DataError] = {}
    paths = image_files(root, unlistable)
    if not paths:
        raise next(iter(unlistable.values()), no_images(root))
    layout = _Layout(root, labelled, set(known), problems)
    # A folder that cannot be listed stands in for its files, so that its error goes to their split.
    tree = _tree([*paths, *unlistable])
    if given is None:
        layout.detect(tree)
    else:
        layout.take(tree, given)
    for path in unlistable.keys() & layout.places.keys():
        problems.add(unlistable[path], layout.places[path][0])

    splits: Splits = defaultdict(list)
    for path in paths:
        if path in layout.places:
            split, label = layout.places[path]
            splits[split].append(Entry(path, label))
    if given is None:
        layout.check_outside(tree)
    return Found(splits, layout.declared)


class _Layout:
    """Gives each file its split and its class."""

    def __init__(self, root: Path, labelled: bool, known: set[str], problems: Problems) -> None:
        self.root, self.labelled, self.known, self.problems = root, labelled, known, problems
        self.declared: set[str] = set()  # training's class folders without an image
        self.places: dict[str, tuple[str, str | None]] = {}
        self._classes = set(known)  # with those of the splits so far

    def take(self, tree: _Folder, given: GivenSplits) -> None:
        """The folders that the user named. One inside another keeps its own split."""
        named = [(_parts(name), name, split) for split, names in given.items() for name in names]
        for parts, name, split in sorted(named, key=lambda each: (len(each[0]), each[2] != "train")):
            folder: _Folder | None = tree
            for part in parts:
                folder = folder and {each.name: each for each in folder.folders.values()}.get(part)
            if folder is None:
                inside = listed(sorted(tree.folders)) or "no folders"
                message = f"splits names {name!r}, but {self.root} has no such folder with images (it has {inside})"
                self.problems.add(MissingDataError(message), split)
            else:
                self._add_split(folder, split)

    def detect(self, tree: _Folder) -> None:
        if len(self.known) > 1 and self.known == {folder.name for folder in tree.folders.values()}:
            self._add_classes(tree, self._holders(tree))
        elif not self._find_splits(tree):
            self._add_classes(tree, {})
            self._check_classes(tree)

    def check_outside(self, tree: _Folder) -> None:
        """Masks, and pictures that lie loose beside the split folders, are no samples. Another folder may hold some."""
        used = {each for folder in set(map(posixpath.dirname, self.places)) for each in _and_above(folder)}
        outside = sorted(path for path in tree.all_files() if path not in self.places)
        for folder in sorted(set(map(posixpath.dirname, outside))):
            unused = [each.name for each in _and_above(folder) if each not in used]
            if unused and not any(map(is_annotation, unused)):
                self._ask(f"{self.root / folder} has images, but is outside the split folders. {SPLITS_ADVICE}")
                return
        warn_left_out(outside, f"outside the split folders of {self.root}")

    def _ask(self, question: str, split: str = "train") -> None:
        self.problems.add(DataError(question), split)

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
                self._declare(folder)
                self._check_classes(_Folder(folder.path, [], {each.name: each for each in others}), among_splits=True)
        for split in ("train", "val", "test", "predict"):
            names = [name for name in chosen if chosen[name] == split]
            found = [named for name in names if (named := split_name(name))]
            stems = sorted({each.stem for each in found})
            are_classes = len(set(map(folded, stems))) > 1  # as in train_cats and train_dogs
            if len(names) > 1 and found[0].rank and split != "predict" and not set(stems) <= self.known:
                advice = SPLITS_ADVICE
                if are_classes and self.labelled and not any(folder.folders[name].classes() for name in names):
                    advice = f"If they are, list {listed(stems)} in classes"
                self._ask(f"{listed(names)} in {self.root / folder.path} may all be {split} data. {advice}", split)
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
            self._classes, self.declared = set(self.known), set()
            self._add_splits(train, chosen)
        else:
            self._check_classes(train, among_splits=True)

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
        is_unusual = any(inner) or len(holders) < len(folder.folders) or any(map(is_no_class, holders))
        if self.labelled and is_unusual and not {each.name for each in folder.folders.values()} <= self.known:
            self._ask(
                f"{place} may hold several data sets, each with its own splits ({names}). Give one of them as root, "
                "or list its folders in classes if they are the classes"
            )
        self._add_classes(folder, holders)

    def _add_classes(self, folder: _Folder, holders: dict[str, _Folder]) -> None:
        """Each subfolder as a class. Its files are for training, unless it has splits of its own."""
        self.places |= dict.fromkeys(folder.files, ("train", None))
        self._declare(folder)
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
        inner = folder.unwrapped(self._classes)
        if split == "train":
            self._declare(inner)
        for each in inner.folders.values():
            self._add(each, split, each.name)
            self._classes.add(each.name)

    def _declare(self, folder: _Folder) -> None:
        """Beside classes, an empty folder is one. In a split's folder, so is one that has only other files."""
        if not (self.labelled and folder.folders):
            return
        for path in (self.root / folder.path).iterdir():
            name = unicodedata.normalize("NFC", path.name)
            is_split = (named := split_name(name)) and not named.stem
            if path.name in folder.folders or is_split or is_no_class(name) or is_clutter(name):
                continue
            if path.is_symlink() or not path.is_dir():
                continue
            unlistable: dict[str, DataError] = {}
            files = [each for each in all_files(path, unlistable) if each.lower() not in _OF_WINDOWS]
            if not unlistable and (not files or split_name(folder.name)):
                self.declared.add(name)

    def _add(self, folder: _Folder, split: str, label: str | None) -> None:
        self.places |= dict.fromkeys(folder.all_files(), (split, label))

    def _check_classes(self, folder: _Folder, among_splits: bool = False) -> None:
        place, inside = self.root / folder.path, {each.name: each.classes() for each in folder.folders.values()}
        suspects = _suspects(folder)
        if self.labelled and not (suspects or among_splits):
            suspects = _with_the_same_folders(folder)
        if (self.labelled or not among_splits) and (names := sorted({each.name for each in suspects} - self.known)):
            advice = "If they are classes, list them in classes" if among_splits else SPLITS_ADVICE
            self._ask(f"these folders of {place} may be splits: {listed(names)}. {advice}")
        for name in sorted(inside.keys() - self.known):
            again = {each for each in inside[name] if each in inside and each != name}
            if self.labelled and again and (len(again) > 1 or again == inside[name]):
                self._ask(
                    f"{place / name} holds the other classes again. If it is a split, name it in splits; if it is a "
                    "copy of the data set, give it as root; if it is a class, list it in classes"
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
    weak = {name for name, each in named.items() if each.is_weak and not each.stem}  # such as "holdout"
    return [folder.folders[name] for name in (weak if is_vehicle or is_verdict else weak | likely)]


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


def _and_above(folder: str) -> list[PurePosixPath]:
    return [PurePosixPath(folder), *PurePosixPath(folder).parents]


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
