"""Loaders whose samples have no numbers: iterable datasets, and ready loaders that cannot be understood."""

import collections
import copy
import itertools
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from lightning.fabric.utilities.data import _set_sampler_epoch, has_iterable_dataset, sized_len
from lightning.pytorch import Trainer
from torch.utils.data import DataLoader

from lit_aug.core.batch import Roles
from lit_aug.core.ragged import Picture
from lit_aug.core.random import hash_seed
from lit_aug.datamodules import counters, inspection, litdata_support
from lit_aug.datamodules.envelope import UNKNOWN, Envelope, Tickets, image_of
from lit_aug.datamodules.padding import real_samples
from lit_aug.datamodules.ranks import Ranks
from lit_aug.datamodules.resume import Bookmark, Record, Start
from lit_aug.datamodules.sampling import Shard

_HIDDEN = ("sampler", "state_dict", "load_state_dict")  # Lightning must leave these to us


class Stream:
    """Puts another loader's batches in envelopes, keyed by their place. In all else it stands in for that loader."""

    def __init__(self, loader: Any, split: str, roles: Roles | None, epoch: int, trainer: Trainer | None) -> None:
        self.loader = loader
        self.split = split
        self.roles = roles
        self.epoch = epoch
        self.trainer = trainer
        self.shard = Shard.of(trainer)
        self.bookmark: Bookmark | None = None
        self.number = 0  # among combined training loaders
        self._first_pass = True
        self._ranks: Ranks | None = None

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in _HIDDEN or "loader" not in vars(self):
            raise AttributeError(name)
        return getattr(self.loader, name)

    def __len__(self) -> int:
        return len(self.loader)

    @property
    def _iterator(self) -> Any:
        """Where Lightning looks for persistent workers to stop."""
        return self.loader._iterator if isinstance(self.loader, DataLoader) else None

    @_iterator.setter
    def _iterator(self, iterator: Any) -> None:
        if isinstance(self.loader, DataLoader):
            self.loader._iterator = iterator

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Envelope]:
        start = (self.bookmark and self.bookmark.start(self, sized_len(self.loader))) or Start(self.epoch)
        if start.steps and self.trainer is not None and counters.epoch_is_over(self.trainer):
            return
        ranks = self._other_ranks()
        envelopes = self._enveloped(self._checked_for_copies(self._batches(start), ranks), start)
        # Lightning stops reading at a loader's length, so with different lengths the calls would not pair up.
        if ranks is not None and self.split != "predict" and ranks.all_equal(sized_len(self.loader)):
            envelopes = ranks.until_one_ends(envelopes) if self.split == "train" else ranks.until_all_end(envelopes)
        yield from envelopes

    @property
    def per_step(self) -> int:
        """The samples that all ranks together take in a step, as far as that is known."""
        return (getattr(self.loader, "batch_size", None) or 1) * self.shard.world_size

    def steps_after(self, samples: int) -> int | None:
        """Only LitData deals the rest of an epoch out anew."""
        return samples // self.per_step if litdata_support.is_litdata(self.loader) else None

    def record(self, epoch: int | None) -> Record:
        dataset = getattr(self.loader, "dataset", None)
        length = None if has_iterable_dataset(self.loader) else sized_len(dataset)
        inspect = length is not None or callable(getattr(dataset, "fingerprint", None))
        return {
            "length": length,
            "fingerprint": inspection.fingerprint(dataset) if inspect else litdata_support.fingerprint(dataset),
            "order": None,
            "per_step": self.per_step,
        }

    def _other_ranks(self) -> Ranks | None:
        """Only the Trainer's own pass is sure to happen on every rank. LitData keeps them in step by itself."""
        if self.trainer is None or self.shard.world_size == 1 or litdata_support.is_litdata(self.loader):
            return None
        if not any(each is self for each in counters.running_loaders(self.trainer)):
            return None
        if self.split == "predict" and sized_len(self.loader) is not None:
            return None  # a rank whose loader is empty never starts
        self._ranks = self._ranks or Ranks()
        return self._ranks

    def _enveloped(self, batches: Iterator[Any], start: Start) -> Iterator[Envelope]:
        done = 0
        for step, batch in enumerate(batches, start.steps):
            envelope = batch if isinstance(batch, Envelope) else Envelope(batch, self.split)
            image = image_of(envelope.contents, self.roles)
            rows = np.arange(len(image)) if isinstance(image, Picture) and image.ndim else None
            if rows is None or self.split == "train":
                envelope.tickets = Tickets.for_rows(np.array([UNKNOWN]) if rows is None else rows)
                envelope.salt = hash_seed(self.number, start.lap, self.shard.rank, step)
            else:
                envelope.tickets = Tickets.for_rows((done + rows) * self.shard.world_size + self.shard.rank)
                done += len(rows)
                if (real := real_samples(self.loader, step)) is not None and len(real) == len(rows):
                    envelope.tickets = envelope.tickets._replace(real=real)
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
        return itertools.islice(self.loader, start.steps if resumed else 0, None)

    def _set_epoch(self, epoch: int) -> None:
        _set_sampler_epoch(self.loader, epoch)
        if litdata_support.is_litdata(self.loader):
            litdata_support.begin_epoch(self.loader, epoch)
        elif has_iterable_dataset(self.loader) and hasattr(self.loader.dataset, "set_epoch"):
            self.loader.dataset.set_epoch(epoch)

    def _checked_for_copies(self, batches: Iterator[Any], ranks: Ranks | None) -> Iterator[Any]:
        """Once, compare the first batch with the next worker's and with the other ranks'."""
        compare, self._first_pass = self._first_pass, False
        # A map-style loader's workers share one sampler, and LitData shards by itself.
        several_workers = has_iterable_dataset(self.loader) and getattr(self.loader, "num_workers", 0) > 1
        if not compare or litdata_support.is_litdata(self.loader):
            yield from batches
            return
        first = list(itertools.islice(batches, 1))
        mark = self._digest(first)
        if ranks is not None and ranks.all_equal(mark) and mark is not None:
            self._warn_of_copies("rank", "torch.distributed.get_rank()")
        yield from first
        second = list(itertools.islice(batches, several_workers))
        if second and mark is not None and self._digest(second) == mark:
            self._warn_of_copies("worker", "torch.utils.data.get_worker_info(), or set num_workers=0")
        yield from second
        yield from batches

    def _digest(self, batches: list[Any]) -> str | None:
        raws = [batch.contents if isinstance(batch, Envelope) else batch for batch in batches]
        return inspection.digest(raws) if raws and isinstance(image_of(raws[0], self.roles), Picture) else None

    def _warn_of_copies(self, who: str, remedy: str) -> None:
        warnings.warn(
            f"The {self.split} data hands every {who} the same samples (their first batches are identical), so each "
            f"is seen several times in an epoch. Split it in __iter__ by {remedy}",
            stacklevel=2,
        )


class ResumableStream(Stream):
    """For a training loader that keeps its own place, with `state_dict` and `load_state_dict`."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._recent: collections.deque[tuple[int, Any]] = collections.deque(maxlen=3)

    def state_dict(self) -> Any:
        steps = counters.place_on_resume(self.trainer).steps if self.trainer else None
        return next((state for done, state in self._recent if done == steps), None) or self.loader.state_dict()

    def load_state_dict(self, state_dict: Any) -> None:
        if litdata_support.is_litdata(self.loader):
            state_dict = litdata_support.adapted(state_dict, self.loader.dataset)
        self.loader.load_state_dict(state_dict)

    def _batches(self, start: Start) -> Iterator[Any]:
        self._recent.clear()
        if self.bookmark is not None and self.bookmark.loader_states and self.bookmark.start(self, None):
            self.load_state_dict(self.bookmark.loader_states.pop(0))
            _set_sampler_epoch(self.loader, start.epoch)
        else:
            self._set_epoch(start.epoch)
        read_ahead = sized_len(self.loader) is None  # Lightning keeps one batch of such a loader waiting
        for done, batch in enumerate(self.loader, start.steps + 1):
            if read_ahead:
                self._recent.append((done, copy.deepcopy(self.loader.state_dict())))
            yield batch
