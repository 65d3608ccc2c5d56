"""One listing of a folder or a manifest, for the data modules and for `lit-aug inspect`."""

import functools
import math
import posixpath
from dataclasses import dataclass, field
from pathlib import Path

from lit_aug.core.errors import DataError
from lit_aug.datasets.listing.classes import refuse_measurements, refuse_misspelt
from lit_aug.datasets.listing.groups import check_groups
from lit_aug.datasets.listing.label_files import LabelFiles
from lit_aug.datasets.listing.layout import SPLITS_ADVICE, read_folder
from lit_aug.datasets.listing.manifest import ManifestOptions, read_manifest
from lit_aug.datasets.listing.multilabel import MultiLabel, names_in, refuse_lists
from lit_aug.datasets.listing.splits import Entry, Problems, Splits, warn_left_out


@dataclass(eq=False)
class Listing:
    """What is wrong with one split is raised only when that split is read."""

    place: Path  # for messages
    splits: Splits
    problems: Problems
    declared: set[str]  # classes with a column or a folder, which may lack an image
    tables: dict[str, Path] = field(default_factory=dict)  # of the splits whose labels are not folders' names
    unfit_tables: dict[str, str] = field(default_factory=dict)

    @functools.cached_property
    def has_several_labels(self) -> bool:
        return any(isinstance(entry.label, MultiLabel) for entries in self.splits.values() for entry in entries)

    def has(self, split: str, labelled: bool) -> bool:
        """Whether there is such a split, sound or not."""
        return split in self.problems.first or any(each.label or not labelled for each in self.splits.get(split, []))

    def read(self, split: str, labelled: bool) -> list[Entry]:
        """The files of `split`; if `labelled`, those that have a class."""
        self.problems.check(split)
        entries = self.splits.get(split, [])
        if not labelled:
            return entries
        if entries and not self.has(split, labelled):
            raise DataError(self._no_labels(split))
        self.warn_of_unlabelled(split)
        return [entry for entry in entries if entry.label]

    def checked_classes(self, entries: list[Entry], table: Path | None, multilabel: bool | None) -> set[str]:
        """Those of `entries`, for a user who has not listed them. A table's spelling was checked as it was read."""
        names = {name for entry in entries for name in names_in(entry.label)}
        if table is None:
            refuse_misspelt(names | self.declared, self.place)
            if multilabel is not False:
                refuse_lists(names, names, self.place, are_folders=True)
            if len(names) == 1 and len({posixpath.dirname(entry.path) for entry in entries}) > 1:
                raise DataError(
                    f"{self.place} has the one class {min(names)!r}, with folders inside. If those are the classes, "
                    "give their folder as root; if not, list it in classes"
                )
        if table is None or not self.declared:
            refuse_measurements(names, math.inf if self.has_several_labels else len(entries), table or self.place)
        return names

    def warn_of_unlabelled(self, split: str) -> None:
        unlabelled = [entry.path for entry in self.splits.get(split, []) if not entry.label]
        warn_left_out(unlabelled, f"without a class in {self.place}")

    def _no_labels(self, split: str) -> str:
        first = self.splits[split][0].path
        if split != "train":
            return f"the {split} images of {self.place} have no labels (the first is {first}); they can be predicted"
        return (
            f"root must have one folder per class, as root/<class>/ or root/train/<class>/, but the images in "
            f"{self.place} are in none (the first is {first}). "
            + (self.unfit_tables.get(split) or f"Give a CSV of their labels as manifest. {SPLITS_ADVICE}")
        )


def list_files(root: Path, manifest: Path | None, labelled: bool | None, options: ManifestOptions) -> Listing:
    """The files of `manifest`, or else of `root`. `labelled=None` takes the labels that there are."""
    problems = Problems()
    if manifest is not None:
        found = read_manifest(manifest, root, labelled, options, problems)
        check_groups(found, manifest, problems)
        return Listing(manifest, found, problems, found.declared, dict.fromkeys(found, manifest))
    found = read_folder(root, labelled is not False, options.known, options.splits, problems)
    labels = LabelFiles(root, found, options._replace(splits=None), problems)
    splits = found if labelled is False else labels.apply()
    if options.columns and not (labels.used or labels.unfit or problems.first):
        raise DataError(f"columns is for a CSV, but {root} is read by its folders; give the CSV as manifest")
    check_groups(splits, root, problems)
    return Listing(root, splits, problems, labels.declared, labels.used, labels.unfit)
