"""Computes a training set's statistics, and puts them into the pipelines."""

import copy
from collections.abc import Iterable, Iterator
from typing import Any

from torch import Tensor, nn

from lit_aug.core.batch import Roles
from lit_aug.core.errors import InputTypeError
from lit_aug.core.ragged import Picture
from lit_aug.datamodules.envelope import Envelope, image_of
from lit_aug.datasets.statistics import Statistics, channel_statistics
from lit_aug.transforms import Compose, Normalize
from lit_aug.transforms._compose import Container

MAX_SAMPLES = 10_000  # pin a mean down to about 0.002


def measure(loader: Iterable[Envelope], roles: Roles | None) -> Statistics:
    def batches() -> Iterator[tuple[Picture, Tensor | None]]:
        for envelope in loader:
            if envelope.tickets is not None and not envelope.tickets.real.any():
                continue  # stands in for damaged files
            if not isinstance(images := image_of(envelope.contents, roles), Picture):
                raise InputTypeError(f"statistics need batches that hold an image tensor, got {type(images).__name__}")
            yield images, envelope.sizes

    return channel_statistics(batches())


def normalizers(pipeline: Compose | None) -> list[Normalize]:
    return [leaf for leaf in pipeline.leaves() if isinstance(leaf, Normalize)] if pipeline else []


def with_statistics(transform: Any, statistics: Statistics) -> Any:
    """A copy with new numbers in each `Normalize`. The other transforms are shared: a policy goes on learning."""
    if isinstance(transform, Normalize):
        return Normalize(*statistics)
    if not isinstance(transform, Container):
        return transform
    other = copy.copy(transform)
    other._modules = dict(transform._modules)
    other.transforms = nn.ModuleList(with_statistics(each, statistics) for each in transform)
    return other
