"""Mixes labels as their images are mixed."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from lit_aug.core.batch import Parts
from lit_aug.core.errors import InputError
from lit_aug.core.nested import Key
from lit_aug.engine.steps.batches import Mix
from lit_aug.engine.transfer import upload


def mix_labels(parts: Parts, steps: Sequence[Mix]) -> None:
    """Replace the labels by float32 `(B, classes)` weights. No two of `steps` mix the same sample."""
    found: dict[Key, tuple[int, list[Mix]]] = {}
    for step in steps:
        for key, classes in step.find_labels(parts).items():
            found.setdefault(key, (classes, []))[1].append(step)
    for key, (classes, own) in found.items():
        partner, share = own[0].parameters[0], own[0].share
        for step in own[1:]:
            partner, share = np.where(step.share > 0, step.parameters[0], partner), share + step.share
        parts.items[key] = _mixed(parts.items[key], classes, partner, share, parts.image.device)


def _mixed(labels: Tensor, classes: int, partner: np.ndarray, share: np.ndarray, device: torch.device) -> Tensor:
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


def check_class_numbers(labels: Tensor, classes: int) -> None:
    """This reads from the device."""
    low, high = map(int, labels.long().aminmax())
    if low < 0 or high >= classes:
        raise InputError(f"labels must lie below num_classes={classes}, from 0, got {low}..{high}") from None
