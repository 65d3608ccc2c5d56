"""What a dataset tells about itself without being read: its labels, and a fingerprint."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import ConcatDataset, Subset, TensorDataset

from lit_aug.core.batch import Parts, Roles
from lit_aug.core.errors import InputError
from lit_aug.core.images import plain
from lit_aug.core.nested import fields_of
from lit_aug.core.ragged import Ragged

_PROBES = 16  # samples of in-memory data that go into a fingerprint


def labels_of(dataset: Any, roles: Roles | None) -> NDArray:
    """One class per sample: from `labels` or `targets` if the dataset has them, else by reading every sample."""
    if isinstance(dataset, Subset):
        return labels_of(dataset.dataset, roles)[np.asarray(dataset.indices)]
    if isinstance(dataset, ConcatDataset):
        return np.concatenate([labels_of(part, roles) for part in dataset.datasets])
    listed = _listed_labels(dataset)
    labels = [_label(dataset[index], roles) for index in range(len(dataset))] if listed is None else listed
    array = np.asarray(labels)
    if array.shape != (len(dataset),) or array.dtype.kind not in "iubU":
        raise InputError(
            f"sampler='balanced' needs one class for each of the {len(dataset)} samples, got {array.dtype} of "
            f"shape {array.shape}; pass a WeightedRandomSampler instead"
        )
    return array


def fingerprint(dataset: Any) -> str:
    """From the dataset's own `fingerprint()`, else from its file names, labels and tensors in memory."""
    return digest(list(_facts(dataset)))


def digest(value: Any) -> str:
    """A short hash of the tensors, arrays, text and numbers in `value`."""
    state = hashlib.blake2b(digest_size=8)
    for piece in _bytes_of(value):
        state.update(piece)
    return state.hexdigest()


def file_names(dataset: Any) -> list[str] | None:
    """The files of lit_aug's datasets and of torchvision's folders."""
    if isinstance(dataset, Subset):
        names = file_names(dataset.dataset)
        return names and [names[index] for index in dataset.indices]
    ours = any(cls.__module__.startswith("lit_aug.") for cls in type(dataset).__mro__)
    if ours and callable(getattr(dataset, "name", None)):
        return [dataset.name(index) for index in range(len(dataset))]
    samples = getattr(dataset, "samples", None)
    if isinstance(samples, list) and all(
        type(each) is tuple and isinstance(each[0], str | PurePath) for each in samples
    ):
        return [os.fspath(each[0]) for each in samples]
    return None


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
        yield [dataset[index] for index in np.linspace(0, len(dataset) - 1, _PROBES, dtype=int)]
    else:
        # Without their folders, since the same files may be mounted elsewhere.
        yield "/".join(name.rpartition(os.sep)[2] for name in file_names(dataset) or ())
        yield _listed_labels(dataset)


def _listed_labels(dataset: Any) -> Any:
    candidates = (getattr(dataset, name, None) for name in ("labels", "targets"))
    listed = (each for each in candidates if isinstance(each, list | np.ndarray | Tensor))
    return next((each for each in listed if len(each) == len(dataset)), None)


def _label(sample: Any, roles: Roles | None) -> Any:
    parts = Parts(sample, roles)
    if not (keys := parts.keys("label")):
        raise InputError(f"sampler='balanced' needs samples with a label, got only {list(parts.items)}")
    items: dict[Any, Any] = parts.items
    return np.asarray(items[keys[0]])


def _bytes_of(value: Any) -> Iterator[bytes]:
    if isinstance(value, Tensor):
        if value.layout == torch.strided and not value.is_meta:
            yield plain(value).detach().cpu().reshape(-1).contiguous().view(torch.uint8).numpy().tobytes()
    elif isinstance(value, Ragged):
        yield from _bytes_of((value.pixels, value.sizes))
    elif isinstance(value, str | int | float):
        yield f"{value!r},".encode()
    elif (fields := fields_of(value)) is not None:
        for item in fields.values():
            yield from _bytes_of(item)
    elif hasattr(value, "tobytes") and getattr(value, "dtype", None) != np.dtype(object):
        yield value.tobytes()
