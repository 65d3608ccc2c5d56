"""What our loaders yield: a raw batch with the facts that the hook needs, which stay on the host."""

import copy
from collections.abc import Iterator
from typing import Any, NamedTuple, NoReturn

import numpy as np
from lightning.fabric.utilities import move_data_to_device
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data._utils.pin_memory import pin_memory

from lit_aug.core.errors import InputTypeError, LitAugError


class Tickets(NamedTuple):
    """Which samples a batch holds; one entry per row."""

    index: NDArray  # in the dataset
    repeat: NDArray  # how often the epoch has drawn that sample before
    real: NDArray  # False for rows that only keep the ranks in step

    @classmethod
    def of(cls, requests: list[Any]) -> "Tickets":
        """From what a sampler yields: an index, or `(index, repeat, real)`."""
        rows = [request if isinstance(request, tuple) else (request, 0, True) for request in requests]
        index, repeat, real = np.array(rows, np.int64).T
        return cls(index, repeat, real.astype(bool))


class Envelope:
    """A batch on its way to the hook. It is no container, so Lightning's precision cast leaves it alone."""

    def __init__(
        self,
        raw: Any,
        split: str,
        tickets: Tickets | None = None,
        sizes: Tensor | None = None,
        error: LitAugError | None = None,
    ) -> None:
        self._raw = raw
        self.split = split
        self.tickets = tickets
        self.sizes = sizes
        self.error = error  # carried whole, since a worker's own report buries it in a traceback

    @property
    def raw(self) -> Any:
        """The batch as the loader made it."""
        if self.error is not None:
            raise self.error
        return self._raw

    def holding(self, raw: Any) -> "Envelope":
        other = copy.copy(self)
        other._raw = raw
        return other

    def pin_memory(self) -> "Envelope":
        return self.holding(pin_memory(self._raw))

    def to(self, device: Any) -> "Envelope":
        return self.holding(move_data_to_device(self._raw, device))

    def __iter__(self) -> Iterator[Any]:
        self._refuse()

    def __getitem__(self, key: Any) -> Any:
        self._refuse()

    def __repr__(self) -> str:
        return f"<a {self.split} batch that is not augmented yet; datamodule.batches() yields finished ones>"

    @classmethod
    def __torch_function__(cls, *args: Any, **kwargs: Any) -> NoReturn:
        cls._refuse()

    @staticmethod
    def _refuse() -> NoReturn:
        raise InputTypeError(
            "this batch comes straight from a lit_aug loader and is not augmented yet. Give the Trainer the data "
            'module (trainer.fit(model, datamodule=dm)), or iterate dm.batches("train") for finished batches'
        )
