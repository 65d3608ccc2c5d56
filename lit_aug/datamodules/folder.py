"""What the task data modules share: a folder of photographs, or the demo data."""

import functools
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, Self

from lightning.pytorch.utilities import rank_zero_info, rank_zero_warn
from torch import nn

from lit_aug import transforms as T
from lit_aug.checkpoint import data_of, read_checkpoint
from lit_aug.core import checks
from lit_aug.core.config import class_path
from lit_aug.core.errors import DataError, InputError, InputTypeError
from lit_aug.core.nested import Key
from lit_aug.core.text import checked_encoding
from lit_aug.datamodules.augmented import AugmentedDataModule
from lit_aug.datamodules.augmenter import SPLITS
from lit_aug.datamodules.fallbacks import is_given, stored_pipelines
from lit_aug.datamodules.loaders.caching import SHARES
from lit_aug.datamodules.pipelines import LoadSize, Pipeline
from lit_aug.datamodules.ranks import from_all_ranks
from lit_aug.datasets import DemoScenes, Photos
from lit_aug.datasets.cache.photos import CachedPhotos
from lit_aug.datasets.listing.columns import checked_columns
from lit_aug.datasets.listing.files import gather_images
from lit_aug.datasets.listing.manifest import ManifestOptions, locate
from lit_aug.datasets.listing.names import checked_splits
from lit_aug.datasets.listing.source import Listing, list_files
from lit_aug.datasets.listing.splits import Entry, Splits, held_out

ColumnsOption = dict[str, str | list[str] | None] | None
SplitsOption = dict[str, str | int | list[str | int]] | None

_DEFAULT_SIZE = 64
_EVALUATED = {"fit": "val", "validate": "val", "test": "test", "predict": "predict"}


class FolderDataModule(AugmentedDataModule):
    """The base of the data modules that read image files. A subclass gives the labels and the default pipelines.

    Subclasses repeat the arguments, since the command line reads them from the signature.
    """

    _labelled = False  # whether its files need a class
    multilabel: bool | None = False
    keeps_image_size = False  # else the defaults of image_size and apply_profile give way to a checkpoint's

    def __init__(
        self,
        *,
        root: str | Path | None,
        image_size: int,
        val_fraction: float,
        train_transform: Pipeline,
        eval_transform: Pipeline,
        load_size: LoadSize,
        inputs: list[str] | str | Path | None,
        manifest: str | Path | None,
        cache: str | Path | None,
        columns: ColumnsOption = None,
        splits: SplitsOption = None,
        encoding: str | None = None,
        apply_profile: bool = False,
        **options: Any,
    ) -> None:
        size = checks.integer("image_size", image_size, 1)
        given = {"train_transform": train_transform, "eval_transform": eval_transform}
        defaults = {name: each for name, each in self._default_pipelines(size).items() if given[name] is None}
        train_transform, eval_transform = (given | defaults).values()
        # The command line offers whichever arguments this call leaves to `options`.
        super().__init__(
            train=None,
            val=None,
            test=None,
            predict=None,
            train_transform=train_transform,
            eval_transform=eval_transform,
            load_size=load_size,
            cache=None,
            **options,
        )
        self._augmenter = self._augmenter.with_fallbacks(**defaults)
        self.root = None if root is None else Path(root).expanduser().absolute()
        self.manifest = None if manifest is None else Path(manifest).expanduser().absolute()
        if self.root is None:
            self.root, self.manifest = self.manifest, None
        self.columns, self.splits = checked_columns(columns), checked_splits(splits)
        self.encoding, self.apply_profile = checked_encoding(encoding), bool(apply_profile)
        if not (cache is None or (isinstance(cache, str | Path) and str(cache).strip())):
            raise InputTypeError(f"cache must be 'auto', 'memory', a folder or None, got {cache!r}")
        if cache == "device":
            raise InputError("cache must be 'auto', 'memory', a folder or None; for 'device', pass on_device=True")
        self.cache = cache if cache in (None, *SHARES) else Path(str(cache)).expanduser().absolute()
        self.image_size = size
        self.val_fraction = checks.number("val_fraction", val_fraction, 0, 1)
        if val_fraction == 1:
            raise InputError("val_fraction must be below 1, got 1, which leaves nothing to train on")
        self.inputs = None if inputs is None else [str(each) for each in checks.items(inputs)]
        if self.inputs == []:
            raise InputError(f"inputs must be None or name at least one file or folder, got {inputs!r}")
        self._files: Splits = {}
        self._opened: dict[str, Any] = {}  # each split's dataset, with any damaged files
        self._damaged: dict[str, dict[int, str]] = {}  # what is wrong with those, by their index
        self._readable: dict[str, Any] = {}  # each split's dataset without them

    @classmethod
    def load_from_checkpoint(cls, checkpoint_path: Any, *args: Any, **arguments: Any) -> Self:
        """Rebuild the data module of a run, with its folder, settings, classes and pipelines.

        Args:
            checkpoint_path: The checkpoint file.
            *args: Passed on to Lightning's `load_from_checkpoint`.
            **arguments: Constructor arguments that replace the stored ones, such as another `root`.

        Returns:
            The data module.
        """
        is_local = isinstance(checkpoint_path, str | Path) and Path(checkpoint_path).is_file()
        if is_local and _is_rebuilt_as(cls, data := data_of(read_checkpoint(checkpoint_path))):
            # Another folder has its own layout.
            layout = ("manifest", "columns", "splits", "encoding") if {"root", "manifest"} & arguments.keys() else ()
            arguments = {name: each for name, each in data["settings"].items() if name not in layout} | arguments
        module = super().load_from_checkpoint(checkpoint_path, *args, **arguments)
        if is_local:
            module.keeps_image_size = "image_size" in arguments
            module.take_pipelines(data)
        return module

    def take_pipelines(self, state: Mapping[str, Any]) -> None:
        """Where training had the defaults, another `image_size` gives them at that size."""
        settings = state.get("settings") or {}
        size = settings.get("image_size", self.image_size)
        if self.image_size == _DEFAULT_SIZE != size and not self.keeps_image_size:
            rank_zero_info(f"Using the model's image_size, {size}. To stay at 64, set the data's keeps_image_size")
            self.image_size = size
        if not is_given(self._augmenter, "eval_transform"):  # how the files are read is a part of the preprocessing
            self.load_size = settings.get("load_size", "auto") if self.load_size == "auto" else self.load_size
            if settings.get("apply_profile") and not self.apply_profile and not self.keeps_image_size:
                self.apply_profile = True
                self._forget_datasets()
        self._renew_defaults()
        stored, then = stored_pipelines(self._augmenter, state, True), self._default_pipelines(size)
        own = {name: each for name, each in stored.items() if repr(each) != repr(then.get(name))}
        self._augmenter = self._augmenter.with_fallbacks(**own)

    def source(self, split: str) -> Any:
        dataset = self._unfiltered(checks.one_of("split", split, SPLITS))
        if not self._is_checked_first(split):
            return dataset
        # Taken out beforehand, so that evaluation has nothing in their place.
        if split not in self._damaged:
            self._damaged[split] = dataset._damaged(range(len(dataset)))
        if split not in self._readable:
            damaged = self._damaged[split]
            if len(damaged) == len(dataset):
                raise DataError(f"none of the {len(dataset)} {split} files can be read; for one, {damaged[0]}")
            self._factory.report_skipped(damaged.values(), aloud=self.trainer is None or self.trainer.is_global_zero)
            self._readable[split] = dataset._subset([index for index in range(len(dataset)) if index not in damaged])
        return self._readable[split]

    def setup(self, stage: str | None = None) -> None:
        split, trainer = _EVALUATED.get(getattr(stage, "value", stage) or ""), self.trainer
        if split and trainer and trainer.world_size > 1 and self._is_checked_first(split):
            # The ranks share the work, and agree even where their copies of the data differ.
            dataset = self._unfiltered(split)
            shares = from_all_ranks(dataset._damaged(range(trainer.global_rank, len(dataset), trainer.world_size)))
            self._damaged[split] = dict(sorted(item for share in shares for item in share.items()))
            self._readable.pop(split, None)
        if stage == "fit" and not self.compute_statistics:
            self._augmenter.warn_if_scales_differ()
        if stage == "fit" and not is_given(self._augmenter, "eval_transform"):
            self._warn_if_sizes_differ()
        super().setup(stage)

    # Default pipelines, and what a checkpoint holds

    def _warn_if_sizes_differ(self) -> None:
        windows = ("fixed", "random")
        lasts = (
            [each for each in own.leaves() if each.sizing in windows][-1:] for own in self._augmenter.all_of("train")
        )
        sides = [min(checks.items(each.size)) for last in lasts for each in last if each.size]
        if sides and not any(2 / 3 <= side / self.image_size <= 3 / 2 for side in sides):
            rank_zero_warn(
                f"train_transform gives images of {sides[-1]} pixels, but the default evaluation, which the checkpoint "
                f"keeps, is for image_size={self.image_size}. Pass image_size={sides[-1]}, or an eval_transform"
            )

    def _own_state(self) -> dict[str, Any]:
        chosen: dict[str, Any] = {"columns": self.columns, "splits": self.splits, "encoding": self.encoding}
        chosen["apply_profile"] = self.apply_profile or None
        settings = {
            "root": None if self.root is None else str(self.root),
            "manifest": None if self.manifest is None else str(self.manifest),
            "image_size": self.image_size,
            "val_fraction": self.val_fraction,
            "load_size": self.load_size,
            "batch_size": self.batch_size,
            **{name: value for name, value in chosen.items() if value is not None},
            **self._own_settings(),
        }
        state = super()._own_state() | {"class_path": class_path(type(self)), "settings": settings}
        if repr(train := self.train_transform) != repr(self._default_pipelines(self.image_size)["train_transform"]):
            state["train_transform"] = self._augmenter.config(train) if isinstance(train, T.Compose) else None
        return state

    def _default_pipelines(self, size: int) -> dict[str, T.Compose]:
        """They are asked for before `__init__` has set anything."""
        last = self._last_default_transform(size)
        return {
            "train_transform": T.Compose([T.RandomResizedCrop(size, scale=(0.35, 1)), T.RandomHorizontalFlip(), last]),
            "eval_transform": T.Compose([T.Resize(size), T.CenterCrop(size), last]),
        }

    def _renew_defaults(self) -> None:
        defaults = self._default_pipelines(self.image_size).items()
        self._augmenter = self._augmenter.with_fallbacks(
            **{name: each for name, each in defaults if not is_given(self._augmenter, name)}
        )

    def _own_settings(self) -> dict[str, Any]:
        """The subclass's arguments that a checkpoint holds."""
        return {}

    def _last_default_transform(self, image_size: int) -> nn.Module:
        """What both default pipelines end in."""
        raise NotImplementedError

    # From files to datasets

    def _known_classes(self) -> Collection[str]:
        return ()

    def _for_training(self, entries: list[Entry]) -> list[Entry]:
        """Those of the training files that are of use."""
        return entries

    @functools.cached_property
    def _listing(self) -> Listing:
        """The folder is read once, on first use."""
        return self._list(self._labelled)

    def _entries(self, split: str) -> list[Entry]:
        """The files of `split`. No other split is looked at, except training for the share that is held out of it."""
        if split in self._files:
            return self._files[split]
        listing, labelled = self._listing, self._labelled
        holds_out = not listing.has("val", labelled)
        if split == "train" or (split == "val" and holds_out):
            train = self._for_training(listing.read("train", labelled))
            self._files |= (
                held_out(train, self.val_fraction, labelled and not listing.has_several_labels)
                if holds_out
                else {"train": train}
            )
            if holds_out:
                listing.warn_of_unlabelled("val")
        else:
            self._files[split] = listing.read(split, labelled)
        return self._files[split]

    @property
    def _folder(self) -> Path:
        """Where the files' paths start."""
        assert self.root is not None
        return locate(self.root, self.manifest)[0]

    @property
    def _table(self) -> Path | None:
        """The manifest, also if it was given as `root`."""
        return None if self.root is None else locate(self.root, self.manifest)[1]

    def _list(self, labelled: bool) -> Listing:
        chosen = self.columns, self.splits, self.encoding
        options = ManifestOptions(self._known_classes(), self.on_error == "skip", *chosen, self.multilabel)
        return list_files(self._folder, self._table, labelled, options)

    def _photos(self, entries: list[Entry], labels: Any, size: int | None, title: str) -> Photos:
        paths = [entry.path for entry in entries]
        photos = Photos(paths, labels, root=self._folder, load_size=size, apply_profile=self.apply_profile)
        if self.cache in (None, *SHARES):
            return photos
        return CachedPhotos(photos, self.cache, title, self.on_error == "skip")

    def _unfiltered(self, split: str) -> Any:
        opened = self._opened.get(split)
        if split not in self._opened or (isinstance(opened, Photos) and opened.load_size != self._load_size(split)):
            self._readable.pop(split, None)
            self._opened[split] = self._unlabelled() if split == "predict" else self._dataset(split)
        return self._opened[split]

    def _forget_datasets(self) -> None:
        """After a change to their labels or to how they decode."""
        self._opened, self._readable = {}, {}

    def _is_checked_first(self, split: str) -> bool:
        return self.on_error == "skip" and split != "train" and isinstance(self._unfiltered(split), Photos)

    def _labels(self, entries: list[Entry]) -> Any:
        return None

    def _demo(self, split: str) -> DemoScenes:
        return DemoScenes(split, image_size=self.image_size, labelled=False)

    def _dataset(self, split: str) -> Photos | DemoScenes | None:
        if self.root is None:
            return self._demo(split)
        if not (entries := self._entries(split)):
            return None
        return self._photos(entries, self._labels(entries), self._load_size(split), split)

    def _unlabelled(self) -> Photos | DemoScenes:
        if self.inputs is None and self.root is None:
            return DemoScenes("test", image_size=self.image_size, labelled=False)
        if self.inputs is None and self._table is not None:
            listing = self._list(labelled=False)
            splits = dict.fromkeys([*listing.problems.first, *listing.splits])
            paths = [str(self._folder / entry.path) for split in splits for entry in listing.read(split, False)]
        else:
            paths = gather_images(self.inputs or [self._folder])
        return Photos(paths, load_size=self._load_size("predict"), apply_profile=self.apply_profile)

    def _load_size(self, split: str) -> int | None:
        return self._load_size_in_pixels(self.load_size, split)

    def _sample_size(self, split: str, loader: Key | None) -> None:
        """`Photos` shrink as they decode."""

    def _missing(self, split: str) -> str:
        hint = ", and val_fraction holds nothing out" if split == "val" else ""
        lacking = "rows" if self._table else "folder with images"
        return f"there is no {split} data: {self._table or self.root} has no {split} {lacking}{hint}"


def _is_rebuilt_as(cls: type, data: Mapping[str, Any]) -> bool:
    """A subclass of the user's has arguments of its own."""
    return data.get("class_path") == class_path(cls) and cls.__module__.startswith("lit_aug.")
