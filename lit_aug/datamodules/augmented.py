"""The data module for datasets that the user brings."""

import dataclasses
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Literal

from torch.utils.data import DataLoader, Dataset, Sampler

from lit_aug.checkpoint.record import Record
from lit_aug.core import checks
from lit_aug.core.errors import DataError, InputError, InputTypeError
from lit_aug.core.nested import Key
from lit_aug.datamodules import pipelines, settings, statistics
from lit_aug.datamodules.augmenter import ARGUMENTS, SPLITS
from lit_aug.datamodules.base import DataModule
from lit_aug.datamodules.loaders import sources, workers
from lit_aug.datamodules.loaders.caching import SHARES, checked_cache
from lit_aug.datamodules.loaders.collating import ReadOptions
from lit_aug.datamodules.loaders.consumer import Consumer
from lit_aug.datamodules.loaders.indexed import LoaderSpec
from lit_aug.datamodules.pipelines import ByLoader, LoadSize, Pipelines
from lit_aug.datasets.images.statistics import Statistics
from lit_aug.datasets.metadata import class_names

Source = Dataset | DataLoader | list[Dataset | DataLoader] | dict[str, Dataset | DataLoader] | None


class AugmentedDataModule(DataModule):
    """A data module for your own datasets, which augments whole batches on the device, differently for each sample.

    Workers read, and send only the part of each image that its crop needs. The model gets batches with the samples'
    structure, and `(B, C, H, W)` images.

    Args:
        train: A dataset of images, or of tuples or dicts that hold them. An image is a `(C, H, W)` tensor, an array,
            a PIL image or a file's bytes, and sizes may differ. It may be iterable, or a DataLoader, which keeps its
            own batch size, sampler, `collate_fn` and workers, or a dict of datasets or DataLoaders.
        val: The validation data, in the same forms as `train`, or a list of datasets or DataLoaders.
        test: The test data, in the same forms as `val`.
        predict: The data to predict, in the same forms as `val`.
        train_transform: The training pipeline: a transform or a list of them, a `Schedule`, or a dict with one
            for each loader of a dict. Without one, uint8 is only scaled to float in 0..1.
        eval_transform: The pipeline for validation and testing. By default a trained model's, and else it has the
            size and the scale of `train_transform`, without the augmentation.
        predict_transform: The pipeline for prediction; by default `eval_transform`.
        batch_size: Samples in a batch, on each rank.
        num_workers: Loader processes on each rank. By default the free cores, up to 8; but 0 for data in memory,
            for iterables other than LitData's, and in scripts whose workers would not be forked.
        collate_fn: Makes a batch from a list of samples. The default also stacks images of mixed sizes.
        sampler: Gives the order of training samples for all ranks together; by default they are shuffled.
            `"balanced"` draws every class equally often.
        drop_last: Leave out a short last training batch.
        seed: Decides the sample order and the augmentation. By default it follows `seed_everything`.
        pin_memory: Put batches in pinned memory; by default on for CUDA.
        persistent_workers: Keep the workers between epochs.
        on_error: `"raise"` stops at a damaged file. `"skip"` leaves it out, warns, and lists it in `skipped`.
        on_device: Read each split once and keep it on the device, with no workers. For small datasets.
        compute_statistics: Give each `Normalize` the mean and standard deviation of what reaches it in training.
            A trained model's are used again.
        backend: The back end, as for `Compose`, of each pipeline that names none, the default pipelines included.
        load_size: Workers shrink larger images, with their targets, to this short side in pixels. `"auto"` halves
            them while they keep twice the size of the pipeline's opening resize, if it has one.
        repeats: Repeated augmentation: an epoch keeps its length, and has fewer samples, each this many times.
        cache: `"memory"` reads each sample of a map-style dataset once, and keeps as many as fit for the workers and
            ranks of a machine. A dataset whose samples change from read to read is refused.

    Attributes:
        classes: The class names in label order, if a dataset has `classes` or a Hugging Face `ClassLabel`.
        num_classes: Their number.
        skipped: What is wrong with each damaged file that this rank has left out.

    Examples:
        >>> import lit_aug
        >>> import lit_aug.transforms as T
        >>> scenes = lit_aug.datasets.DemoScenes("train", image_size=32)  # (uint8 image, label)
        >>> augment = [T.RandomResizedCrop(16), T.RandomHorizontalFlip()]
        >>> data = lit_aug.AugmentedDataModule(scenes, train_transform=augment, batch_size=8)
        >>> images, labels = next(data.batches("train"))
        >>> images.shape, images.dtype, data.num_classes
        (torch.Size([8, 3, 16, 16]), torch.float32, 6)
    """

    load_size: Any = settings.Setting(lambda _, value: pipelines.checked_load_size(value))
    _statistics: Statistics | None = None
    _measured: "statistics.Measured | None" = None

    def __init__(
        self,
        train: Source = None,
        val: Source = None,
        test: Source = None,
        predict: Source = None,
        *,
        train_transform: Pipelines = None,
        eval_transform: Pipelines = None,
        predict_transform: Pipelines = None,
        batch_size: int = 64,
        num_workers: int | None = None,
        collate_fn: Callable | None = None,
        sampler: Sampler | Literal["balanced"] | None = None,
        drop_last: bool = False,
        seed: int | None = None,
        pin_memory: bool | None = None,
        persistent_workers: bool = True,
        on_error: Literal["raise", "skip"] = "raise",
        on_device: bool = False,
        compute_statistics: bool | None = None,
        backend: str = "auto",
        load_size: LoadSize = None,
        repeats: int = 1,
        cache: Literal["memory"] | None = None,
    ) -> None:
        super().__init__(
            seed,
            backend,
            train_transform=train_transform,
            eval_transform=eval_transform,
            predict_transform=predict_transform,
        )
        self.load_size = load_size
        self.repeats = checks.count("repeats", repeats, 1, 10_000)
        self.cache: Any = checked_cache(cache)
        self._sources = dict(zip(SPLITS, (train, val, test, predict), strict=True))
        for split, source in self._sources.items():
            if isinstance(given := self._augmenter.of(split), ByLoader) and source is not None:
                source = getattr(source, "iterables", source)
                given.check_keys(split, source if isinstance(source, Mapping) else [None])
        self.batch_size = checks.integer("batch_size", batch_size, 1)
        self.num_workers = None if num_workers is None else checks.count("num_workers", num_workers, 0, 1_000)
        if collate_fn is not None and not callable(collate_fn):
            raise InputTypeError(f"collate_fn must be a function from samples to a batch, got {collate_fn!r}")
        self.collate_fn = collate_fn
        self.sampler = sources.checked_sampler(sampler)
        self.drop_last = drop_last
        self.pin_memory = pin_memory
        self.persistent_workers = persistent_workers
        self.on_error = checks.one_of("on_error", on_error, ("raise", "skip"))
        self.skipped = self._factory.skipped  # what is wrong with each damaged file that this rank has met
        self.on_device = on_device
        if on_device and collate_fn is not None:
            raise InputError("on_device gathers its batches on the device, so it cannot use a collate_fn")
        self.compute_statistics = compute_statistics
        if compute_statistics and not statistics.normalizers(self._augmenter.all_of(*SPLITS)):
            raise InputError("compute_statistics fills in a Normalize, but no pipeline has one; add T.Normalize(0, 1)")
        self._scale = statistics.common_scale(self._augmenter.all_of(*SPLITS)) if compute_statistics else set()
        if val is not None or test is not None:
            self._augmenter.compare_scales()
        if type(self) is AugmentedDataModule:  # a subclass may find its data later
            self._expose_dataloader("val", val is not None)

    def source(self, split: str) -> Any:
        """The data of a split, before any pipeline. A subclass that finds its own data overrides this.

        Args:
            split: `"train"`, `"val"`, `"test"` or `"predict"`.

        Returns:
            The dataset or loader, or None if there is no such split.

        Examples:
            >>> import lit_aug
            >>> image, label = lit_aug.ClassificationDataModule(image_size=16).source("val")[0]
            >>> image.shape, image.dtype
            (torch.Size([3, 16, 16]), torch.uint8)
        """
        return self._sources[checks.one_of("split", split, SPLITS)]

    def setup(self, stage: str | None = None) -> None:
        super().setup(stage)
        self._expose_validation(stage)

    def statistics(self) -> Statistics:
        """The statistics of what reaches `Normalize` in training, without the random augmentation.

        Without a `Normalize`, they are those of the images as loaded. At most 10,000 samples are read, always the
        same ones. A loaded checkpoint's statistics take their place.

        Returns:
            `(mean, std)`, each with a float for every channel. uint8 images count on a scale of 0..1.

        Examples:
            >>> import torch
            >>> import lit_aug
            >>> black, white = (torch.full((1, 4, 4), level, dtype=torch.uint8) for level in (0, 255))
            >>> lit_aug.AugmentedDataModule([black, white]).statistics()
            Statistics(mean=(0.5,), std=(0.5,))
        """
        if self._statistics is None:
            consumer, source = Consumer.of(self.trainer), self._source_or_error("train")
            reader = self._loader_options(consumer).readers(source, partial(self._read_options, "train"))
            spec = reader if isinstance(reader, LoaderSpec) else LoaderSpec.of(reader, consumer.shard, True)
            if spec is None:
                raise InputError("statistics need one map-style training dataset, or an ordinary DataLoader over one")
            steps = statistics.steps_before(self._augmenter.all_of(*SPLITS))
            self._statistics, self._measured = statistics.measure(spec, self._read_options("train", None), steps)
        return self._statistics

    def _take_setting(self) -> None:
        if self._measured is not None:  # it may be other data now
            self._statistics = self._measured = None
        super()._take_setting()

    def _use_record(self, record: Record) -> None:
        is_new = record is not self._record
        super()._use_record(record)
        if record.statistics is not None and is_new:
            self._statistics, self._measured = Statistics(*map(tuple, record.statistics)), None
            self._use_statistics()
        elif is_new and self._measured is None:  # they were another model's
            self._statistics = None
        if is_new and (trainer := self._running_trainer()) is not None and trainer.state.fn == "fit":
            self._expose_validation("fit")

    def _expose_validation(self, stage: str | None) -> None:
        has_own_loader = type(self).val_dataloader is not DataModule.val_dataloader
        try:
            may_validate = stage != "fit" or has_own_loader or self.source("val") is not None
        except DataError:
            if self._running_trainer() is None:
                raise
            may_validate = True  # a checkpoint may yet say how to list the files; if none does, the loaders raise
        self._expose_dataloader("val", may_validate)

    def _require_pipeline(self, split: str, consumer: Consumer) -> None:
        super()._require_pipeline(split, consumer)
        stored, own = self._record.statistics, statistics.normalizers(self.pipelines_of(split))
        if stored and self.compute_statistics is None and any([[*each.mean], [*each.std]] != stored for each in own):
            raise DataError(
                f"the model was trained with the computed {self._statistics}, but the {split} pipeline normalizes "
                "otherwise. Pass compute_statistics=True to take those, or False to keep yours"
            )

    def _own_record(self) -> Record:
        computed = [list(each) for each in self.statistics()] if self.compute_statistics else None
        if self.compute_statistics is None:
            computed = self._record.statistics
        return dataclasses.replace(super()._own_record(), statistics=computed, load_size=self.load_size)

    def _update_pipelines(self, split: str) -> None:
        super()._update_pipelines(split)
        self._use_statistics()

    def _use_statistics(self) -> None:
        if not self.compute_statistics:
            return
        if (scale := statistics.common_scale(self._augmenter.all_of(*SPLITS))) != self._scale:  # by an assignment
            self._scale, self._statistics = scale, None if self._scale and scale else self._statistics
        if self._measured and self._scale and self._statistics is not None:
            self._measured = self._measured.checked(statistics.steps_before(self._augmenter.all_of(*SPLITS)))
            self._statistics = self._statistics if self._measured else None
        for name in ARGUMENTS:
            given = getattr(self, name)
            filled = pipelines.mapped(given, lambda each: statistics.with_statistics(each, self.statistics()))
            if filled is not given:
                self._augmenter = dataclasses.replace(self._augmenter, **{name: filled})

    def _readers(self, split: str, consumer: Consumer) -> Any:
        source = self._source_or_error(split)
        is_chosen = self.num_workers is None and workers.may_start_unasked()
        if self._running_trainer() and (is_chosen or self.on_device):
            # Lightning's advice assumes that workers augment. Ours only read, and the number is chosen for that.
            self._notices.ignore(".*does not have many workers")
        return self._loader_options(consumer).readers(source, partial(self._read_options, split))

    def _read_options(self, split: str, loader: Key | None) -> ReadOptions:
        load_size, stays = self._sample_size(split, loader), self.on_device and split != "predict"
        repeats = self.repeats if split == "train" else 1
        options = ReadOptions(split, self.roles_for(split, loader), load_size, self.on_error == "skip", stays, repeats)
        return options._replace(on_host=self._looked_at(split, loader))

    def _sample_size(self, split: str, loader: Key | None) -> int | None:
        """What the loader shrinks the dataset's samples to."""
        return self._load_size_in_pixels(self.load_size, split, loader)

    def _loader_options(self, consumer: Consumer) -> sources.LoaderOptions:
        options = self.sampler, self.drop_last, self.collate_fn, self.num_workers, self.persistent_workers
        return sources.LoaderOptions(consumer, self.seed, self.batch_size, *options, self.pin_memory)

    def _load_size_is_auto(self) -> bool:
        return self.load_size == "auto"

    def _cache_mode(self) -> str | None:
        return self.cache if isinstance(self.cache, str) and self.cache in SHARES else None

    def _batch_size(self) -> int | None:
        source = next((each for each in self._sources.values() if each is not None), None)
        first = (sources.members_of(source) or [source])[0]
        return first.batch_size if isinstance(first, DataLoader) else self.batch_size

    def _class_names(self) -> list[str] | None:
        given = (each for split, each in self._sources.items() if each is not None and split != "predict")
        datasets = (each for source in given for each in sources.members_of(source) or [source])
        names = (class_names(each.dataset if isinstance(each, DataLoader) else each, self.roles) for each in datasets)
        return next(filter(None, names), None) or super()._class_names()

    def _source_or_error(self, split: str) -> Any:
        if (source := self.source(split)) is None:
            raise DataError(self._missing(split))
        return source

    def _missing(self, split: str) -> str:
        return f"the data module has no {split} data; pass {split}=..."
