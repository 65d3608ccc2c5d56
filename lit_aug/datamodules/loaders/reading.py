"""The worker's side of a map-style dataset: reads the samples of a batch, and leaves damaged ones out."""

import functools
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import Dataset, get_worker_info

from lit_aug.core.errors import DataError, LitAugError
from lit_aug.core.random import hash_seed
from lit_aug.datamodules.envelope import Envelope, SampleIds, image_of
from lit_aug.datamodules.loaders.collating import Collator
from lit_aug.datamodules.loaders.on_device import DeviceDataset
from lit_aug.datamodules.loaders.sampling import Order
from lit_aug.datasets import Photos
from lit_aug.datasets.cache import CachedPhotos
from lit_aug.datasets.images.arrays import is_grey
from lit_aug.datasets.images.packed import Packed
from lit_aug.datasets.metadata import file_names
from lit_aug.datasets.parallel import in_threads
from lit_aug.datasets.resources import is_out_of_resources

_DAMAGE = (OSError, DataError, Image.DecompressionBombError)
_COLOUR_PROBES = 16


class BatchReader(Dataset):
    """Turns a sampler's requests into one envelope. Other attributes are the dataset's."""

    def __init__(self, dataset: Any, collator: Collator) -> None:
        self._dataset = dataset
        self._collator = collator
        self._order: Order | None = None
        self._on_device: DeviceDataset | None = None
        self._is_grey_set: bool | None = None  # looked into when a batch begins with a grey sample

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, index: int) -> Any:
        return self._dataset[index]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._dataset, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_"):
            super().__setattr__(name, value)
        else:
            setattr(self._dataset, name, value)

    def __getitems__(self, requests: list[Any]) -> Any:
        ids = SampleIds.of(requests)
        try:
            try:
                return self._fetch(ids)
            except _DAMAGE as error:
                if is_out_of_resources(error):
                    raise
                if self._order is not None:
                    return self._fetch_the_rest(ids)
                if isinstance(error, LitAugError) or file_names(self._dataset) is None:
                    raise
                samples = map(self._sample_or_error, ids.index.tolist())
                raise next((each for each in samples if isinstance(each, DataError)), error) from None
        except LitAugError as error:
            return Envelope(None, self._collator.split, error=error)

    def skip_damaged(self, order: Order) -> None:
        """Leave damaged samples out of their batches. A batch with none left is padded with a sample of `order`."""
        self._order = order

    def load_onto(self, device: torch.device) -> DeviceDataset:
        count = len(self._dataset)
        read = self._sample if self._order is None else self._sample_or_error
        if isinstance(self._dataset, Photos):  # a user's dataset may not bear threads
            return DeviceDataset(in_threads(read, range(count), "Loading"), count, self._collator.roles, device)
        return DeviceDataset(map(read, range(count)), count, self._collator.roles, device)

    def read_from(self, on_device: DeviceDataset) -> None:
        self._on_device = on_device

    def _fetch(self, ids: SampleIds) -> Any:
        indices = ids.index.tolist()
        if self._on_device is not None:
            if damaged := self._on_device.errors.keys() & indices:
                raise DataError(str(self._on_device.errors[min(damaged)]))
            envelope = self._collator.wrap(*self._on_device.take(indices))
        elif self._collator.keeps_photos and type(self._dataset) in (Photos, CachedPhotos):
            batch = _PackedBatch(self._dataset._packed(indices), self._collator.split, ids, self._collator.pins)
            return batch if get_worker_info() is not None else _unpacked(*batch.contents)
        else:
            return self._collated(self._read(indices), ids)
        envelope.ids = ids
        return envelope

    def _fetch_the_rest(self, ids: SampleIds) -> Envelope:
        samples = [self._sample_or_error(index) for index in ids.index.tolist()]
        rows = [row for row, sample in enumerate(samples) if not isinstance(sample, DataError)]
        # A step without a batch would leave the other ranks waiting, so it gets one row that is marked as padding.
        kept = ids.take(rows) if rows else self._padding_sample(ids, samples[0])
        if rows and self._on_device is None:
            envelope = self._collated([samples[row] for row in rows], kept)
        else:
            envelope = self._fetch(kept) if self._on_device else self._collated(self._read(kept.index.tolist()), kept)
        envelope.skipped = [sample for sample in samples if isinstance(sample, DataError)]
        return envelope

    def _padding_sample(self, ids: SampleIds, error: DataError) -> SampleIds:
        assert self._order is not None
        candidates = self._order(0)
        for index in np.roll(candidates, hash_seed(int(ids.index[0])) % len(candidates)).tolist():
            if not isinstance(self._sample_or_error(index), DataError):
                return SampleIds.of([(index, 0, False)])
        raise DataError(f"none of the {len(candidates)} {self._collator.split} samples can be read; for one, {error}")

    def _collated(self, samples: Any, ids: SampleIds) -> Envelope:
        envelope = self._collator.stack(samples, self._collator.is_default and self._in_colour(samples))
        envelope.ids = ids
        return envelope

    def _is_grey(self, sample: Any) -> bool:
        image = image_of(sample, self._collator.roles)
        return is_grey(image) if isinstance(image, Image.Image) else getattr(image, "ndim", 0) == 2

    def _in_colour(self, samples: Sequence[Any]) -> bool:
        """A batch may hold only the grey photographs of a colour set, and must still have three channels."""
        if self._is_grey_set is None and self._is_grey(samples[0]):
            self._is_grey_set = all(isinstance(each, DataError) or self._is_grey(each) for each in self._probes())
        are_grey = all(map(self._is_grey, samples))
        if self._is_grey_set and not are_grey:
            warnings.warn(
                f"The {self._collator.split} images are grey with a few in colour, so some batches have one channel "
                'and others three. Convert them all in the dataset, with image.convert("L") or image.convert("RGB")',
                stacklevel=1,
            )
        return are_grey and not self._is_grey_set

    def _probes(self) -> Iterable[Any]:
        """Every sample of a list. Of any other set a few, since each has to be read."""
        if isinstance(self._dataset, list | tuple):
            return self._dataset
        return map(self._sample_or_error, set(np.linspace(0, len(self) - 1, _COLOUR_PROBES, dtype=int).tolist()))

    def _read(self, indices: list[int]) -> Any:
        read_many = getattr(self._dataset, "__getitems__", None)
        samples = read_many(indices) if read_many else (self._dataset[index] for index in indices)
        if read_many and not isinstance(samples, list | tuple):  # a whole batch, for a collate_fn of the user's
            return samples
        return self._collator.prepared(samples, indices)

    def _sample(self, index: int) -> Any:
        return self._collator.prepared([self._dataset[index]], [index])[0]

    def _sample_or_error(self, index: int) -> Any:
        if self._on_device is not None:
            return self._on_device.errors.get(index)
        try:
            sample = self._read([index])[0]
            if isinstance(image := image_of(sample, self._collator.roles), Image.Image):
                image.load()
        except _DAMAGE as error:
            if is_out_of_resources(error):
                raise
            if isinstance(error, DataError):
                return type(error)(str(error))  # its traceback would keep the half-read picture alive
            name = self._names[index] if self._names else f"{self._collator.split} sample {index}"
            return DataError(f"{name} cannot be read: {error}")
        return sample

    @functools.cached_property
    def _names(self) -> list[str] | None:
        return file_names(self._dataset)


class _PackedBatch:
    """Leaves a worker without padding, and from a cache without any pixels. Unpickling makes it an envelope."""

    def __init__(self, *contents: Any) -> None:
        self.contents = contents

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpacked, self.contents


def _unpacked(packed: Packed, split: str, ids: SampleIds, pinned: bool) -> Envelope:
    batch, sizes = packed.unpack(pinned)
    return Envelope(batch, split, ids, sizes)
