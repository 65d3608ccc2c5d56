"""Keeps the ranks in step over streams whose lengths they do not know. Every rank must make the same calls."""

import warnings
from collections.abc import Iterator

from torch import distributed

from lit_aug.core.errors import DataError
from lit_aug.datamodules import ranks
from lit_aug.datamodules.envelope import Envelope


def until_one_ends(envelopes: Iterator[Envelope], warns: bool) -> Iterator[Envelope]:
    """For training, where a rank that went on alone would wait for ever."""
    while True:
        envelope = next(envelopes, None)
        ended = ranks.count(envelope is None)
        if ended or envelope is None:
            break
        yield envelope
    if warns and ended < distributed.get_world_size():
        warnings.warn(
            "The ranks' shares of the training data differ in length, so the epoch ends with the shortest and "
            "the others' last batches are left out",
            stacklevel=2,
        )


def until_all_end(envelopes: Iterator[Envelope]) -> Iterator[Envelope]:
    """For evaluation: a rank that has run out repeats its last batch, marked as padding."""
    last = None
    while True:
        envelope = next(envelopes, None)
        if ranks.count(envelope is None) == distributed.get_world_size():
            return
        last = _as_padding(last) if envelope is None else envelope
        yield last


def _as_padding(envelope: Envelope | None) -> Envelope:
    if envelope is None or envelope.ids is None:
        raise DataError(
            f"every rank needs at least one evaluation batch from an iterable, but rank {distributed.get_rank()} "
            "got none; use a map-style dataset, or fewer ranks"
        )
    padding = envelope.holding(envelope.contents)
    padding.ids = envelope.ids.as_padding()
    return padding
