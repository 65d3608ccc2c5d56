"""Turns what a data module has to read into loaders of envelopes, sharded and resumable."""

import inspect
import warnings
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import torch
from lightning.pytorch import LightningDataModule, Trainer
from lightning.pytorch.trainer.connectors.data_connector import _process_dataloader, _resolve_overfit_batches
from lightning.pytorch.trainer.states import RunningStage, TrainerFn
from lightning.pytorch.utilities import CombinedLoader

from lit_aug.core import checks
from lit_aug.core.errors import InputError, InputTypeError
from lit_aug.core.random import hash_seed, seeded_globally
from lit_aug.datamodules import counters, litdata_support
from lit_aug.datamodules.envelope import Envelope, envelopes_in
from lit_aug.datamodules.hooks import AugmentingHooks, Pipeline
from lit_aug.datamodules.indexed import IndexedLoader, Plan, Recipe
from lit_aug.datamodules.loading import Packer
from lit_aug.datamodules.resume import Bookmark
from lit_aug.datamodules.sampling import Shard
from lit_aug.datamodules.streams import ResumableStream, Stream

_STEPS = {"train": "training_step", "val": "validation_step", "test": "test_step", "predict": "predict_step"}
_STAGES = {
    "train": RunningStage.TRAINING,
    "val": RunningStage.VALIDATING,
    "test": RunningStage.TESTING,
    "predict": RunningStage.PREDICTING,
}


class FeedingDataModule(AugmentingHooks):
    """A subclass says in `_readers` what there is to read."""

    def __init__(
        self,
        train_transform: Pipeline,
        eval_transform: Pipeline,
        predict_transform: Pipeline,
        seed: int | None,
        backend: str,
    ) -> None:
        super().__init__(train_transform, eval_transform, predict_transform, seed, backend)
        self._held_count = 0
        self._held_plan: Plan | None = None
        self._bookmark: Bookmark | None = None

    def setup(self, stage: str | None = None) -> None:
        self._agree_on_seed()
        # Prediction is never padded, so a rank may get nothing.
        self.allow_zero_length_dataloader_with_multiple_devices = stage == "predict"
        if stage == "predict":
            warnings.filterwarnings("ignore", ".*but local rank has zero length")

    def teardown(self, stage: str) -> None:
        super().teardown(stage)
        if stage == "fit" and self.trainer is not None:
            self._bookmark_of(self.trainer).close()

    def train_dataloader(self) -> Any:
        return self._loaders("train")

    def val_dataloader(self) -> Any:
        return self._loaders("val")

    def test_dataloader(self) -> Any:
        return self._loaders("test")

    def predict_dataloader(self) -> Any:
        return self._loaders("predict")

    def hold_out(self, count: int) -> None:
        """Keep `count` samples out of training, for `held_out_batch`. The seed alone decides which.

        Call it before the loaders are made; a callback's `setup` is early enough. Zero gives them back.
        """
        count, trainer = checks.integer("count", count, 0), self.trainer
        if count == self._held_count:
            return
        if trainer is not None and trainer.state.status == "running" and counters.training_loaders(trainer) is not None:
            raise InputError("hold_out must be called before the training loader is made, at the latest in setup()")
        self._held_count, self._held_plan = count, None

    def give_back_held_out(self) -> None:
        """Undo `hold_out` when a run ends, for the loaders that are made next."""
        self._held_count, self._held_plan = 0, None

    def held_out_batch(self, step: int, *, device: Any = "cpu") -> Any:
        """A finished batch of held-out samples, through the evaluation pipeline and the batch hooks.

        It depends on the seed, `step` and the rank alone, and leaves every random generator as it was.
        """
        if not self._held_count:
            raise InputError("no samples are held out; call hold_out(count) before the loaders are made")
        step, device, rank = checks.integer("step", step, 0), torch.device(device), Shard.of(self.trainer).rank
        with seeded_globally(hash_seed(self.seed, "held out", step, rank), device):
            if self._held_plan is None or self._held_plan.seed != self.seed:
                self._build("train", self.trainer, 0)
            assert self._held_plan is not None
            envelope = self._held_plan.held_out(step, rank)
            envelope.split = "val"
            return self._deliver(envelope, 0, device, 0, self.trainer)

    def state_dict(self) -> dict[str, Any]:
        progress = None if self.trainer is None else self._bookmark_of(self.trainer).state_dict()
        return super().state_dict() | {"progress": progress}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        if self.trainer is not None:
            self._bookmark_of(self.trainer).restore(state_dict.get("progress"))

    def _read(self, split: str, epoch: int) -> Iterator[tuple[Any, int]]:
        combined, _ = self._build(split, None, epoch)
        return ((batch, loader) for batch, _, loader in combined)

    def _readers(self, split: str) -> Any:
        """A `Recipe` or a ready loader, or a collection of them as Lightning takes it."""
        raise NotImplementedError

    def _offer(self, split: str, offered: bool) -> None:
        """Lightning takes a loader to be missing only if the method is its own."""
        name = f"{split}_dataloader"
        if offered:
            vars(self).pop(name, None)
        else:
            vars(self)[name] = partial(getattr(LightningDataModule, name), self)

    def _bookmark_of(self, trainer: Trainer) -> Bookmark:
        if self._bookmark is None or self._bookmark.trainer is not trainer:
            self._bookmark = Bookmark(trainer)
        return self._bookmark

    def _loaders(self, split: str) -> Any:
        trainer = self.trainer
        if trainer is not None:
            _refuse_dataloader_iter(trainer, _STEPS[split])
            if not self._agreed:  # a subclass's setup did not call ours
                self._agree_on_seed()
        combined, as_given = self._build(split, trainer, trainer.current_epoch if trainer else 0)
        if trainer is not None and split == "train":
            bookmark = self._bookmark_of(trainer)
            for loader in combined.flattened:
                loader.bookmark = bookmark
            bookmark.reconcile(combined.flattened)
        return combined if as_given else combined.iterables

    def _build(self, split: str, trainer: Trainer | None, epoch: int) -> tuple[CombinedLoader, bool]:
        """The loaders, and whether the user combined them."""
        readers = self._readers(split)
        as_given = isinstance(readers, CombinedLoader)
        mode = readers._mode if as_given else "max_size_cycle" if split == "train" else "sequential"
        with warnings.catch_warnings():
            ignore_leaf_spec_warning()
            combined = CombinedLoader(readers.iterables if as_given else readers, mode)  # type: ignore[arg-type]
        combined.flattened = [
            self._loader(reader, split, number if split == "train" else 0, trainer, epoch)
            for number, reader in enumerate(combined.flattened)
        ]
        return combined, as_given

    def _loader(self, reader: Any, split: str, number: int, trainer: Trainer | None, epoch: int) -> Any:
        shard, roles = Shard.of(trainer), self.roles_for(split)
        may_shard = trainer is None or trainer._accelerator_connector.use_distributed_sampler
        recipe = reader if isinstance(reader, Recipe) else Recipe.of(reader, shard, may_shard)
        held = self._held_count if split == "train" and number == 0 else 0
        loader: IndexedLoader | Stream
        if recipe is not None:
            seed = hash_seed(self.seed, "loader", number) if number else self.seed
            plan = Plan(
                recipe, Packer(split, roles, recipe.collate_fn, recipe.options.get("pin_memory", False)), seed, held
            )
            if held:
                self._held_plan = plan
            loader = plan.loader(shard, epoch, _overfits(trainer))
        elif held:
            raise InputError(
                f"hold_out needs a map-style dataset, or a DataLoader over one with one of torch's own samplers, "
                f"got {_describe(reader)}"
            )
        else:
            resumable = split == "train" and hasattr(reader, "state_dict") and hasattr(reader, "load_state_dict")
            ready = self._as_lightning_would(reader, split, trainer)
            loader = (ResumableStream if resumable else Stream)(ready, split, roles, epoch, trainer)
        loader.number = number
        return loader

    def _as_lightning_would(self, loader: Any, split: str, trainer: Trainer | None) -> Any:
        """Lightning cannot see a loader inside a `Stream`, so its sampler and worker seeds are seen to here."""
        if isinstance(loader, str | Envelope) or not isinstance(loader, Iterable):
            raise InputTypeError(f"the {split} loader must be a DataLoader or an iterable of batches, got {loader!r}")
        if trainer is None:
            return loader
        shard, litdata = Shard.of(trainer), litdata_support.is_litdata(loader)
        if shard.world_size > 1 and not (litdata and split == "train"):
            self._warn_once(
                "stream",
                f"lit_aug cannot tell which samples the {split} loader reads ({_describe(loader)}). On several ranks "
                "its augmentation depends on their number, and metrics may count a sample twice or miss it. A "
                "map-style dataset with one of torch's own samplers is exact",
            )
        if litdata:
            litdata_support.join_ranks(loader.dataset, shard, drop_last=split != "predict")  # type: ignore[attr-defined]
            return loader
        if _overfits(trainer) and split == "train":
            alone = CombinedLoader(loader)
            _resolve_overfit_batches(alone, RunningStage.TRAINING)
            loader = alone.iterables
        return _process_dataloader(trainer, trainer.state.fn or TrainerFn.FITTING, _STAGES[split], loader)

    def _check_bypass(self, trainer: Trainer) -> None:
        loaders = counters.running_loaders(trainer)
        if loaders and not any(isinstance(each, IndexedLoader | Stream) for each in loaders):
            raise InputError(
                f"{type(self).__name__} overrides a *_dataloader method, so its batches would not be augmented. Pass "
                "the DataLoader as train=... or val=..., or wrap a plain LightningDataModule in DataModuleWrapper"
            )

    def on_after_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        if self.trainer is not None and not envelopes_in(batch):
            self._check_bypass(self.trainer)
        return super().on_after_batch_transfer(batch, dataloader_idx)


def ignore_leaf_spec_warning() -> None:
    """Each `CombinedLoader` gives it. It is between Lightning and torch: nothing that a user could act on."""
    warnings.filterwarnings("ignore", r"`isinstance\(treespec, LeafSpec\)` is deprecated")


def _overfits(trainer: Trainer | None) -> bool:
    return getattr(trainer, "overfit_batches", 0) > 0


def _refuse_dataloader_iter(trainer: Trainer, step: str) -> None:
    method = getattr(trainer.lightning_module, step, None)
    if method is not None and "dataloader_iter" in inspect.signature(method).parameters:
        raise InputError(
            f"{step} takes dataloader_iter, and for such a step Lightning skips the batch hooks in which lit_aug "
            f"augments. Write {step}(self, batch, batch_idx), or use a plain data module and call the pipeline in it"
        )


def _describe(loader: Any) -> str:
    name = type(loader).__name__
    if isinstance(dataset := getattr(loader, "dataset", None), torch.utils.data.IterableDataset):
        return f"a {name} over the iterable {type(dataset).__name__}"
    batches = getattr(loader, "batch_sampler", None)
    sampler = batches.sampler if type(batches) is torch.utils.data.BatchSampler else batches
    return f"a {name}" if sampler is None else f"a {name} with a {type(sampler).__name__}"
