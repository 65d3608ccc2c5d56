"""One loss for each sample, from predictions and their batch."""

from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.nn.functional import cross_entropy

from lit_aug.callbacks.scores import are_soft_labels
from lit_aug.callbacks.step_tensors import target_of
from lit_aug.core.errors import InputError
from lit_aug.core.nested import fields_of
from lit_aug.core.roles import Roles

_OWN_LOSS = "give it loss=, a function from (predictions, target) to a loss for each sample"


class SampleLosses:
    """Applies the user's loss, or else cross-entropy where that makes sense."""

    def __init__(self, loss: Callable | None, roles: Roles | None) -> None:
        self.loss, self.roles = loss, roles
        self._soft_labels_checked = False

    def __call__(self, predicted: Any, batch: Any) -> Tensor:
        """`predicted` is the predictions, or `(predictions, target)`."""
        is_pair = type(predicted) is tuple and len(predicted) == 2
        predictions, target = predicted if is_pair else (predicted, target_of(batch, self.roles))
        if target is None and not is_pair:
            raise InputError(
                f"PolicyLearner cannot find the target among the batch's items {list(fields_of(batch) or [0])}. Name "
                "it with roles={...: 'label'}, or map (module, batch) to (predictions, target) with forward="
            )
        values = (self.loss or self._cross_entropy)(predictions, target)
        if not isinstance(values, Tensor) or values.ndim == 0:
            got = "a single number" if isinstance(values, Tensor) else f"a {type(values).__name__}"
            raise InputError(f"loss must return a tensor with a row for each sample, got {got}; use reduction='none'")
        return values.reshape(len(values), -1).mean(1)

    def _cross_entropy(self, logits: Any, target: Any) -> Tensor:
        if isinstance(logits, Tensor) and isinstance(target, Tensor) and logits.ndim > 1 and logits.shape[1] > 1:
            rows = logits.shape[:1] + logits.shape[2:]
            if not target.is_floating_point() and target.shape in (rows, (rows[0], 1, *rows[1:])):
                return cross_entropy(logits, target.reshape(rows).long(), reduction="none")
            if target.is_floating_point() and target.shape == logits.shape and self._are_probabilities(target):
                return cross_entropy(logits, target.to(logits.dtype), reduction="none")
        raise InputError(
            "PolicyLearner's default loss is cross-entropy, for the logits of two or more classes with class numbers "
            f"or soft labels that add up to 1. It got {_describe(logits)} and {_describe(target)}; {_OWN_LOSS}"
        )

    def _are_probabilities(self, target: Tensor) -> bool:
        """Cross-entropy would take a regression's targets without a word. This reads from the device, once."""
        if not (self._soft_labels_checked or target.is_meta):
            self._soft_labels_checked = bool(are_soft_labels(target))
            return self._soft_labels_checked
        return True


def _describe(value: Any) -> str:
    return f"{value.dtype} of shape {tuple(value.shape)}" if isinstance(value, Tensor) else f"a {type(value).__name__}"
