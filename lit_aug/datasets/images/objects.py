"""Completes the target of a picture without objects, which COCO's readers give as `{"image_id": 7}` alone."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from lit_aug.compat.tv_tensors import wrapped_like
from lit_aug.core.batch import Parts
from lit_aug.core.errors import InputError
from lit_aug.core.nested import Key, fields_of, rebuilt
from lit_aug.core.roles import SPATIAL_TARGETS, Roles


def with_empty_objects(samples: Sequence[Any], roles: Roles | None) -> tuple[Sequence[Any], Any]:
    """The samples with the same keys in their target dicts, and one that had them all."""
    fullest = samples[0]
    for field in [key for key, item in (fields_of(fullest) or {}).items() if isinstance(item, Mapping)]:
        rows = [fields_of(sample) or {} for sample in samples]
        targets: list[Any] = [row.get(field) for row in rows]
        if not all(isinstance(each, Mapping) for each in targets) or len({frozenset(each) for each in targets}) == 1:
            continue
        number = max(range(len(rows)), key=lambda row: len(targets[row]))
        parts = Parts(samples[number], roles, is_sample=True)
        spatial = {name for name in targets[number] if parts.roles.get(f"{field}.{name}") in SPATIAL_TARGETS}
        if spatial:
            samples = [
                rebuilt(sample, row | {field: _completed(target, targets[number], spatial, field)})
                for sample, row, target in zip(samples, rows, targets, strict=True)
            ]
            fullest = samples[number]
    return samples, fullest


def _completed(target: Mapping[Any, Any], full: Mapping[Any, Any], spatial: set[Any], field: Key) -> Any:
    if target.keys() == full.keys():
        return target
    missing = [name for name in full if name not in target]
    has_objects = any(len(target[name]) for name in spatial & target.keys())
    if has_objects or target.keys() - full.keys() or not all(_lists_objects(name, full[name]) for name in missing):
        raise InputError(f"every sample must have the same keys in {field!r}, got {list(full)} and {list(target)}")
    empty: dict[Any, Any] = {
        name: [] if name == "masks" else wrapped_like(full[name][:0], full[name]) for name in missing
    }
    return {name: (empty | {**target})[name] for name in full}


def _lists_objects(name: Any, item: Any) -> bool:
    return name != "mask" and (isinstance(item, list) or (isinstance(item, Tensor | np.ndarray) and item.ndim > 0))
