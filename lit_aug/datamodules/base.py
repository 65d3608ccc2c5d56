"""The base class of the data modules: Lightning's hooks, and loaders with or without a Trainer."""

import contextlib
import inspect
import itertools
import math
import os
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, cast

import numpy as np
import torch
from lightning.pytorch import Trainer

from lit_aug import checkpoint
from lit_aug.checkpoint.record import HOOKS, Record, remember, remembered
from lit_aug.checkpoint.saving import protect_checkpoints
from lit_aug.compat.lightning import LEAF_SPEC_WARNING, LightningDataModule, NotOverridden
from lit_aug.compat.trainer import LoggedHyperparameters, training_loaders
from lit_aug.core import checks
from lit_aug.core.config import from_config
from lit_aug.core.errors import DataError, InputError
from lit_aug.core.nested import Key
from lit_aug.core.random import hash_seed, seeded_globally
from lit_aug.datamodules import ranks
from lit_aug.datamodules.augmenter import ARGUMENTS, SPLITS, Augmenter
from lit_aug.datamodules.batch_path import BatchPath
from lit_aug.datamodules.hyperparameters import HyperparameterLog
from lit_aug.datamodules.loaders.collating import ReadOptions
from lit_aug.datamodules.loaders.consumer import Consumer
from lit_aug.datamodules.loaders.factory import LoaderFactory, loader_keys
from lit_aug.datamodules.loaders.indexed import IndexedData, IndexedLoader
from lit_aug.datamodules.loaders.sampling import Shard
from lit_aug.datamodules.loaders.standalone import Loader, RawEpoch, envelopes_of
from lit_aug.datamodules.notices import Notices
from lit_aug.datamodules.pipelines import ByLoader, Pipelines, checked_load_size, members, useful_size
from lit_aug.datamodules.resume.progress import Progress
from lit_aug.datasets.metadata import check_same_classes
from lit_aug.engine.backends.choice import BACKENDS
from lit_aug.transforms import Compose
from lit_aug.transforms._evaluation import for_evaluation

_STEPS = {"train": "training_step", "val": "validation_step", "test": "test_step", "predict": "predict_step"}
_IGNORED_WARNINGS = (
    "You have overridden `.*batch.*` in both `LightningModule`",  # the module's hooks are called from ours
    "You're resuming from a checkpoint that ended before the epoch ended",  # we resume exactly
    LEAF_SPEC_WARNING,
)


class _PipelineArgument:
    """Reads one of the augmenter's pipelines. One that is assigned is checked, and holds from the next batch on."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, datamodule: Any, owner: type) -> Any:
        return self if datamodule is None else getattr(datamodule._augmenter, self.name)

    def __set__(self, datamodule: Any, transform: Any) -> None:
        datamodule._augmenter = datamodule._augmenter.with_pipelines(**{self.name: transform})
        datamodule._settle()


class _FromDatasets:
    """An attribute that exists if the datasets name their classes. Unlike a property, it can be assigned."""

    def __init__(self, summary: Callable[[list[str]], Any]) -> None:
        self.summary = summary

    def __get__(self, datamodule: "DataModule | None", owner: type) -> Any:
        if datamodule is None:
            return self
        if not (names := vars(datamodule).get("classes") or datamodule._class_names()):
            raise AttributeError(f"no dataset of this {owner.__name__} has `classes` or a ClassLabel")
        return self.summary(names)


class DataModule(BatchPath, LoggedHyperparameters, LightningDataModule):
    """Augments in `on_after_batch_transfer` whatever arrives in an envelope, and nothing else.

    An `Augmenter` augments, a `LoaderFactory` makes the loaders, and a `Progress` keeps the position in the run. A
    subclass says in `_readers` what there is to read. Callbacks use only the members without an underscore.
    """

    classes: Any = _FromDatasets(list)
    num_classes: Any = _FromDatasets(len)
    train_transform = _PipelineArgument()
    eval_transform = _PipelineArgument()
    predict_transform = _PipelineArgument()
    _given: dict[str, Any]  # of the arguments that are a `Setting`
    _record = Record()  # of the model that it serves
    _loaded: Record | None = None  # outside a run, for a model that has none
    _settled_for: Any = None

    def __init__(self, seed: int | None, backend: str, **given: Pipelines) -> None:
        super().__init__()
        self._notices, self._given = Notices(), {}
        self._missing_pipelines: dict[str, str] = {}  # why an argument has to be given
        self._augmenter = Augmenter(checks.one_of("backend", backend, BACKENDS)).with_pipelines(**given)
        self._factory = LoaderFactory(self._notices)
        self._progress: Progress | None = None
        self._given_seed = self._seed = None if seed is None else checks.integer("seed", seed)
        self._seed_is_shared = False
        self._classes_of: dict[str, list[list[str]]] = {}  # by split, of each loader's dataset that names them
        self._hyperparameters: HyperparameterLog | None = None  # during a run
        self.observers = []
        self._settle()

    def __str__(self) -> str:
        """Without reading any data, unlike Lightning's."""
        given = {name: getattr(self, name) for name in ARGUMENTS if self._augmenter.is_given(name)}
        return f"{type(self).__name__}({', '.join(f'{name}={each!r}' for name, each in given.items())})"

    # Augmenting

    @property
    def seed(self) -> int:
        """The seed in use: the given one, else a checkpoint's, else that of `seed_everything`, else a random one."""
        if self._seed is None:
            chosen = os.environ.get("PL_GLOBAL_SEED")
            self._seed = int(torch.randint(2**62, (), device="cpu")) if chosen is None else int(chosen)
        return self._seed

    @property
    def infers_classes(self) -> bool:
        """Whether `num_classes` comes from a dataset's names, and nobody has set it."""
        return isinstance(inspect.getattr_static(self, "num_classes"), _FromDatasets)

    # Without a Trainer

    def loader(
        self, split: str = "train", device: Any = None, *, rank: int | None = None, world_size: int | None = None
    ) -> Loader:
        """Augmented batches for Fabric or a loop of your own, sharded over the ranks of `torch.distributed`.

        Call it on every rank, after `fabric.launch()` or `init_process_group()`.

        Args:
            split: `"train"`, `"val"`, `"test"` or `"predict"`.
            device: Where the batches are augmented and delivered; by default torch's default device.
            rank: With `world_size`, the shard to read, where several processes hold parts of one model.
            world_size: The number of shards.

        Returns:
            An iterable with a `len`, which keeps its workers. Each pass is the next epoch, unless `set_epoch`
                chooses one. Its `indices` are the latest batch's indices in the dataset.

        Examples:
            >>> import lit_aug
            >>> loader = lit_aug.ClassificationDataModule(image_size=16, batch_size=8).loader("train")
            >>> images, labels = next(iter(loader))
            >>> len(loader), images.shape
            (75, torch.Size([8, 3, 16, 16]))
        """
        split, shard = checks.one_of("split", split, SPLITS), Shard.chosen(rank, world_size)
        device = torch.get_default_device() if device is None else torch.device(device)
        if Shard.of_process().world_size > 1:
            self._share_seed(None)
            self._factory.own_cache.share(self._cache_mode(), ranks.host_group())
        elif shard.world_size > 1 and self._given_seed is None and "PL_GLOBAL_SEED" not in os.environ:
            raise InputError("ranks outside torch.distributed cannot agree on a seed; give the data module seed=")
        combined = self._build(split, Consumer(device, shard))
        return Loader(
            combined, split, partial(self._deliver, self._hooks(None)), device, shard if world_size is None else None
        )

    def batches(self, split: str = "train", *, epoch: int = 0, device: Any = "cpu") -> Iterator[Any]:
        """A quick look at the augmented batches that a model would get on a single rank. It does not shard.

        Args:
            split: `"train"`, `"val"`, `"test"` or `"predict"`.
            epoch: Decides the order and the augmentation of training batches.
            device: Where the batches are augmented and delivered.

        Returns:
            An iterator over one epoch.

        Examples:
            >>> import lit_aug
            >>> data = lit_aug.ClassificationDataModule(image_size=16, batch_size=8)
            >>> first, again, later = (next(data.batches("train", epoch=epoch))[0] for epoch in (0, 0, 1))
            >>> first.equal(again), first.equal(later)
            (True, False)
        """
        split, epoch = checks.one_of("split", split, SPLITS), checks.integer("epoch", epoch, 0)
        if split == "train" and self.trainer is None and Shard.of_process().world_size > 1:
            self._notices.warn_once(
                "batches", 'batches() gives every rank all the samples. To shard them, iterate loader("train", device)'
            )
        device = torch.device(device)
        raw = envelopes_of(self._build(split, Consumer(device, epoch=epoch, reads_once=split != "train")), split, epoch)
        return (self._deliver(self._hooks(None), batch, device, number, epoch) for batch, number in raw)

    def raw_batches(self, split: str, epoch: int) -> Iterator[Any]:
        """What the loaders of `split` yield in `epoch` without a Trainer: envelopes, before any hook."""
        combined = self._build(split, Consumer(torch.device("cpu"), epoch=epoch, reads_once=True))
        return (batch for batch, _ in envelopes_of(combined, split, epoch))

    def raw_epoch(self, split: str, epoch: int, rank: int = 0, world_size: int = 1) -> RawEpoch:
        """`raw_batches` as one of several ranks gets them, to be read at any place."""
        consumer = Consumer(torch.device("cpu"), Shard(rank, world_size), epoch, reads_once=True)
        return RawEpoch(self._build(split, consumer), split, epoch)

    # Held-out samples

    def hold_out(self, count: int) -> None:
        """Keep some samples out of training, for `held_out_batch`. The seed alone decides which.

        Call it before the loaders are made; a callback's `setup` is early enough. It needs a map-style dataset.

        Args:
            count: How many samples. Zero gives them back.

        Examples:
            >>> import lit_aug
            >>> data = lit_aug.ClassificationDataModule(image_size=16, batch_size=100)
            >>> data.hold_out(200)
            >>> len(data.source("train")), len(data.loader("train"))
            (600, 4)
        """
        if (count := checks.integer("count", count, 0)) == self._factory.held_count:
            return
        if (trainer := self._running_trainer()) is not None and training_loaders(trainer):
            raise InputError("hold_out must be called before the training loader is made, at the latest in setup()")
        self._factory.held_count, self._factory.held_data = count, None

    def give_back_held_out(self) -> None:
        """Undo `hold_out` when a run ends, for the loaders that are made next."""
        self._factory.held_count, self._factory.held_data = 0, None

    def held_out_batch(self, step: int, *, device: Any = "cpu") -> Any:
        """A batch of the samples that `hold_out` kept, through the evaluation pipeline and the batch hooks.

        It depends on the seed, `step` and the rank alone, and leaves every random generator as it was.

        Args:
            step: Chooses the samples, such as the Trainer's `global_step`.
            device: Where the batch is transformed and delivered.

        Returns:
            A batch of `batch_size` samples, or of all held-out ones if they are fewer.

        Examples:
            >>> import lit_aug
            >>> data = lit_aug.ClassificationDataModule(image_size=16, batch_size=8)
            >>> data.hold_out(5)
            >>> images, labels = data.held_out_batch(step=0)
            >>> images.shape
            torch.Size([5, 3, 16, 16])
        """
        factory, consumer = self._factory, Consumer.of(self.trainer)
        if not factory.held_count:
            raise InputError("no samples are held out; call hold_out(count) before the loaders are made")
        step, device, rank = checks.integer("step", step, 0), torch.device(device), consumer.shard.rank
        with seeded_globally(hash_seed(self.seed, "held out", step, rank), device):
            if factory.held_data is None or factory.held_data.seed != self.seed:
                self._build("train", consumer)
            assert factory.held_data is not None
            envelope = factory.held_data.held_out(step, rank)
            envelope.split = "val"
            return self._deliver(self._hooks(self.trainer), envelope, device, 0, 0)

    # Lightning's hooks

    def setup(self, stage: str | None = None) -> None:
        self._begin_run(stage)
        if self.trainer is not None:
            self._share_seed(self.trainer)
            protect_checkpoints(self.trainer)
            self._progress_in(self.trainer)  # which follows the Trainer's loop from here on
        # Prediction is never padded, so a rank may get nothing.
        self.allow_zero_length_dataloader_with_multiple_devices = stage == "predict"
        if (trainer := self._running_trainer()) is not None:
            # Testing after training must not replace what describes the training.
            self._hyperparameters = HyperparameterLog(trainer) if stage == "fit" or not trainer.global_step else None
            if stage == "predict":
                self._notices.ignore(".*but local rank has zero length")

    def teardown(self, stage: str) -> None:
        self._end_run()
        if self.trainer is not None and stage == "fit":
            self._progress_in(self.trainer).close()
            self._remember(self.trainer)
        if self.trainer is not None and self.trainer.world_size > 1:
            ranks.close_host_group()

    def on_exception(self, exception: BaseException) -> None:
        self._end_run()
        if self.trainer is not None and self.trainer.state.fn == "fit":
            with contextlib.suppress(Exception):  # the data may be what has failed
                self._remember(self.trainer)

    def train_dataloader(self) -> Any:
        return self._for_lightning("train")

    def val_dataloader(self) -> Any:
        return self._for_lightning("val")

    def test_dataloader(self) -> Any:
        return self._for_lightning("test")

    def predict_dataloader(self) -> Any:
        return self._for_lightning("predict")

    def state_dict(self) -> dict[str, Any]:
        """What a checkpoint keeps: the seed, the position in the epoch and the record."""
        progress = None if self.trainer is None else self._progress_in(self.trainer).state_dict()
        return checkpoint.versioned({"seed": self.seed, **self.record().state(), "progress": progress})

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore the position, and the seed, settings and pipelines where the caller gave none."""
        self.take_record(Record.of_state(state_dict))
        self.take_seed(state_dict["seed"])
        if self.trainer is not None:
            self._progress_in(self.trainer).restore(state_dict.get("progress"))

    def take_seed(self, seed: int) -> None:
        """A checkpoint's, unless the data module was given its own."""
        if self._given_seed is None:
            self._seed = seed

    def add_to_checkpoint(self, contents: dict[str, Any]) -> None:
        """The record goes with the weights, whoever's the LightningModule is."""
        checkpoint.add_data(contents, self.record())

    def take_checkpoint(self, contents: dict[str, Any]) -> None:
        """One that has no state of this class."""
        self.take_record(Record.of(contents))

    def added_hyperparameters(self) -> dict[str, Any]:
        log = self._hyperparameters
        return {} if log is None else log.at_start(self._augmenter, self.seed, self._batch_size())

    # For subclasses

    def _readers(self, split: str, consumer: Consumer) -> Any:
        """A `LoaderSpec` or a ready loader, or a collection of them as Lightning takes it."""
        raise NotImplementedError

    def _read_options(self, split: str, loader: Key | None) -> ReadOptions:
        return ReadOptions(split, self.roles_for(split, loader))

    def _batch_size(self) -> int | None:
        """If it is known before the loaders are made."""
        return None

    def _class_names(self) -> list[str] | None:
        return next((names for split in SPLITS for names in self._classes_of.get(split, ())), None)

    def _own_record(self) -> Record:
        pipelines, train = self._augmenter.stored(), self.train_transform
        if self._augmenter.added_steps("train_transform") != [] or "train_transform" in self._record.pipelines:
            pipelines["train_transform"] = self._augmenter.config(train) if isinstance(train, Compose) else None
        return Record(
            classes=self._record.classes if self.trainer and self.trainer.state.fn != "fit" else self._named_classes(),
            pipelines=pipelines | dict.fromkeys(self._missing_pipelines.keys() - {"train_transform"}),
            is_derived=self._augmenter.added_steps("eval_transform") == []
            and (self._record.is_derived or not self._record.pipelines),
            hooks=self._hook_names(),
            resizes_on_load=self._record.resizes_on_load,
            split=self._record.split,
        )

    def _stored_settings(self) -> Mapping[str, Any]:
        """`load_size` is a part of the preprocessing."""
        is_stored = self._record.pipelines and not self._augmenter.is_given("eval_transform")
        return {"load_size": self._record.load_size} if is_stored else {}

    def _default(self, name: str) -> Compose | None:
        """Evaluation gets the size and the scale of training."""
        if name != "eval_transform" or not (trained := self._augmenter.last_of_training()):
            return None
        try:
            derived = for_evaluation(trained)
        except InputError as reason:
            self._missing_pipelines[name] = (
                f"evaluation's size and scale cannot be told from train_transform, since {reason}. Give "
                "eval_transform too, or eval_transform=[] for none"
            )
            return None
        return derived if len(derived.transforms) or derived.channels_last else None

    def _fallback(self, name: str) -> Compose | None:
        """For a pipeline that is not given: the stored one, else the default."""
        stored, is_given = self._record.pipelines, self._augmenter.is_given
        if name not in stored or (name == "predict_transform" and is_given("eval_transform")):
            return self._default(name)
        if name == "eval_transform" and self._record.is_derived and is_given("train_transform") and self._is_fitting():
            return self._default(name)  # a resumed run may train otherwise
        if (config := stored[name]) is not None:
            with contextlib.suppress(*[Exception] * (name == "train_transform")):  # evaluation does not need its code
                return cast(Compose, from_config(config))
        self._missing_pipelines[name] = (
            f"the checkpoint's {name} cannot be rebuilt (it has a lambda or a local class, or is a Schedule or not "
            f"lit_aug's); give the data module the {name} of training"
        )
        return None

    def _load_size_in_pixels(self, load_size: Any, split: str, loader: Key | None = None) -> int | None:
        """A `load_size` argument as a number of pixels."""
        if load_size != "auto":
            return checked_load_size(load_size)
        given = self._augmenter.of(split)
        own = [self.pipeline(split)] if isinstance(given, Compose | None) else members(given, loader)
        return useful_size(own, self._record.resizes_on_load)

    def _cache_mode(self) -> str | None:
        return None

    def _expose_dataloader(self, split: str, exposed: bool) -> None:
        name = f"{split}_dataloader"
        if exposed:
            vars(self).pop(name, None)
        else:
            vars(self)[name] = NotOverridden(self, name)

    def _running_trainer(self) -> Trainer | None:
        return self.trainer if self.trainer is not None and self.trainer.state.status == "running" else None

    def _is_fitting(self) -> bool:
        return (trainer := self._running_trainer()) is not None and trainer.state.fn == "fit"

    def _progress_in(self, trainer: Trainer) -> Progress:
        if self._progress is None or self._progress.trainer is not trainer:
            self._progress = Progress(trainer)
        return self._progress

    # The record

    def record(self) -> Record:
        """What a model that trains on this data depends on."""
        trainer = self.trainer
        if trainer is not None and trainer.state.fn != "fit" and (known := remembered(trainer.lightning_module)):
            return known  # evaluating it changes nothing
        self._update_pipelines("val")
        return self._own_record()

    def take_record(self, record: Record) -> None:
        """Serve a trained model: what was not given is as it was in training."""
        if (trainer := self._running_trainer()) is None:
            self._loaded = record
        elif not record.is_of_new_fit:
            remember(trainer.lightning_module, record)
        self._use_record(record)
        if self._is_fitting() and self._augmenter.is_given("train_transform") and not record.statistics:
            self._augmenter.compare_scales()

    def _remember(self, trainer: Trainer) -> None:
        if trainer.global_step:  # a Tuner has undone its steps
            remember(trainer.lightning_module, self.record())

    def _use_record(self, record: Record) -> None:
        self._record = record
        self._settle()

    def _begin_run(self, stage: str | None) -> None:
        """A checkpoint that the Trainer restores comes later, and replaces what the model brings."""
        if (trainer := self._running_trainer()) is None:
            return
        record = remembered(trainer.lightning_module)
        if record is not None and stage == "fit":
            record = record.for_new_fit(self._augmenter.is_given("train_transform"))
        self._use_record(record or self._loaded or Record())
        self._classes_of = {}

    def _settle(self) -> None:
        """Give each pipeline that is not given its fallback."""
        is_given = self._augmenter.is_given
        facts = self._record, self._given, repr(self._augmenter.last_of_training()), list(map(is_given, ARGUMENTS))
        if facts != self._settled_for:
            self._missing_pipelines = {}
            for name in (name for name in ARGUMENTS if not is_given(name)):
                self._augmenter = self._augmenter.with_fallback(name, self._fallback(name))
            self._settled_for = facts

    def _take_setting(self) -> None:
        self._settle()

    def _update_pipelines(self, split: str) -> None:
        self._augmenter = self._augmenter.refreshed()
        if split != "train":  # an argument of a training transform may have been assigned
            self._settle()

    def _require_pipeline(self, split: str, consumer: Consumer) -> None:
        """Refuse a default in the place of what the model was trained with."""
        self._update_pipelines("val")
        name, missing = "train_transform" if split == "train" else "eval_transform", self._missing_pipelines
        if split == "predict" and (self.predict_transform is not None or "predict_transform" in missing):
            name = "predict_transform"
        if name in missing:
            raise DataError(missing[name])
        lacking = sorted(set(self._record.hooks) - set(self._hook_names()))
        if lacking and consumer.trainer is not None and not self._augmenter.is_given(name):
            raise DataError(
                f"the model was trained with a hook {lacking[0]} that neither it nor this data module has. Use the "
                f"classes of training, or give {name} with what that hook did"
            )

    def _hook_names(self) -> list[str]:
        hooks = self._hooks(self.trainer)
        return [name for name in HOOKS if hooks.has(name) or getattr(type(self), name) is not getattr(BatchPath, name)]

    def _named_classes(self) -> list[str] | None:
        names = getattr(self, "classes", None)
        return [str(name) for name in names] if isinstance(names, list | tuple | np.ndarray) else None

    def _compare_classes(self, split: str, loaders: list[Any]) -> None:
        """Refuse labels that mean other classes than they do in training."""
        if split == "train" and split in self._classes_of:  # its new data may have other classes
            self._classes_of = {}
        self._classes_of[split] = [each.classes for each in loaders if each.classes]
        known = {"the model": None if self._record.is_of_new_fit else self._record.classes}
        known["train"] = next(iter(self._classes_of.get("train", ())), None) or self._class_names()
        task = getattr(self.trainer and self.trainer.lightning_module, "task", None)
        for own, listed in self._classes_of.items():
            for names, (owner, reference) in itertools.product(listed, known.items()):
                # Unless the model is a classifier, a set with none of those classes is another task, as in retrieval.
                if reference and (task in ("classification", "binary", "multilabel") or set(names) & set(reference)):
                    check_same_classes({owner: reference, f"the {own} data": names})

    # The loaders

    def _build(self, split: str, consumer: Consumer, readers: Any = None) -> Any:
        self._require_pipeline(split, consumer)
        readers = self._readers(split, consumer) if readers is None else readers
        if isinstance(given := self._augmenter.of(split), ByLoader):
            given.check_keys(split, loader_keys(getattr(readers, "iterables", readers)))
        is_raw = self._hooks(consumer.trainer).see_raw_batches

        def options_of(key: Key | None) -> ReadOptions:
            steps = [each.unrolled() for each in self.pipelines_of(split, key)]
            return self._read_options(split, key)._replace(
                cache=self._cache_mode(),
                is_raw=is_raw,
                takes_any_channels=bool(steps) and all(any(each.sets_channels for each in own) for own in steps),
                is_for_cuda=consumer.device.type == "cuda",
            )

        combined = self._factory.combined(readers, options_of, split, consumer, self.seed)
        if split != "predict":  # its folders need not be classes
            self._compare_classes(split, combined.flattened)
        for loader in combined.flattened:
            if isinstance(loader, IndexedLoader) and not is_raw:
                self._work_ahead(loader, consumer.device)
        for place, loader in enumerate(combined.flattened if self._load_size_is_auto() else ()):
            if isinstance(loader, IndexedLoader) and loader.data.load_size and split != "predict":
                loader.reloaded = partial(self._reloaded, split, consumer, place, loader.key)
        return combined

    def _reloaded(
        self, split: str, consumer: Consumer, place: int, key: Key | None, load_size: int | None
    ) -> IndexedData | None:
        """A loader's samples, if a pipeline that has changed needs them larger than `load_size`."""
        if load_size is None or (self._load_size_in_pixels("auto", split, key) or math.inf) <= load_size:
            return None
        return self._build(split, consumer).flattened[place].data

    def _for_lightning(self, split: str) -> Any:
        trainer = self.trainer
        if trainer is not None:
            _refuse_dataloader_iter(trainer, _STEPS[split])
            if not self._seed_is_shared:  # a subclass's setup did not call ours
                self._share_seed(trainer)
        for pattern in _IGNORED_WARNINGS if self._running_trainer() else ():
            self._notices.ignore(pattern)
        self._require_pipeline(split, consumer := Consumer.of(trainer))
        readers = self._readers(split, consumer)
        combined = self._build(split, consumer, readers)
        if trainer is not None and split == "train":
            for loader in combined.flattened:
                loader.progress = self._progress_in(trainer)
            self._progress_in(trainer).reconcile(combined.flattened)
        if (log := self._hyperparameters) is not None and (split == "train" or log.trainer.state.fn != "fit"):
            log.with_loaders(self._augmenter, self.seed, getattr(combined.flattened[0], "batch_size", None))
        return combined if hasattr(readers, "iterables") else combined.iterables

    def _share_seed(self, trainer: Trainer | None) -> None:
        """Take rank 0's, and under a Trainer agree on a cache too. Every rank must call this at the same point."""
        self._seed = ranks.from_rank_zero(self.seed) if trainer is None else trainer.strategy.broadcast(self.seed)
        self._seed_is_shared = True
        if trainer is not None and trainer.world_size > 1 and Shard.of_process().world_size > 1:
            self._factory.run_cache.share(self._cache_mode(), None)

    def _end_run(self) -> None:
        # The Trainer keeps the data module, also for a run on other loaders.
        self.tickets = self.current_loader = self._hyperparameters = None
        self._notices.end_run()
        self._factory.end_run()


def _refuse_dataloader_iter(trainer: Trainer, step: str) -> None:
    method = getattr(trainer.lightning_module, step, None)
    if method is not None and "dataloader_iter" in inspect.signature(method).parameters:
        raise InputError(
            f"{step} takes dataloader_iter, and for such a step Lightning skips the batch hooks in which lit_aug "
            f"augments. Write {step}(self, batch, batch_idx), or use a plain data module and call the pipeline in it"
        )
