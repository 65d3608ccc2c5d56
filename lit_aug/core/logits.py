"""What a classifier's outputs are, those as logits, and logits as probabilities."""

from collections.abc import Sequence
from typing import Any, Literal, get_args

import torch
from torch import Tensor

from lit_aug.core import checks
from lit_aug.core.errors import InputError
from lit_aug.core.images import to_working
from lit_aug.core.nested import fields_of

OutputKind = Literal["logits", "probabilities"]

_NAMES = ("logits", "preds", "out", "output")
_SUM_TOLERANCE = 0.005  # half precision has rounded the probabilities before they arrive here
_BEYOND_CHANCE = 8  # rows in a row that add up to 1


def checked_kind(outputs: Any) -> str | None:
    return None if outputs is None else checks.one_of("outputs", outputs, get_args(OutputKind))


class Outputs:
    """Whether a model gives logits or probabilities: as declared, or else as its first batch shows, for a whole run.

    The answer stays on the device, so a batch that contradicts it is only reported by `check`.
    """

    def __init__(self, declared: str | None = None) -> None:
        self.declared = declared
        self._is_settled = torch.tensor(declared is not None, device="cpu")
        self._are_probabilities = torch.tensor(declared == "probabilities", device="cpu")
        self._is_contradicted = torch.tensor(False, device="cpu")
        self._summing_rows = torch.tensor(0, device="cpu")

    def logits(self, scores: Tensor, multilabel: bool = False) -> Tensor:
        """Scores `(B,)` or `(B, classes, ...)` as logits of that shape, in at least float32."""
        scores = to_working(scores)
        if self.declared == "logits":
            return scores
        self._observe(scores, _share_one_whole(scores, multilabel))
        return torch.where(self._are_probabilities, logits_of(scores, multilabel), scores)

    @property
    def add_up_to_one(self) -> bool:
        """Whether the last batch had several classes whose scores do. This reads from the device."""
        return bool(self._summing_rows)

    def verdicts(self) -> set[str]:
        """The kinds that the batches so far have shown. This reads from the device."""
        if self._is_contradicted:
            return set(get_args(OutputKind))
        if not self._is_settled:
            return set()
        return {"probabilities" if self._are_probabilities else "logits"}

    def check(self, of_other_ranks: Sequence[set[str]] = ()) -> None:
        """Refuse outputs that were of both kinds, here or between this and other ranks' `verdicts`."""
        if len(self.verdicts().union(*of_other_ranks)) < 2:
            return
        self._is_contradicted = torch.tensor(False, device="cpu")  # a predictor may be called again
        if self.declared is not None:
            raise InputError(
                "outputs is 'probabilities', but some lie outside 0..1, or the classes' do not add up to 1; "
                "for logits, pass outputs='logits'"
            )
        raise InputError(
            "the model's outputs look like probabilities in some batches and like logits in others; say which they "
            "are with outputs='logits' or outputs='probabilities'"
        )

    def _observe(self, scores: Tensor, share_one_whole: bool) -> None:
        """NaN is evidence for neither kind."""
        is_logit = ((scores < 0) | (scores > 1)).any()
        if share_one_whole:
            is_logit = is_logit | ((scores.sum(1) - 1).abs() > _SUM_TOLERANCE).any()
        is_probability = ~is_logit & ~scores.isnan().all()
        self._are_probabilities = self._are_probabilities | (is_probability & ~self._is_settled)
        self._is_settled = self._is_settled | is_logit | is_probability
        contradicts = self._are_probabilities & is_logit
        if share_one_whole:  # any one row may be logits, and so may single scores however long they stay in 0..1
            self._summing_rows = (self._summing_rows + len(scores)) * is_probability
            contradicts = contradicts | (~self._are_probabilities & (self._summing_rows >= _BEYOND_CHANCE))
        self._is_contradicted = self._is_contradicted | contradicts


def logits_of(shares: Tensor, multilabel: bool) -> Tensor:
    """Logits that give these probabilities."""
    shares = shares.clamp(0, 1)
    return shares.log() if _share_one_whole(shares, multilabel) else shares.log() - (1 - shares).log()


def refuse_nan(count: int) -> None:
    if count:
        raise InputError(f"the model's outputs are NaN for {count} samples; it has diverged, or its inputs hold NaN")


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
    if logits.shape[1] > 1:
        return logits.softmax(1)
    return logits.clamp(1, 1) if num_classes == 1 else torch.cat([-logits, logits], 1).sigmoid()  # NaN stays


def likeliest(shares: Tensor, count: int | None) -> list[list[tuple[int, float]]]:
    """Each row's `count` likeliest classes with their probabilities, or for None all that are above a half."""
    shares, order = shares.sort(dim=1, descending=True, stable=True)
    counts = (shares > 0.5).sum(1).tolist() if count is None else [count] * len(shares)
    most = max(counts, default=0)
    rows = zip(order[:, :most].tolist(), shares[:, :most].tolist(), counts, strict=True)
    return [list(zip(labels[:own], row[:own], strict=True)) for labels, row, own in rows]


def averaged(views: Sequence[Tensor], multilabel: bool) -> Tensor:
    """The logits of the views' mean probabilities."""
    logits = to_working(torch.stack(list(views)))
    if multilabel or logits.shape[2] == 1:
        return _log_mean(-torch.nn.functional.softplus(-logits)) - _log_mean(-torch.nn.functional.softplus(logits))
    return _log_mean(logits.log_softmax(2))


def _share_one_whole(scores: Tensor, multilabel: bool) -> bool:
    return not multilabel and scores.ndim > 1 and scores.shape[1] > 1


def _log_mean(logs: Tensor) -> Tensor:
    return logs.logsumexp(0) - torch.full_like(logs[0], len(logs)).log()
