"""Computes a training set's statistics, and puts them into the pipelines."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from torch import Tensor, nn
from torch.utils.data import WeightedRandomSampler

from lit_aug.compat.modules import shallow_copy
from lit_aug.core.errors import InputTypeError
from lit_aug.core.ragged import Picture
from lit_aug.datamodules.envelope import image_of
from lit_aug.datamodules.loaders.collating import Reading
from lit_aug.datamodules.loaders.indexed import IndexedData, LoaderSpec
from lit_aug.datamodules.loaders.sampling import Shard, drawn_by, shuffled
from lit_aug.datasets.images.statistics import Statistics, channel_statistics
from lit_aug.transforms import Compose, Normalize

_MAX_SAMPLES = 10_000  # pin a mean down to about 0.002


def measure(spec: LoaderSpec, reading: Reading) -> Statistics:
    """Over a fixed choice of the samples that `spec` can draw."""
    pool = _pool_of(spec)
    chosen = [pool[row] for row in shuffled(len(pool), 0, 0)[:_MAX_SAMPLES]]
    options = spec.options | {"persistent_workers": False, "pin_memory": False}
    data = IndexedData(dataclasses.replace(spec, sampler=chosen, drop_last=False, options=options), reading, seed=0)
    loader, roles = data.loader(Shard(), 0), reading.roles

    def batches() -> Iterator[tuple[Picture, Tensor | None]]:
        for envelope in loader:
            if envelope.ids is not None and not envelope.ids.real.any():
                continue  # stands in for damaged files
            if not isinstance(images := image_of(envelope.contents, roles), Picture):
                raise InputTypeError(f"statistics need batches that hold an image tensor, got {type(images).__name__}")
            yield images, envelope.sizes

    return channel_statistics(batches())


def normalizers(pipelines: Iterable[Compose]) -> list[Normalize]:
    return [leaf for pipeline in pipelines for leaf in pipeline.leaves() if isinstance(leaf, Normalize)]


def with_statistics(transform: Any, statistics: Statistics) -> Any:
    """A copy with new numbers in each `Normalize`. The other transforms are shared: a policy goes on learning."""
    if all((each.mean, each.std) == statistics for each in normalizers([transform])):
        return transform
    if isinstance(transform, Normalize):
        return Normalize(*statistics)
    other = shallow_copy(transform)
    other.transforms = nn.ModuleList(with_statistics(each, statistics) for each in transform)
    return other


def _pool_of(spec: LoaderSpec) -> Sequence[int]:
    """A sampler of the user's may be all that keeps the validation samples out."""
    if isinstance(spec.sampler, str):
        return range(len(spec.dataset))
    if isinstance(spec.sampler, WeightedRandomSampler):
        return spec.sampler.weights.nonzero().flatten().tolist()
    return sorted(set(drawn_by(spec.sampler, len(spec.dataset), 0, 0).tolist()))
