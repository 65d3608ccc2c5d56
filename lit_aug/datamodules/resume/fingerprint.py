"""A short hash of a dataset, taken without reading it."""

import hashlib
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import ConcatDataset, Subset, TensorDataset

from lit_aug.core.images import plain
from lit_aug.core.nested import fields_of
from lit_aug.core.ragged import Ragged
from lit_aug.datasets.metadata import file_names, listed_labels

_PROBES = 16  # samples of in-memory data that go into a fingerprint


def fingerprint(dataset: Any) -> str:
    """From the dataset's own `fingerprint()`, else from its file names, labels and tensors in memory."""
    return digest(list(_facts(dataset)))


def digest(value: Any, objects: bool = False) -> str:
    """A short hash of the tensors, arrays, text and numbers in `value`, and with `objects` in their attributes."""
    state = hashlib.blake2b(digest_size=8)
    for piece in _bytes_of(value, objects):
        state.update(piece)
    return state.hexdigest()


def _facts(dataset: Any) -> Iterator[Any]:
    if callable(own := getattr(dataset, "fingerprint", None)):
        yield str(own())
    elif isinstance(dataset, Subset):
        yield np.asarray(dataset.indices), fingerprint(dataset.dataset)
    elif isinstance(dataset, ConcatDataset):
        yield from map(fingerprint, dataset.datasets)
    elif isinstance(dataset, TensorDataset):
        yield from map(fingerprint, dataset.tensors)
    elif isinstance(dataset, Tensor | np.ndarray | list | tuple):
        count = _PROBES if len(dataset) else 0  # a part of a ConcatDataset may be empty
        yield [dataset[index] for index in np.linspace(0, len(dataset) - 1, count, dtype=int)]
    else:
        # Without their folders, since the same files may be mounted elsewhere.
        yield "/".join(name.rpartition(os.sep)[2] for name in file_names(dataset) or ())
        yield listed_labels(dataset)


def _bytes_of(value: Any, objects: bool = False) -> Iterator[bytes]:
    if isinstance(value, Tensor):
        if value.layout == torch.strided and not (value.is_meta or value.is_nested):
            yield plain(value).detach().cpu().reshape(-1).contiguous().view(torch.uint8).numpy().tobytes()
    elif isinstance(value, Ragged):
        yield from _bytes_of((value.pixels, value.sizes))
    elif isinstance(value, str | int | float):
        yield f"{value!r},".encode()
    elif (fields := fields_of(value)) is not None:
        for item in fields.values():
            yield from _bytes_of(item, objects)
    elif hasattr(value, "tobytes") and getattr(value, "dtype", None) != np.dtype(object):
        yield value.tobytes()
    elif objects:
        yield from [value] if isinstance(value, bytes) else _bytes_of(getattr(value, "__dict__", None))
