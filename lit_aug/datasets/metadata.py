"""What a dataset of any library tells about itself without being read: labels, class names and files."""

import bisect
import contextlib
import copy
import itertools
import os
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import ConcatDataset, Subset

from lit_aug.core import checks
from lit_aug.core.batch import Parts
from lit_aug.core.errors import DataError, InputError, LitAugError
from lit_aug.core.random import preserved_rng
from lit_aug.core.roles import Roles
from lit_aug.datasets.images.samples import class_number
from lit_aug.datasets.photos import Photos

_CLASSES_TRIED = 16


def labels_of(dataset: Any, roles: Roles | None) -> NDArray:
    """One class per sample, or rows of flags. They are those that the samples have, and not just those listed."""
    if type(dataset).__getitem__ is Subset.__getitem__:
        return labels_of(dataset.dataset, roles)[np.asarray(dataset.indices)]
    if type(dataset).__getitem__ is ConcatDataset.__getitem__:
        return np.concatenate([labels_of(part, roles) for part in dataset.datasets])
    with preserved_rng(torch.device("cpu")):  # a dataset's own transform may draw
        if (column := _label_column(dataset, roles)) is not None:
            labels = _stored_labels(dataset, column)
        elif (labels := _confirmed_labels(dataset, roles)) is None:
            labels = [_label(dataset[index], roles) for index in range(len(dataset))]
    array = np.asarray(labels)
    array = array[:, 0] if array.shape[1:] == (1,) else array
    if array.dtype.kind in "iubf" and array.ndim < 3 and np.isin(array, (0, 1)).all():
        array = array.astype(bool if array.ndim == 2 else np.int64)
        if len(array) == len(dataset):
            return array
    if array.shape != (len(dataset),) or array.dtype.kind not in "iubU":
        raise InputError(
            f"sampler='balanced' needs one class for each of the {len(dataset)} samples, or rows of 0 and 1, "
            f"got {array.dtype} of shape {array.shape}; pass a WeightedRandomSampler instead"
        )
    return array


def listed_labels(dataset: Any) -> Any:
    """Its `labels` or `targets`, or None."""
    candidates = (getattr(dataset, name, None) for name in ("labels", "targets"))
    listed = (each for each in candidates if isinstance(each, list | np.ndarray | Tensor))
    return next((each for each in listed if len(each) == len(dataset)), None)


def class_names(dataset: Any, roles: Roles | None = None) -> list[str] | None:
    """In label order, from torchvision's `classes` or Hugging Face's `ClassLabel`."""
    if isinstance(dataset, ConcatDataset):
        parts = {
            f"part {number} of a ConcatDataset": class_names(each, roles)
            for number, each in enumerate(dataset.datasets)
        }
        check_same_classes(named := {part: names for part, names in parts.items() if names})
        return max(named.values(), key=len) if len(named) == len(parts) else None
    if isinstance(dataset, Subset):
        return class_names(dataset.dataset, roles)
    if getattr(dataset, "target_transform", None) is not None:  # it may number the classes anew
        return None
    column = _label_column(dataset, roles)
    if column is None:
        names = getattr(dataset, "classes", None)
    else:
        names = getattr(dataset.features[column], "names", None) or _listed_classes(dataset, column, roles)
    return [str(name) for name in names] if isinstance(names, list | tuple | np.ndarray) else None


def label_list_width(dataset: Any, roles: Roles | None) -> int:
    """The number of classes, if each sample's label is a list of Hugging Face `ClassLabel`s; else 0."""
    if isinstance(dataset, ConcatDataset):
        return max(label_list_width(part, roles) for part in dataset.datasets)
    if isinstance(dataset, Subset):
        return label_list_width(dataset.dataset, roles)
    features = getattr(dataset, "features", None)
    if not isinstance(features, Mapping) or not any(hasattr(each, "feature") for each in features.values()):
        return 0
    column = _label_column(dataset, roles)
    return 0 if column is None else len(_listed_classes(dataset, column, roles))


def label_flags(numbers: Any, width: int) -> NDArray:
    """A row of 0 and 1 for a list of class numbers."""
    given = [int(each) for each in checks.items(numbers)]
    if len(given) == width > 2 and set(given) <= {0, 1}:  # `map` keeps the column's type when it makes such rows
        return np.array(given, np.float32)
    if len(set(given)) < len(given) or not all(0 <= each < width for each in given):
        raise InputError(f"a list of ClassLabels must hold different numbers in 0..{width - 1}, got {given}")
    flags = np.zeros(width, np.float32)
    flags[given] = 1
    return flags


def check_same_classes(named: dict[str, list[str]]) -> None:
    """Refuse owners of classes who give one number to different names. One may lack the last few."""
    for (first, ours), (second, theirs) in itertools.combinations(named.items(), 2):
        for number, (one, other) in enumerate(zip(ours, theirs, strict=False)):
            if one != other:
                raise DataError(
                    f"class {number} is {one!r} in {first}, but {other!r} in {second}. Give them the same `classes`, "
                    "and number their labels by those; ClassificationDataModule does so for folders"
                )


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


def file_of(dataset: Any, index: int) -> str | None:
    """The file that one sample is read from, if that is known."""
    if isinstance(dataset, Subset):
        return file_of(dataset.dataset, int(dataset.indices[index]))
    if isinstance(dataset, ConcatDataset):
        part = bisect.bisect_right(dataset.cumulative_sizes, index)
        return file_of(dataset.datasets[part], index - [0, *dataset.cumulative_sizes][part])
    if isinstance(dataset, Photos):
        return str(dataset.path(index))
    samples = getattr(dataset, "samples", None)
    sample = samples[index] if isinstance(samples, list) and len(samples) == len(dataset) else None
    return str(sample[0]) if type(sample) is tuple and isinstance(sample[0], str | PurePath) else None


def _label_column(dataset: Any, roles: Roles | None) -> str | None:
    """Of a Hugging Face dataset: the column that gives its samples' labels."""
    if not (hasattr(dataset, "select_columns") and getattr(dataset, "features", None)):
        return None
    given = [key for key, role in (roles or {}).items() if role == "label"]
    column = next((key for key in (*given, "label", "labels", "cls") if key in dataset.features), None)
    if column is None or getattr(dataset, "format", {}).get("type") != "custom":
        return column if not given or column in given else None
    # A `with_transform` may number the classes anew, so it is tried on one sample of some of them.
    labels = _column(dataset, column)
    rows = list({str(label): row for row, label in enumerate(labels)}.values())[:_CLASSES_TRIED]
    with contextlib.suppress(InputError):
        if all(np.array_equal(_label(dataset[row], roles), labels[row]) for row in rows):
            return column
    return None


def _confirmed_labels(dataset: Any, roles: Roles | None) -> Any:
    """The listed labels after any `target_transform`, or None if a sample of some class has another."""
    if (listed := listed_labels(dataset)) is None or type(dataset).__getitem__ is Photos.__getitem__:
        return listed
    labels = np.asarray(listed)
    if (transform := getattr(dataset, "target_transform", None)) is not None:
        if labels.ndim > 1:
            return None
        classes, places = np.unique(labels, return_inverse=True)
        try:
            labels = np.asarray([np.asarray(transform(each)) for each in classes.tolist()])[places]
        except (TypeError, AttributeError, LookupError):  # it is given its labels in another form
            return None
    are_flags = labels.ndim == 2 and labels.shape[1] > 1
    first_of_each_class = labels.argmax(0) if are_flags else np.unique(labels, return_index=True)[1]
    dataset = copy.copy(dataset)  # which takes any file that it opens, so that workers do not share one
    for row in sorted(set(first_of_each_class.tolist())):
        with contextlib.suppress(OSError, LitAugError):  # a damaged file is reported when training reaches it
            if not np.array_equal(_label(dataset[row], roles).ravel(), labels[row].ravel()):
                return None
    return labels


def _listed_classes(dataset: Any, column: str, roles: Roles | None) -> list[str]:
    """Of a column that lists the picture's classes. Beside other lists it may be about boxes or words instead."""
    features, given = dataset.features, roles or {}
    lists = [key for key, each in features.items() if hasattr(each, "feature") or isinstance(each, dict | list)]
    has_objects = any(given.get(key, key).startswith(("boxes", "keypoints")) for key in features)
    if has_objects or (lists != [column] and given.get(column) != "label"):
        return []
    return getattr(getattr(features[column], "feature", None), "names", [])


def _stored_labels(dataset: Any, column: str) -> list[Any]:
    labels = _column(dataset, column)
    width = len(_listed_classes(dataset, column, {column: "label"}))
    return [label_flags(each, width) for each in labels] if width else labels


def _column(dataset: Any, column: str) -> list[Any]:
    return dataset.with_format(None).select_columns(column)[:][column]


def _label(sample: Any, roles: Roles | None) -> Any:
    parts = Parts(sample, roles)
    if not (keys := parts.keys("label")):
        raise InputError(f"sampler='balanced' needs samples with a label, got only {list(parts.items)}")
    return np.asarray(class_number(parts.items[keys[0]]))
