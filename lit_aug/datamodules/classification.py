"""The data module for a folder of classes."""

import warnings
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from lit_aug import transforms as T
from lit_aug.core.config import plain_value
from lit_aug.core.errors import DataError, InputError
from lit_aug.datamodules.augmenter import ARGUMENTS
from lit_aug.datamodules.fallbacks import is_given
from lit_aug.datamodules.folder import ColumnsOption, FolderDataModule, SplitsOption
from lit_aug.datamodules.pipelines import LoadSize, Pipeline
from lit_aug.datasets import DemoScenes
from lit_aug.datasets.listing.splits import Entry, class_names, class_numbers, label_rows, warn_if_continuous
from lit_aug.recipes import from_timm


class ClassificationDataModule(FolderDataModule):
    """A data module for labelled images in `root/<class>/`, in `root/{train,val,test}/<class>/` or in a CSV.

    Batches are `(images, labels)`. By default the images are normalized `(B, 3, image_size, image_size)` floats.
    The labels are `(B,)` class numbers, or with `multilabel` `(B, num_classes)` floats of 0 and 1. Prediction gets
    the images alone.

    Args:
        root: The folder, or a CSV manifest whose paths start from its own folder. None selects the built-in demo data.
        image_size: The side in pixels of the square images that the default transforms give.
        val_fraction: The share of each class that is held out when there is no validation split.
        train_transform: Replaces the default: a random resized crop, a flip and ImageNet's `Normalize`.
        eval_transform: Replaces the default: a resize, a centre crop and ImageNet's `Normalize`.
        classes: The class names in label order; by default those of the training split, sorted.
        load_size: Larger photographs are shrunk, uncropped, to this short side in pixels as they are decoded.
            `"auto"` halves them while they keep twice the size of the pipeline's opening resize, if it has one.
        inputs: The files and folders to predict; by default every image under `root`, or in the manifest.
        manifest: A CSV that lists the files, with paths that start from `root`.
        cache: `"auto"` keeps photographs as the first epoch decodes them, in up to a quarter of the free memory, and
            `"memory"` in up to three quarters. A folder keeps them all, for later runs too. None decodes every time.
        columns: The manifest's headings, as `{"path": ..., "label": ..., "split": ...}`. By default they are detected.
        splits: Each split's folders under `root`, as `{"train": ..., "val": ..., "test": ...}`, or its values in the
            manifest's split column. By default they are detected from their names.
        encoding: The manifest's text encoding, such as `"cp1251"`. By default it is detected.
        apply_profile: Convert photographs with a colour profile, such as Display P3, to sRGB.
        multilabel: Whether an image has any number of labels. By default that is so if the manifest has lists like
            `cat;dog`, or a column for each class and rows that do not mark exactly one.
        preprocessing: A model's `mean`, `std`, `interpolation`, `crop_pct` and `crop_mode`, for the default
            transforms. A `Classifier` fills in those of its timm model.
        **options: The other keyword arguments of `AugmentedDataModule`, such as `batch_size` and `num_workers`.

    Examples:
        >>> from pathlib import Path
        >>> from PIL import Image
        >>> import lit_aug
        >>> for name in ("cat", "dog"):
        ...     Path("pets", name).mkdir(parents=True)
        ...     for number in range(5):
        ...         Image.new("RGB", (40, 30)).save(f"pets/{name}/{number}.jpg")
        >>> data = lit_aug.ClassificationDataModule("pets", image_size=16, val_fraction=0.2)
        >>> images, labels = next(data.batches("val"))
        >>> data.classes, images.shape, labels
        (['cat', 'dog'], torch.Size([2, 3, 16, 16]), tensor([0, 1]))
    """

    _labelled = True
    preprocessing: dict[str, Any] | None = None

    def __init__(
        self,
        root: str | Path | None = None,
        *,
        image_size: int = 64,
        val_fraction: float = 0.1,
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
        apply_profile: bool = False,
        multilabel: bool | None = None,
        preprocessing: dict[str, Any] | None = None,
        **options: Any,
    ) -> None:
        self.multilabel = None if multilabel is None else bool(multilabel)
        self.preprocessing = self._given_preprocessing = plain_value(preprocessing)
        super().__init__(
            root=root,
            image_size=image_size,
            val_fraction=val_fraction,
            load_size=load_size,
            inputs=inputs,
            manifest=manifest,
            cache=cache,
            columns=columns,
            splits=splits,
            encoding=encoding,
            apply_profile=apply_profile,
            train_transform=train_transform,
            eval_transform=eval_transform,
            **options,
        )
        if classes is not None and (isinstance(classes, str) or len(set(classes)) != len(classes) or not classes):
            raise InputError(f"classes must be a list of different names, got {classes!r}")
        self._classes = None if classes is None else [str(name) for name in classes]
        self._found_classes: list[str] | None = None

    @property
    def classes(self) -> list[str]:
        """The class names in label order. No `setup()` is needed first."""
        if self._classes is None:
            self._classes = list(DemoScenes.classes) if self.root is None else self._find_classes()
            self._found_classes = self._classes
        return self._classes

    @property
    def num_classes(self) -> int:
        """How many `classes` there are."""
        return len(self.classes)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self.take_classes(state_dict["settings"]["classes"])

    def take_classes(self, classes: list[str]) -> None:
        """Number the labels by a trained model's `classes`, whatever this folder has."""
        if classes != self._classes:
            self._classes = classes
            self._forget_datasets()

    def take_pipelines(self, state: Mapping[str, Any]) -> None:
        settings = state.get("settings") or {}
        self.preprocessing = self._given_preprocessing or settings.get("preprocessing")
        if settings.get("multilabel"):
            self.has_several_labels(expected=True)
        super().take_pipelines(state)

    def take_preprocessing(self, preprocessing: dict[str, Any] | None) -> None:
        """Make the default pipelines a model's own. Beside a pipeline of the caller's, the other stays as it is."""
        has_own = any(is_given(self._augmenter, name) for name in ARGUMENTS)
        if preprocessing and not (has_own or self._given_preprocessing):
            self.preprocessing = plain_value(preprocessing)
            self._renew_defaults()

    def has_several_labels(self, expected: bool = False) -> bool:
        """Whether the data is multi-label. `expected` turns `multilabel=None` into True."""
        if expected and self.multilabel is None:
            self.multilabel, self._files = True, {}
            self._forget_datasets()
            if (listing := vars(self).pop("_listing", None)) is not None:
                if listing.tables and not listing.has_several_labels:  # other files are held out now
                    self._damaged = {}
                if self._found_classes is self._classes:
                    self._classes = None
        if self.multilabel is None and self.root is not None:
            return self._listing.has_several_labels
        return bool(self.multilabel)

    def _own_settings(self) -> dict[str, Any]:
        settings: dict[str, Any] = {"classes": list(self.classes)}
        is_multilabel = self.multilabel or ("_listing" in vars(self) and self.has_several_labels())
        return settings | {
            name: each for name, each in (("multilabel", is_multilabel), ("preprocessing", self.preprocessing)) if each
        }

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
        return self._classes or ()

    def _find_classes(self) -> list[str]:
        """Those of training, or if there is no such split, of the others."""
        listing = self._listing
        others = [split for split in ("val", "test") if listing.has(split, labelled=True)]
        splits = ["train"] if listing.has("train", labelled=False) else others or list(listing.splits)
        entries = [entry for split in splits for entry in self._entries(split)]
        if not entries:
            raise DataError(self._missing("train"))
        table = listing.tables.get(splits[0])
        classes = class_names(entries, by_value=table is not None)
        if table is not None and not listing.has_several_labels:
            warn_if_continuous(entries, table)
        if len(classes) == 1 and not self.has_several_labels():
            warnings.warn(
                f"{self.root} has the one class {classes[0]!r}, so every prediction will be right. "
                "If the classes are folders inside that one, give it as root",
                stacklevel=3,
            )
        return classes

    def _labels(self, entries: list[Entry]) -> Any:
        return (label_rows if self.has_several_labels() else class_numbers)(entries, self.classes)

    def _demo(self, split: str) -> DemoScenes:
        if self.classes != list(DemoScenes.classes):
            raise DataError(f"root is not given, and the demo data does not have the classes {self.classes}")
        return DemoScenes(split, image_size=self.image_size)
