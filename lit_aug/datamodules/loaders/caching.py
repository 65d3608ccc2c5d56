"""Which loaders keep their decoded samples in memory, and for how long."""

import os
import pickle
import time
from collections.abc import Callable, Sequence
from typing import Any

from lightning.pytorch.utilities import rank_zero_info

from lit_aug.core.errors import InputError
from lit_aug.datamodules import ranks
from lit_aug.datamodules.resume.fingerprint import digest, fingerprint
from lit_aug.datasets.cache.memory import MemoryCache, key_of
from lit_aug.datasets.cache.records import file_stamp, record_of, sample_in
from lit_aug.datasets.metadata import file_of

SHARES = {"auto": 0.25, "memory": 0.75}  # of the free memory
_SECONDS_BETWEEN_LOOKS = 1
_SECOND_READS = 16  # with which each process makes sure that the samples do not change


def checked_cache(cache: Any) -> str | None:
    if cache is not None and cache != "memory":
        raise InputError(f"cache must be None or 'memory', got {cache!r}; only the modules for folders take others")
    return cache


class Caching:
    """A cache that is made when the ranks meet, or else when a loader first wants it."""

    def __init__(self) -> None:
        self._memory: MemoryCache | None = None
        self._is_shared = self._is_announced = False
        self._looked_at = 0.0
        self._datasets: dict[Any, tuple[Any, int]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Caching, ()  # a copy of a data module starts without one

    def share(self, mode: str | None, group: Any) -> None:
        """Agree on one for each machine. Every rank must call this at the same point."""
        if mode and not self._is_shared:
            own = self._memory or MemoryCache.create(SHARES[mode])
            addresses = ranks.from_all_ranks(None if own is None else own.address, group)
            self._memory, self._is_shared = own and own.join(addresses), True

    def memory(self, mode: str) -> MemoryCache | None:
        if not self._is_announced:
            self._memory, self._is_announced = self._memory or MemoryCache.create(SHARES[mode]), True
            if self._memory is not None:
                room = f"{self._memory.capacity / 1e9:,.1f} GB"
                rank_zero_info(f"Keeping decoded images in up to {room} of memory; cache=None turns that off")
            elif mode == "memory":
                rank_zero_info("This system has no memory to share for cache='memory', so every epoch decodes")
        return self._memory

    def name_for(self, dataset: Any, place: Any) -> tuple[Any, int]:
        """What the ranks know a dataset by: its loader's place, and how many datasets that loader has had before."""
        last, number = self._datasets.get(place, (dataset, 0))
        self._datasets[place] = dataset, (number := number + (last is not dataset))
        return place, number

    def make_room(self) -> None:
        """Give the memory back if the rest of the run has come to need it."""
        if self._memory is not None and (now := time.monotonic()) > self._looked_at + _SECONDS_BETWEEN_LOOKS:
            self._looked_at = now
            if self._memory.is_in_the_way():
                self._memory.close()
                rank_zero_info("Memory is running short, so the decoded images are given up, and every epoch decodes")

    def close(self) -> None:
        if self._memory is not None:
            self._memory.close()


class CachedSamples:
    """The samples of a user's dataset. Some are read twice, since those that change must not be kept.

    Args:
        name: Tells the dataset from the others in `memory`.
        split: For messages.
    """

    def __init__(self, memory: MemoryCache, dataset: Any, name: Any, split: str) -> None:
        self.memory, self._name, self._split = memory, name, split
        self._dataset, self._facts, self._has_read = dataset, "", False
        self._reads_left, self._reads_of_each = _SECOND_READS, -(-_SECOND_READS // len(dataset))

    def has_other_samples(self) -> bool:
        """Since the last call, as its indices, files and labels tell. Those that are kept are then not served."""
        before, self._facts = self._facts, fingerprint(self._dataset)
        return before != self._facts

    def read(
        self, indices: list[int], read: Callable[[list[int]], Any], image_of: Callable[[Any], Any], checks_one: bool
    ) -> list[Any]:
        """`read` gives the samples that are not kept. With `checks_one`, the first that is kept is read again."""
        keys = list(map(self._key, indices))
        records = [key and self.memory.get(key) for key in keys]
        samples = [sample_in(record) if record else None for record in records]
        missing = [row for row, record in enumerate(records) if not record]
        checks_one, self._has_read = checks_one or not self._has_read, True
        if checks_one and (row := next((row for row, record in enumerate(records) if record), None)) is not None:
            self._compare(samples[row], indices[row], read)
        for row, sample in zip(missing, self._listed(read([indices[row] for row in missing])), strict=True):
            samples[row] = sample
            for _ in range(min(self._reads_of_each, self._reads_left)):
                self._reads_left -= 1
                self._compare(sample, indices[row], read)
            if (key := keys[row]) is not None:
                self.memory.put(key, self._record(sample, image_of(sample)))
        return samples

    def _key(self, index: int) -> bytes | None:
        stamp = (file := file_of(self._dataset, index)) and file_stamp(file)
        if file and not stamp and os.path.exists(file):  # noqa: PTH110
            return None
        return key_of(self._name, self._facts, index, file, stamp)

    def _compare(self, sample: Any, index: int, read: Callable[[list[int]], Any]) -> None:
        if digest(self._listed(read([index]))[0], objects=True) != digest(sample, objects=True):
            raise InputError(
                f"cache='memory' reads each sample once, but {self._split} sample {index} changes from read to read. "
                "Move the dataset's random transforms into the pipeline, or leave the cache out"
            )

    def _record(self, sample: Any, image: Any) -> list[Any]:
        try:
            return record_of(sample, image)
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            raise InputError(f"cache='memory' needs {self._split} samples that can be pickled: {error}") from error

    def _listed(self, samples: Any) -> Sequence[Any]:
        if not isinstance(samples, list | tuple):
            raise InputError(f"cache='memory' keeps single samples, but the {self._split} dataset gives whole batches")
        return samples
