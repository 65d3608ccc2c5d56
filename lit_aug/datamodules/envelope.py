"""What our loaders yield: a raw batch with the facts that the hook needs, which stay on the host."""

import copy
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from lit_aug.compat.dataloader import pin_memory
from lit_aug.core.batch import Parts, parts_of
from lit_aug.core.errors import DataError, InputError, InputTypeError, LitAugError
from lit_aug.core.nested import Key, fields_of, leaves_in, rebuilt, with_leaves
from lit_aug.core.ragged import Picture, Ragged
from lit_aug.core.random import hash_keys, hash_seed
from lit_aug.core.roles import ON_HOST, Roles
from lit_aug.datamodules.sending import Arrival, opening_dataclasses, sent
from lit_aug.engine.frame import frame_of
from lit_aug.engine.prepare import Job
from lit_aug.engine.targets.checks import check_values
from lit_aug.transforms import Compose

UNKNOWN = -1  # the index of a row that cannot be traced to its sample

NOT_AUGMENTED = (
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


class Cut(NamedTuple):
    """The part of each picture that was read."""

    windows: NDArray  # (B, 2, n): their corners
    whole: NDArray  # (B, n): the pictures' sizes


class Finding(NamedTuple):
    """What the checks of a batch's targets said while their values were on the host."""

    roles: Roles | None
    fault: str | None


class Envelope:
    """A batch on its way to the hook. It is no container, so Lightning's precision cast leaves it alone."""

    # From the worker:
    job: Job | None = None
    version: Any = None  # of the pipeline that the job and the cut were made for
    cut: Cut | None = None
    finding: Finding | None = None  # for a batch that goes to another device
    originals: Any = None  # with a cut, for previews: the batch with its first few pictures whole
    channels: int | None = None  # of pictures that our own collation has stacked
    # From the training process:
    reader: Callable[[SampleIds, Cut | None], "Envelope"]  # of a batch with a cut
    larger_reader: Callable[[SampleIds], "Envelope"] | None = None  # of a batch that `load_size="auto"` shrank
    on_host: Collection[str] = ()  # the roles whose items a pipeline may look at
    is_sent = False
    _arrival: Arrival | None = None
    # From the hook:
    pipeline: Compose | None = None
    roles: Roles | None = None

    def __init__(
        self,
        raw: Any,
        split: str,
        ids: SampleIds | None = None,
        sizes: Any = None,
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
        self.wait()
        return self._raw

    @property
    def raw(self) -> Any:
        """The batch as users' code gets it: pictures of mixed sizes sit at the top left of zeros."""
        if self.cut is not None:  # what the caller changes in it must count
            vars(self).update(vars(self.read_again(None)))
        return self.padded()

    def padded(self, count: int | None = None) -> Any:
        """`raw`, with only the first `count` of any pictures of mixed sizes."""
        if self.cut is None:
            whole = self.contents
        elif self.originals is not None and count is not None:
            whole = self.originals
        else:
            whole = self.read_again(None).contents
        return with_leaves(whole, Ragged, lambda pictures: pictures.padded(count))

    def read_again(self, windows: NDArray | None) -> "Envelope":
        """With other windows, or whole. It is whole too if the dataset gives pictures of other sizes this time."""
        assert self.cut is not None
        assert self.ids is not None
        _, pictures = next(leaves_in(self.contents, Ragged))
        return self._like(self.reader(self.ids, None if windows is None else Cut(windows, self.cut.whole)), pictures)

    def read_larger(self) -> "Envelope":
        """For a pipeline that has come to need more pixels than were read."""
        if self.larger_reader is None:
            raise InputError(
                f"the {self.split} pipeline has changed since its stream chose to shrink pictures to "
                f"{self.load_size:d} pixels, and now needs more. Give all its forms in a Schedule, or set load_size"
            )
        assert self.ids is not None
        return self._like(self.larger_reader(self.ids), next(leaves_in(self.contents, Picture))[1])

    def _like(self, again: "Envelope", beside: Tensor | Ragged) -> "Envelope":
        again.on_host, again.roles = self.on_host, self.roles
        again = again.to(beside.device)
        other = self.holding(again.contents)
        other.ids, other.sizes, other.cut, other.job = again.ids, again.sizes, again.cut, None
        return other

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
        return self.holding(opening_dataclasses(pin_memory, self._raw))

    def to(self, device: Any) -> "Envelope":
        return self.sent_to(device).wait()

    def sent_to(self, device: Any) -> "Envelope":
        """Start the copy, of all but the items that the host needs. Reading the contents waits for it."""
        other = self.wait().holding(None)
        has_facts = self.roles and any(role in ON_HOST for _, role in leaves_in(self.roles, str))
        parts = parts_of(self._raw, self.roles) if self.on_host or has_facts else None
        if parts is not None and parts.image is not None:
            # A worker that has made the job has looked at the masks already.
            stay = parts.keys(*ON_HOST, *(role for role in self.on_host if role != "mask" or self.job is None))
            items, other._arrival = sent({key: item for key, item in parts.items.items() if key not in stay}, device)
            parts.items |= items
            other._raw = parts.rebuild()
        else:
            other._raw, other._arrival = sent(self._raw, device)
        other.is_sent = True
        return other

    def with_only_on_host(self, roles: Collection[str]) -> "Envelope":
        """For a pipeline that reads less than another of its `Schedule`."""
        if set(self.on_host) <= set(roles) or not isinstance(image := image_of(self.contents, self.roles), Picture):
            return self
        other = copy.copy(self)
        other.on_host = roles
        return other.to(image.device)

    def wait(self) -> "Envelope":
        if self._arrival is not None:
            self._arrival.wait()
            self._arrival = None
        return self

    def __iter__(self) -> Iterator[Any]:
        self._refuse()

    def __getitem__(self, key: Any) -> Any:
        self._refuse()

    def __getattr__(self, name: str) -> Any:
        if name in (fields_of(vars(self).get("_raw")) or ()) or name in ("shape", "keys", "items", "values"):
            raise AttributeError(NOT_AUGMENTED)
        raise AttributeError(f"'Envelope' object has no attribute {name!r}")

    def __repr__(self) -> str:
        return f"<a {self.split} batch that is not augmented yet; datamodule.loader() yields finished ones>"

    @classmethod
    def __torch_function__(cls, *args: Any, **kwargs: Any) -> NoReturn:
        cls._refuse()

    @staticmethod
    def _refuse() -> NoReturn:
        raise InputTypeError(NOT_AUGMENTED)


def image_of(batch: Any, roles: Roles | None) -> Any:
    """The image in `batch`, or None if it has none."""
    return None if (parts := parts_of(batch, roles)) is None else parts.image


def checked_on_host(batch: Any, roles: Roles | None, sizes: Any) -> Finding:
    """A fault counts only under geometry, so it is for the hook to raise."""
    try:
        whole = Parts(batch, roles)
        items = [(Parts(batch, whole.roles_of(item)), (sizes or {}).get(item)) for item in whole.images]
        for parts, own in items or [(whole, sizes)]:
            if isinstance(parts.image, Picture) and parts.image.ndim in (4, 5) and len(parts.image):
                check_values(parts, frame_of(parts.image, own, dims=parts.dims).sizes)
    except InputError as error:
        return Finding(roles, str(error))
    return Finding(roles, None)


def with_fields(batch: Any, change: Callable[[Key, Any], Any]) -> Any:
    """A container like `batch`, with `change(key, item)` in place of each item."""
    return rebuilt(batch, {key: change(key, item) for key, item in (fields_of(batch) or {}).items()})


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
        other = batch.holding(raw)
        other.job = other.cut = other.finding = None  # the hook got whole pictures, and may have changed them
        return other
    if not envelopes_in(batch):
        return raw
    items, expected = fields_of(raw) or {}, fields_of(batch) or {}
    if not expected.keys() <= items.keys():
        raise InputError(
            f"each loader's batch is augmented by itself, so a hook before that must keep the entries "
            f"{list(expected)}, got {list(items)}; join them in on_after_batch_transfer"
        )
    return with_fields(raw, lambda key, item: rewrapped(expected.get(key), item))
