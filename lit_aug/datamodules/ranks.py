"""What the ranks must tell each other, since none knows another's share."""

import warnings
from collections.abc import Iterator
from typing import Any, TypeVar

import numpy as np
import torch
from torch import distributed

from lit_aug.core.errors import DataError
from lit_aug.datamodules.envelope import Envelope

Value = TypeVar("Value")


def from_all_ranks(value: Value, group: Any = None) -> list[Value]:
    values: list[Any] = [None] * distributed.get_world_size(group)
    distributed.all_gather_object(values, value, group)
    return values


class Ranks:
    """Talks on the host, so that no step waits for the device. Every rank must make the same calls."""

    def __init__(self) -> None:
        self.group: Any = None if distributed.get_backend() == "gloo" else distributed.new_group(backend="gloo")
        self._warned = False

    def all_equal(self, value: Any) -> bool:
        return len(set(from_all_ranks(value, self.group))) == 1

    def until_one_ends(self, envelopes: Iterator[Envelope]) -> Iterator[Envelope]:
        """For training, where a rank that went on alone would wait for ever."""
        while True:
            envelope = next(envelopes, None)
            ended = self._count(envelope is None)
            if ended or envelope is None:
                break
            yield envelope
        if ended < distributed.get_world_size() and not self._warned:
            self._warned = True
            warnings.warn(
                "The ranks' shares of the training data differ in length, so the epoch ends with the shortest and "
                "the others' last batches are left out",
                stacklevel=2,
            )

    def until_all_end(self, envelopes: Iterator[Envelope]) -> Iterator[Envelope]:
        """For evaluation: a rank that has run out repeats its last batch, marked as padding."""
        last = None
        while True:
            envelope = next(envelopes, None)
            if self._count(envelope is None) == distributed.get_world_size():
                return
            last = _as_padding(last) if envelope is None else envelope
            yield last

    def _count(self, condition: bool) -> int:
        total = torch.tensor(int(condition), device="cpu")
        distributed.all_reduce(total, group=self.group)
        return int(total)


def _as_padding(envelope: Envelope | None) -> Envelope:
    if envelope is None or envelope.tickets is None:
        raise DataError(
            f"every rank needs at least one evaluation batch from an iterable, but rank {distributed.get_rank()} "
            "got none; use a map-style dataset, or fewer ranks"
        )
    padding = envelope.holding(envelope.contents)
    padding.tickets = envelope.tickets._replace(real=np.zeros_like(envelope.tickets.real))
    return padding
