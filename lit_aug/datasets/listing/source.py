"""One listing of a folder or a manifest, for the data modules and for `lit-aug inspect`."""

import functools
import warnings
from dataclasses import dataclass, field
from pathlib import Path

from lit_aug.core.errors import DataError
from lit_aug.datasets.listing.label_files import LabelFiles
from lit_aug.datasets.listing.layout import SPLITS_ADVICE, read_folder
from lit_aug.datasets.listing.manifest import ManifestOptions, read_manifest
from lit_aug.datasets.listing.multilabel import MultiLabel
from lit_aug.datasets.listing.splits import Entry, Problems, Splits, warn_left_out


@dataclass(eq=False)
class Listing:
    """What is wrong with one split is raised only when that split is read."""

    place: Path  # for messages
    splits: Splits
    problems: Problems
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
    problems = Problems(deferred=True)
    if manifest is not None:
        splits = read_manifest(manifest, root, labelled, **options._asdict(), problems=problems)
        return Listing(manifest, splits, problems, dict.fromkeys(splits, manifest))
    splits = read_folder(root, labelled is not False, options.known, options.splits, problems)
    labels = LabelFiles(root, splits, options._replace(splits=None), problems)
    if labelled is not False:
        splits = labels.apply()
    if options.columns and not labels.used and not labels.unfit:
        warnings.warn(f"columns is not used, since {root} is read by its folders; give a CSV as manifest", stacklevel=2)
    return Listing(root, splits, problems, labels.used, labels.unfit)
