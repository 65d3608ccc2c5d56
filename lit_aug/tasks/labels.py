"""Brings labels into the form that a classifier's loss takes, and scores logits against them."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from lit_aug.core.errors import InputError
from lit_aug.metrics._classification import IGNORE_INDEX, is_share, read_labels
from lit_aug.metrics._thresholds import are_named


def as_target(labels: Tensor, logits: Tensor, task: str) -> Tensor:
    """Class numbers `(B,)`, or floats of the logits' shape. No value is read."""
    (count, classes), shape = logits.shape, tuple(labels.shape)
    is_column = shape in ((count,), (count, 1))
    if task == "classification" and is_column and not labels.is_floating_point():
        return labels.reshape(count).long()
    target = labels.to(logits.dtype)
    if shape == (count, classes) or (classes == 1 and is_column):
        return target.reshape(count, classes)
    if task == "binary" and shape == (count, 2):  # as mixing gives them
        return target[:, 1:]
    if task == "classification" and classes == 2 and is_column:
        return torch.stack([1 - target.flatten(), target.flatten()], 1)
    wanted = f"whole numbers of shape ({count},) or probabilities of shape ({count}, {max(2, classes)})"
    wanted = f"rows of 0 and 1 of shape ({count}, {classes})" if task == "multilabel" else wanted
    raise InputError(f"labels must be {wanted}, got {labels.dtype} of shape {shape}")


def sorted_out(target: Tensor, task: str, num_classes: int, ignore_index: int) -> tuple[Tensor, Tensor, Tensor]:
    """A target that is safe for a loss, which rows count, and which are bad. All stay on the device."""
    if task == "multilabel":
        counts = is_share(target).all(1)
        is_bad = ~counts
    else:
        _, counts, is_bad = read_labels(target[:, 0] if task == "binary" else target, num_classes, ignore_index)
    safe = target.where(counts, IGNORE_INDEX) if target.ndim == 1 else target.where(counts[:, None], 0)
    return safe, counts, is_bad


def losses(logits: Tensor, target: Tensor, task: str) -> Tensor:
    """One for each sample, without smoothing or weights."""
    if task == "classification":
        return cross_entropy(logits, target, reduction="none")
    return binary_cross_entropy_with_logits(logits, target, reduction="none").mean(1)


def training_loss(
    logits: Tensor, target: Tensor, counts: Tensor, task: str, smoothing: float, weights: Tensor | None
) -> Tensor:
    """The mean over the rows that count, or 0 without any."""
    if task == "classification":
        return cross_entropy(logits, target, weights, label_smoothing=smoothing).where(counts.any(), 0)
    if task == "multilabel":  # smoothing would drown the rare classes
        return binary_cross_entropy_with_logits(logits, target, pos_weight=weights)
    each = counts[:, None] / counts.to(logits.dtype).mean().clamp(min=1 / len(counts))
    if weights is not None:
        each = each * weights[0].lerp(weights[1], target)
    return binary_cross_entropy_with_logits(logits, target * (1 - smoothing) + smoothing / 2, each)


def are_right(logits: Tensor, target: Tensor, task: str, thresholds: Tensor | None) -> Tensor:
    """1 or 0 for each sample, and NaN where its probabilities are. With several labels, all must be right."""
    if task == "classification":
        is_right = logits.argmax(1) == (target.argmax(1) if target.ndim > 1 else target)
    else:
        is_right = (are_named(logits, thresholds) == (target >= 0.5)).all(1)
    shares = logits.softmax(1) if task == "classification" else logits
    return is_right.float().masked_fill(shares.isnan().any(1), torch.nan)


def balancing_weights(drawn: NDArray, num_classes: int, task: str) -> Tensor:
    """The inverse of the classes' frequencies among the labels of an epoch: class numbers, or rows of flags."""
    if drawn.ndim == 2:
        counts = drawn.sum(0)
    else:
        counts = np.bincount(drawn[(drawn >= 0) & (drawn < num_classes)], minlength=num_classes)
    if task == "multilabel":
        return torch.tensor((len(drawn) - counts).clip(1) / counts.clip(1))
    # Label smoothing would bring an absent class's weight into every sample's loss.
    return torch.tensor((counts > 0) * counts.sum() / (np.count_nonzero(counts) * counts).clip(1))
