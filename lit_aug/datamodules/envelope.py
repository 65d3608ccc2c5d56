"""What our loaders yield: a raw batch with the facts that the hook needs, which stay on the host."""

import copy
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, NoReturn

import numpy as np
from lightning.fabric.utilities import move_data_to_device
from numpy.typing import NDArray
from torch import Tensor

from lit_aug.compat.dataloader import pin_memory
from lit_aug.core.batch import Parts
from lit_aug.core.errors import DataError, InputError, InputTypeError, LitAugError
from lit_aug.core.nested import Key, fields_of, leaves_in, rebuilt
from lit_aug.core.ragged import Picture, Ragged
from lit_aug.core.random import hash_keys, hash_seed
from lit_aug.core.roles import Roles

UNKNOWN = -1  # the index of a row that cannot be traced to its sample

_NOT_AUGMENTED = (
    "this batch comes straight from a lit_aug loader and is not augmented yet. Give the Trainer the data "
    'module (trainer.fit(model, datamodule=dm)), or in Fabric or a loop of your own iterate dm.loader("train", device)'
)


class SampleIds(NamedTuple):
    """Which samples a batch holds; one entry per row."""

    index: NDArray  # type: ignore[assignment]  # in the dataset, or the place in a stream
    repeat: NDArray  # how often the epoch has drawn that sample before
    real: NDArray  # False for rows that only keep the ranks in step

    @classmethod
    def of(cls, requests: list[Any]) -> "SampleIds":
        """From what a sampler yields: an index, or `(index, repeat, real)`."""
        rows = [request if isinstance(request, tuple) else (request, 0, True) for request in requests]
        index, repeat, real = np.array(rows, np.int64).T
        return cls(index, repeat, real.astype(bool))

    @classmethod
    def for_rows(cls, index: NDArray) -> "SampleIds":
        """For samples that are all real, and drawn once."""
        return cls(index, np.zeros_like(index), np.ones(len(index), bool))

    def as_padding(self) -> "SampleIds":
        return SampleIds(self.index, self.repeat, np.zeros_like(self.real))

    def take(self, rows: list[int]) -> "SampleIds":
        return SampleIds(*(column[rows] for column in self))


class Envelope:
    """A batch on its way to the hook. It is no container, so Lightning's precision cast leaves it alone."""

    def __init__(
        self,
        raw: Any,
        split: str,
        ids: SampleIds | None = None,
        sizes: Tensor | None = None,
        error: LitAugError | None = None,
    ) -> None:
        self._raw = raw
        self.split = split
        self.loader: Key | None = None  # its loader's key, if that is one of a dict
        self.ids = ids
        self.sizes = sizes
        self.error = error  # carried whole, since a worker's own report buries it in a traceback
        self.skipped: list[DataError] = []  # of the samples that were left out
        self.load_size: int | None = None  # what the pictures were shrunk to
        self.hides_padding = False  # some rows only keep the ranks in step, and `ids` cannot say which
        self.salt = 0  # tells apart batches whose ids alone would give the same keys

    @property
    def contents(self) -> Any:
        """The batch as the loader made it. Pictures of mixed sizes may be a `Ragged`."""
        if self.error is not None:
            raise self.error
        return self._raw

    @property
    def raw(self) -> Any:
        """The batch as users' code gets it: pictures of mixed sizes sit at the top left of zeros."""
        return self.padded()

    def padded(self, count: int | None = None) -> Any:
        """`raw`, with only the first `count` of any pictures of mixed sizes."""
        return _with_padding(self.contents, count)

    def holding(self, raw: Any) -> "Envelope":
        other = copy.copy(self)
        other._raw = raw
        return other

    def with_an_id_for_each_row(self, roles: Roles | None) -> "Envelope":
        """A `collate_fn` or a hook may have dropped samples, or made several rows of each."""
        image, ids = image_of(self.contents, roles), self.ids
        assert ids is not None
        if not isinstance(image, Picture) or image.ndim == 0 or len(image) == len(ids.index):
            return self
        other = copy.copy(self)
        other.salt = hash_seed(self.salt, int(hash_keys(ids.index, ids.repeat).sum()))
        other.ids = SampleIds(np.full(len(image), UNKNOWN), np.arange(len(image)), np.ones(len(image), bool))
        other.hides_padding = not ids.real.all()
        return other

    def pin_memory(self) -> "Envelope":
        return self.holding(_opening_dataclasses(pin_memory, self._raw))

    def to(self, device: Any) -> "Envelope":
        return self.holding(moved(self._raw, device))

    def __iter__(self) -> Iterator[Any]:
        self._refuse()

    def __getitem__(self, key: Any) -> Any:
        self._refuse()

    def __getattr__(self, name: str) -> Any:
        if name in (fields_of(vars(self).get("_raw")) or ()) or name in ("shape", "keys", "items", "values"):
            raise AttributeError(_NOT_AUGMENTED)
        raise AttributeError(f"'Envelope' object has no attribute {name!r}")

    def __repr__(self) -> str:
        return f"<a {self.split} batch that is not augmented yet; datamodule.loader() yields finished ones>"

    @classmethod
    def __torch_function__(cls, *args: Any, **kwargs: Any) -> NoReturn:
        cls._refuse()

    @staticmethod
    def _refuse() -> NoReturn:
        raise InputTypeError(_NOT_AUGMENTED)


def image_of(batch: Any, roles: Roles | None) -> Any:
    """The image in `batch`, or None if it has none."""
    try:
        return Parts(batch, roles).image
    except InputError:
        return None


def with_fields(batch: Any, change: Callable[[Key, Any], Any]) -> Any:
    """A container like `batch`, with `change(key, item)` in place of each item."""
    return rebuilt(batch, {key: change(key, item) for key, item in (fields_of(batch) or {}).items()})


def moved(batch: Any, device: Any) -> Any:
    """Lightning's transfer, which by itself refuses a frozen dataclass."""
    return _opening_dataclasses(lambda item: move_data_to_device(item, device), batch)


def envelopes_in(batch: Any) -> list[Envelope]:
    """One envelope, one from each of several combined loaders, or none in what no loader of ours made."""
    return [envelope for _, envelope in leaves_in(batch, Envelope)]


def unwrapped(batch: Any, unwrap_one: Callable[[Envelope], Any] = lambda envelope: envelope.raw) -> Any:
    """`batch` with something else in place of each envelope: by default, what it holds."""
    if isinstance(batch, Envelope):
        return unwrap_one(batch)
    return with_fields(batch, lambda _, item: unwrapped(item, unwrap_one)) if envelopes_in(batch) else batch


def rewrapped(batch: Any, raw: Any) -> Any:
    """Put `raw`, which a hook made of `unwrapped(batch)`, back into the envelopes of `batch`."""
    if isinstance(batch, Envelope):
        return batch.holding(raw)
    if not envelopes_in(batch):
        return raw
    items, expected = fields_of(raw) or {}, fields_of(batch) or {}
    if not expected.keys() <= items.keys():
        raise InputError(
            f"each loader's batch is augmented by itself, so a hook before that must keep the entries "
            f"{list(expected)}, got {list(items)}; join them in on_after_batch_transfer"
        )
    return with_fields(raw, lambda key, item: rewrapped(expected.get(key), item))


def _with_padding(batch: Any, count: int | None) -> Any:
    if isinstance(batch, Ragged):
        return batch.padded(count)
    return with_fields(batch, lambda _, item: _with_padding(item, count)) if any(leaves_in(batch, Ragged)) else batch


def _opening_dataclasses(function: Callable[[Any], Any], batch: Any) -> Any:
    if dataclasses.is_dataclass(batch) and not hasattr(batch, "to") and not hasattr(batch, "pin_memory"):
        return with_fields(batch, lambda _, item: _opening_dataclasses(function, item))
    return function(batch)
