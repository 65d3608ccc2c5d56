"""Loaders whose samples have no numbers: iterable datasets, and ready loaders that cannot be understood."""

import collections
import copy
import itertools
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from lightning.fabric.utilities.data import has_iterable_dataset, sized_len

from lit_aug.checkpoint import LoaderState
from lit_aug.compat import fit_loop, litdata
from lit_aug.compat.dataloader import StandsForLoader
from lit_aug.compat.fabric import set_sampler_epoch
from lit_aug.compat.trainer import running_loaders
from lit_aug.core.errors import InputError
from lit_aug.core.nested import Key
from lit_aug.core.ragged import Picture
from lit_aug.core.random import hash_seed, preserved_rng
from lit_aug.datamodules import ranks
from lit_aug.datamodules.envelope import UNKNOWN, Envelope, SampleIds, image_of
from lit_aug.datamodules.loaders.collating import ReadOptions, check_channels
from lit_aug.datamodules.loaders.consumer import Consumer
from lit_aug.datamodules.loaders.lockstep import until_all_end, until_one_ends
from lit_aug.datamodules.loaders.sampling import Shard
from lit_aug.datamodules.padding import real_samples
from lit_aug.datamodules.resume.fingerprint import digest, fingerprint
from lit_aug.datamodules.resume.progress import Progress, StandaloneProgress, Start

_HIDDEN = ("sampler", "state_dict", "load_state_dict")  # Lightning must leave these to us


class Stream(StandsForLoader):
    """Puts another loader's batches in envelopes, keyed by their place. Other attributes are that loader's."""

    def __init__(self, loader: Any, reading: ReadOptions, consumer: Consumer) -> None:
        self.loader = loader
        self.split, self.roles, self._load_size = reading.split, reading.roles, reading.load_size
        self.trainer, self.shard, self.epoch = consumer.trainer, consumer.shard, consumer.epoch
        self.progress: Progress | StandaloneProgress | None = None
        self.key: Key | None = None  # in a dict of loaders
        self.classes: list[str] | None = None  # as its dataset names them
        self.number = 0  # among combined training loaders
        self._first_pass = True
        self._channels: int | None = None

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in _HIDDEN or "loader" not in vars(self):
            raise AttributeError(name)
        return getattr(self.loader, name)

    def __len__(self) -> int:
        return len(self.loader)

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Envelope]:
        start = (self.progress and self.progress.start(self, sized_len(self.loader))) or Start(self.epoch)
        if start.steps and start.is_over:
            return
        in_step, is_first = self._is_read_by_all_ranks(), self._first_pass
        envelopes = self._enveloped(self._checked_for_copies(self._batches(start), in_step), start)
        # Lightning stops reading at a loader's length, so with different lengths the calls would not pair up.
        if in_step and self.split != "predict" and ranks.all_equal(sized_len(self.loader)):
            if self.split == "train":
                envelopes = until_one_ends(envelopes, warns=is_first)
            elif self.trainer is not None:  # another loop could not tell the padding from real batches
                envelopes = until_all_end(envelopes)
        try:
            yield from envelopes
        except TypeError as error:
            if "default_collate" not in str(error) or "PIL." not in str(error):
                raise
            raise InputError(
                f"{type(self.loader).__name__} makes its own batches, and cannot stack PIL images. Use a plain "
                "DataLoader, whose batches lit_aug makes, or have the dataset give tensors of one size"
            ) from error

    @property
    def per_step(self) -> int:
        """The samples that all ranks together take in a step, as far as that is known."""
        return (getattr(self.loader, "batch_size", None) or 1) * self.shard.world_size

    def steps_after(self, samples: int) -> int | None:
        """Only LitData can reshard the rest of an epoch."""
        return samples // self.per_step if litdata.is_litdata(self.loader) else None

    def record(self, epoch: int | None) -> LoaderState:
        dataset = getattr(self.loader, "dataset", None)
        length = None if has_iterable_dataset(self.loader) else sized_len(dataset)
        is_listed = length is not None or callable(getattr(dataset, "fingerprint", None))
        chunks = digest(litdata.chunks(dataset)) if litdata.is_litdata(dataset) else None
        return {
            "length": length,
            "fingerprint": fingerprint(dataset) if is_listed else chunks,
            "order": None,
            "per_step": self.per_step,
        }

    def _is_read_by_all_ranks(self) -> bool:
        """Only the loop's own pass is sure to happen on every rank. LitData keeps them in step by itself."""
        if self.shard.world_size == 1 or litdata.is_litdata(self.loader):
            return False
        if self.trainer is None:
            return Shard.of_process().world_size > 1
        if self.split == "predict" and sized_len(self.loader) is not None:
            return False  # a rank whose loader is empty never starts
        return any(each is self for each in running_loaders(self.trainer))

    def _enveloped(self, batches: Iterator[Any], start: Start) -> Iterator[Envelope]:
        done = 0
        for step, batch in enumerate(batches, start.steps):
            envelope = batch if isinstance(batch, Envelope) else Envelope(batch, self.split)
            envelope.loader, envelope.load_size = self.key, self._load_size
            self._channels = check_channels(envelope, self._channels)
            image = image_of(envelope.contents, self.roles)
            rows = np.arange(len(image)) if isinstance(image, Picture) and image.ndim else None
            if rows is None or self.split == "train":
                envelope.ids = SampleIds.for_rows(np.array([UNKNOWN]) if rows is None else rows)
                envelope.salt = hash_seed(self.number, start.cycle, self.shard.rank, step)
            else:
                envelope.ids = SampleIds.for_rows((done + rows) * self.shard.world_size + self.shard.rank)
                done += len(rows)
                if (real := real_samples(self.loader, step)) is not None and len(real) == len(rows):
                    envelope.ids = envelope.ids._replace(real=real)
                elif real is None or not real.all():
                    envelope.hides_padding = True
            yield envelope

    def _batches(self, start: Start) -> Iterator[Any]:
        self._set_epoch(start.epoch)
        # An unsized loader that starts over beside a longer one has nothing to catch up on.
        resumed = start.steps > 0 and self._first_pass
        if resumed:
            warnings.warn(
                f"The training loader keeps no place of its own, so its first {start.steps} batches are read and "
                "dropped. That resumes exactly only if it repeats its order; give it state_dict and load_state_dict",
                stacklevel=2,
            )
        return self._after(start.steps) if resumed else iter(self.loader)

    def _after(self, steps: int) -> Iterator[Any]:
        with preserved_rng(torch.device("cpu")):  # the restored generators are past these draws
            batches = iter(self.loader)
            collections.deque(itertools.islice(batches, steps), maxlen=0)
        return batches

    def _set_epoch(self, epoch: int) -> None:
        set_sampler_epoch(self.loader, epoch)
        if litdata.is_litdata(self.loader):
            litdata.begin_epoch(self.loader, epoch)
        elif has_iterable_dataset(self.loader) and hasattr(self.loader.dataset, "set_epoch"):
            self.loader.dataset.set_epoch(epoch)

    def _checked_for_copies(self, batches: Iterator[Any], in_step: bool) -> Iterator[Any]:
        """Once, compare the first batch with the next worker's and with the other ranks'."""
        compare, self._first_pass = self._first_pass, False
        # A map-style loader's workers share one sampler, and LitData shards by itself.
        several_workers = has_iterable_dataset(self.loader) and getattr(self.loader, "num_workers", 0) > 1
        if not compare or litdata.is_litdata(self.loader):
            yield from batches
            return
        first = list(itertools.islice(batches, 1 + several_workers))
        first_digest = self._digest(first[:1])
        if first_digest is not None and self._digest(first[1:]) == first_digest:
            raise InputError(
                f"the {self.split} data hands every worker the same samples (their first batches are identical), so "
                "each would be seen several times in an epoch. Split it in __iter__ by "
                "torch.utils.data.get_worker_info(), or set num_workers=0"
            )
        if in_step and ranks.all_equal(first_digest) and first_digest is not None:
            copies = (
                f"the {self.split} data hands every rank the same samples (their first batches are identical), so each "
                "would be seen several times. Split it in __iter__ by torch.distributed.get_rank(), or use one device"
            )
            if self.split in ("train", "predict"):
                raise InputError(copies)
            warnings.warn(f"{copies}. The scores are those of one copy", stacklevel=2)
        while first:
            yield first.pop(0)
        yield from batches

    def _digest(self, batches: list[Any]) -> str | None:
        raws = [batch.contents if isinstance(batch, Envelope) else batch for batch in batches]
        return digest(raws) if raws and isinstance(image_of(raws[0], self.roles), Picture) else None


class ResumableStream(Stream):
    """For a training loader that keeps its own place, with `state_dict` and `load_state_dict`."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._recent: collections.deque[tuple[int, Any]] = collections.deque(maxlen=3)

    def state_dict(self) -> Any:
        steps = fit_loop.position_on_resume(self.trainer).steps if self.trainer else None
        return next((state for done, state in self._recent if done == steps), None) or self.loader.state_dict()

    def load_state_dict(self, state_dict: Any) -> None:
        if litdata.is_litdata(self.loader):
            state_dict = litdata.adapted(state_dict, self.loader.dataset)
        self.loader.load_state_dict(state_dict)

    def _batches(self, start: Start) -> Iterator[Any]:
        self._recent.clear()
        if self.progress is not None and self.progress.loader_states and self.progress.start(self, None):
            self.load_state_dict(self.progress.loader_states.pop(0))
            set_sampler_epoch(self.loader, start.epoch)
        else:
            self._set_epoch(start.epoch)
        read_ahead = sized_len(self.loader) is None  # Lightning keeps one batch of such a loader waiting
        for done, batch in enumerate(self._after(0) if start.steps else self.loader, start.steps + 1):
            if read_ahead:
                self._recent.append((done, copy.deepcopy(self.loader.state_dict())))
            yield batch
