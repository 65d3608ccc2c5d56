"""Brings labels into the form that a classifier's loss takes, and scores logits against them."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from lit_aug.core.errors import InputError
from lit_aug.metrics._classification import SOFT_LABEL_TOLERANCE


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


def invalid_rows(target: Tensor, task: str) -> Tensor:
    """How many rows of a float target are not what `task` takes. The answer stays on the device."""
    outside = ((target < -SOFT_LABEL_TOLERANCE) | (target > 1 + SOFT_LABEL_TOLERANCE) | target.isnan()).any(1)
    return (outside | ((target.sum(1) - 1).abs() > SOFT_LABEL_TOLERANCE) if task == "classification" else outside).sum()


def refuse_invalid(count: int, task: str) -> None:
    if count and task == "classification":
        raise InputError(
            f"labels must be probabilities that add up to 1, but {count} rows are not. For several labels an image, "
            "pass Classifier(task='multilabel')"
        )
    if count:
        raise InputError(f"the labels of a {task} task must lie in 0..1, but {count} rows do not")


def losses(logits: Tensor, target: Tensor, task: str) -> Tensor:
    """One for each sample, without smoothing or weights."""
    if task == "classification":
        return cross_entropy(logits, target, reduction="none")
    return binary_cross_entropy_with_logits(logits, target, reduction="none").mean(1)


def training_loss(logits: Tensor, target: Tensor, task: str, smoothing: float, weights: Tensor | None) -> Tensor:
    if task == "classification":
        return cross_entropy(logits, target, weights, label_smoothing=smoothing)
    if task == "multilabel":  # smoothing would drown the rare classes
        return binary_cross_entropy_with_logits(logits, target, pos_weight=weights)
    each = None if weights is None else weights[0].lerp(weights[1], target)
    return binary_cross_entropy_with_logits(logits, target * (1 - smoothing) + smoothing / 2, each)


def are_right(logits: Tensor, target: Tensor, task: str) -> Tensor:
    """With several labels, all must be."""
    if task == "classification":
        return logits.argmax(1) == (target.argmax(1) if target.ndim > 1 else target)
    return ((logits > 0) == (target >= 0.5)).all(1)
