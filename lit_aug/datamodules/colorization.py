"""The data module for learning to colour any folder of photographs."""

from pathlib import Path
from typing import Any

from lightning.pytorch.utilities import rank_zero_warn

from lit_aug import transforms as T
from lit_aug.core.errors import DataError
from lit_aug.datamodules import settings
from lit_aug.datamodules.folder import ColumnsOption, FolderDataModule, SplitsOption
from lit_aug.datamodules.pipelines import LoadSize, Pipeline
from lit_aug.datamodules.settings import Setting
from lit_aug.datasets.images.depth import ValueRange
from lit_aug.datasets.listing.grey import THUMBNAIL, find_grey
from lit_aug.datasets.listing.splits import Entry

_LARGEST_PATCH = 9


class ColorizationDataModule(FolderDataModule):
    """A data module for learning to colour the photographs in any folder, flat or nested.

    By default batches are `(inputs, target)` from `ColorHints`: `(B, 4, H, W)` of lightness, hinted a and b and the
    hint mask, and `(B, 2, H, W)` of the true a and b. An evaluation image gets the same hints every time. Folders
    such as `train` and `val2017` are splits.

    An argument that is left at None comes from a trained model's checkpoint, if there is one.

    Args:
        root: The folder, or a CSV manifest whose paths start from its own folder. None selects the built-in demo data.
        image_size: The side in pixels of the square images that the default transforms give. By default
            that of `train_transform`, or 64.
        val_fraction: The share of the photographs that is held out when there is no validation split; by default 0.1.
        train_transform: Replaces the default: a random resized crop, a flip and `ColorHints`.
        eval_transform: Replaces the default: a resize, a centre crop and `ColorHints`.
        keep_grey: Train on grey photographs too. That also saves decoding every file once before training.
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
        encoding: The manifest's text encoding, such as `"cp1251"`. By default it is detected.
        apply_profile: Convert photographs with a colour profile, such as Display P3, to sRGB; by default True.
        value_range: The values of black and white in every file of deep, signed or float samples, such as
            `(0, 4095)`. By default they are the ends of the type, and a file that would lose its levels is refused.
        folds: For cross-validation, the number of parts that the training files are divided into, whatever the seed.
        fold: The part to validate on, from 0 to `folds - 1`, in the place of `val_fraction`.
        **options: The other keyword arguments of `AugmentedDataModule`, such as `batch_size` and `num_workers`.

    Examples:
        >>> import lit_aug
        >>> data = lit_aug.ColorizationDataModule(image_size=16, batch_size=8)  # the demo data
        >>> inputs, target = next(data.batches("train"))
        >>> inputs.shape, target.shape
        (torch.Size([8, 4, 16, 16]), torch.Size([8, 2, 16, 16]))
    """

    apply_profile = Setting(settings.flag, True)
    keep_grey = Setting(settings.flag, False)
    _stored = (*FolderDataModule._stored, "keep_grey")

    def __init__(
        self,
        root: str | Path | None = None,
        *,
        image_size: int | None = None,
        val_fraction: float | None = None,
        train_transform: Pipeline = None,
        eval_transform: Pipeline = None,
        keep_grey: bool | None = None,
        load_size: LoadSize = "auto",
        inputs: list[str] | None = None,
        manifest: str | Path | None = None,
        cache: str | Path | None = "auto",
        columns: ColumnsOption = None,
        splits: SplitsOption = None,
        encoding: str | None = None,
        apply_profile: bool | None = None,
        value_range: ValueRange = None,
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
            "keep_grey": keep_grey,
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

    def _last_default_transform(self, image_size: int) -> T.ColorHints:
        return T.ColorHints(patch_size=(1, min(_LARGEST_PATCH, image_size)))

    def _for_training(self, entries: list[Entry]) -> list[Entry]:
        if self.keep_grey or not entries:
            return entries
        return self._memo("in colour", (self._folder, entries, self._colours), lambda: self._in_colour(entries))

    def _in_colour(self, entries: list[Entry]) -> list[Entry]:
        greys = find_grey(self._photos(entries, None, THUMBNAIL, "thumbnails"), self.on_error == "skip")
        if all(greys):
            raise DataError(f"a colorizer learns from colour photographs, but all {len(greys)} in {self.root} are grey")
        if any(greys):
            rank_zero_warn(
                f"{sum(greys)} of {len(greys)} photographs are grey, and are left out of training (the first is "
                f"{entries[greys.index(True)].path}); keep_grey=True keeps them"
            )
        return [entry for entry, grey in zip(entries, greys, strict=True) if not grey]
