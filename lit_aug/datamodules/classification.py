"""The data module for a folder of classes."""

import dataclasses
import warnings
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from lit_aug import transforms as T
from lit_aug.checkpoint.record import Record
from lit_aug.core.config import plain_value
from lit_aug.core.errors import DataError
from lit_aug.datamodules import settings
from lit_aug.datamodules.augmenter import ARGUMENTS
from lit_aug.datamodules.folder import ColumnsOption, FolderDataModule, SplitsOption
from lit_aug.datamodules.pipelines import LoadSize, Pipeline
from lit_aug.datamodules.settings import Setting
from lit_aug.datasets import DemoScenes
from lit_aug.datasets.images.depth import ValueRange
from lit_aug.datasets.listing.classes import in_order
from lit_aug.datasets.listing.splits import Entry, class_numbers, label_rows, listed
from lit_aug.recipes import from_timm


class ClassificationDataModule(FolderDataModule):
    """A data module for labelled images in `root/<class>/`, in `root/{train,val,test}/<class>/` or in a CSV.

    Batches are `(images, labels)`. By default the images are normalized `(B, 3, image_size, image_size)` floats.
    The labels are `(B,)` class numbers, or with `multilabel` `(B, num_classes)` floats of 0 and 1. Prediction gets
    the images alone.

    An argument that is left at None comes from a trained model's checkpoint, if there is one.

    Args:
        root: The folder, or a CSV manifest whose paths start from its own folder. None selects the built-in demo data.
        image_size: The side in pixels of the square images that the default transforms give. By default
            that of `train_transform`, or 64.
        val_fraction: The share of each class that is held out when there is no validation split; by default 0.1.
        train_transform: Replaces the default: a random resized crop, a flip and ImageNet's `Normalize`.
        eval_transform: Replaces the default: a resize, a centre crop and ImageNet's `Normalize`.
        classes: The class names in label order; by default those of the training split, sorted, and whole numbers
            by value. An empty class folder or column counts.
        load_size: Larger photographs are shrunk, uncropped, to this short side in pixels as they are decoded.
            `"auto"` halves them while they keep twice the size of the pipeline's opening resize, if it has one.
        inputs: The files and folders to predict; by default every image under `root`, or in the manifest.
        manifest: A CSV that lists the files, with paths that start from `root`.
        cache: `"auto"` keeps photographs as the first epoch decodes them, in up to a quarter of the free memory, and
            `"memory"` in up to three quarters. A folder keeps them all, for later runs too. None decodes every time.
        columns: The manifest's headings, as `{"path": ..., "label": ..., "split": ...}`. By default they are detected.
            `"group"` names a column, such as the patient, whose files are never parted by a split.
        splits: Each split's folders under `root`, as `{"train": ..., "val": ..., "test": ...}`, or its values in the
            manifest's split column. By default they are detected from their names.
        encoding: The manifest's text encoding, such as `"cp1252"`. By default it must be Unicode.
        apply_profile: Convert photographs with a colour profile, such as Display P3, to sRGB.
        value_range: The values of black and white in every file of deep, signed or float samples, such as
            `(0, 4095)`. By default they are the ends of the type, and a file that would lose its levels is refused.
        multilabel: Whether an image has any number of labels. By default that is so if the manifest has lists like
            `cat;dog`, or a column for each class and rows that do not mark exactly one.
        preprocessing: A model's `mean`, `std`, `interpolation`, `crop_pct` and `crop_mode`, for the default
            transforms. A `Classifier` fills in those of its timm model.
        folds: For cross-validation, the number of parts that the training files are divided into, whatever the seed.
        fold: The part to validate on, from 0 to `folds - 1`, in the place of `val_fraction`.
        **options: The other keyword arguments of `AugmentedDataModule`, such as `batch_size` and `num_workers`.

    Attributes:
        classes: The class names in label order. No `setup()` is needed first.

    Examples:
        >>> from pathlib import Path
        >>> from PIL import Image
        >>> import lit_aug
        >>> for name in ("cat", "dog"):
        ...     Path("pets", name).mkdir(parents=True)
        ...     for number in range(5):
        ...         Image.effect_noise((40, 30), 50).save(f"pets/{name}/{number}.jpg")
        >>> data = lit_aug.ClassificationDataModule("pets", image_size=16, val_fraction=0.2)
        >>> images, labels = next(data.batches("val"))
        >>> data.classes, images.shape, labels
        (['cat', 'dog'], torch.Size([2, 3, 16, 16]), tensor([0, 1]))
    """

    classes = Setting(settings.names, lambda data: data._found_classes())
    multilabel = Setting(settings.flag)
    preprocessing = Setting(lambda _, value: plain_value(value), lambda data: data._of_network)
    _labelled = True
    _stored = (*FolderDataModule._stored, "multilabel", "preprocessing")
    _of_network: dict[str, Any] | None = None

    def __init__(
        self,
        root: str | Path | None = None,
        *,
        image_size: int | None = None,
        val_fraction: float | None = None,
        train_transform: Pipeline = None,
        eval_transform: Pipeline = None,
        classes: list[str] | None = None,
        load_size: LoadSize = "auto",
        inputs: list[str] | None = None,
        manifest: str | Path | None = None,
        cache: str | Path | None = "auto",
        columns: ColumnsOption = None,
        splits: SplitsOption = None,
        encoding: str | None = None,
        apply_profile: bool | None = None,
        value_range: ValueRange = None,
        multilabel: bool | None = None,
        preprocessing: dict[str, Any] | None = None,
        folds: int | None = None,
        fold: int | None = None,
        **options: Any,
    ) -> None:
        given = {
            "root": root,
            "manifest": manifest,
            "columns": columns,
            "splits": splits,
            "encoding": encoding,
            "folds": folds,
            "fold": fold,
            "image_size": image_size,
            "val_fraction": val_fraction,
            "apply_profile": apply_profile,
            "value_range": value_range,
            "classes": classes,
            "multilabel": multilabel,
            "preprocessing": preprocessing,
        }
        super().__init__(
            given,
            load_size=load_size,
            inputs=inputs,
            cache=cache,
            train_transform=train_transform,
            eval_transform=eval_transform,
            **options,
        )

    @property
    def num_classes(self) -> int:
        """How many `classes` there are."""
        return len(self.classes)

    def take_preprocessing(self, preprocessing: dict[str, Any] | None) -> None:
        """Make the default pipelines a network's own. Beside a pipeline of the caller's, the other stays as it is."""
        self._of_network = None if any(map(self._augmenter.is_given, ARGUMENTS)) else plain_value(preprocessing)
        self._settled_for = None
        self._settle()

    def has_several_labels(self, expected: bool = False) -> bool:
        """Whether the data is multi-label. `expected` turns `multilabel=None` into True."""
        if expected and self.multilabel is None:
            self.multilabel = True
        if self.multilabel is None and self.root is not None:
            return self._listing.has_several_labels
        return bool(self.multilabel)

    def _use_record(self, record: Record) -> None:
        given = self._given.get("classes")
        if given and record.classes and given != record.classes and not record.is_of_new_fit:
            raise DataError(f"classes is {listed(given)}, but the model has {listed(record.classes)}; leave it out")
        super()._use_record(record)

    def _stored_settings(self) -> Mapping[str, Any]:
        record, stored = self._record, dict(super()._stored_settings())
        if record.is_of_new_fit:  # the labels follow the data
            stored.pop("multilabel", None)
        elif record.classes:
            stored["classes"] = record.classes
        return stored

    def _own_record(self) -> Record:
        record = super()._own_record()
        has_several = self.multilabel or ("listing" in self._kept and self.has_several_labels())
        chosen = {**record.settings, "multilabel": has_several or None}
        return dataclasses.replace(record, classes=list(self.classes), settings=chosen)

    def _found_classes(self) -> list[str]:
        """A model that trains anew on its own classes keeps their numbers."""
        if self.root is None:
            return list(DemoScenes.classes)
        (found, with_images), earlier = self._memo("classes", self._listing, self._find_classes), self._record.classes
        return earlier if earlier and with_images <= set(earlier) <= set(found) else found

    def _class_names(self) -> list[str]:
        return self.classes

    def _default_pipelines(self, size: int) -> dict[str, T.Compose]:
        if self.preprocessing is None:
            return super()._default_pipelines(size)
        return {
            "train_transform": from_timm(self.preprocessing, True, size=size, scale=(0.35, 1), color_jitter=None),
            "eval_transform": from_timm(self.preprocessing, size=size),
        }

    def _last_default_transform(self, image_size: int) -> T.Normalize:
        return T.Normalize(T.IMAGENET_MEAN, T.IMAGENET_STD)

    def _known_classes(self) -> Collection[str]:
        return self._given.get("classes") or self._stored_settings().get("classes") or ()

    def _find_classes(self) -> tuple[list[str], set[str]]:
        """Those of training, or if there is no such split, of the others; and those of them that have an image."""
        listing = self._listing
        others = [split for split in ("val", "test") if listing.has(split, labelled=True)]
        splits = ["train"] if listing.has("train", labelled=False) else others or list(listing.splits)
        entries = [entry for split in splits for entry in self._listed(split)]
        if not entries:
            raise DataError(self._missing("train"))
        names = listing.checked_classes(entries, listing.tables.get(splits[0]), self.multilabel)
        if empty := sorted(listing.declared - names):
            warnings.warn(f"These classes of {self.root} have no training image: {listed(empty)}", stacklevel=3)
        elif len(names) == 1 and not self.has_several_labels():
            warnings.warn(f"{self.root} has the one class {min(names)!r}, so every prediction is right", stacklevel=3)
        return in_order(names | listing.declared), names

    def _labels(self, entries: list[Entry]) -> Any:
        return (label_rows if self.has_several_labels() else class_numbers)(entries, self.classes)

    def _demo(self, split: str) -> DemoScenes:
        if self.classes != list(DemoScenes.classes):
            raise DataError(f"root is not given, and the demo data does not have the classes {self.classes}")
        return DemoScenes(split, image_size=self.image_size)
