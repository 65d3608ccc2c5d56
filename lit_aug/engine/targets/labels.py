"""Mixes labels as their images are mixed."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_aug.core.batch import Parts
from lit_aug.core.errors import InputError
from lit_aug.core.images import can_read
from lit_aug.core.nested import Key
from lit_aug.core.roles import SPATIAL_TARGETS
from lit_aug.engine.steps.batches import Labels, Mix
from lit_aug.engine.transfer import upload


def mix_labels(parts: Parts, steps: Sequence[Mix], checked: set[str]) -> None:
    """Replace the labels by float32 `(B, classes)` weights, or binary targets by `(B,)`.

    No two of `steps` mix the same sample. A GPU is asked once for its labels' range, which `checked` notes. After that
    its own check stops a wrong class number.
    """
    found: dict[Key, tuple[int, list[Mix]]] = {}
    for step in steps:
        for key in _label_keys(parts, step.labels):
            labels = parts.items[key]
            classes = _class_count(labels, parts.image.shape[0], step.labels)
            are_numbers = is_column(labels, classes) and not labels.is_floating_point()
            if are_numbers and not (labels.is_cpu or labels.is_meta or f"labels below {classes}" in checked):
                check_class_numbers(labels, classes)
                checked.add(f"labels below {classes}")
            if labels.ndim == 1 and not are_numbers and can_read(labels, "binary labels" not in checked):
                _check_binary(labels, step.labels.name)
                checked.add("binary labels")
            found.setdefault(key, (classes, []))[1].append(step)
    for key, (classes, own) in found.items():
        partner, share = own[0].parameters[0], own[0].share
        for step in own[1:]:
            partner, share = np.where(step.share > 0, step.parameters[0], partner), share + step.share
        parts.items[key] = _mixed(parts.items[key], classes, partner, share, parts.image.device)
        parts.given.add(key)  # geometry after opaque code need not ask what they are


def _label_keys(parts: Parts, rule: Labels) -> list[Key]:
    if refused := [key for key in parts.keys(*SPATIAL_TARGETS) if parts.roles[key] not in rule.carries]:
        raise InputError(f"{rule.name} cannot mix the batch's {parts.roles[refused[0]]}")
    keys = parts.keys("label")
    if keys == ["label"] and "labels" in parts.items.keys() - parts.roles.keys() and "label" not in parts.given:
        raise InputError(f"{rule.name} would mix 'label' and not 'labels'; name the one to mix in roles=")
    if callable(rule.getter):
        labels = rule.getter(parts.rebuild())
        keys = [key for key, item in parts.items.items() if item is labels]
    if not keys and (rule.num_classes or callable(rule.getter) or not parts.keys(*rule.carries)):
        raise InputError(
            f"{rule.name} needs labels: a batch (images, labels), a 'label' key, or roles={{...: 'label'}}; "
            f"got only {list(parts.items)}"
        )
    return keys


def _class_count(labels: Any, count: int, rule: Labels) -> int:
    classes = rule.num_classes
    if not isinstance(labels, Tensor) or labels.shape[:1] != (count,) or not _can_mix(labels, classes):
        got = f"{labels.dtype} of shape {tuple(labels.shape)}" if isinstance(labels, Tensor) else type(labels)
        raise InputError(f"labels must be whole numbers ({count},) or probabilities ({count}, classes), got {got}")
    if labels.ndim == 2 and not is_column(labels, classes):
        if classes not in (None, labels.shape[1]):
            raise InputError(f"labels must have num_classes={classes} columns, got {labels.shape[1]}")
        return labels.shape[1]
    if labels.is_floating_point():
        return classes or 1
    if labels.dtype == torch.bool and classes is None:
        return 2
    if classes is None:
        raise InputError(f"{rule.name} needs num_classes for labels that are class numbers, got None")
    return classes


def _can_mix(labels: Tensor, classes: int | None) -> bool:
    """A vector of floats is a binary target."""
    return labels.ndim == 2 or (labels.ndim == 1 and (not labels.is_floating_point() or classes in (None, 1, 2)))


def _mixed(labels: Tensor, classes: int, partner: np.ndarray, share: np.ndarray, device: torch.device) -> Tensor:
    if labels.ndim == 1 and classes == 1 and labels.is_floating_point():
        return _mixed(labels[:, None], classes, partner, share, device)[:, 0]
    if is_column(labels, classes):
        labels = labels.flatten()
        labels = torch.stack([1 - labels, labels], 1) if labels.is_floating_point() else labels
    if labels.ndim == 2:
        soft = labels.to(device, torch.float32, non_blocking=device.type == "cuda")
        weights = upload(share[:, None], device, torch.float32)
        return soft.lerp(soft.index_select(0, upload(partner, device, torch.int64)), weights)
    weights = upload(np.array([1 - share, share]).T, device, torch.float32)
    is_ready = labels.dtype == torch.int64 and labels.device == device
    own = labels if is_ready else labels.to(device, torch.int64, non_blocking=device.type == "cuda")
    pairs = own.take(upload(np.array([np.arange(len(share)), partner]).T, device, torch.int64))
    try:
        return weights.new_zeros(len(share), classes).scatter_add_(1, pairs, weights)
    except RuntimeError:  # the CPU checks each index
        check_class_numbers(labels, classes)
        raise


def is_column(labels: Tensor, classes: int | None) -> bool:
    """Whether there is one number for each sample: a class, or the probability of the second of two."""
    return labels.shape[1:] in ((), (1,)) and (classes == 2 or not labels.is_floating_point())


def _check_binary(labels: Tensor, name: str) -> None:
    low, high = map(float, labels.detach().aminmax())
    if not 0 <= low <= high <= 1:
        raise InputError(
            f"{name} takes a vector of floats as binary targets in 0..1, got {low:g}..{high:g}. Give class numbers as "
            "whole numbers with num_classes=, and values to regress in shape (B, 1)"
        )


def check_class_numbers(labels: Tensor, classes: int) -> None:
    """This reads from the device."""
    low, high = map(int, labels.long().aminmax())
    if low < 0 or high >= classes:
        raise InputError(f"labels must lie below num_classes={classes}, from 0, got {low}..{high}") from None
