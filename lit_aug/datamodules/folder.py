"""What the task data modules share: a folder of photographs, or the demo data."""

import contextlib
import dataclasses
from collections.abc import Callable, Collection, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar, cast

from lit_aug import transforms as T
from lit_aug.checkpoint import migrations, read_checkpoint
from lit_aug.checkpoint.record import LAYOUT, Record
from lit_aug.core import checks
from lit_aug.core.config import class_path, from_config
from lit_aug.core.errors import DataError, InputError, InputTypeError
from lit_aug.core.nested import Key
from lit_aug.core.text import checked_encoding
from lit_aug.datamodules import settings
from lit_aug.datamodules.augmented import AugmentedDataModule
from lit_aug.datamodules.augmenter import SPLITS
from lit_aug.datamodules.loaders.caching import SHARES
from lit_aug.datamodules.pipelines import LoadSize, checked_load_size
from lit_aug.datamodules.ranks import from_all_ranks
from lit_aug.datamodules.resume.fingerprint import fingerprint
from lit_aug.datamodules.settings import Setting
from lit_aug.datasets import DemoScenes, Photos
from lit_aug.datasets.cache.photos import CachedPhotos
from lit_aug.datasets.images.depth import checked_value_range
from lit_aug.datasets.listing import holdout
from lit_aug.datasets.listing.columns import checked_columns
from lit_aug.datasets.listing.division import Division
from lit_aug.datasets.listing.files import gather_images, refuse_unreadable
from lit_aug.datasets.listing.groups import bundles
from lit_aug.datasets.listing.manifest import ManifestOptions, locate
from lit_aug.datasets.listing.names import checked_splits
from lit_aug.datasets.listing.source import Listing, list_files
from lit_aug.datasets.listing.splits import Entry, Splits, warn_left_out
from lit_aug.transforms._evaluation import final_side

ColumnsOption = dict[str, str | list[str] | None] | None
SplitsOption = dict[str, str | int | list[str | int]] | None
Value = TypeVar("Value")

_DEFAULT_SIZE = 64
_EVALUATED = {"fit": "val", "validate": "val", "test": "test", "predict": "predict"}


class FolderDataModule(AugmentedDataModule):
    """The base of the data modules that read image files. A subclass gives the labels and the default pipelines.

    Subclasses repeat the arguments, since the command line reads them from the signature.
    """

    root = Setting(settings.path, lambda data: data._given.get("manifest"))
    manifest = Setting(settings.path)
    columns = Setting(lambda _, value: checked_columns(value))
    splits = Setting(lambda _, value: checked_splits(value))
    encoding = Setting(lambda _, value: checked_encoding(value))
    image_size = Setting(
        partial(checks.count, low=1, limit=16_384), lambda data: data._training_side() or _DEFAULT_SIZE
    )
    val_fraction = Setting(settings.fraction, lambda data: 1 / data.folds if data.folds else 0.1)
    folds = Setting(partial(checks.count, low=2, limit=1_000))
    fold = Setting(partial(checks.integer, low=0))
    apply_profile = Setting(settings.flag, False)
    value_range = Setting(lambda _, value: checked_value_range(value))
    load_size: Any = Setting(lambda _, value: checked_load_size(value), "auto", unset="auto")
    multilabel: Any = False
    _labelled = False  # whether its files need a class
    _stored: tuple[str, ...] = (*LAYOUT, "image_size", "val_fraction", "apply_profile", "value_range")

    def __init__(
        self, given: dict[str, Any], *, load_size: LoadSize, inputs: Any, cache: str | Path | None, **options: Any
    ) -> None:
        # The command line offers whichever arguments this call leaves to `options`.
        super().__init__(train=None, val=None, test=None, predict=None, load_size=load_size, cache=None, **options)
        if not (cache is None or (isinstance(cache, str | Path) and str(cache).strip())):
            raise InputTypeError(f"cache must be 'auto', 'memory', a folder or None, got {cache!r}")
        if cache == "device":
            raise InputError("cache must be 'auto', 'memory', a folder or None; for 'device', pass on_device=True")
        self.cache = cache if cache in (None, *SHARES) else Path(str(cache)).expanduser().absolute()
        self.inputs = None if inputs is None else [str(each) for each in checks.items(inputs)]
        if self.inputs == []:
            raise InputError(f"inputs must be None or name at least one file or folder, got {inputs!r}")
        self._kept: dict[str, tuple[Any, Any]] = {}
        for name, value in given.items():
            setattr(self, name, value)
        self._check_fold()

    @classmethod
    def load_from_checkpoint(cls, checkpoint_path: Any, *args: Any, **arguments: Any) -> Self:
        """Rebuild the data module of a run, with its folder, settings, classes and pipelines.

        Args:
            checkpoint_path: The checkpoint's path or URL.
            *args: Passed on to Lightning's `load_from_checkpoint`.
            **arguments: Constructor arguments that replace the stored ones, such as another `root`.

        Returns:
            The data module.
        """
        record = Record.of(read_checkpoint(checkpoint_path))
        # A subclass of the user's has arguments of its own.
        if record.class_path == class_path(cls) and cls.__module__.startswith("lit_aug."):
            arguments = {"batch_size": record.settings["batch_size"]} | arguments
        module = super().load_from_checkpoint(checkpoint_path, *args, **arguments)
        module.take_record(record)
        return module

    def source(self, split: str) -> Any:
        dataset = self._unfiltered(checks.one_of("split", split, SPLITS))
        if not self._is_checked_first(split):
            return dataset
        # Taken out beforehand, so that evaluation has nothing in their place.
        return self._memo(f"readable {split}", dataset, partial(self._readable, dataset, split))

    def setup(self, stage: str | None = None) -> None:
        self._begin_run(stage)
        split, trainer = _EVALUATED.get(getattr(stage, "value", stage) or ""), self.trainer
        if split and trainer and trainer.world_size > 1 and self._is_checked_first(split):
            # The ranks share the work, and agree even where their copies of the data differ.
            dataset = cast(Photos, self._unfiltered(split))
            own = self._check(dataset, range(trainer.global_rank, len(dataset), trainer.world_size))
            self._problems.update(
                {dataset.path(index): each for share in from_all_ranks(own) for index, each in share.items()}
            )
            self._kept.pop(f"readable {split}", None)
        if stage == "fit" and not self.compute_statistics:
            self._augmenter.compare_scales()
        super().setup(stage)

    # The record, and the pipelines that are not given

    def _stored_settings(self) -> Mapping[str, Any]:
        stored = {name: each for name, each in self._record.settings.items() if each is not None}
        stored |= {name: Path(stored[name]) for name in ("root", "manifest") if name in stored}
        if any(self._given.get(name, stored.get(name)) != stored.get(name) for name in ("root", "manifest")):
            stored = {name: each for name, each in stored.items() if name not in LAYOUT}
        if "folds" in self._given:
            stored.pop("val_fraction", None)
        elif self._given.get("val_fraction", stored.get("val_fraction")) != stored.get("val_fraction"):
            stored = {name: each for name, each in stored.items() if name not in ("folds", "fold")}
        if self._record.is_of_new_fit and stored.get("value_range") == "dtype":  # new files may have levels to lose
            del stored["value_range"]
        return {**stored, **super()._stored_settings()}

    def _own_record(self) -> Record:
        chosen = {name: getattr(self, name) for name in self._stored} | {"batch_size": self.batch_size}
        chosen |= {name: str(each) for name, each in chosen.items() if isinstance(each, Path)}
        record, split = super()._own_record(), self._record.split
        is_training = self.trainer is None or self.trainer.state.fn == "fit"
        if is_training and self.root is not None and self._listing.has("train", self._labelled):
            key = self.val_fraction, self._division(), self._contents(), self._earlier_split(), not self._holds_out
            split = self._memo("marks", key, partial(holdout.marked, *key))
            facts = {"fold": self._fold, "group": (self.columns or {}).get("group") or self._earlier_group}
            split = split | {name: each for name, each in facts.items() if each}
        return dataclasses.replace(record, class_path=class_path(type(self)), settings=chosen, split=split)

    def _training_side(self) -> int | None:
        given = self._augmenter.last_of_training() if self._augmenter.is_given("train_transform") else []
        return final_side(given[0]) if given else None

    def _fallback(self, name: str) -> T.Compose | None:
        """Another `image_size` or `preprocessing` changes the defaults, and cannot change a pipeline of the user's."""
        record = self._record
        if name not in record.pipelines:
            return super()._fallback(name)
        then = dict(record.settings) or {"image_size": final_side(self._stored_evaluation())}
        changed = [
            key for key in ("image_size", "preprocessing") if self._given.get(key, then.get(key)) != then.get(key)
        ]
        if changed and name == "eval_transform" and record.is_derived:
            return self._default(name)
        if changed:
            self._missing_pipelines[name] = (
                f"{changed[0]} is {self._given[changed[0]]}, but the checkpoint's {name} is for "
                f"{then.get(changed[0])}; give that too"
            )
        return super()._fallback(name)

    def _stored_evaluation(self) -> T.Compose:
        config = self._record.pipelines.get("eval_transform")
        return T.Compose([]) if config is None else cast(T.Compose, from_config(config))

    def _default(self, name: str) -> T.Compose | None:
        defaults = self._default_pipelines(self.image_size)
        record, is_given = self._record, self._augmenter.is_given("train_transform")
        was_own = "train_transform" in record.pipelines or (record.pipelines and not record.settings)
        if name != "eval_transform" or not (is_given or was_own):
            return defaults.get(name)
        *moves, last = defaults[name]
        derived = (super()._default(name) or T.Compose([])) if is_given else self._stored_evaluation()
        steps = [last if each.makes_hints and last.makes_hints else each for each in derived]
        sides = [side for each in self._augmenter.all_of("train") if is_given and (side := final_side(each))]
        is_sized = "image_size" in self._given or "image_size" in record.settings
        if (is_sized and final_side(derived) != self.image_size) or "preprocessing" in self._given:
            steps = [*moves, *(each for each in steps if each.sizing is None)]
        if sides and not any(2 / 3 <= side / self.image_size <= 3 / 2 for side in sides):
            self._missing_pipelines.setdefault(
                "train_transform",
                f"train_transform gives images of {sides[-1]} pixels, but evaluation would be at image_size="
                f"{self.image_size}. Pass image_size={sides[-1]}, or an eval_transform",
            )
        return T.Compose(steps, roles=derived.roles, channels_last=derived.channels_last)

    def _default_pipelines(self, size: int) -> dict[str, T.Compose]:
        last = self._last_default_transform(size)
        return {
            "train_transform": T.Compose([T.RandomResizedCrop(size, scale=(0.35, 1)), T.RandomHorizontalFlip(), last]),
            "eval_transform": T.Compose([T.Resize(size), T.CenterCrop(size), last]),
        }

    def _last_default_transform(self, image_size: int) -> T.Transform:
        """What both default pipelines end in."""
        raise NotImplementedError

    # From files to datasets

    def _memo(self, name: str, key: Any, make: Callable[[], Value]) -> Value:
        """What `make` gave, for as long as what it depends on stays the same."""
        if name not in self._kept or self._kept[name][0] != key:
            self._kept[name] = key, make()
        return self._kept[name][1]

    def _known_classes(self) -> Collection[str]:
        return ()

    def _for_training(self, entries: list[Entry]) -> list[Entry]:
        """Those of the training files that are of use."""
        return entries

    @property
    def _listing(self) -> Listing:
        key = self.root, self.manifest, self._listing_options
        return self._memo("listing", key, lambda: list_files(self._folder, self._table, self._labelled, key[2]))

    @property
    def _listing_options(self) -> ManifestOptions:
        chosen = self.columns, self.splits, self.encoding, self.multilabel
        earlier = None if "group" in (self.columns or {}) else self._earlier_group
        return ManifestOptions(self._known_classes(), self.on_error == "skip", *chosen, earlier)

    @property
    def _earlier_group(self) -> str | None:
        return (self._record.split or {}).get("group")

    @property
    def _holds_out(self) -> bool:
        return not self._listing.has("val", self._labelled)

    @property
    def _is_same_root(self) -> bool:
        return self._record.settings.get("root") == str(self.root)

    def _listed(self, split: str) -> list[Entry]:
        """No other split is looked at."""
        entries = self._memo(f"listed {split}", self._listing, partial(self._listing.read, split, self._labelled))
        return self._for_training(entries) if split == "train" else entries

    def _contents(self, split: str = "train") -> dict[str, int]:
        entries = self._listed(split)
        return self._memo(
            f"contents {split}", (self._folder, entries), partial(holdout.content_marks, self._folder, entries)
        )

    def _entries(self, split: str) -> list[Entry]:
        if split == "val" and not self._holds_out:
            self._refuse_folds()
        if split == "train" or (split == "val" and self._holds_out):
            return self._division().get(split, [])
        entries, earlier = self._listed(split), self._record.split or {}
        if not (entries and earlier.get("by_content")):
            return entries
        training: dict[str, int] = {}
        with contextlib.suppress(DataError):  # evaluation needs no training files
            training = self._contents() if self._listing.has("train", self._labelled) else {}
        is_related = self._is_same_root or self._record.is_of_new_fit
        if not (is_related or holdout.sides(earlier, training, False)[0]):  # it is another set
            if known := self._of_trained_groups(entries, set()):
                raise DataError(
                    f"{len(known)} {split} files of {self.root} are of groups that the model has trained on, such as "
                    f"{min(known)}. Take them out; or if they only have the same names, pass columns={{'group': None}}"
                )
            return entries
        trained, _ = holdout.sides(earlier, contents := self._contents(split), False)
        if split == "test" or earlier["had_val"]:  # copies across the user's own splits are theirs
            still = set(training.values())
            trained = {path for path in trained if contents[path] not in still}
        by_group = self._of_trained_groups(entries, trained) - trained
        if len(trained | by_group) == len(entries):
            raise DataError(
                f"the model has trained on all {len(entries)} files of the {split} split of {self.root}"
                + (", or on their groups" if by_group else "")
            )
        warn_left_out(sorted(trained), f"in the {split} split, though the model has trained on them")
        warn_left_out(sorted(by_group), f"in the {split} split, though the model has trained on their groups")
        return [entry for entry in entries if entry.path not in trained and entry.path not in by_group]

    def _of_trained_groups(self, entries: list[Entry], trained: set[str]) -> set[str]:
        grouped = [entry for entry in entries if entry.group is not None]
        groups = bundles(grouped, {entry.path: number for number, entry in enumerate(grouped)})
        return holdout.with_groups(self._record.split, groups, trained, set())[0] if groups else set()

    def _earlier_split(self) -> holdout.Split | None:
        if (split := self._record.split) is None:
            return None

        def fingerprint_of(train: list[Entry]) -> str:
            return fingerprint(Photos([entry.path for entry in train], self._labels(train)))

        stratified, entries = self._labelled and not self._listing.has_several_labels, self._listed("train")
        split = split if self._holds_out or "trained" in split else split | {"fraction": 0}
        known = partial(migrations.known_split, split, entries, stratified, self._is_same_root, fingerprint_of)
        return self._memo("earlier split", (split, entries), known)

    def _division(self) -> Splits:
        entries = self._listed("train")
        if not self._holds_out:
            self._refuse_folds()
        if self._fold is None and not (self._holds_out and self.val_fraction):
            return {"train": entries}
        key = entries, self.val_fraction, self._fold, self._earlier_split(), self._record.is_of_new_fit
        return self._memo("division", key, partial(self._divided, entries))

    def _divided(self, entries: list[Entry]) -> Splits:
        self._listing.warn_of_unlabelled("val")
        classed = entries if self._labelled else [entry._replace(label=None) for entry in entries]
        division = Division(self.root, classed, self._contents(), self.val_fraction, self._fold)
        held = division.held_out(self._earlier_split(), self._is_same_root, self._record.is_of_new_fit)
        return {split: [each for each in entries if (each.path in held) == (split == "val")] for split in SPLITS[:2]}

    @property
    def _fold(self) -> list[int] | None:
        """Its number and their count, if a fold is what is held out."""
        if not self._holds_out or (self.fold is None and self.folds is None):
            return None
        self._check_fold()
        if self.folds is None:
            raise InputError(f"fold is {self.fold}, but folds does not say of how many; add folds=5 or the like")
        if self.fold is None:
            raise InputError(
                f"folds={self.folds} needs fold, from 0 to {self.folds - 1}: a run validates on one of them"
            )
        return [self.fold, self.folds]

    def _check_fold(self) -> None:
        if self.folds is not None and self.fold is not None:
            checks.integer(f"with {self.folds} folds, fold", self.fold, 0, self.folds - 1)
        if self.folds is not None and self.val_fraction != 1 / self.folds:
            raise InputError(
                f"folds={self.folds} holds out one fold, so val_fraction={self.val_fraction} cannot hold too; set "
                "val_fraction to None (null in a config)"
            )

    def _refuse_folds(self) -> None:
        """Where nothing is held out of the training files."""
        if not self._given.keys() & {"fold", "folds"}:
            return
        if self.root is None:
            raise InputError("folds divides the files of a root, but the demo data has its own splits")
        raise DataError(
            f"folds divides the training files, but {self.root} has a val split of its own. Say in splits what to "
            "divide, as in splits={'train': ['train', 'val'], 'test': 'test'}"
        )

    @property
    def _folder(self) -> Path:
        """Where the files' paths start."""
        return self._located[0]

    @property
    def _table(self) -> Path | None:
        """The manifest, also if it was given as `root`."""
        return None if self.root is None else self._located[1]

    @property
    def _located(self) -> tuple[Path, Path | None]:
        return locate(self.root, None if self.manifest == self.root else self.manifest)

    @property
    def _colours(self) -> dict[str, Any]:
        return {"apply_profile": self.apply_profile, "value_range": self.value_range}

    def _photos(self, entries: list[Entry], labels: Any, size: int | None, title: str) -> Photos:
        paths = [entry.path for entry in entries]
        if self.on_error != "skip":
            refuse_unreadable(self._folder, paths)
        photos = Photos(paths, labels, root=self._folder, load_size=size, **self._colours)
        if self.cache in (None, *SHARES):
            return photos
        return CachedPhotos(photos, self.cache, title, self.on_error == "skip")

    def _unfiltered(self, split: str) -> Photos | DemoScenes | None:
        size = self._load_size_in_pixels(self.load_size, split)
        key = self.root, self.manifest, repr(size), self._colours, self.cache, self.root or self.image_size
        if split == "predict":
            return self._memo(split, (*key, self.inputs), partial(self._unlabelled, size))
        if self.root is None:
            self._refuse_folds()
            return self._memo(split, (*key, self._known_classes()), partial(self._demo, split))
        if not (entries := self._entries(split)):
            return None
        labelled = entries, self._class_names(), self.multilabel
        return self._memo(split, (*key, *labelled), lambda: self._photos(entries, self._labels(entries), size, split))

    def _is_checked_first(self, split: str) -> bool:
        return self.on_error == "skip" and split != "train" and isinstance(self._unfiltered(split), Photos)

    @property
    def _problems(self) -> dict[Path, str | None]:
        """Of the files that were checked."""
        return self._memo("problems", self._colours, dict)

    def _check(self, photos: Any, indices: Collection[int]) -> dict[int, str | None]:
        return dict.fromkeys(indices) | photos._damaged(indices)

    def _readable(self, photos: Any, split: str) -> Photos:
        paths = list(map(photos.path, range(len(photos))))
        unknown = [index for index, path in enumerate(paths) if path not in self._problems]
        self._problems.update({paths[index]: problem for index, problem in self._check(photos, unknown).items()})
        problems = [problem for path in paths if (problem := self._problems[path])]
        if len(problems) == len(paths):
            raise DataError(f"none of the {len(paths)} {split} files can be read; for one, {problems[0]}")
        self._factory.report_skipped(problems, aloud=self.trainer is None or self.trainer.is_global_zero)
        return photos._subset([index for index, path in enumerate(paths) if not self._problems[path]])

    def _labels(self, entries: list[Entry]) -> Any:
        return None

    def _demo(self, split: str) -> DemoScenes:
        return DemoScenes(split, image_size=self.image_size, labelled=False)

    def _unlabelled(self, size: int | None) -> Photos | DemoScenes:
        if self.inputs is None and self.root is None:
            return DemoScenes("test", image_size=self.image_size, labelled=False)
        if self.inputs is None and self._table is not None:
            listing = list_files(self._folder, self._table, False, self._listing_options._replace(reads_groups=False))
            splits = dict.fromkeys([*listing.problems.first, *listing.splits])
            paths = [str(self._folder / entry.path) for split in splits for entry in listing.read(split, False)]
        else:
            paths = gather_images(self.inputs or [self._folder])
        return Photos(paths, load_size=size, **self._colours)

    def _sample_size(self, split: str, loader: Key | None) -> None:
        """`Photos` shrink as they decode."""

    def _missing(self, split: str) -> str:
        hint = ", and val_fraction holds nothing out" if split == "val" else ""
        lacking = "rows" if self._table else "folder with images"
        return f"there is no {split} data: {self._table or self.root} has no {split} {lacking}{hint}"
