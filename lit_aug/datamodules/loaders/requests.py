"""What the training process asks of its workers: a batch's samples, and the pipeline as it is at that moment."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import torch

from lit_aug.datamodules.envelope import Cut
from lit_aug.datamodules.jobs import Version

Item = TypeVar("Item")

_AHEAD_OF_THE_HOOK = 2  # batches that have left the workers: ours on the way to the device, and Lightning's


class Request(list):
    """A batch's samples as a sampler names them, and what is to be done with them."""

    version: Version | None = None  # to prepare a job for
    device = torch.device("cpu")  # on which that will run
    salt = 0
    cut: Cut | None = None  # in place of a job's windows
    is_first = False  # of a pass
    originals = 0  # how many pictures previews want whole


class Requests:
    """A pass's requests.

    Attributes:
        version_at: Gives the pipeline's version in an epoch. Without it, workers send whole pictures.
        originals: Gives how many pictures previews want whole, of a pass's first batch.
        device: Where the batches are augmented.
        stale: How many of this pass's batches have had to be read again.
    """

    def __init__(self) -> None:
        self.version_at: Callable[[int], Version | None] | None = None
        self.originals: Callable[[], int] = int
        self.device = torch.device("cpu")
        self.begin((), 0, 0, 0)

    def begin(self, batches: Any, epoch: int, salt: int, prefetched: int) -> None:
        self._batches, self._epoch, self._salt = batches, epoch, salt
        self.stale, self._most_stale = 0, prefetched + _AHEAD_OF_THE_HOOK

    def __iter__(self) -> Iterator[Request]:
        epoch, salt = self._epoch, self._salt
        for step, batch in enumerate(self._batches):
            request = Request(batch)
            request.device, request.salt, request.is_first = self.device, salt, step == 0
            request.originals = self.originals() if step == 0 else 0
            # One change makes the batches stale that are under way. With more, whole pictures cost less.
            if self.version_at is not None and self.stale <= self._most_stale:
                request.version = self.version_at(epoch)
            yield request


def one_ahead(items: Iterable[Item]) -> Iterator[Item]:
    """Each item, once the next one has been made."""
    waiting: list[Item] = []
    try:
        for item in items:
            waiting.append(item)
            if len(waiting) > 1:
                yield waiting.pop(0)
    except Exception:  # which belongs to the next step
        yield from waiting
        raise
    yield from waiting
