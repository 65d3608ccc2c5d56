"""The worker's side: read samples, stack them, and put the batch in an envelope."""

import functools
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import Dataset, Subset, TensorDataset, default_collate, get_worker_info

from lit_aug.core.batch import Roles
from lit_aug.core.errors import DataError, LitAugError
from lit_aug.core.nested import fields_of
from lit_aug.core.random import hash_seed
from lit_aug.datamodules.envelope import Envelope, Tickets, image_of
from lit_aug.datamodules.inspection import file_names
from lit_aug.datamodules.resident import Resident
from lit_aug.datamodules.sampling import Order
from lit_aug.datasets import DemoScenes, Photos
from lit_aug.datasets.cache import CachedPhotos
from lit_aug.datasets.collate import collate
from lit_aug.datasets.packed import Packed
from lit_aug.datasets.parallel import in_threads, usable_cores

_DAMAGE = (OSError, DataError, Image.DecompressionBombError)
_COLOUR_PROBES = 16
_MAX_WORKERS = 8


class Packer:
    """A `collate_fn` that gives an envelope. Without a function of the user's, it takes mixed sizes too.

    If the loader pins, `pins` has the pictures put straight into pinned memory, which saves a copy.
    """

    def __init__(self, split: str, roles: Roles | None, collate_fn: Callable | None, pins: bool = False) -> None:
        self.split = split
        self.pins = pins and torch.cuda.is_available()
        self.roles = roles
        self.collate_fn = collate_fn
        self.is_default = collate_fn in (None, default_collate)

    def __call__(self, samples: Any, in_colour: bool = False) -> Envelope:
        if self.collate_fn is not None and not (self.collate_fn is default_collate and self._too_hard(samples)):
            return Envelope(self.collate_fn(samples), self.split)
        pinned = self.pins and get_worker_info() is None
        return self.wrap(*collate(samples, self.roles, in_colour, flat=True, pinned=pinned))

    def wrap(self, batch: Any, sizes: Tensor | None) -> Envelope:
        # A list, as from any DataLoader: hooks assign to its items.
        return Envelope(list(batch) if type(batch) is tuple else batch, self.split, sizes=sizes)

    def _too_hard(self, samples: Sequence[Any]) -> bool:
        """Whether torch's own function would fail: on PIL images, or on mixed sizes."""
        first = image_of(samples[0], self.roles)
        if isinstance(first, Tensor | np.ndarray) and first.ndim > 2:
            return len({_shapes(sample) for sample in samples}) > 1
        return isinstance(first, Image.Image)


class Fetcher(Dataset):
    """Turns a sampler's requests into one envelope. In all else it stands in for the dataset."""

    def __init__(self, dataset: Any, pack: Packer) -> None:
        self._dataset = dataset
        self._pack = pack
        self._order: Order | None = None
        self._resident: Resident | None = None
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
        tickets = Tickets.of(requests)
        try:
            try:
                return self._fetch(tickets)
            except _DAMAGE as error:
                if self._order is not None:
                    return self._fetch_the_rest(tickets)
                if isinstance(error, LitAugError) or file_names(self._dataset) is None:
                    raise
                samples = map(self._sample_or_error, tickets.index.tolist())
                raise next((each for each in samples if isinstance(each, DataError)), error) from None
        except LitAugError as error:
            return Envelope(None, self._pack.split, error=error)

    def skip_damaged(self, order: Order) -> None:
        """Leave damaged samples out of their batches. `order` has those that may stand in for a whole batch."""
        self._order = order

    def load_onto(self, device: torch.device) -> Resident:
        count = len(self._dataset)
        read = self._dataset.__getitem__ if self._order is None else self._sample_or_error
        if isinstance(self._dataset, Photos):  # a user's dataset may not bear threads
            return Resident(in_threads(read, range(count), "Loading"), count, self._pack.roles, device)
        return Resident(map(read, range(count)), count, self._pack.roles, device)

    def read_from(self, resident: Resident) -> None:
        self._resident = resident

    def _fetch(self, tickets: Tickets) -> Any:
        indices = tickets.index.tolist()
        if self._resident is not None:
            if damaged := self._resident.errors.keys() & indices:
                raise DataError(str(self._resident.errors[min(damaged)]))
            envelope = self._pack.wrap(*self._resident.take(indices))
        elif self._pack.is_default and type(self._dataset) in (Photos, CachedPhotos):
            parcel = _Parcel(self._dataset._packed(indices), self._pack.split, tickets, self._pack.pins)
            return parcel if get_worker_info() is not None else _unpacked(*parcel.contents)
        else:
            return self._collated(self._read(indices), tickets)
        envelope.tickets = tickets
        return envelope

    def _fetch_the_rest(self, tickets: Tickets) -> Envelope:
        samples = [self._sample_or_error(index) for index in tickets.index.tolist()]
        rows = [row for row, sample in enumerate(samples) if not isinstance(sample, DataError)]
        # A step without a batch would leave the other ranks waiting, so it gets one row that is marked as padding.
        kept = tickets.take(rows) if rows else self._stand_in(tickets, samples[0])
        if rows and self._resident is None:
            envelope = self._collated([samples[row] for row in rows], kept)
        else:
            envelope = self._fetch(kept) if self._resident else self._collated(self._read(kept.index.tolist()), kept)
        envelope.skipped = [sample for sample in samples if isinstance(sample, DataError)]
        return envelope

    def _stand_in(self, tickets: Tickets, error: DataError) -> Tickets:
        assert self._order is not None
        candidates = self._order(0)
        for index in np.roll(candidates, hash_seed(int(tickets.index[0])) % len(candidates)).tolist():
            if not isinstance(self._sample_or_error(index), DataError):
                return Tickets.of([(index, 0, False)])
        raise DataError(f"none of the {len(candidates)} {self._pack.split} samples can be read; for one, {error}")

    def _collated(self, samples: Any, tickets: Tickets) -> Envelope:
        envelope = self._pack(samples, self._pack.is_default and self._in_colour(samples))
        envelope.tickets = tickets
        return envelope

    def _is_grey(self, sample: Any) -> bool:
        image = image_of(sample, self._pack.roles)
        return image.mode in ("L", "1") if isinstance(image, Image.Image) else getattr(image, "ndim", 0) == 2

    def _in_colour(self, samples: Sequence[Any]) -> bool:
        """A batch may hold only the grey photographs of a colour set, and must still have three channels."""
        if self._is_grey_set is None and self._is_grey(samples[0]):
            self._is_grey_set = all(isinstance(each, DataError) or self._is_grey(each) for each in self._probes())
        is_grey = all(map(self._is_grey, samples))
        if self._is_grey_set and not is_grey:
            warnings.warn(
                f"The {self._pack.split} images are grey with a few in colour, so some batches have one channel and "
                'others three. Convert them all in the dataset, with image.convert("L") or image.convert("RGB")',
                stacklevel=1,
            )
        return is_grey and not self._is_grey_set

    def _probes(self) -> Iterable[Any]:
        """Every sample of a list. Of any other set a few, since each has to be read."""
        if isinstance(self._dataset, list | tuple):
            return self._dataset
        return map(self._sample_or_error, set(np.linspace(0, len(self) - 1, _COLOUR_PROBES, dtype=int).tolist()))

    def _read(self, indices: list[int]) -> Any:
        if read_many := getattr(self._dataset, "__getitems__", None):
            return read_many(indices)
        return [self._dataset[index] for index in indices]

    def _sample_or_error(self, index: int) -> Any:
        if self._resident is not None:
            return self._resident.errors.get(index)
        try:
            sample = self._read([index])[0]
            if isinstance(image := image_of(sample, self._pack.roles), Image.Image):
                image.load()
        except DataError as error:
            return type(error)(str(error))  # its traceback would keep the half-read picture alive
        except _DAMAGE as error:
            name = self._names[index] if self._names else f"{self._pack.split} sample {index}"
            return DataError(f"{name} cannot be read: {error}")
        return sample

    @functools.cached_property
    def _names(self) -> list[str] | None:
        return file_names(self._dataset)


class _Parcel:
    """Leaves a worker without padding, and from a cache without any pixels. Unpickling makes it an envelope."""

    def __init__(self, *contents: Any) -> None:
        self.contents = contents

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpacked, self.contents


def _unpacked(packed: Packed, split: str, tickets: Tickets, pinned: bool) -> Envelope:
    batch, sizes = packed.unpack(pinned)
    return Envelope(batch, split, tickets, sizes)


def _shapes(sample: Any) -> tuple[Any, ...]:
    return tuple(getattr(item, "shape", None) for item in (fields_of(sample) or {0: sample}).values())


def start_worker(worker_init_fn: Callable[[int], None], dataset: Any, worker: int) -> None:
    """Run the user's `worker_init_fn`, which expects to find the user's own dataset."""
    object.__setattr__(get_worker_info(), "dataset", dataset)
    worker_init_fn(worker)


def already_collated(envelope: Any) -> Any:
    return envelope


def default_workers(dataset: Any, batches: float, ranks_on_node: int) -> int:
    """None for data in memory, else this rank's share of the cores, less the one that trains."""
    while isinstance(dataset, Subset):
        dataset = dataset.dataset
    if isinstance(dataset, TensorDataset | DemoScenes | Tensor | np.ndarray | list | tuple) or batches <= 1:
        return 0
    # From a cache, one worker is enough to have the disk read ahead.
    most = 1 if isinstance(dataset, CachedPhotos) else _MAX_WORKERS
    return int(max(0, min(usable_cores() // ranks_on_node - 1, most, batches)))
