"""Finished batches for Fabric, and for a loop of the user's own."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from numpy.typing import NDArray

from lit_aug.compat.lightning import combined_length
from lit_aug.core import checks
from lit_aug.core.errors import InputError
from lit_aug.datamodules.envelope import SampleIds, envelopes_in
from lit_aug.datamodules.loaders.indexed import IndexedLoader
from lit_aug.datamodules.loaders.sampling import Shard
from lit_aug.datamodules.resume.progress import StandaloneProgress

Deliver = Callable[[Any, torch.device, int, int], Any]  # finishes a batch on a device, given its loader and epoch


class Loader:
    """What a data module's `loader` returns. Each pass is the next epoch, and the workers stay between them.

    Attributes:
        epoch: That of the next pass.
        indices: For the latest batch, each row's index in the dataset or its place in a stream.
    """

    def __init__(
        self, combined: Any, split: str, deliver: Deliver, device: torch.device, process: Shard | None
    ) -> None:
        self._process = process  # among the ranks, if that decided the share
        self.epoch = 0
        self.indices: NDArray | None = None
        self._combined, self._split, self._deliver, self._device = combined, split, deliver, device

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass that of `epoch`, as after a resume."""
        self.epoch = checks.integer("epoch", epoch, 0)

    def __len__(self) -> int:
        return combined_length(self._combined)

    def __iter__(self) -> Iterator[Any]:
        # A generator, so that an iterator which is never read does not count as a pass.
        if self._process not in (None, Shard.of_process()) and Shard.of_process().world_size > 1:
            raise InputError(
                "this loader was made before the ranks met, so each of them would get all the samples; call "
                "loader() after fabric.launch() or init_process_group()"
            )
        epoch, self.epoch = self.epoch, self.epoch + 1
        for batch, number in envelopes_of(self._combined, self._split, epoch):
            ids = envelopes_in(batch)[0].ids
            self.indices = None if ids is None else ids.index
            yield self._deliver(batch, self._device, number, epoch)


class RawEpoch:
    """One rank's batches of one epoch, as envelopes before any hook.

    Attributes:
        indexed: The first loader, if its samples have numbers.
    """

    def __init__(self, combined: Any, split: str, epoch: int) -> None:
        self._combined, self.split, self.epoch = combined, split, epoch
        self.indexed = first if isinstance(first := combined.flattened[0], IndexedLoader) else None

    def length(self) -> int | None:
        """None if a stream does not tell."""
        try:
            return combined_length(self._combined)
        except TypeError:
            return None

    def batch(self, number: int) -> Any:
        """None past the end. A single map-style dataset goes straight there, and others are read up to it."""
        if self.indexed is None or self._combined.iterables is not self.indexed:
            batches = (batch for batch, _ in envelopes_of(self._combined, self.split, self.epoch))
            return next(itertools.islice(batches, number, None), None)
        self.indexed.progress = StandaloneProgress(self.epoch, number)
        return next(iter(self.indexed), None)

    def batch_with(self, index: int) -> int | None:
        """The number of the first batch that has this sample of the first loader."""
        assert self.indexed is not None
        self.indexed.sampler.set_epoch(self.epoch)
        self.indexed.sampler.start = 0
        batches = enumerate(self.indexed.batch_sampler or ())
        return next((number for number, batch in batches if index in SampleIds.of(batch).index), None)


def envelopes_of(combined: Any, split: str, epoch: int) -> Iterator[tuple[Any, int]]:
    """One pass over a `CombinedLoader`: each raw batch with its `dataloader_idx`."""
    progress = StandaloneProgress(epoch) if split == "train" else None
    for loader in combined.flattened:
        loader.progress = progress
    return ((batch, number) for batch, _, number in combined)
