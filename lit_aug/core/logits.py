"""A classifier's output as logits, and logits as probabilities."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from lit_aug.core.errors import InputError
from lit_aug.core.images import to_working
from lit_aug.core.nested import fields_of

_NAMES = ("logits", "preds", "out", "output")


def logits_in(output: Any, num_classes: int | None = None) -> Tensor:
    """`(B, classes)` from a tensor, from something with `logits`, or from the first that fits in a tuple or dict."""
    if isinstance(output, Tensor):
        if output.ndim == 2:
            return output
        if output.ndim and all(side == 1 for side in output.shape[2:]):  # a single score, or a pooled map
            return output.reshape(output.shape[0], -1)
        raise InputError(f"network must give logits of shape (B, classes), got {tuple(output.shape)}")
    fields = fields_of(output) or {}
    named = (fields.get(name, getattr(output, name, None)) for name in _NAMES)
    if (found := next((each for each in named if isinstance(each, Tensor)), None)) is not None:
        return logits_in(found)
    rows = [each for each in fields.values() if isinstance(each, Tensor) and each.ndim]
    fitting = [each for each in rows if each.shape[1:2] == (num_classes,)]
    if not fitting and len(rows) != 1:
        got = {name: tuple(each.shape) for name, each in fields.items() if isinstance(each, Tensor)}
        advice = "; pass num_classes= to tell which" if rows and num_classes is None else ""
        raise InputError(f"network must give logits (B, classes), got a {type(output).__name__} of {got}{advice}")
    return logits_in((fitting or rows)[0])


def probabilities(logits: Tensor, multilabel: bool = False, num_classes: int | None = None) -> Tensor:
    """`(B, classes)`. A single logit is for the second of two classes, unless there is only one."""
    logits = to_working(logits)
    if multilabel:
        return logits.sigmoid()
    is_binary = logits.shape[1] == 1 and num_classes != 1
    return torch.cat([-logits, logits], 1).sigmoid() if is_binary else logits.softmax(1)


def averaged(views: Sequence[Tensor], multilabel: bool) -> Tensor:
    """The logits of the views' mean probabilities."""
    logits = to_working(torch.stack(list(views)))
    if multilabel or logits.shape[2] == 1:
        return _log_mean(-torch.nn.functional.softplus(-logits)) - _log_mean(-torch.nn.functional.softplus(logits))
    return _log_mean(logits.log_softmax(2))


def _log_mean(logs: Tensor) -> Tensor:
    return logs.logsumexp(0) - torch.full_like(logs[0], len(logs)).log()
