"""The worker's side of a map-style dataset: opens a batch, prepares its job, and reads the windows that it needs."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import Dataset

from lit_aug.core.batch import Parts
from lit_aug.core.errors import DataError, LitAugError
from lit_aug.core.nested import with_leaves
from lit_aug.core.pickling import is_plain_data
from lit_aug.core.random import hash_seed
from lit_aug.datamodules import jobs
from lit_aug.datamodules.envelope import Envelope, SampleIds, image_of
from lit_aug.datamodules.loaders.caching import CachedSamples
from lit_aug.datamodules.loaders.collating import Collator, grey_and_colour
from lit_aug.datamodules.loaders.on_device import DeviceDataset
from lit_aug.datamodules.loaders.requests import Request
from lit_aug.datamodules.loaders.sampling import Order
from lit_aug.datasets import Photos
from lit_aug.datasets.cache.memory import MemoryCache
from lit_aug.datasets.cache.photos import CachedPhotos
from lit_aug.datasets.images.arrays import image_tensor, is_grey
from lit_aug.datasets.images.unread import Unread, read_pictures
from lit_aug.datasets.metadata import file_names
from lit_aug.datasets.parallel import in_threads
from lit_aug.datasets.resources import is_out_of_resources

_DAMAGE = (OSError, DataError, Image.DecompressionBombError)
_COLOUR_PROBES = 16


class BatchReader(Dataset):
    """Turns a request into one envelope. Other attributes are the dataset's."""

    def __init__(self, dataset: Any, collator: Collator) -> None:
        self._dataset = dataset
        self._collator = collator
        # Our own files are opened a batch at a time, without a tensor for each sample.
        self._is_files = type(dataset) in (Photos, CachedPhotos) and collator.is_default and collator.load_size is None
        self._order: Order | None = None
        self._drawn: Order | None = None
        self._on_device: DeviceDataset | None = None
        self._memory: MemoryCache | None = None
        self._cached: CachedSamples | None = None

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

    def __getitems__(self, request: list[Any]) -> Any:
        ids, request = SampleIds.of(request), request if isinstance(request, Request) else Request(request)
        try:
            envelope = self._fetch_despite_damage(ids, request)
        except LitAugError as error:
            return Envelope(None, self._collator.split, error=error)
        return self._collator.pool.parcel(envelope)

    def skip_damaged(self, order: Order) -> None:
        """Leave damaged samples out of their batches. A batch with none left is padded with a sample of `order`."""
        self._order = order

    def read_only(self, order: Order) -> None:
        """Leave the samples alone that `order` does not draw. They may not be there."""
        self._drawn = order

    def has_other_samples(self) -> bool:
        return self._cached is not None and self._cached.has_other_samples()

    def keep_in(self, memory: MemoryCache | None, name: Any) -> None:
        self._memory = memory
        if memory is not None and not self._is_files:
            self._cached = CachedSamples(memory, self._dataset, (name, self._collator.load_size), self._collator.split)

    def load_onto(self, device: torch.device, on_host: Sequence[str]) -> DeviceDataset:
        count = len(self._dataset)
        read = self._sample if self._order is None else self._sample_or_error
        samples: Any = map(read, range(count))
        if isinstance(self._dataset, Photos):  # a user's dataset may not be thread-safe
            samples = in_threads(read, range(count), "Loading")
        return DeviceDataset(samples, count, self._collator.roles, device, on_host)

    def read_from(self, on_device: DeviceDataset) -> None:
        self._on_device = on_device

    def _fetch(self, ids: SampleIds, request: Request, samples: Any = None) -> Envelope:
        """The one way of every batch, whatever holds its pixels."""
        envelope = self._open(ids.index.tolist(), request.is_first, samples)
        envelope.ids, envelope.salt = ids, request.salt
        if isinstance(image := image_of(envelope.contents, self._collator.roles), Unread):
            if request.version is not None:
                jobs.prepare(envelope, request.version, request.device)
            elif request.cut is not None and np.array_equal(image.sizes, request.cut.whole):
                envelope.cut = request.cut
        if request.originals and envelope.cut is not None:
            few = with_leaves(envelope.contents, Unread, lambda pictures: pictures.first(request.originals))
            envelope.originals = read_pictures(few)
        return self._collator.read(envelope)

    def _open(self, indices: list[int], checks_cache: bool, samples: Any) -> Envelope:
        if self._on_device is not None:
            if damaged := self._on_device.errors.keys() & indices:
                raise DataError(str(self._on_device.errors[min(damaged)]))
            envelope = self._collator.wrap(*self._on_device.take(indices))
            envelope.finding = self._on_device.finding
            return envelope
        if self._is_files:
            return self._collator.wrap(*self._dataset._open(indices, self._memory))
        samples = self._samples(indices, checks_cache) if samples is None else samples
        return self._collator.gathered(samples, self._in_colour)

    def _fetch_despite_damage(self, ids: SampleIds, request: Request) -> Envelope:
        if (memory := self._memory) is not None and not memory.is_open:
            self._memory = self._cached = memory = None
        try:
            envelope = self._fetch_or_skip(ids, request)
        except Exception:
            if memory is None or memory.is_open:
                raise
        else:
            if memory is None or memory.is_open:
                return envelope
        return self._fetch_despite_damage(ids, request)  # the cache was given up meanwhile, and has read as zeros

    def _fetch_or_skip(self, ids: SampleIds, request: Request) -> Envelope:
        try:
            return self._fetch(ids, request)
        except _DAMAGE as error:
            if is_out_of_resources(error):
                raise
            if self._order is not None:
                return self._fetch_the_rest(ids, request)
            if isinstance(error, LitAugError) or self._names is None:
                raise
            samples = map(self._sample_or_error, ids.index.tolist())
            raise next((each for each in samples if isinstance(each, DataError)), error) from None

    def _fetch_the_rest(self, ids: SampleIds, request: Request) -> Envelope:
        samples = [self._sample_or_error(index) for index in ids.index.tolist()]
        if rows := [row for row, sample in enumerate(samples) if not isinstance(sample, DataError)]:
            envelope = self._fetch(ids.take(rows), request, [samples[row] for row in rows])
        else:  # a step without a batch would leave the other ranks waiting, so it gets one row of padding
            envelope = self._fetch(self._padding_sample(ids, samples[0]), request)
        envelope.skipped = [sample for sample in samples if isinstance(sample, DataError)]
        return envelope

    def _padding_sample(self, ids: SampleIds, error: DataError) -> SampleIds:
        assert self._order is not None
        candidates = self._order(0)
        for index in np.roll(candidates, hash_seed(int(ids.index[0])) % len(candidates)).tolist():
            if not isinstance(self._sample_or_error(index), DataError):
                return SampleIds.of([(index, 0, False)])
        raise DataError(f"none of the {len(candidates)} {self._collator.split} samples can be read; for one, {error}")

    def _in_colour(self, batch_has_colour: bool) -> bool:
        """The set decides, since a batch may hold only the grey photographs of a colour set."""
        if batch_has_colour and not (self._has_colour or self._collator.takes_any_channels):
            raise grey_and_colour(self._collator.split)
        return batch_has_colour or self._has_colour

    @functools.cached_property
    def _has_colour(self) -> bool:
        images = (image_of(each, self._collator.roles) for each in self._probes() if not isinstance(each, DataError))
        return any(
            not is_grey(each) if isinstance(each, Image.Image) else len(image_tensor(each)) == 3 for each in images
        )

    def _probes(self) -> Iterable[Any]:
        """Every sample of a list. Of any other set a few, since each has to be read."""
        indices = np.arange(len(self)) if self._drawn is None else np.unique(self._drawn(0))
        if not isinstance(self._dataset, list | tuple):
            indices = np.unique(indices[np.linspace(0, len(indices) - 1, _COLOUR_PROBES).round().astype(int)])
        return map(self._sample_or_error, indices.tolist())

    def _samples(self, indices: list[int], checks_cache: bool = False) -> Any:
        if self._cached is None:
            return self._read(indices)
        return self._cached.read(indices, self._read_for_cache, self._image_to_share, checks_cache)

    def _read(self, indices: list[int]) -> Any:
        read_many = getattr(self._dataset, "__getitems__", None)
        samples = read_many(indices) if read_many else (self._dataset[index] for index in indices)
        if read_many and not isinstance(samples, list | tuple):  # a whole batch, for a collate_fn of the user's
            return samples
        return self._collator.prepared(samples, indices)

    def _read_for_cache(self, indices: list[int]) -> Any:
        samples = self._read(indices) if indices else []
        return list(map(self._with_image_tensor, samples)) if isinstance(samples, list) else samples

    def _with_image_tensor(self, sample: Any) -> Any:
        """A colour picture is converted once, and not in every epoch."""
        image = image_of(sample, self._collator.roles) if self._collator.is_default else None
        if not isinstance(image, Image.Image) or is_grey(image):
            return sample
        parts = Parts(sample, self._collator.roles, is_sample=True)
        parts.image, self._collator.always_gathers = image_tensor(image), True  # as it does for PIL images
        return parts.rebuild()

    def _image_to_share(self, sample: Any) -> Tensor | None:
        """Only our own collation is sure to leave it unchanged."""
        image = image_of(sample, self._collator.roles) if self._collator.is_default else None
        return image if type(image) is Tensor and is_plain_data(image) and image.ndim > 2 else None

    def _sample(self, index: int) -> Any:
        return self._collator.prepared([self._dataset[index]], [index])[0]

    def _sample_or_error(self, index: int) -> Any:
        if self._on_device is not None:
            return self._on_device.errors.get(index)
        try:
            if self._is_files and self._memory is not None:  # which need not be decoded again
                return read_pictures(self._dataset._open([index], self._memory))
            sample = self._samples([index])[0]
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
